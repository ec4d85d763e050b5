"""Finding the header, the delimiter and the first row of a table in text."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from ._cloud import axis_columns
from ._numbers import MISSING, SPREADSHEET_ERRORS, is_number

_DELIMITERS = (";", "\t", "|", ",", None)  # None for runs of blanks
_LONGEST_PREAMBLE = 202
_COUNT_OR_RULE = re.compile(r"\s*\d+\s*|[-=_+*:;,|\s]+")
_QUOTED = re.compile(r'(?<![^\n,;|\t])"[^"]+"(?![^\n,;|\t])')
_UNIT = re.compile(
    r"(?i)[(\[]\D*[)\]]|([mck]?m|(us.?)?ft|f[eo]+t|met(er|re)s?|deg(rees?)?|\xb0)( \D*)?"
)
_COLUMN_WORDS = re.compile(r"(?i)[xyzrgb]\d?|intensity|id|red|lat(itude)?|lon(gitude)?")
_AXIS_WORDS = re.compile(r"[xyz]|easting|northing|elev(ation)?|lat(itude)?|lon(gitude)?|\w+wert")
_AXIS_HINTS = re.compile(r"[neh]|east|north|height|alt(itude)?|depth")  # titles have these too


def split(line: str, delimiter: str | None, following: Iterable[str] = ()) -> list[str]:
    """The cells of a row. A quoted one may go on in the following lines, which are then used up."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    line = line.strip(" ") if delimiter else line.expandtabs(1).strip()
    read = partial(csv.reader, delimiter=delimiter or " ", skipinitialspace=True)
    try:
        cells = next(read([f"{line}\r"]))  # not \n, which will separate the cells of a column
        if following and cells[-1].endswith("\r"):
            cells = next(read((f"{text}\r" for text in chain([line], following)), strict=True))
    except csv.Error as error:
        raise ValueError(f"the quotes of the row {line[:60]!r} do not match: {error}.") from error
    if any(cell.startswith("\r") and cell.endswith(delimiter or " ") for cell in cells):
        raise ValueError(f"the row {line[:60]!r} could end in a ditto mark or open a quoted cell.")
    return [cell.strip() for cell in cells]


def is_data(line: str) -> bool:
    text = line.strip(' \t,;|"\xa0')
    is_comment = text.startswith(("#", "//", "%"))
    return text.lower().startswith(SPREADSHEET_ERRORS) if is_comment else bool(text)


def _header_cells(line: str, delimiter: str | None) -> list[str]:
    # CloudCompare and numpy.savetxt write the header as a comment.
    line = re.sub(r"^\s*(#+|//|%+) *", "", line)
    return split(line if delimiter else re.sub(r" +(?=[(\[])", "", line), delimiter)


def _count(cells: list[str]) -> tuple[int, int]:
    """How many cells are numbers, and how many are words."""
    numbers = len(list(filter(is_number, cells)))
    return numbers, sum(cell.lower() not in MISSING for cell in cells) - numbers


def _find_header(lines: list[str]) -> tuple[int, str | None, list[str]]:
    """The number, delimiter and cells of the last line before the rows that names x, y and z."""
    top, delimiter, header = 0, None, list[str]()
    for number, line in enumerate(lines[:_LONGEST_PREAMBLE], 1):
        numbers, _ = _count(words := re.findall(r'[^\s;,|"]+', line))
        if fits := [d for d in _DELIMITERS if None not in axis_columns(_header_cells(line, d))]:
            top, delimiter, header = number, fits[0], _header_cells(line, fits[0])
        elif numbers >= 3 and is_data(line) and (header or numbers == len(words)):
            break
    return top, delimiter, header


def _full_rows(lines: list[str], top: int, named: bool) -> Iterator[tuple[int, str | None]]:
    """The lines with three numbers, and their delimiters. Only `named` ones begin with a word."""
    for index, line in islice(enumerate(lines), top, None):
        for delimiter in _DELIMITERS if is_data(line) else ():
            numbers, words = _count(cells := split(line, delimiter))
            # "1,5 2,5 3,5 4,5,..." split at commas leaves cells like "5 2".
            is_misplit = any(re.fullmatch(r"\d+\s+[+-]?\d+", cell) for cell in cells)
            is_misplit &= bool(words) or delimiter == ","
            if numbers >= 3 and not is_misplit and (named or not words or is_number(cells[0])):
                yield index, delimiter


def unwrap_header(lines: list[str]) -> None:
    """Spreadsheets wrap the cells of a header, as with a unit below a name. Joins their lines."""
    end, _ = next(_full_rows(lines[:_LONGEST_PREAMBLE], 0, named=True), (0, None))
    joined = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), "\n".join(lines[:end]))
    lines[:end] = (joined.split("\n") + [""] * end)[:end]  # the rows keep their line numbers


def _is_units(line: str, header: list[str], delimiter: str | None) -> bool:
    if len(cells := split(line, delimiter)) < 3:  # a header need not have the delimiter of its rows
        cells = re.split(r"[\s,;|]+", line.strip())
    at_axes = [cell for index, cell in enumerate(cells) if index in axis_columns(header)]
    return bool(at_axes) and all(map(_UNIT.fullmatch, at_axes))


def _looks_like_header(line: str, delimiter: str | None, width: int) -> bool:
    cells = _header_cells(line, delimiter)
    is_prose = not (delimiter and is_data(line)) and not any(map(_COLUMN_WORDS.fullmatch, cells))
    if not is_prose and len(cells) == width and sum(map(bool, cells)) >= 3:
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


def find_layout(lines: list[str], has_names: bool) -> tuple[list[str], str | None, int, int]:
    """The header, if any, the delimiter, and the number of lines to the header and to the rows."""
    if re.match(r"\s*ncols\s+\d+\s+nrows\s", " ".join(lines[:4]), re.I):
        raise ValueError("it is an ESRI grid of heights, not a list of points.")
    top, delimiter, header = _find_header(lines)
    rows = chain(_full_rows(lines, top, named=bool(header)), _full_rows(lines, top, named=True))
    start, found = next(rows, (len(lines), delimiter))
    first = "".join(lines[start : start + 1])
    if not header and not first:
        raise ValueError("no line of it holds three numbers, or names the columns x, y and z.")
    delimiter = delimiter if delimiter and first.count(delimiter) > 1 else found
    width = len(split(first, delimiter))
    for index, line in enumerate(lines[top:start], top):  # a damaged row is not a title
        if _COUNT_OR_RULE.fullmatch(line):
            continue
        numbers, words = _count(cells := _header_cells(line, delimiter))
        is_row = len(cells) == width and (not words or (delimiter and has_names and numbers >= 3))
        is_row = is_row or 2 * numbers > max(2, sum(map(bool, cells)))
        if is_data(line) and (not _is_units(line, header, delimiter) if header else is_row):
            return header, delimiter, top, index
        if not (header or has_names) and _looks_like_header(line, delimiter, width):
            raise ValueError(
                f"line {index + 1} names the columns {list(filter(None, cells))}, which do not "
                "include x, y and z. Name them with columns=."
            )
    return header, delimiter, top, start
