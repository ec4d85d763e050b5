"""XYZ and CSV text, as people and spreadsheets save it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import Column, axis_columns, default_names, given_names
from ._numbers import decimal_mark, is_number, plain_spelling
from ._text_layout import Layout, find_layout, header_cells, is_data, split


def _refuse_numbered_header(rows: list[str], delimiter: str | None) -> None:
    """pandas calls unnamed columns 0, 1, 2."""
    first = split(rows[0], delimiter)
    is_range = len(rows) > 1 and first == [str(index) for index in range(len(first))]
    if is_range and (delimiter == "," or any("." in row for row in rows)):
        raise ValueError(
            f"its first row, {rows[0].strip()[:40]}, could be a point or the numbers of the "
            "columns. Put a header that names x, y and z above it or in its place."
        )


def _refuse_split_fractions(rows: list[str], first_line: int) -> None:
    """With decimal commas between commas, three coordinates look like six whole numbers."""
    point = re.compile(r"(\s*[+-]?\d+,\d+\s*(,|$)){3}")
    if all(point.match(row) and "." not in row for row in rows):
        raise ValueError(
            f"line {first_line}, {rows[0].strip()[:40]}, could hold whole numbers or fractions "
            'with decimal commas. Pass decimal="." for whole numbers, or save it with semicolons '
            "between the columns."
        )


def _hash_named_rows(
    lines: list[str], layout: Layout, names: list[str], rows: list[str]
) -> list[int]:
    """The numbers of the lines that begin like a comment but are points with names like #1."""
    axes = [axis for axis in axis_columns(names) if axis is not None]
    if len(axes) < 3 or 0 in axes:
        return []
    found = []
    start = layout.start if layout.header else 0
    for number, line in enumerate(lines[start:], start + 1):
        if "#" in line and re.match(r'\s*"?#\w', line) and not is_data(line):
            cells = split(line, layout.delimiter)
            if len(cells) > max(axes) and any(is_number(cells[axis]) for axis in axes):
                found.append(number)
    # Among plain numbers, #1 may as well be a row that someone switched off.
    numbered = found and any(is_number(split(row, layout.delimiter)[0]) for row in rows)
    for number in found:
        if numbered or not re.match(r'\s*"?#\d', lines[number - 1]):
            raise ValueError(
                f"line {number} could be a comment or a point whose name begins with #. "
                "Remove the #, or put a blank after it to make a comment."
            )
    return found


def _counts_points(columns: list[NDArray[Any]], first_cell: str) -> bool:
    """Whether the first column could be point numbers, which start anywhere and have gaps."""
    if len(columns) < 4 or columns[0].dtype.kind != "i" or columns[3].dtype.kind not in "if":
        return False
    counter = columns[0]
    rises = bool(np.all(np.diff(counter) > 0))
    if rises and len(counter) > 3:
        return True
    if not first_cell.isdecimal():
        return False
    fractional = [column.dtype.kind == "f" for column in columns[1:3]]
    distinct = 2 * len(np.unique(counter)) > len(counter)
    return (rises and len(counter) > 1 and any(fractional)) or (distinct and all(fractional))


def _quick_table(rows: list[str], delimiter: str | None, decimal: str | None) -> Any:
    """All columns at NumPy's speed, or None if the cells need a closer look."""
    if delimiter != "," and any("," in row for row in rows):
        if decimal == "." or any("." in row for row in rows) or not (decimal or delimiter == ";"):
            return None
        rows = [row.replace(",", ".") for row in rows]
    elif decimal == ",":
        return None
    try:
        table = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    return None if np.any(np.isfinite(table) & (abs(table) >= 2**53)) else table


def _column(name: str, cells: Sequence[str], lines: list[int], mark: str, is_axis: bool) -> Any:
    spelled = [plain_spelling(cell, mark) for cell in cells]
    if is_axis and not any(cells):
        raise ValueError(f"its column {name} is empty in every row.")
    if None in spelled:
        numbers = sum(text not in (None, "nan") for text in spelled)
        if not is_axis and spelled.count(None) >= numbers:
            return np.array(cells)
        row = spelled.index(None)
        raise ValueError(f"line {lines[row]} holds {cells[row][:40]!r} as {name}, not a number.")
    try:
        return np.array(spelled, np.int64)  # timestamps have more digits than float64
    except (ValueError, OverflowError):
        return np.array(spelled, np.float64)


def _careful_table(
    rows: list[list[str]], lines: list[int], names: list[str], layout: Layout, decimal: str | None
) -> list[NDArray[Any]]:
    width = len(names)
    least = max(index + 1 for index, name in enumerate(names) if name)
    for number, cells in zip(lines, rows, strict=True):
        if len(cells) < least or any(cells[width:]):
            cause = " It may be truncated." if number == lines[-1] and len(cells) < least else ""
            raise ValueError(f"line {number} has {len(cells)} values instead of {least}.{cause}")
    columns = list(zip(*((cells + [""] * width)[:width] for cells in rows), strict=True))
    axes = axis_columns(names)
    # Dates and the like say nothing about the decimal mark.
    numeric = [
        cells
        for index, cells in enumerate(columns)
        if index in axes or all(plain_spelling(c, ".") or plain_spelling(c, ",") for c in cells)
    ]
    mark = decimal or decimal_mark(
        (
            pair
            for cells in numeric
            for pair in zip(lines, cells, strict=True)
            if is_number(pair[1])
        ),
        layout.delimiter,
    )
    return [
        _column(name or f"column_{index}", cells, lines, mark, index in axes)
        for index, (name, cells) in enumerate(zip(names, columns, strict=True))
    ]


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    whole = values.dtype.kind == "f" and np.all((abs(values) < 2**53) & (values == np.rint(values)))
    return values.astype(np.int64) if whole else values


def read_text(data: bytes, columns: Sequence[str] | None, decimal: str | None) -> list[Column]:
    lines = files.text_lines(data)
    layout = find_layout(lines, columns is not None)
    # Joined files repeat their header.
    before = lines[: layout.start]
    repeats = {line for line in before if header_cells(line, layout.delimiter) == layout.header}
    numbers = [
        number
        for number, line in enumerate(lines[layout.start :], layout.start + 1)
        if is_data(line) and line not in repeats
    ]
    rows = [lines[number - 1] for number in numbers]
    if rows and layout.header is None:
        _refuse_numbered_header(rows, layout.delimiter)
        if layout.delimiter == "," and (decimal == "," or (decimal is None and columns is None)):
            _refuse_split_fractions(rows, numbers[0])

    first = split(rows[0], layout.delimiter) if rows else []
    names = layout.header or _unnamed(first)
    named = max((index + 1 for index, name in enumerate(names) if name), default=0)
    if rows and layout.header and all(len(split(r, layout.delimiter)) < named for r in rows):
        if columns is None or len(columns) != len(first):
            raise ValueError(
                f"its header names {named} columns but its rows have {len(first)}. Unless it is "
                "truncated, name them with columns=."
            )
        names = default_names(len(first))
    if columns is not None:
        fill = iter(given_names(columns, sum(map(bool, names))))
        names = [name and next(fill) for name in names]
    if hash_named := _hash_named_rows(lines, layout, names, rows):
        numbers = sorted(numbers + hash_named)
        rows = [lines[number - 1] for number in numbers]
    if layout.promised not in (None, len(rows)):
        raise ValueError(f"it promises {layout.promised} points but holds {len(rows)}.")
    if not rows:
        return [(name, np.empty(0)) for name in names if name]
    table = _quick_table([row.rstrip(layout.delimiter) for row in rows], layout.delimiter, decimal)
    if table is not None and table.shape[1] <= len(names) and not any(names[table.shape[1] :]):
        arrays, names = list(table.T), names[: table.shape[1]]
    else:
        cells = [split(row, layout.delimiter) for row in rows]
        arrays = _careful_table(cells, numbers, names, layout, decimal)

    found = [
        (name or f"column_{index}", _narrowed(values))
        for index, (name, values) in enumerate(zip(names, arrays, strict=True))
        if name or values.dtype.kind != "f" or not np.isnan(values).all()
    ]
    if (
        layout.header is None
        and columns is None
        and _counts_points([v for _, v in found], first[0])
    ):
        raise ValueError(
            "its first column could be x or the number of the row. Name them with columns=."
        )
    return found


def _unnamed(first: list[str]) -> list[str]:
    """Names for a table without a header. Empty margins of a spreadsheet get none."""
    filled = [index for index, cell in enumerate(first) if cell]
    start, end = (filled[0], filled[-1] + 1) if len(filled) >= 3 else (0, len(first))
    if start:
        raise ValueError(
            "its first row begins with an empty cell. Add a header that names x, y, z."
        )
    return default_names(end) + [""] * (len(first) - max(end, 3))
