"""Atomic writes, text decoding and size checks for file formats."""

import codecs
import importlib
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FilePath: TypeAlias = str | os.PathLike[str]


def import_extra(module: str, operation: str, package: str | None = None) -> Any:
    """An optional dependency. If it is missing, the error names the package to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise ImportError(f"[{operation}] needs {package}: pip install {package}") from error


@contextmanager
def naming(name: object, operation: str) -> Iterator[None]:
    """Puts the operation and the file's name before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"[{operation}] {name}: {error}") from error


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A binary file that atomically replaces `path` once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        # A rename would put a plain file in the place of a pipe or a device.
        with target.open("wb") as file:
            yield file
        return
    temporary = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        opened = temporary.open("x+b")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with opened as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def text_lines(data: bytes) -> list[str]:
    """The lines of a text file, in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ending."""
    text = _decode(data).replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise ValueError("it holds binary data where text was expected.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\N{MINUS SIGN}", "-").split("\n")


def parse_rows(
    lines: Sequence[str], rows: int, columns: int, first_line: int, dtype: Any = np.float64
) -> NDArray[Any]:
    """Exactly `rows` lines of `columns` numbers between blanks. Empty lines are skipped.

    `first_line` is the number of lines[0] in its file, for error messages.
    """
    filled = [line for line in lines if line and not line.isspace()]
    if len(filled) != rows:
        cause = " It may be truncated." if len(filled) < rows else ""
        raise ValueError(f"the header promises {rows} rows but there are {len(filled)}.{cause}")
    if not rows:
        return np.empty((0, columns), dtype)
    try:
        table = np.loadtxt(filled, dtype, comments=None, ndmin=2)
    except ValueError:
        pass
    else:
        if table.shape[1] == columns:
            return table
    for number, line in enumerate(lines, first_line):
        cells = line.split()
        if cells and len(cells) != columns:
            raise ValueError(f"line {number} has {len(cells)} values instead of {columns}.")
        for cell in cells:
            try:
                float(cell.encode().replace(b"_", b"?"))
            except ValueError:
                raise ValueError(f"line {number} holds {cell[:40]!r}, not a number.") from None
    raise ValueError(f"its rows cannot be read as {np.dtype(dtype)}.")


def check_npy_size(file: IO[bytes], size: int) -> None:
    """Refuses a .npy stream of `size` bytes that is pickled or shorter than its header says."""
    major, _ = np.lib.format.read_magic(file)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    try:
        shape, _, dtype = read(file)
    except Exception as error:  # NumPy lets the errors of Python's own parser through
        raise ValueError(f"the header of its array is damaged: {error}") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded.")
    needed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > held:
        raise ValueError(
            f"the header promises {needed} bytes but there are {held}. It may be truncated."
        )
