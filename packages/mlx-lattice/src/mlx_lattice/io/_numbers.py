"""Numbers as spreadsheets spell them. A column is one string, with each cell between newlines."""

import re

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = ("", "-", "na", "n/a", "null", "none", "-nan(ind)", "1.#qnan", *SPREADSHEET_ERRORS)

_GAPS = " '\xa0\u202f\u2019"
_SPACED = rf"\d{{1,3}}(?:[{_GAPS}]\d{{3}})+"
_OTHER = {".": ",", ",": "."}
is_number = re.compile(
    rf"(?ai)[+-]?(?:(?:[.,]?\d[\d.,]*|{_SPACED}(?:[.,]\d*)?)(?:e[+-]?\d+)?|nan|inf|infinity)"
).fullmatch


def _cell(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?a)\n[+-]?(?:{pattern})(?:e[+-]?\d+)?(?=\n)")


def _thousands(mark: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})"


def plain_spelling(column: str, mark: str) -> str:
    """The column with its numbers as Python writes them, given their decimal mark."""
    column = re.sub(rf"\n(?:{'|'.join(map(re.escape, MISSING))})(?=\n)", "\nnan", column.lower())
    if any(character in column for character in _OTHER[mark] + _GAPS):
        grouped = _cell(rf"(?:{_thousands(_OTHER[mark])}+|{_SPACED})(?:[{mark}]\d*)?")
        column = grouped.sub(lambda cell: re.sub(f"[{_OTHER[mark]}{_GAPS}]", "", cell[0]), column)
    return column if mark == "." else column.translate(str.maketrans(",.", ".,"))


def decimal_mark(columns: list[str], lines: list[int], delimiter: str | None) -> str:
    """The decimal mark of a table whose rows are on these lines. It is never a guess."""

    def find(mark: str, pattern: str) -> str:
        for column in columns:
            if mark in column and (cell := _cell(pattern).search(column)):
                line = lines[column.count("\n", 0, cell.start())]
                return f"line {line} holds {cell[0].strip()}"
        return ""

    grouped, proofs = {}, {}
    for mark, other in _OTHER.items():
        grouped[mark] = find(other, rf"{_thousands(other)}+(?:[{other}]\d{{3}}|[{mark}]\d*)")
        fraction = rf"(?!{_thousands(mark)}\n)(?:\d*|{_SPACED})[{mark}]\d+"
        proofs[mark] = grouped[mark] or find(mark, fraction)
    if all(proofs.values()):
        raise ValueError(f"it mixes decimal points and commas: {' and '.join(proofs.values())}.")
    # Semicolons between columns are the sign of a country that writes decimal commas.
    is_usual = delimiter == ";" and not proofs["."] and find(",", _thousands(","))
    mark = "," if proofs[","] or is_usual else "."
    # Between commas, a quoted 1,234 beside 0.5 can only be a thousand.
    is_settled = grouped[mark] or (proofs[mark] and delimiter == ",")
    if not is_settled and (doubt := find(_OTHER[mark], _thousands(_OTHER[mark]))):
        raise ValueError(
            f'{doubt}, which could be a fraction or thousands. Pass decimal="." or decimal=",".'
        )
    return mark
