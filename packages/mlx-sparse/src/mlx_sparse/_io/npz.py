"""SciPy's .npz files."""

import io
import os
import zipfile
import zlib
from typing import IO

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.files import FilePath

from .._array import SparseArray
from .._base.stored import require_single, require_sparse
from .._ops.scipy import from_scipy
from .streams import contents_of, file_name, narrowed, writing

# What the archive's reader raises, and what SciPy does for arrays that do not fit together.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError),
)


def save_npz(file: FilePath | IO[bytes], matrix: SparseArray, compressed: bool = True) -> None:
    """Write a sparse array to a file that `load_npz` reads, here or in SciPy.

    The format and the order of entries are kept. Half precision is stored as float32. It needs
    SciPy.

    Args:
        file: A path, which gains .npz if it lacks it, or an open binary file.
        matrix: A sparse array of shape ``(m, n)``, and not a batch.
        compressed: Whether to compress the file.

    Example:
        >>> import scipy.sparse
        >>> ms.save_npz("identity", ms.eye(3))
        >>> scipy.sparse.load_npz("identity.npz").shape
        (3, 3)
    """
    scipy_sparse = files.import_extra("scipy.sparse", "save_npz")
    require_single(require_sparse(matrix, "save_npz"), "save_npz")
    host = matrix.to_scipy()
    if isinstance(file, str | os.PathLike) and not os.fspath(file).lower().endswith(".npz"):
        file = f"{os.fspath(file)}.npz"
    with writing(file, "save_npz") as stream:
        scipy_sparse.save_npz(stream, host, compressed)


def load_npz(file: FilePath | IO[bytes], *, dtype: mx.Dtype | None = None) -> SparseArray:
    """Read a sparse array from a file that `save_npz` wrote, here or in SciPy.

    It needs SciPy.

    Args:
        file: A path or an open binary file.
        dtype: By default complex64 for complex files and otherwise `get_default_dtype()`.

    Returns:
        A sparse array in the stored format and order. BSR and DIA matrices become CSR.

    Raises:
        ValueError: If the file is damaged or holds no sparse matrix.

    Example:
        >>> ms.save_npz("identity.npz", ms.eye(3, format="csc"))
        >>> ms.load_npz("identity.npz")
        CSCArray(shape=(3, 3), nnz=3, dtype=float32)
    """
    scipy_sparse = files.import_extra("scipy.sparse", "load_npz")
    data = contents_of(file)
    with files.naming(file_name(file), "load_npz"), mx.stream(mx.cpu):
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if "format.npy" not in archive.namelist():
                    raise ValueError(f"it holds no sparse matrix, only {archive.namelist()[:8]}.")
                for member in archive.infolist():
                    with archive.open(member) as stream:
                        files.check_npy_size(stream, member.file_size)
            host = scipy_sparse.load_npz(io.BytesIO(data))
        except _CORRUPTION_ERRORS as e:
            raise ValueError(f"it is not a complete .npz file of a sparse matrix: {e}") from e
        if max(host.shape) > INT32_MAX:
            raise ValueError(f"dimensions must fit in int32 but are {host.shape}.")
        if host.format == "bsr":
            host.check_format(full_check=True)  # SciPy's conversion follows indices unchecked
        if host.format not in ("coo", "csr", "csc"):
            host = host.tocsr()
        values = narrowed(host.data, dtype, "load_npz")
        # Converted again below, which must not warn a second time.
        host.data = np.array(values) if values.dtype in (mx.float32, mx.complex64) else host.data
        return from_scipy(host, format=host.format, dtype=values.dtype, canonical=False)
