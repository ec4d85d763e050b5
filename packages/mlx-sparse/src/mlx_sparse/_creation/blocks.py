"""Arrays made from other arrays: blocks, Kronecker products and triangles.

Each takes sparse or dense operands and gives COO by default, or canonical CSR or CSC.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import as_integer, as_shape

from .._array import SparseArray
from .._base.dtypes import as_format, require_count_fits
from .._base.masks import as_numbers
from .._base.plans import apply_plan, coo_pattern, gather_plan, join_values, widest_index
from .._base.stored import issparse, result_of
from .._ops.convert import canonical
from .._ops.filter import triangle
from .constructors import as_block, as_blocks
from .diagonals import eye

_Placed = tuple[SparseArray, int, int]


def _in_format(a: SparseArray, format: str | None, operation: str) -> SparseArray:
    wanted = as_format(format, "coo", operation)
    return a.tocoo() if wanted == "coo" else canonical(a, wanted)


def _place(
    blocks: Sequence[_Placed], shape: Sequence[int], format: str | None, operation: str
) -> SparseArray:
    """The blocks, each with its corner at the given row and column, as one array."""
    size = as_shape(shape, operation)
    patterns = [block.pattern for block, _, _ in blocks]
    require_count_fits(sum(p.nnz for p in patterns), operation)
    corners = tuple((top, left) for _, top, left in blocks)

    # Blocks that are compressed as the result will be are joined row by row, with no sort.
    wanted = as_format(format, "coo", operation)
    direct = wanted != "coo" and all(p.format == wanted and p.canonical for p in patterns)

    def build() -> tuple[Pattern, builders.Plan | None]:
        if not any(p.traced for p in patterns):
            return builders.stack(patterns, corners, size, wanted if direct else "coo")
        row = mx.concatenate([p.row + top for p, (top, _) in zip(patterns, corners, strict=True)])
        col = mx.concatenate([p.col + left for p, (_, left) in zip(patterns, corners, strict=True)])
        return coo_pattern(row, col, size, widest_index(patterns)), None

    # A long list is a batch of graphs, which rarely recurs, so its pattern is not cached.
    key, cached = ("place", corners, size, direct), len(patterns) <= 4
    pattern, plan = patterns[0].derived(key, build, *patterns[1:]) if cached else build()
    parts = [p.guard(block.data) for p, (block, _, _) in zip(patterns, blocks, strict=True)]
    values = join_values(parts, operation)
    result = result_of(pattern, values if plan is None else plan.apply(values), blocks[0][0])
    return result if wanted == "coo" else canonical(result, wanted)


def _as_list(items: Any, operation: str) -> list[Any]:
    if issparse(items) or isinstance(items, mx.array) or not isinstance(items, Iterable):
        raise TypeError(f"[{operation}] needs a list of blocks but got {type(items).__name__}.")
    if not (listed := list(items)):
        raise ValueError(f"[{operation}] needs at least one block.")
    return listed


def _grid(blocks: Any, format: str | None, dtype: Any, operation: str) -> SparseArray:
    grid = [_as_list(row, operation) for row in _as_list(blocks, operation)]
    if len({len(row) for row in grid}) > 1:
        raise ValueError(f"[{operation}] every row of blocks must have the same length.")
    given = {(i, j): b for i, row in enumerate(grid) for j, b in enumerate(row) if b is not None}
    present = dict(zip(given, as_blocks(list(given.values()), operation, dtype), strict=True))
    if not present:
        raise ValueError(f"[{operation}] needs at least one block that is not None.")
    return _arrange(present, format, operation)


def _arrange(
    present: dict[tuple[int, int], SparseArray], format: str | None, operation: str
) -> SparseArray:
    """Join blocks, each at its row and column of a grid."""
    sizes: tuple[dict[int, int], dict[int, int]] = {}, {}
    for place, block in present.items():
        for axis, size in enumerate(block.shape):
            if (expected := sizes[axis].setdefault(place[axis], size)) != size:
                raise ValueError(
                    f"[{operation}] block {place} must have {expected} {('rows', 'columns')[axis]} "
                    f"but has shape {block.shape}."
                )
    tops, lefts = (
        [0, *itertools.accumulate(known.get(i, 0) for i in range(max(known) + 1))]
        for known in sizes
    )
    placed = [(block, tops[i], lefts[j]) for (i, j), block in present.items()]
    return _place(placed, (tops[-1], lefts[-1]), format, operation)


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> SparseArray:
    """Build a sparse array from a grid of blocks.

    A dense MLX block is stored whole, so that its zeros have a gradient too. A NumPy block or a
    list loses its zeros.

    Args:
        blocks: A list of rows, each a list of sparse or dense matrices, or None for zeros. The
            blocks of a row have one height, and those of a column one width.
        format: "coo" by default, "csr" or "csc". The last two are sorted and have no duplicates.
        dtype: By default what the blocks' types promote to.

    Returns:
        A sparse array whose shape is the sum of the heights by the sum of the widths.

    Example:
        >>> K, B = 2 * ms.eye(2), ms.csr_array([[1.0, 1.0]])
        >>> ms.block_array([[K, B.T], [B, None]]).todense().tolist()
        [[2.0, 0.0, 1.0], [0.0, 2.0, 1.0], [1.0, 1.0, 0.0]]
    """
    return _grid(blocks, format, dtype, "block_array")


def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> SparseArray:
    """Build a sparse array from a grid of blocks, with SciPy's older signature.

    Args:
        blocks, format, dtype: As in `block_array`.

    Returns:
        A sparse array, COO by default.

    Example:
        >>> ms.bmat([[None, ms.eye(1)], [2 * ms.eye(1), None]]).todense().tolist()
        [[0.0, 1.0], [2.0, 0.0]]
    """
    return _grid(blocks, format, dtype, "bmat")


def _blocks(items: Any, dtype: Any, operation: str) -> list[SparseArray]:
    return as_blocks(_as_list(items, operation), operation, dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> SparseArray:
    """Stack matrices vertically.

    Args:
        blocks: A list of sparse or dense matrices, each with n columns.
        format, dtype: As in `block_array`.

    Returns:
        A sparse array with n columns and the rows of all blocks, COO by default.

    Example:
        >>> ms.vstack([ms.eye(2), [[3.0, 4.0]]]).todense().tolist()
        [[1.0, 0.0], [0.0, 1.0], [3.0, 4.0]]
    """
    column = {(i, 0): block for i, block in enumerate(_blocks(blocks, dtype, "vstack"))}
    return _arrange(column, format, "vstack")


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> SparseArray:
    """Stack matrices horizontally.

    Args:
        blocks: A list of sparse or dense matrices, each with m rows.
        format, dtype: As in `block_array`.

    Returns:
        A sparse array with m rows and the columns of all blocks, COO by default.

    Example:
        >>> ms.hstack([ms.eye(2), [[3.0], [4.0]]]).todense().tolist()
        [[1.0, 0.0, 3.0], [0.0, 1.0, 4.0]]
    """
    row = {(0, j): block for j, block in enumerate(_blocks(blocks, dtype, "hstack"))}
    return _arrange(row, format, "hstack")


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> SparseArray:
    """Build a block-diagonal sparse array.

    Args:
        mats: A list of sparse or dense matrices, of any shapes.
        format, dtype: As in `block_array`.

    Returns:
        A sparse array with the rows and the columns of all blocks, COO by default.

    Example:
        >>> ms.block_diag([ms.eye(1), [[2.0, 3.0]]]).todense().tolist()
        [[1.0, 0.0, 0.0], [0.0, 2.0, 3.0]]
    """
    blocks = _blocks(mats, dtype, "block_diag")
    tops, lefts = ([0, *itertools.accumulate(b.shape[axis] for b in blocks)] for axis in (0, 1))
    placed = list(zip(blocks, tops, lefts, strict=False))
    return _place(placed, (tops[-1], lefts[-1]), format, "block_diag")


def kron(A: Any, B: Any, format: str | None = None) -> SparseArray:
    """Compute the Kronecker product.

    A dense MLX operand is stored whole, zeros included. So write `kron(ms.eye(n), B)`, and not
    `kron(mx.eye(n), B)`.

    Args:
        A: A sparse or dense matrix of shape ``(m, n)``.
        B: A sparse or dense matrix of shape ``(p, q)``.
        format: "coo" by default, "csr" or "csc". The last two are sorted and have no duplicates.

    Returns:
        A sparse array of shape ``(m p, n q)``, whose block (i, j) is `A[i, j] * B`.

    Example:
        >>> ms.kron(ms.eye(2), [[1.0, 2.0]]).todense().tolist()
        [[1.0, 2.0, 0.0, 0.0], [0.0, 0.0, 1.0, 2.0]]
    """
    a, b = as_blocks([A, B], "kron")
    shape = as_shape((a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]), "kron")
    require_count_fits(a.nnz * b.nnz, "kron")
    outer, inner = a.pattern, b.pattern

    def build() -> tuple[Pattern, Pattern, Pattern]:
        row = (outer.row[:, None] * inner.shape[0] + inner.row).flatten()
        col = (outer.col[:, None] * inner.shape[1] + inner.col).flatten()
        first, second = np.indices((outer.nnz, inner.nnz), np.int32).reshape(2, -1)
        pattern = coo_pattern(row, col, shape, widest_index([outer, inner]))
        return pattern, gather_plan(first, outer.nnz), gather_plan(second, inner.nnz)

    pattern, from_a, from_b = outer.derived("kron", build, inner)
    values = apply_plan(from_a, outer.guard(a.data)) * apply_plan(from_b, inner.guard(b.data))
    return _in_format(result_of(pattern, values, a, b), format, "kron")


def kronsum(A: Any, B: Any, format: str | None = None) -> SparseArray:
    """Compute the Kronecker sum, `kron(I, A) + kron(B, I)`.

    It turns the operators of two axes into that of their grid.

    Args:
        A: A sparse or dense matrix of shape ``(m, m)``, for the index that varies fastest.
        B: A sparse or dense matrix of shape ``(n, n)``.
        format: "coo" by default, "csr" or "csc".

    Returns:
        A sparse array of shape ``(m n, m n)``, sorted and without duplicates.

    Example:
        >>> line = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(3, 3))
        >>> ms.kronsum(line, line).todense()[4].reshape(3, 3).tolist()  # the five-point stencil
        [[0.0, -1.0, 0.0], [-1.0, 4.0, -1.0], [0.0, -1.0, 0.0]]
    """
    a, b = as_blocks([as_numbers(A, B), as_numbers(B, A)], "kronsum")
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError(f"[kronsum] needs square arrays but got shapes {a.shape} and {b.shape}.")
    shape = as_shape((a.shape[0] * b.shape[0],) * 2, "kronsum")
    require_count_fits(a.nnz * b.shape[0] + b.nnz * a.shape[0], "kronsum")
    terms = kron(eye(b.shape[0], dtype=a.dtype), a), kron(b, eye(a.shape[0], dtype=b.dtype))
    total = _place([(term, 0, 0) for term in terms], shape, None, "kronsum")
    return canonical(total, as_format(format, "coo", "kronsum"))


def _triangle(A: Any, k: int, format: str | None, operation: str) -> SparseArray:
    a, k = as_block(A, operation), as_integer(k, operation, "k")
    coo = as_format(format, "coo", operation) == "coo"
    return _in_format(triangle(a, k, lower=operation == "tril", coo=coo), format, operation)


def tril(A: Any, k: int = 0, format: str | None = None) -> SparseArray:
    """Keep the entries on and below a diagonal.

    Args:
        A: A sparse or dense matrix of shape ``(m, n)``.
        k: The highest diagonal to keep. 0 is the main one, and positive ones lie above it.
        format: "coo" by default, "csr" or "csc". The last two are sorted and have no duplicates.

    Returns:
        A sparse array of shape ``(m, n)``.

    Example:
        >>> ms.tril(ms.csr_array([[1.0, 2.0], [3.0, 4.0]])).todense().tolist()
        [[1.0, 0.0], [3.0, 4.0]]
    """
    return _triangle(A, k, format, "tril")


def triu(A: Any, k: int = 0, format: str | None = None) -> SparseArray:
    """Keep the entries on and above a diagonal.

    Args:
        A: A sparse or dense matrix of shape ``(m, n)``.
        k: The lowest diagonal to keep. 0 is the main one, and positive ones lie above it.
        format: As in `tril`.

    Returns:
        A sparse array of shape ``(m, n)``.

    Example:
        >>> ms.triu(ms.csr_array([[1.0, 2.0], [3.0, 4.0]]), k=1).todense().tolist()
        [[0.0, 2.0], [0.0, 0.0]]
    """
    return _triangle(A, k, format, "triu")
