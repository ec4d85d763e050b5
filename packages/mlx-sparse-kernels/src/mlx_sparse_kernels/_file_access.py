"""Atomic writes, optional libraries and size checks for file formats."""

import importlib
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

FilePath: TypeAlias = str | os.PathLike[str]


def import_extra(module: str, operation: str, package: str | None = None) -> Any:
    """Import an optional dependency, or raise an error that names the package to install.

    Args:
        module: Its dotted name.
        operation: The name that begins an error message.
        package: What to install, if that is not the module's first part.

    Returns:
        The module.

    Example:
        >>> kernels.files.import_extra("numpy", "read").__name__
        'numpy'
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise ImportError(f"[{operation}] needs {package}: pip install {package}") from error


@contextmanager
def naming(name: object, operation: str) -> Iterator[None]:
    """Put the operation and the file's name before the message of any ValueError.

    Args:
        name: The file.
        operation: The function that reads or writes it.

    Yields:
        Nothing. It is a context manager.

    Example:
        >>> with kernels.files.naming("a.csv", "read"):
        ...     raise ValueError("it is empty.")
        Traceback (most recent call last):
        ValueError: [read] a.csv: it is empty.
    """
    try:
        yield
    except ValueError as error:
        raise ValueError(f"[{operation}] {name}: {error}") from error


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """Write a file that atomically replaces another once it is complete and on disk.

    Args:
        path: The file to replace or create. After an error it is unchanged.

    Yields:
        An open binary file.

    Example:
        >>> with kernels.files.replacing("notes.txt") as file:
        ...     file.write(b"whole")
        5
    """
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


def check_npy_size(file: IO[bytes], size: int) -> None:
    """Refuse a .npy stream that is pickled or shorter than its header says.

    Args:
        file: An open binary file, at the start of the array.
        size: The stream's length in bytes.

    Example:
        >>> import io
        >>> np.save(file := io.BytesIO(), np.ones(4))
        >>> kernels.files.check_npy_size(io.BytesIO(file.getvalue()), file.tell())
    """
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
    if dtype.itemsize < 0:  # which only NumPy 1 accepts
        raise ValueError(f"the header of its array is damaged: it names the type {dtype.str}.")
    needed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > held:
        raise ValueError(
            f"the header promises {needed} bytes but there are {held}. It may be truncated."
        )
