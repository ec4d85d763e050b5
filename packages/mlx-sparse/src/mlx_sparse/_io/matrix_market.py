"""Matrix Market files."""

import bz2
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import INT32_MAX, as_values, require_choice
from mlx_sparse_kernels.files import FilePath

from .._base.dtypes import as_dtype
from .._base.precision import get_default_dtype, warn_of_rounded_integers
from .._base.stored import issparse, require_single
from .._creation.constructors import coo_array
from .streams import file_name, narrowed, reading, rounded, writing

_VALUE_COLUMNS = {
    "pattern": 0, "integer": 1, "unsigned-integer": 1, "real": 1, "double": 1, "complex": 2,
}  # fmt: skip
_MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": lambda a: a,
    "skew-symmetric": lambda a: -a,
    "hermitian": lambda a: a.conj(),
}


class _Header(NamedTuple):
    dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int


def _text_blocks(file: IO[bytes]) -> Iterator[str]:
    start = file.read(3)
    file.seek(0)
    opener: Any = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}.get(start)
    if opener is None:
        yield from files.text_blocks(file)
        return
    try:
        yield from files.text_blocks(opener(file))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"its compressed data is truncated or damaged: {error}") from error


def _filled_lines(blocks: Iterator[str], block: io.StringIO) -> Iterator[tuple[int, list[str]]]:
    """The words of each line, and its number. `block` is left holding the rest of that block."""
    number = 0
    for text in blocks:
        block.seek(0)
        block.truncate(block.write(text))
        block.seek(0)
        for line in block:
            number += 1
            if words := line.lower().split():
                yield number, words
    yield number + 1, ["the end of the file"]


def _parse_header(filled: Iterator[tuple[int, list[str]]]) -> _Header:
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

    number, sizes = next(item for item in filled if item[1][0][0] != "%")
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


def _tables(header: _Header, blocks: Iterator[str]) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """The entries, a block at a time, each with the number of those before it."""
    width = _VALUE_COLUMNS[header.field] + (0 if header.dense else 2)
    line, count = header.lines + 1, 0
    for block in blocks:
        text = re.sub("%.*", "", block) if "%" in block else block
        # Fortran writes 1.5D2.
        table = files.parse_table(text.replace("D", "e").replace("d", "e"), width, line)
        if count + len(table) <= header.entries:
            yield count, table
        count += len(table)
        # Much faster than str.count.
        line += int(np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n")))
    if count != header.entries:
        cause = " It may be truncated." if count < header.entries else ""
        raise ValueError(f"the header promises {header.entries} rows but there are {count}.{cause}")


def _indices(header: _Header, table: NDArray[Any], axis: int, before: int) -> NDArray[np.int32]:
    with np.errstate(invalid="ignore"):
        indices = table[:, axis].astype(np.int32)
    good = (indices >= 1) & (indices <= header.shape[axis]) & (indices == table[:, axis])
    if not good.all():
        entry = int(good.argmin())
        raise ValueError(
            f"entry {before + entry + 1} is at ({table[entry, 0]:.12g}, {table[entry, 1]:.12g}), "
            f"but indices are whole numbers from 1 to the shape, {header.shape}."
        )
    return indices - 1


def _read_entries(header: _Header, blocks: Iterator[str], kept: np.dtype[Any]) -> list[Any]:
    """Rows, columns and values. The buffers grow with the file, whatever its header promises."""
    row, col, data = bytearray(), bytearray(), bytearray()
    may_round = header.field == "integer" and kept == np.float32
    for before, table in _tables(header, blocks):
        if not header.dense:
            row += _indices(header, table, 0, before).data
            col += _indices(header, table, 1, before).data
        values: NDArray[Any] = np.ones(len(table)) if header.field == "pattern" else table[:, -1]
        if header.field == "complex":
            values = np.ascontiguousarray(table[:, -2:]).view(np.complex128)[:, 0]
        stored = rounded(values, kept)
        if may_round and (stored != values).any():
            warn_of_rounded_integers(values, "mmread")
            may_round = False
        data += stored.data
    return [np.frombuffer(row, np.int32), np.frombuffer(col, np.int32), np.frombuffer(data, kept)]


def _check_triangle(header: _Header, row: Any, col: Any, values: Any) -> None:
    n, lower, upper = np.int64(header.shape[0]), row > col, row < col
    if lower.any() and upper.any():
        twice = np.intersect1d(
            row[lower].astype(np.int64) * n + col[lower],
            col[upper].astype(np.int64) * n + row[upper],
        )
        if twice.size:
            i, j = (index + 1 for index in divmod(twice[0], n))
            raise ValueError(
                f"a {header.symmetry} file stores one triangle, but this has both ({i}, {j}) and "
                f"({j}, {i}). If it lists every entry, its banner should say general."
            )
    if header.symmetry == "skew-symmetric" and values[row == col].any():
        i = row[(row == col) & (values != 0)][0] + 1
        raise ValueError(f"a skew-symmetric matrix has a zero diagonal, but ({i}, {i}) is not 0.")


def mmread(source: FilePath | IO[Any], *, dtype: mx.Dtype | None = None) -> Any:
    """Read a Matrix Market file, plain or compressed with gzip or bzip2.

    A stored triangle is mirrored, stored zeros are kept and a pattern holds ones. Fortran's
    ``1.5D2`` is understood. ``1,5``, a fractional index, a symmetric file that lists both
    triangles and a value too large for `dtype` are errors.

    Args:
        source: A path or an open file.
        dtype: By default complex64 for complex files and otherwise `get_default_dtype()`.

    Returns:
        A `COOArray` for a coordinate file and an `mx.array` for an array file.

    Example:
        >>> import io
        >>> text = "%%MatrixMarket matrix coordinate real general\\n1 2 1\\n1 2 0.5"
        >>> ms.mmread(io.StringIO(text)).todense().tolist()
        [[0.0, 0.5]]
    """
    # Not scipy.io.mmread, which reads "1,5" as 1 and "1.5D2" as 1.5 silently.
    # The CPU stream, because a GPU has no float64.
    with files.naming(file_name(source), "mmread"), mx.stream(mx.cpu):
        wanted = get_default_dtype() if dtype is None else as_dtype(dtype, "mmread")
        with reading(source) as file:
            blocks, rest = _text_blocks(file), io.StringIO()
            header = _parse_header(_filled_lines(blocks, rest))
            real = np.float64 if wanted == mx.float64 else np.float32
            kept = np.dtype(np.complex128 if header.field == "complex" else real)
            dtype = dtype if header.field == "complex" else wanted
            row, col, values = _read_entries(header, chain([rest.read()], blocks), kept)
        if header.dense and header.symmetry == "general":
            return narrowed(values.reshape(header.shape, order="F"), dtype, "mmread")
        if header.dense:  # one triangle, column by column
            col, row = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
        if mirror := _MIRRORS[header.symmetry]:
            _check_triangle(header, row, col, values)
            off = row != col
            row, col = np.r_[row, col[off]], np.r_[col, row[off]]
            values = np.r_[values, mirror(values[off])]
        # One at a time, so that each buffer is freed before the next is copied.
        values = narrowed(values, dtype, "mmread")
        row = mx.array(row, mx.int32)
        col = mx.array(col, mx.int32)
        matrix = coo_array((values, (row, col)), header.shape)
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
    # SciPy takes the types that it does not know for integers, and has a field of its own for
    # unsigned ones.
    if host.dtype.kind not in "biufc":
        raise ValueError(f"[{operation}] needs numbers but got {host.dtype}.")
    if host.dtype.kind in "biu" and np.all(host < 2**63):
        host = host.astype(np.int64)
    elif host.dtype.kind in "fc" and host.dtype.char not in "fdFD":
        host = host.astype(complex if host.dtype.kind == "c" else float)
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
        target: A path, whose file is replaced atomically, or an open binary file.
        a: A sparse array of shape ``(m, n)``, or a dense matrix or vector.
        comment: Text for the header, of any number of lines.
        field: "real", "complex", "integer" or "pattern"; by default that of the values.
        precision: Significant digits; by default as many as give the same values back.
        symmetry: "symmetric", "skew-symmetric" or "hermitian" stores one triangle, after checking
            that the other follows from it. Real values that are Hermitian are called symmetric.

    Example:
        >>> import io
        >>> ms.mmwrite(file := io.BytesIO(), ms.eye(2), symmetry="symmetric")
        >>> file.getvalue().splitlines()[0]
        b'%%MatrixMarket matrix coordinate real symmetric'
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

    if comment is not None and (not isinstance(comment, str) or "\0" in comment):
        raise ValueError(f"[mmwrite] comment must be text but is {comment!r}.")

    field = field or {"c": "complex", "i": "integer"}.get(values.dtype.kind)
    # The format allows Hermitian only for complex values, and no sign in a pattern.
    if (symmetry == "hermitian" and field != "complex") or (mirror and field == "pattern"):
        symmetry = "symmetric"
    if field == "complex":
        host = host.astype(np.result_type(host.dtype, np.complex64))
    lines = (comment or "").splitlines()
    text = io.BytesIO()
    if values.size == 0:  # SciPy hangs on some empty matrices, and calls the others real
        layout, count = ("coordinate", " 0") if issparse(a) else ("array", "")
        banner = f"%MatrixMarket matrix {layout} {field or 'real'} {symmetry}"
        text.writelines(f"%{line}\n".encode() for line in [banner, *lines])
        text.write(f"{host.shape[0]} {host.shape[1]}{count}\n".encode())
    else:
        scipy_io.mmwrite(text, host, "\n".join(lines), field, precision, symmetry)
    suffix = "" if hasattr(target, "write") else Path(target).suffix.lower()
    compress: Any = {".gz": gzip.compress, ".bz2": bz2.compress}.get(suffix, bytes)
    with writing(target, "mmwrite") as file:
        file.write(compress(text.getvalue()))
