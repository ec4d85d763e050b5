"""Helpers for reading and writing matrix files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from .._base.dtypes import as_floating
from .._base.precision import name_of


def contents_of(source: Any) -> bytes:
    data = source.read() if hasattr(source, "read") else Path(source).read_bytes()
    return data.encode() if isinstance(data, str) else bytes(data)


def reading(source: Any) -> IO[bytes]:
    """A file that can seek. That of a stream or a pipe is a copy in memory."""
    if hasattr(source, "read") or not Path(source).is_file():
        return io.BytesIO(contents_of(source))
    return Path(source).open("rb")


def file_name(source: Any) -> object:
    return getattr(source, "name", "the stream") if hasattr(source, "read") else source


@contextmanager
def writing(target: Any, operation: str) -> Iterator[IO[bytes]]:
    if isinstance(target, io.TextIOBase):
        raise TypeError(f'[{operation}] {file_name(target)} is open for text. Open it with "wb".')
    if hasattr(target, "write"):
        yield target
    else:
        with files.replacing(target) as file:
            yield file


def _refuse_overflow(values: NDArray[Any], is_finite: Any, dtype: object) -> None:
    overflowed = np.isfinite(values) & ~np.asarray(is_finite)
    if overflowed.any():
        raise ValueError(
            f"the value {values[overflowed][0]} is too large for {dtype}. "
            "Real values can be read with dtype=mx.float64."
        )


def rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        result = values.astype(dtype)
    _refuse_overflow(values, np.isfinite(result), dtype)
    return result


def narrowed(values: NDArray[Any], dtype: mx.Dtype | None, operation: str) -> mx.array:
    with np.errstate(over="ignore"):
        array = as_floating(values, operation, "the file", dtype)
    _refuse_overflow(values, mx.isfinite(array, stream=mx.cpu), name_of(array.dtype))
    return array
