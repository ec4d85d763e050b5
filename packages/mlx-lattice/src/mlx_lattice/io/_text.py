"""XYZ and CSV text, as people and spreadsheets save it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import Column, axis_columns, field_name
from ._numbers import MISSING, decimal_mark, is_number, plain_spelling
from ._text_layout import Layout, column_names, find_layout, header_cells, is_data, split

# A word among the numbers of any other column is taken for a code.
_MEASURED = re.compile(r"intensity|[rgb]|red|green|blue|n(ormal_)?[xyz]|gps_?time")
_NO_WORDS = {re.sub(r"[-.\de]", "", word) for word in (*MISSING, "nan", "inf", "'", "\u2019")}
_NOT_A_NUMBER = re.compile(r"(?a)\n(?![+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)\n|\Z)")


def _rows(lines: list[str], layout: Layout, names: list[str]) -> Iterator[list[Any]]:
    """Each row's line number and cells."""
    delimiter, width, axes = layout.delimiter, len(names), axis_columns(names)
    least = max(index + 1 for index, name in enumerate(names) if name)
    # Joined files repeat their header.
    repeats = {s for s in lines[: layout.start] if header_cells(s, delimiter) == layout.header}
    start = layout.start if layout.header else 0
    remaining = enumerate(islice(lines, start, None), start + 1)
    following = (line for _, line in remaining)
    for number, line in remaining:
        if line in repeats:
            continue
        if not is_data(line):  # unless it is a point with a name like #1
            cells = split(line, delimiter) if all(axes) and re.match(r'\s*"?#\w', line) else []
            if not any(i and i < len(cells) and is_number(cells[i]) for i in axes):
                continue
            layout.commented.append(number)
        elif number <= layout.start:
            continue
        cells = split(line, delimiter, following) if '"' in line else line.split(delimiter)
        if len(cells) == 1 and layout.promised is not None and line.strip().isdecimal():
            layout.promised += int(line)  # the next scan of a .pts file
            continue
        if len(cells) != width:
            if len(cells) < least or "".join(cells[width:]).strip():
                cause = "" if any(following) or len(cells) > width else " It may be truncated."
                raise ValueError(
                    f"line {number} has {len(cells)} values instead of {least}.{cause} "
                    f"It reads {line[:60]!r}."
                )
            cells = (cells + [""] * width)[:width]
        yield [number, *cells]


def _columns(rows: Iterator[list[Any]], width: int) -> tuple[list[int], list[str]]:
    """The rows' line numbers, and each column as one string, which takes little memory."""
    lines, pieces = list[int](), [[""] for _ in range(width)]
    while block := list(islice(rows, 512)):
        numbers, *columns = zip(*block, strict=True)
        lines += numbers
        for piece, cells in zip(pieces, columns, strict=True):
            piece.append("\n".join(map(str.strip, cells)))
    return lines, ["\n".join([*piece, ""]) for piece in pieces]


def _has_words(column: str) -> bool:
    letters = column.translate(str.maketrans("", "", "0123456789+-.,eE"))
    return not set(letters.lower().split()) <= _NO_WORDS


def _values(name: str, column: str, lines: list[int], mark: str, is_axis: bool) -> NDArray[Any]:
    if is_axis and lines and column.isspace():
        raise ValueError(f"its column {name} is empty in every row.")
    text = plain_spelling(column, mark)
    try:
        values = files.parse_table(text, 1)[:, 0]
    except ValueError:
        words = [word.start() for word in _NOT_A_NUMBER.finditer(text)]
        is_numeric = 2 * len(words) + text.count("\nnan") < len(lines)
        if is_axis or (is_numeric and _MEASURED.fullmatch(field_name(name))):
            row = text.count("\n", 0, words[0])
            cell = column.split("\n")[row + 1][:40]
            raise ValueError(f"line {lines[row]} holds {cell!r} as {name}, not a number.") from None
    else:
        is_wide = np.isfinite(values) & (abs(values) >= 2**53)
        if not is_wide.any():
            is_whole = np.all(np.isfinite(values) & (values == np.rint(values)))
            return values.astype(np.int64) if is_whole else values
        if is_axis or "." in text or "e" in text:
            return values
        for dtype in np.int64, np.uint64:  # timestamps have more digits than float64
            with contextlib.suppress(ValueError, OverflowError):
                return np.array([int(cell) for cell in text.split()], dtype)
    return np.array([cell.replace("\r", "\n") for cell in column.split("\n")[1:-1]])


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
    layout = find_layout(lines, columns is not None)
    names = column_names(lines, layout, columns, decimal)
    numbers, texts = _columns(_rows(lines, layout, names), len(names))
    for number in layout.commented[:1]:
        # Among plain numbers, #1 may as well be a row that someone switched off.
        if re.search(r"\n#\D", texts[0]) or any(map(is_number, texts[0].split("\n"))):
            raise ValueError(
                f"line {number} could be a comment or a point whose name begins with #. "
                "Remove the #, or put a blank after it to make a comment."
            )
    if layout.promised not in (None, len(numbers)):
        raise ValueError(f"it promises {layout.promised} points but holds {len(numbers)}.")
    axes = axis_columns(names)
    # Words say nothing about the decimal mark.
    numeric = [text for index, text in enumerate(texts) if index in axes or not _has_words(text)]
    mark = decimal or decimal_mark(numeric, numbers, layout.delimiter)
    found = []
    for index, (name, text) in enumerate(zip(names, texts, strict=True)):
        values = _values(name, text, numbers, mark, index in axes)
        if name or (numbers and (values.dtype.kind != "f" or not np.isnan(values).all())):
            found.append((name or f"column_{index}", values if numbers else np.empty(0)))
    is_guess = layout.header is None and columns is None
    if is_guess and _counts_points([values for _, values in found], texts[0].split("\n", 2)[1]):
        raise ValueError(
            "its first column could be x or the number of the row. Name them with columns=."
        )
    return found
