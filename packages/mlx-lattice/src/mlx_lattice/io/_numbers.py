"""Numbers as spreadsheets of different countries spell them."""

import contextlib
import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = {"", "-", "na", "n/a", "null", "none", "-nan(ind)", "1.#qnan", *SPREADSHEET_ERRORS}

_OTHER = {".": ",", ",": "."}
_GAPS = " '\xa0\u202f\u2019"
_SPACED = rf"\d{{1,3}}([{_GAPS}]\d{{3}})+"
_NUMBER = r"(?ai)[+-]?((?=[.,]?\d)({})(e[+-]?\d+)?|nan|inf|infinity)"
is_number = re.compile(_NUMBER.format(rf"[\d.,]+|{_SPACED}([.,]\d*)?")).fullmatch
_WITH_MARK = {
    ".": re.compile(_NUMBER.format(rf"(\d*|{_SPACED}|[1-9]\d?\d?(,\d\d\d)+(?!e))(\.\d*)?")),
    ",": re.compile(_NUMBER.format(rf"(\d*|{_SPACED}|[1-9]\d?\d?(\.\d\d\d)+(?!e))(,\d*)?")),
}


def marks_of(cell: str) -> str:
    """The decimal marks with which a cell is a number or a missing one. A word has none."""
    return "".join(m for m in ".," if cell.lower() in MISSING or _WITH_MARK[m].fullmatch(cell))


def decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str | None) -> str:
    """The decimal mark of a table, from its numbers and their lines. It is never a guess."""
    proofs, doubts, has_groups = dict[str, str](), dict[str, str](), False
    for line, cell in cells:
        if is_number(cell) and (held := re.findall("[.,]", cell)) and (marks := marks_of(cell)):
            found, mark = (proofs, marks) if len(marks) == 1 else (doubts, held[0])
            found.setdefault(mark, f"line {line} holds {cell}")
            has_groups |= len(held) > 1
    if len(proofs) == 2:
        raise ValueError(f"it mixes decimal points and commas: {' and '.join(proofs.values())}.")
    # Semicolons between columns are the sign of a country that writes decimal commas.
    mark = next(iter(proofs), "," if delimiter == ";" and "," in doubts else ".")
    # Between commas, a quoted 1,234 beside 0.5 can only be a thousand.
    if (doubt := doubts.get(_OTHER[mark])) and not (has_groups or (proofs and delimiter == ",")):
        raise ValueError(
            f'{doubt}, which could be a fraction or thousands. Pass decimal="." or decimal=",".'
        )
    return mark


def parse_column(name: str, text: str, mark: str) -> NDArray[Any]:
    """A number on each line, as integers if all are whole."""
    text = text.translate(str.maketrans(mark + "E", ".e", _OTHER[mark] + _GAPS))
    values = files.parse_table(text, 1)[:, 0]
    if np.all((abs(values) < 2**53) & (values == np.rint(values))):
        return values.astype(np.int64)
    if "." not in text and "e" not in text and np.any(abs(values[np.isfinite(values)]) >= 2**53):
        for dtype in np.int64, np.uint64:  # timestamps have more digits than float64
            with contextlib.suppress(ValueError, OverflowError):
                return np.array(list(map(int, text.split())), dtype)
        message = f"[read_points] {name} is rounded to float64, as no integer type holds all of it."
        warnings.warn(message, stacklevel=5)
    return values
