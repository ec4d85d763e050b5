"""Numbers as spreadsheets of different countries spell them."""

import re
from collections.abc import Iterable

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = {"", "-", "na", "n/a", "null", "none", "-nan(ind)", "1.#qnan", *SPREADSHEET_ERRORS}

_GAPS = str.maketrans("", "", " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\u2019")
_SPACED = r"\d{1,3}(?:[ '\xa0\u202f\u2019]\d{3})+(?:[.,]\d*)?"
_NUMBER = re.compile(
    rf"[+-]?(?:(?:[.,]?\d[\d.,]*|{_SPACED})(?:e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII
)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str | None) -> str:
    """The decimal mark of a file, from its numbers and their lines. It is never a guess."""
    proofs: dict[str, tuple[int, str]] = {}
    doubts: dict[str, tuple[int, str]] = {}  # such as 1,234
    has_groups = False
    for line, cell in cells:
        marks = [character for character in cell if character in ".,"]
        if len(marks) > 1:
            has_groups = True
            proofs.setdefault(marks[-1] if len(set(marks)) > 1 else _OTHER[marks[0]], (line, cell))
        elif marks:
            (doubts if _GROUPED[marks[0]].fullmatch(cell) else proofs).setdefault(
                marks[0], (line, cell)
            )
    if len(proofs) == 2:
        (a, first), (b, second) = sorted(proofs.values())
        raise ValueError(
            f"it mixes decimal points and commas: line {a} holds {first} and line {b} {second}."
        )
    # Semicolons between columns are the sign of a country that writes decimal commas.
    usual = "," if delimiter == ";" and "," in doubts else "."
    mark = next(iter(proofs), usual)
    # Between commas, a quoted 1,234 beside 0.5 can only be a thousand.
    if _OTHER[mark] in doubts and not has_groups and not (proofs and delimiter == ","):
        line, cell = doubts[_OTHER[mark]]
        raise ValueError(
            f"line {line} holds {cell}, which could be a fraction or thousands. "
            'Pass decimal="." or decimal=",".'
        )
    return mark


def plain_spelling(cell: str, mark: str) -> str | None:
    """The number as Python writes it, or None if it is not one with this decimal mark."""
    if not is_number(cell):
        return "nan" if cell.lower() in MISSING else None
    whole, point, fraction = cell.translate(_GAPS).partition(mark)
    group = _OTHER[mark]
    if mark in fraction or group in fraction:
        return None
    if group in whole and not _GROUPED[group].fullmatch(whole):
        return None
    return whole.replace(group, "") + ("." if point else "") + fraction
