"""XYZ and CSV text, as people and spreadsheets save it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import Column, axis_columns, default_names, field_name, given_names
from ._numbers import MISSING, decimal_mark, is_number, marks_of, parse_column
from ._text_layout import find_layout, is_data, split, unwrap_header

# A word among the numbers of any other column is taken for a code.
_MEASURED = re.compile(r"intensity|[rgb]|red|green|blue|n(ormal_)?[xyz]|gps_?time")
_EMPTY = {*MISSING, "nan"}
_SAME_DIGITS = str.maketrans("23456789", "11111111")
_SIX_INTEGERS = re.compile(r"(\s*[+-]?\d+,\d+\s*(,|$)){3}[^.]*$")


class _Cells:
    """A column. Cells that differ only in their digits are of one kind, and are checked once."""

    def __init__(self) -> None:
        self.blocks = [""]  # joined, which takes little memory
        self.kinds: dict[str, tuple[int, str]] = {}  # the line and the text of the first of each

    def extend(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        self.blocks.append("\n".join(map(str.strip, cells)))
        # A leading zero matters: 0,234 cannot be thousands.
        kinds = self.blocks[-1].translate(_SAME_DIGITS).replace("10", "11").split("\n")
        if set(kinds).difference(self.kinds):
            for kind, line, cell in zip(kinds, lines, cells, strict=True):
                self.kinds.setdefault(kind, (line, cell.strip()))

    def values(self, name: str, mark: str, is_axis: bool) -> NDArray[Any]:
        text = "\n".join([*self.blocks, ""])
        if is_axis and list(self.kinds) == [""]:
            raise ValueError(f"its column {name} is empty in every row.")
        word = next((self.kinds[kind] for kind in self.kinds if mark not in marks_of(kind)), None)
        if word is None:
            for missing in (kind for kind in self.kinds if kind.lower() in MISSING):
                text = re.sub(rf"\n{re.escape(missing)}(?=\n)", "\nnan", text)
            return parse_column(name, text, mark)
        cells = [cell.replace("\r", "\n") for cell in text.split("\n")[1:-1]]
        parsed = (mark in marks_of(cell) for cell in cells if cell.lower() not in _EMPTY)
        may_be_title = name.startswith("column_") and mark not in marks_of(cells[0])
        is_no_code = may_be_title or _MEASURED.fullmatch(field_name(name))
        if is_axis or (is_no_code and np.mean(list(parsed)) > 0.5):
            raise ValueError(f"line {word[0]} holds {word[1][:40]!r} as {name}, not a number.")
        return np.array(cells)


def _rows(
    lines: list[str], delimiter: str | None, top: int, start: int, names: list[str]
) -> Iterator[list[Any]]:
    """Each row's line number and cells."""
    axes, width = axis_columns(names), len(names)
    least = max(index + 1 for index, name in enumerate(names) if name)
    header = lines[top - 1] if top else None  # joined files repeat it
    remaining = islice(enumerate(lines, 1), top, None)
    following = (line for _, line in remaining)
    count, promised = 0, list[int]()
    for number, line in remaining:
        if (number <= start or promised) and line.strip().isdecimal():  # .pts counts each scan
            promised = [*promised, int(line)] if count else [int(line)]
            continue
        if is_data(line):
            is_row = number > start
        else:  # a point may have a name like #1
            cells = split(line, delimiter) if all(axes) and re.match(r'\s*"?#\w', line) else []
            at_axes = [cell for index, cell in enumerate(cells) if index in axes]
            is_row = len(at_axes) == 3 and any(map(is_number, at_axes))
        if not is_row or line == header:
            continue
        cells = split(line, delimiter, following) if '"' in line else line.split(delimiter)
        if len(cells) != width and (len(cells) < least or "".join(cells[width:]).strip()):
            hint = "" if any(following) or len(cells) > least else " It may be truncated."
            hint += " If its header is wrong, pass columns=." if header and not count else ""
            raise ValueError(
                f"line {number} has {len(cells)} values instead of {least}.{hint} "
                f"It reads {line[:60]!r}."
            )
        count += 1
        yield [number, *(cells if len(cells) == width else (cells + [""] * width)[:width])]
    if promised and sum(promised) != count:
        raise ValueError(f"it promises {sum(promised)} points but holds {count}.")


def _default_names(lines: list[str], delimiter: str | None, may_have_commas: bool) -> list[str]:
    """Names for the columns of these rows. The empty margin of a spreadsheet gets none."""
    first = split(lines[0], delimiter)
    filled = [index for index, cell in enumerate(first) if cell]
    # pandas calls unnamed columns 0, 1, 2, and leaves the cell above its index empty.
    is_range = first == [str(i) for i in range(len(first))] and any(map(is_data, lines[1:]))
    is_range = is_range and (delimiter == "," or any("." in s for s in filter(is_data, lines)))
    if is_range or (len(filled) >= 3 and not first[0]):
        raise ValueError(
            f"its first row, {lines[0].strip()[:40]}, could be a point or the numbers of the "
            "columns. Put a header that names x, y and z above it or in its place."
        )
    if may_have_commas and all(map(_SIX_INTEGERS.match, filter(is_data, lines))):
        raise ValueError(
            f"its rows, like {lines[0].strip()[:40]}, could hold whole numbers or fractions with "
            'decimal commas. Pass decimal="." for whole numbers, or save it with semicolons.'
        )
    names = default_names(filled[-1] + 1 if len(filled) >= 3 else len(first))
    return names + [""] * (len(first) - len(names))


def _counts_points(columns: list[NDArray[Any]], first_cell: str) -> bool:
    """Whether the first column could be point numbers, which start anywhere and have gaps."""
    if len(columns) < 4 or columns[0].dtype.kind != "i" or columns[3].dtype.kind not in "if":
        return False
    counter, fractional = columns[0], [column.dtype.kind == "f" for column in columns[1:3]]
    rises = len(counter) > 1 and bool(np.all(np.diff(counter) > 0))
    distinct = all(fractional) and 2 * len(np.unique(counter)) > len(counter)
    is_likely = first_cell.isdecimal() and (distinct or (rises and any(fractional)))
    return is_likely or (rises and len(counter) > 3)


def read_text(data: bytes, columns: Sequence[str] | None, decimal: str | None) -> list[Column]:
    lines = files.text_lines(data)
    unwrap_header(lines)
    header, delimiter, top, start = find_layout(lines, columns is not None)
    first = split(lines[start], delimiter) if start < len(lines) else []
    may_have_commas = delimiter == "," and (decimal == "," or not (decimal or columns))
    names = header or _default_names(lines[start:], delimiter, may_have_commas)
    if columns and len(columns) == len(first) and any(names[len(first) :]):
        names = list(columns)  # the header is wider than the rows
    elif columns:
        given = iter(given_names(columns, sum(map(bool, names))))
        names = [name and next(given) for name in names]

    rows, table = _rows(lines, delimiter, top, start, names), [_Cells() for _ in names]
    while block := list(islice(rows, 512)):
        numbers, *parts = zip(*block, strict=True)
        for column, cells in zip(table, parts, strict=True):
            column.extend(numbers, cells)
    if not table[0].kinds:
        return [(name, np.empty(0)) for name in names if name]
    # Among plain numbers, #1 may as well be a row that someone switched off.
    is_numbered = any(map(is_number, table[0].kinds))
    for line, cell in table[0].kinds.values():
        if not is_data(lines[line - 1]) and (is_numbered or not cell[1].isdecimal()):
            raise ValueError(
                f"line {line} could be a comment or a point whose name begins with #. "
                "Remove the #, or put a blank after it to make a comment."
            )

    axes = axis_columns(names)
    # Dates and other words say nothing about the decimal mark.
    numeric = (c for i, c in enumerate(table) if i in axes or all(map(marks_of, c.kinds)))
    mark = decimal or decimal_mark((cell for c in numeric for cell in c.kinds.values()), delimiter)
    found = []
    for index, (name, column) in enumerate(zip(names, table, strict=True)):
        if name or any(kind.lower() not in _EMPTY for kind in column.kinds):
            label = name or f"column_{index}"
            found.append((label, column.values(label, mark, index in axes)))
    if not (header or columns) and _counts_points([values for _, values in found], first[0]):
        raise ValueError(
            "its first column could be x or the number of the row. Name them with columns=."
        )
    return found
