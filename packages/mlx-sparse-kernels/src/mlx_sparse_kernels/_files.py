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
