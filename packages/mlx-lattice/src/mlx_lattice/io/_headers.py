"""What PLY and PCD share: a header of text that declares the types of the rows below it."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

_BINARY = re.compile(rb"[\r\n][ \t]*(format|DATA)[ \t]+binary", re.I)


def count_in(word: str, name: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"the header's {name} must be a count but is {word!r}.")
    return int(word)


def split_header(data: bytes, last_line: bytes) -> tuple[list[str], bytes]:
    """The lines up to the one that matches a pattern, and what follows it."""
    if not _BINARY.search(data, 0, 2**20):
        data = files.decode_text(data).encode()
    found = re.search(rb"(?:^|[\r\n])[ \t]*" + last_line + rb"[ \t]*(?=[\r\n]|\Z)", data, re.I)
    if found is None:
        raise ValueError("its header does not end. It may be truncated.")
    header, body = data[: found.end()], data[found.end() :]
    # Binary data may itself begin with a line feed, so take only the header's kind of ending.
    old_mac = b"\n" not in header
    return files.text_lines(header), body[2 if body.startswith(b"\r\n") and not old_mac else 1 :]


def as_declared(
    name: str, values: NDArray[np.float64], dtype: np.dtype[Any], cells: Callable[[], list[str]]
) -> NDArray[Any]:
    """Numbers from text, in the type that the header gives them. Coordinates keep every digit.

    `cells` gives them as they were spelled, for integers that float64 would round.
    """
    if name in ("x", "y", "z"):
        return values
    exact: NDArray[Any] = values
    if dtype.kind != "f" and np.isfinite(values).all() and np.any(abs(values) >= 2**53):
        wide = zip(values.flat, cells(), strict=True)
        exact = np.array([Decimal(cell) if value else 0 for value, cell in wide], object)
        exact = exact.reshape(values.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        if dtype.kind == "f":
            wrong = np.isinf(values.astype(dtype)) & np.isfinite(values)
        else:
            limits = np.iinfo(dtype)
            wrong = (exact < limits.min) | (exact > limits.max) | (values != np.rint(values))
    if wrong.any():
        raise ValueError(f"{name} is declared as {dtype.name} but holds {values[wrong][0]:g}.")
    return exact.astype(dtype)
