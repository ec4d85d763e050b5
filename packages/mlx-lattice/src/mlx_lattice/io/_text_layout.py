"""Finding the header, the delimiter and the first row of a table in text."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from ._cloud import axis_columns, default_names, given_names
from ._numbers import MISSING, SPREADSHEET_ERRORS, is_number

_DELIMITERS = (";", "\t", "|", ",", None)
_LONGEST_PREAMBLE = 200
_COMMENTS = ("#", "//", "%")
_BLANK = ' \t,;|"\N{NO-BREAK SPACE}'
_COLUMN_WORDS = re.compile(r"[xyzrgb]\d?|intensity|id|red|lat(itude)?|lon(gitude)?", re.I)
_AXIS_WORDS = re.compile(r"[xyz]|easting|northing|elev(ation)?|lat(itude)?|lon(gitude)?|\w+wert")
_AXIS_HINTS = re.compile(r"[neh]|east|north|height|alt(itude)?|depth")  # titles have these too
_UNIT = re.compile(
    r"[(\[]\D*[)\]]|([mck]?m|(us.?)?ft|f[eo]+t|met(er|re)s?|deg(rees?)?|\N{DEGREE SIGN})( \D*)?",
    re.I,
)


@dataclass
class Layout:
    delimiter: str | None  # None for runs of blanks
    start: int  # the index of the first line of data
    header: list[str] | None = None
    promised: int | None = None
    commented: list[int] = field(default_factory=list)  # the lines of points that begin with #


def split(line: str, delimiter: str | None, following: Iterable[str] = ()) -> list[str]:
    """The cells of a row. A quoted one may go on in the following lines, which are then used up."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    lines = chain([line.strip(" ")], following)
    reader = csv.reader(
        (f"{text if delimiter else text.expandtabs(1)}\r" for text in lines),
        delimiter=delimiter or " ",
        skipinitialspace=True,
        strict=following != () and line.count('"') % 2 == 1,
    )
    try:
        return [cell.strip() for cell in next(reader)]
    except csv.Error as error:
        raise ValueError(f"the quotes of the row {line[:60]!r} do not match: {error}.") from error


def is_data(line: str) -> bool:
    text = line.strip(_BLANK)
    return bool(text) and (
        not text.startswith(_COMMENTS) or text.lower().startswith(SPREADSHEET_ERRORS)
    )


def header_cells(line: str, delimiter: str | None) -> list[str]:
    # CloudCompare and numpy.savetxt write the header as a comment.
    line = re.sub(r"^\s*(#+|//|%+) *", "", line)
    return split(re.sub(r" +(?=[(\[])", "", line) if delimiter is None else line, delimiter)


def _count_numbers(cells: list[str]) -> int:
    return sum(1 for _ in filter(is_number, cells))


def _first_row(lines: list[str]) -> Layout:
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS if is_data(line) else ():
            cells = split(line, delimiter)
            numbers = _count_numbers(cells)
            others = sum(not is_number(cell) and cell.lower() not in MISSING for cell in cells)
            # "1,5 2,5 3,5 4,5,..." split at commas leaves cells like "5 2".
            misplit = any(re.fullmatch(r"\d+\s+[+-]?\d+", cell) for cell in cells)
            if misplit and (others or delimiter == ","):
                continue
            if numbers >= 3 and (not others or is_number(cells[0])):
                return Layout(delimiter, index)
    raise ValueError("no line of it holds three numbers, or names the columns x, y and z.")


def _named_header(lines: list[str]) -> Layout | None:
    """The last line before the numbers that names x, y and z."""
    found = None
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = header_cells(line, delimiter)
            if len(cells) >= 3 and None not in axis_columns(cells):
                found = Layout(delimiter, index + 1, cells)
                break
        else:
            words = re.findall(r'[^\s;,|"]+', line)
            numbers = _count_numbers(words)
            if (
                numbers >= 3 and is_data(line) and (found or numbers == len(words))
            ) or index > _LONGEST_PREAMBLE:
                break
    return found


def _is_units(line: str, header: list[str], delimiter: str | None) -> bool:
    """Whether a line below the header is a row of units or a rule, and so no point."""
    if re.fullmatch(r"[-=_+*:;,|\s]+", line):
        return True
    cells = split(line, delimiter)
    if len(cells) < 3:  # a header need not have the delimiter of its rows
        cells = re.split(r"[\s,;|]+", line.strip())
    at_axes = [cells[i] for i in axis_columns(header) if i is not None and i < len(cells)]
    return bool(at_axes) and all(map(_UNIT.fullmatch, at_axes))


def _looks_like_header(line: str, delimiter: str | None, width: int) -> bool:
    cells = header_cells(line, delimiter)
    if len(cells) == width and sum(map(bool, cells)) >= 3:
        is_prose = delimiter is None or not is_data(line)
        if not is_prose or any(map(_COLUMN_WORDS.fullmatch, cells)):
            return True
    # A header need not have the delimiter of its rows, nor quite their width.
    words = re.findall(r'[^\s;,|"#/%]+', re.sub(r"[(\[].*?[)\]]", "", line.lower()))
    if len(words) < 2 or any(map(is_number, words)):
        return False
    parts = {part for word in words for part in re.split(r"[_.:]", word)}
    axes, hints = (sum(bool(p.fullmatch(w)) for w in parts) for p in (_AXIS_WORDS, _AXIS_HINTS))
    if axes >= 2:
        return len(words) <= 2 * width or (delimiter is not None and len(cells) >= 3)
    return len(words) >= 3 and abs(len(words) - width) <= 1 and (axes > 0 or hints >= 2)


def find_layout(lines: list[str], named_by_caller: bool) -> Layout:
    if re.match(r"\s*ncols\s+\d+\s+nrows\s", " ".join(lines[:4]), re.I):
        raise ValueError("it is an ESRI grid of heights, not a list of points.")
    layout = _named_header(lines)
    if layout is not None:
        rest = (i for i in range(layout.start, len(lines)) if is_data(lines[i]))
        for index in rest:
            if lines[index].strip().isdecimal():  # CloudCompare's count
                layout.start, layout.promised = index + 1, int(lines[index])
            elif _is_units(lines[index], layout.header or [], layout.delimiter):
                layout.start = index + 1
            else:
                if layout.delimiter is None or layout.delimiter not in lines[index]:
                    layout.delimiter = _first_row(lines[index:]).delimiter
                break
        return layout

    layout = _first_row(lines)
    width = len(split(lines[layout.start], layout.delimiter))
    for number, line in enumerate(lines[: layout.start], 1):
        cells = header_cells(line, layout.delimiter)
        filled = [cell for cell in cells if cell]
        numbers = _count_numbers(filled)
        has_gaps = len(cells) == width and any(cell.strip("-") for cell in cells)
        has_gaps &= all(is_number(cell) or cell.lower() in MISSING for cell in cells)
        if line.strip().isdecimal():  # the count of a .pts file
            layout.promised = int(line)
        elif is_data(line) and (has_gaps or (numbers >= 2 and 2 * numbers > len(filled))):
            layout.start = number - 1  # a damaged row is not a title
            break
        elif not named_by_caller and _looks_like_header(line, layout.delimiter, width):
            raise ValueError(
                f"line {number} names the columns {filled}, which do not include x, y and z. "
                "Name them with columns=."
            )
    return layout


def column_names(
    lines: list[str], layout: Layout, columns: Sequence[str] | None, decimal: str | None
) -> list[str]:
    """A name for each column. The empty margins of a spreadsheet get none."""
    rows = filter(is_data, islice(lines, layout.start, None))
    row = next(rows, "")
    names, first = layout.header, split(row, layout.delimiter)
    if names is None:
        is_range = first == [str(index) for index in range(len(first))] and any(rows)
        if is_range and (layout.delimiter == "," or any("." in line for line in lines)):
            raise ValueError(  # as pandas calls unnamed columns
                f"its first row, {row.strip()[:40]}, could be a point or the numbers of the "
                "columns. Put a header that names x, y and z above it or in its place."
            )
        six = re.compile(r"(\s*[+-]?\d+,\d+\s*(,|$)){3}[^.]*$")
        is_open = layout.delimiter == "," and (decimal == "," or not (decimal or columns))
        if is_open and all(map(six.match, filter(is_data, lines[layout.start :]))):
            raise ValueError(
                f"line {layout.start + 1}, {row.strip()[:40]}, could hold whole numbers or "
                'fractions with decimal commas. Pass decimal="." for whole numbers, or save it '
                "with semicolons between the columns."
            )
        filled = [index for index, cell in enumerate(first) if cell]
        if len(filled) >= 3 and filled[0]:
            raise ValueError("its first row begins with an empty cell. Add a header with x, y, z.")
        names = default_names(filled[-1] + 1 if len(filled) >= 3 else len(first))
        names += [""] * (len(first) - len(names))
    elif row and '"' not in row and any(names[len(first) :]):
        if columns is None or len(columns) != len(first):
            raise ValueError(
                f"its header names {len(names)} columns but its first row has {len(first)}. Unless "
                "it is truncated, name them with columns=."
            )
        return list(columns)
    fill = iter(given_names(columns, sum(map(bool, names))) if columns else filter(None, names))
    return [name and next(fill) for name in names]
