"""Points in .npy files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlx_sparse_kernels import files

from ._cloud import Column, default_names, given_names


def read_npy(path: Path, columns: Sequence[str] | None) -> list[Column]:
    with path.open("rb") as file:
        files.check_npy_size(file, path.stat().st_size)
    array = np.load(path, allow_pickle=False)
    if array.dtype.names:
        parts = [array.reshape(-1)[name] for name in array.dtype.names]
        names = list(array.dtype.names)
    elif array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "iuf":
        raise ValueError(
            f"it must hold real numbers of shape (N, 3 or more) but holds {array.dtype} "
            f"{array.shape}."
        )
    elif columns is None and array.shape[1] > max(16, len(array)) and len(array):
        raise ValueError(
            f"its shape is {array.shape}, which looks like a column for each point. Transpose it, "
            "or name its columns with columns=."
        )
    else:
        parts, names = list(array.T), default_names(array.shape[1])
    return list(zip(given_names(columns, len(parts)) if columns else names, parts, strict=True))
