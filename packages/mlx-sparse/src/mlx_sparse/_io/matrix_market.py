"""Matrix Market files."""

import bz2
import gzip
import io
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import INT32_MAX, as_values, require_choice
from mlx_sparse_kernels.files import FilePath

from .._base.precision import get_default_dtype, name_of, warn_of_rounded_integers
from .._base.stored import issparse, require_single
from .._creation.constructors import coo_array
from .streams import contents_of, file_name, narrowed, writing

_VALUE_COLUMNS = {
    "pattern": 0, "integer": 1, "unsigned-integer": 1, "real": 1, "double": 1, "complex": 2,
}  # fmt: skip
_MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": lambda a: a,
    "skew-symmetric": lambda a: -a,
    "hermitian": lambda a: a.conj(),
}
_FORTRAN_EXPONENT = str.maketrans("Dd", "ee")


class _Header(NamedTuple):
    dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int


def _decompressed(data: bytes) -> bytes:
    try:
        if data.startswith(b"\x1f\x8b"):
            return gzip.decompress(data)
        return bz2.decompress(data) if data.startswith(b"BZh") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"its compressed data is truncated or damaged: {error}") from error


def _parse_header(lines: list[str]) -> _Header:
    filled = (
        (number, line.lower().split()) for number, line in enumerate(lines, 1) if line.strip()
    )
    banner = next((words for _, words in filled if words[0].lstrip("%") == "matrixmarket"), None)
    if banner is None:
        raise ValueError("it is not a Matrix Market file: no line begins with %%MatrixMarket.")
    choices = [("matrix",), ("coordinate", "array"), tuple(_VALUE_COLUMNS), tuple(_MIRRORS)]
    for word, allowed in zip([*banner[1:], "", "", "", ""], choices, strict=False):
        if word not in allowed:
            raise ValueError(f"the banner has {word!r} instead of {' or '.join(allowed)}.")
    dense, field, symmetry = banner[2] == "array", banner[3], banner[4]
    if dense and field == "pattern":
        raise ValueError("the banner says array, which cannot be a pattern.")

    number, sizes = next((item for item in filled if item[1][0][0] != "%"), (len(lines), []))
    if len(sizes) != (2 if dense else 3) or not all(size.isdecimal() for size in sizes):
        wanted = "rows and columns" if dense else "rows, columns and entries"
        raise ValueError(f"line {number} must count the {wanted} but is {' '.join(sizes)[:60]!r}.")
    m, n = int(sizes[0]), int(sizes[1])
    if max(m, n) > INT32_MAX:
        raise ValueError(f"dimensions must fit in int32 but are {m} and {n}.")
    if symmetry != "general" and m != n:
        raise ValueError(f"a {symmetry} matrix must be square but this is {m} by {n}.")
    stored = {"general": m * n, "skew-symmetric": n * (n - 1) // 2}.get(symmetry, n * (n + 1) // 2)
    return _Header(dense, field, symmetry, (m, n), stored if dense else int(sizes[2]), number)


def _positions(header: _Header, table: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if header.dense:  # one triangle, column by column
        col, row = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
        return row, col
    indices = table[:, :2]
    good = ((indices >= 1) & (indices <= header.shape) & (indices == np.floor(indices))).all(axis=1)
    if not good.all():
        entry = int(good.argmin())
        raise ValueError(
            f"entry {entry + 1} is at ({indices[entry, 0]:.12g}, {indices[entry, 1]:.12g}), but "
            f"indices are whole numbers from 1 to the shape, {header.shape}."
        )
    row, col = indices.T.astype(np.int64) - 1
    return row, col


def _with_other_triangle(header: _Header, row: Any, col: Any, values: Any) -> tuple[Any, Any, Any]:
    n, lower, upper = header.shape[0], row > col, row < col
    if lower.any() and upper.any():
        twice = np.intersect1d(row[lower] * n + col[lower], col[upper] * n + row[upper])
        if twice.size:
            i, j = (index + 1 for index in divmod(int(twice[0]), n))
            raise ValueError(
                f"a {header.symmetry} file stores one triangle, but this has both ({i}, {j}) and "
                f"({j}, {i}). If it lists every entry, its banner should say general."
            )
    off = lower | upper
    if header.symmetry == "skew-symmetric" and values[~off].any():
        i = row[~off & (values != 0)][0] + 1
        raise ValueError(f"a skew-symmetric matrix has a zero diagonal, but ({i}, {i}) is not 0.")
    mirrored = _MIRRORS[header.symmetry](values[off])
    return np.r_[row, col[off]], np.r_[col, row[off]], np.r_[values, mirrored]


def mmread(source: FilePath | IO[Any], *, dtype: mx.Dtype | None = None) -> Any:
    """Read a Matrix Market file, plain or compressed with gzip or bzip2.

    Args:
        dtype: By default complex64 for complex files and otherwise `get_default_dtype()`.

    Returns:
        A COOArray for a coordinate file and an `mx.array` for an array file. A stored triangle is
        mirrored, stored zeros are kept and a pattern holds ones.
    """
    # Not scipy.io.mmread, which reads "1,5" as 1 and "1.5D2" as 1.5 silently.
    # The CPU stream, because a GPU has no float64.
    with files.naming(file_name(source), "mmread"), mx.stream(mx.cpu):
        lines = files.text_lines(_decompressed(contents_of(source)))
        header = _parse_header(lines)
        body = "\n".join(line.partition("%")[0] for line in lines[header.lines :])
        width = _VALUE_COLUMNS[header.field]
        table = files.parse_rows(
            body.translate(_FORTRAN_EXPONENT).split("\n"),
            header.entries,
            width + (0 if header.dense else 2),
            header.lines + 1,
        )
        values: NDArray[Any] = np.ones(len(table)) if width == 0 else table[:, -1]
        if header.field == "integer" and name_of(dtype or get_default_dtype()) == "float32":
            warn_of_rounded_integers(values, "mmread")
        if width == 2:
            values = np.ascontiguousarray(table[:, -2:]).view(np.complex128)[:, 0]
        if header.dense and header.symmetry == "general":
            return narrowed(values.reshape(header.shape, order="F"), dtype, "mmread")
        row, col = _positions(header, table)
        if header.symmetry != "general":
            row, col, values = _with_other_triangle(header, row, col, values)
        indices = row.astype(np.int32), col.astype(np.int32)
        matrix = coo_array((narrowed(values, dtype, "mmread"), indices), header.shape)
        return matrix.todense() if header.dense else matrix


def _to_host(matrix: Any, operation: str) -> Any:
    if issparse(matrix):
        require_single(matrix, operation)
        return matrix.to_scipy()
    on_host = isinstance(matrix, np.ndarray)
    dense = matrix if on_host else as_values(matrix, operation, "a", double=True)
    if dense.ndim not in (1, 2):
        raise ValueError(f"[{operation}] needs a matrix or a vector but got shape {dense.shape}.")
    if isinstance(dense, mx.array) and dense.dtype in (mx.float16, mx.bfloat16):
        dense = dense.astype(mx.float32)
    host = np.array(dense)  # reshaped by NumPy, because a GPU has no float64
    return host if host.ndim == 2 else host[:, None]


def mmwrite(
    target: FilePath | IO[bytes],
    a: Any,
    comment: str | None = None,
    field: str | None = None,
    precision: int | None = None,
    symmetry: str = "general",
) -> None:
    """Write a sparse array in coordinate form, or a dense matrix or column in array form.

    A name that ends in .gz or .bz2 is compressed.

    Args:
        field: "real", "complex", "integer" or "pattern"; by default that of the values.
        precision: Significant digits; by default as many as give the same values back.
        symmetry: "symmetric", "skew-symmetric" or "hermitian" stores one triangle, after checking
            that the other follows from it.
    """
    scipy_io = files.import_extra("scipy.io", "mmwrite")
    host = _to_host(a, "mmwrite")
    values = host.data if issparse(a) else host
    require_choice(symmetry, _MIRRORS, "mmwrite", "symmetry")
    mirror = _MIRRORS[symmetry]
    if mirror and (host.shape[0] != host.shape[1] or (host != mirror(host.T)).sum()):
        raise ValueError(f"[mmwrite] the matrix is not {symmetry}, so a triangle would be lost.")
    if field not in (None, "real", "complex", "integer", *(["pattern"] if issparse(a) else [])):
        raise ValueError(f"[mmwrite] this matrix cannot be written with field={field!r}.")
    if (field in ("real", "integer") and values.dtype.kind == "c") or (
        field == "integer" and not np.all((values == np.rint(values)) & (abs(values) < 2.0**63))
    ):
        raise ValueError(f"[mmwrite] the values are not {field}, so they would be changed.")

    text = io.BytesIO()
    scipy_io.mmwrite(text, host, comment, field, precision, symmetry)
    suffix = "" if hasattr(target, "write") else Path(target).suffix.lower()
    compress: Any = {".gz": gzip.compress, ".bz2": bz2.compress}.get(suffix, bytes)
    with writing(target, "mmwrite") as file:
        file.write(compress(text.getvalue()))
