"""Text files, and tables of numbers in them."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from . import _ext

_BLOCK = 2**18


def _decoded(data: bytes) -> Any:
    # Imported late, as most programs read no text. ftfy is slower, and lacks UTF-32.
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])


def _cleaned(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds binary data where text was expected.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").replace("\N{MINUS SIGN}", "-").rstrip("\x1a")


def decode_text(data: bytes) -> str:
    """Decode UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark.

    Args:
        data: Any bytes. Those that are no text come out as Latin-1.

    Returns:
        The text, without the byte-order mark.

    Example:
        >>> kernels.files.decode_text("20°".encode("cp1252"))
        '20°'
    """
    return str(_decoded(data).unicode_markup) if data else ""


def text_lines(data: bytes) -> list[str]:
    r"""Split a text file into lines, whatever its line endings.

    Args:
        data: The file's contents, in an encoding that `decode_text` knows.

    Returns:
        The lines, without their endings.

    Example:
        >>> kernels.files.text_lines("x\r\n1".encode("utf-16"))
        ['x', '1']
    """
    return _cleaned(decode_text(data)).split("\n")


def text_blocks(file: IO[bytes]) -> Iterator[str]:
    r"""Read a long text file piece by piece, in the encoding that its start shows.

    Args:
        file: A binary file that can seek. It is read from its start, and then closed.

    Returns:
        Pieces of whole lines, each of which but the file's last ends in ``\n``.

    Example:
        >>> import io
        >>> list(kernels.files.text_blocks(io.BytesIO(b"x\r\n1")))
        ['x\n1']
    """
    file.seek(0)
    start = file.read(_BLOCK) or b"\n"
    if len(start) == _BLOCK:  # so it may end within a character
        start = start[: next((end for end in range(_BLOCK, 0, -4) if start[end - 1] < 128), None)]
    encoding = _decoded(start).original_encoding
    file.seek(0)
    with io.TextIOWrapper(file, encoding or "utf-8", errors="replace") as reader:
        while block := reader.read(_BLOCK) + reader.readline():
            yield _cleaned(block)


def _fault_in(line: str, number: int, columns: int) -> ValueError:
    cells = line.split()
    if len(cells) != columns:
        return ValueError(f"line {number} has {len(cells)} values instead of {columns}.")
    bad = (cell for cell in cells if not _ext.parse_numbers(cell, 1, np.empty(1))[2])
    return ValueError(f"line {number} holds {next(bad, line)[:40]!r}, not a number.")


def parse_table(text: str, columns: int, first_line: int = 1) -> NDArray[np.float64]:
    r"""Parse lines of numbers between blanks. Empty lines are skipped.

    Args:
        text: The lines, with ``\n`` between them.
        columns: How many numbers each line must have.
        first_line: The number of the first line in its file, for error messages.

    Returns:
        A float64 NumPy array of shape ``(rows, columns)``.

    Example:
        >>> kernels.files.parse_table("1 2.5\n3 nan", 2).tolist()
        [[1.0, 2.5], [3.0, nan]]
    """
    if columns < 1:
        raise ValueError(f"a table needs at least one column but has {columns}.")
    if not text.isascii():
        text = re.sub(r"[^\S\n]", " ", text)
    # Room for the most that the text can hold. Pages that stay untouched cost nothing.
    values = np.empty(len(text) // 2 + 1)
    count, line, is_whole = _ext.parse_numbers(text, min(columns, len(values) + 1), values)
    if not is_whole:
        raise _fault_in(text.split("\n", line + 1)[line], first_line + line, columns)
    values.resize(count, refcheck=False)
    return values.reshape(-1, columns)


def parse_rows(
    lines: Sequence[str], rows: int, columns: int, first_line: int, dtype: Any = np.float64
) -> NDArray[Any]:
    """Parse a known number of lines of numbers between blanks. Empty lines are skipped.

    Args:
        lines: The lines.
        rows: How many of them the file's header promises.
        columns: How many numbers each must have.
        first_line: The number of ``lines[0]`` in its file, for error messages.
        dtype: A NumPy type.

    Returns:
        A NumPy array of shape ``(rows, columns)``.

    Example:
        >>> kernels.files.parse_rows(["1 2", "", "3 4"], 2, 2, 1).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    filled = [line for line in lines if line and not line.isspace()]
    if len(filled) != rows:
        cause = " It may be truncated." if len(filled) < rows else ""
        raise ValueError(f"the header promises {rows} rows but there are {len(filled)}.{cause}")
    if not rows:
        return np.empty((0, columns), dtype)
    if np.dtype(dtype) == np.float64:
        return parse_table("\n".join(lines), columns, first_line)
    try:
        return np.loadtxt(filled, dtype, comments=None, ndmin=2).reshape(rows, columns)
    except ValueError:
        parse_table("\n".join(lines), columns, first_line)  # names the line
        raise ValueError(f"its rows cannot be read as {np.dtype(dtype)}.") from None
