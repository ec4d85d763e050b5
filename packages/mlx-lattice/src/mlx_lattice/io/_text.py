"""XYZ and CSV text, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import Column, axis_columns, default_names, given_names
from ._numbers import MISSING, SPREADSHEET_ERRORS, decimal_mark, is_number, plain_spelling

_DELIMITERS = (";", "\t", "|", ",", None)
_LONGEST_PREAMBLE = 200
_COMMENTS = ("#", "//", "%")
_BLANK = ' \t,;|"\N{NO-BREAK SPACE}'
_COLUMN_WORDS = re.compile(r"[xyzrgb]\d?|intensity|id|red|lat(itude)?|lon(gitude)?", re.I)


@dataclass
class _Layout:
    delimiter: str | None  # None for runs of blanks
    start: int  # the index of the first line of data
    header: list[str] | None = None
    promised: int | None = None


def _split(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    reader = csv.reader([line.strip(" ")], delimiter=delimiter or " ", skipinitialspace=True)
    try:
        return [cell.strip() for cell in next(reader)]
    except csv.Error as error:
        raise ValueError(f"a line cannot be split into columns: {error}.") from error


def _is_data(line: str) -> bool:
    text = line.strip(_BLANK)
    return bool(text) and (
        not text.startswith(_COMMENTS) or text.lower().startswith(SPREADSHEET_ERRORS)
    )


def _header_cells(line: str, delimiter: str | None) -> list[str]:
    # CloudCompare and numpy.savetxt write the header as a comment.
    line = re.sub(r"^\s*(#+|//|%+) *", "", line)
    return _split(re.sub(r" +(?=[(\[])", "", line) if delimiter is None else line, delimiter)


def _first_row(lines: list[str]) -> _Layout:
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS if _is_data(line) else ():
            cells = _split(line, delimiter)
            numbers = sum(map(is_number, cells))
            others = sum(not is_number(cell) and cell.lower() not in MISSING for cell in cells)
            # "1,5 2,5 3,5 4,5,..." split at commas leaves cells like "5 2".
            misplit = any(re.fullmatch(r"\d+\s+[+-]?\d+", cell) for cell in cells)
            if misplit and (others or delimiter == ","):
                continue
            if numbers >= 3 and (not others or is_number(cells[0])):
                return _Layout(delimiter, index)
    raise ValueError("no line of it holds three numbers, or names the columns x, y and z.")


def _named_header(lines: list[str]) -> _Layout | None:
    """The last line before the numbers that names x, y and z."""
    found = None
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = _header_cells(line, delimiter)
            if len(cells) >= 3 and None not in axis_columns(cells):
                found = _Layout(delimiter, index + 1, cells)
                break
        else:
            words = re.findall(r'[^\s;,|"]+', line)
            numbers = sum(map(is_number, words))
            if (
                numbers >= 3 and _is_data(line) and (found or numbers == len(words))
            ) or index > _LONGEST_PREAMBLE:
                break
    return found


def _find_layout(lines: list[str], named_by_caller: bool) -> _Layout:
    layout = _named_header(lines)
    if layout is not None:
        rest = (i for i in range(layout.start, len(lines)) if _is_data(lines[i]))
        for index in rest:
            if lines[index].strip().isdecimal():  # CloudCompare's count
                layout.start, layout.promised = index + 1, int(lines[index])
            elif not re.search(r"\d|nan|inf", lines[index], re.I):
                layout.start = index + 1  # units, or a rule
            else:
                if layout.delimiter is None or layout.delimiter not in lines[index]:
                    layout.delimiter = _first_row(lines[index:]).delimiter
                break
        return layout

    layout = _first_row(lines)
    width = len(_split(lines[layout.start], layout.delimiter))
    for number, line in enumerate(lines[: layout.start], 1):
        cells = _header_cells(line, layout.delimiter)
        filled = [cell for cell in cells if cell]
        numbers = sum(map(is_number, filled))
        if line.strip().isdecimal():  # the count of a .pts file
            layout.promised = int(line)
        elif _is_data(line) and numbers >= 2 and 2 * numbers > len(filled):
            layout.start = number - 1  # a damaged row is not a title
            break
        elif len(cells) == width and len(filled) >= 3 and not named_by_caller:
            is_prose = layout.delimiter is None or not _is_data(line)
            if not is_prose or any(map(_COLUMN_WORDS.fullmatch, cells)):
                raise ValueError(
                    f"line {number} names the columns {cells}, which do not include x, y and z. "
                    "Name them with columns=."
                )
    return layout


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
    rows: list[list[str]], lines: list[int], names: list[str], layout: _Layout, decimal: str | None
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
    layout = _find_layout(lines, columns is not None)
    # Joined files repeat their header.
    before = lines[: layout.start]
    repeats = {line for line in before if _header_cells(line, layout.delimiter) == layout.header}
    numbers = [
        number
        for number, line in enumerate(lines[layout.start :], layout.start + 1)
        if _is_data(line) and line not in repeats
    ]
    rows = [lines[number - 1] for number in numbers]
    if layout.promised not in (None, len(rows)):
        raise ValueError(f"it promises {layout.promised} points but holds {len(rows)}.")

    first = _split(rows[0], layout.delimiter) if rows else []
    names = layout.header or _unnamed(first)
    if columns is not None:
        fill = iter(given_names(columns, sum(map(bool, names))))
        names = [name and next(fill) for name in names]
    if not rows:
        return [(name, np.empty(0)) for name in names if name]
    table = _quick_table([row.rstrip(layout.delimiter) for row in rows], layout.delimiter, decimal)
    if table is not None and table.shape[1] <= len(names) and not any(names[table.shape[1] :]):
        arrays, names = list(table.T), names[: table.shape[1]]
    else:
        cells = [_split(row, layout.delimiter) for row in rows]
        arrays = _careful_table(cells, numbers, names, layout, decimal)

    found = [
        (name or f"column_{index}", _narrowed(values))
        for index, (name, values) in enumerate(zip(names, arrays, strict=True))
        if name or values.dtype.kind != "f" or not np.isnan(values).all()
    ]
    if layout.header is None and columns is None and len(found) > 3 and len(rows) > 3:
        counter = found[0][1]
        if counter[0] in (0, 1) and np.all(np.diff(counter) == 1):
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
