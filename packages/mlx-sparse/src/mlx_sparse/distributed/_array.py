"""A matrix of which each rank holds some consecutive rows."""

from typing import Any, Self, cast

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern

from .._array import SparseArray
from .._base.dtypes import as_operand, as_stored_values
from .._base.plans import gather_plan
from .._base.stored import from_pattern, require_single, require_sparse
from ..linalg._arguments import require_square
from ._exchange import Group, all_gather_ints, all_to_all, group_or_world


def even_share(count: int, *, group: Group | None = None) -> slice:
    """Find this rank's part when rows are split as evenly as they can be.

    Args:
        count: The number of rows of all ranks together.
        group: By default that of `mx.distributed.init()`.

    Returns:
        A slice of consecutive rows. Lower ranks get earlier ones.

    Example:
        >>> ms.distributed.even_share(10)  # without a launcher there is one rank
        slice(0, 10, None)
    """
    group = group_or_world(group)
    return slice(count * group.rank() // group.size(), count * (group.rank() + 1) // group.size())


class Layout:
    """This rank's pattern, and the entries of a vector that it exchanges with other ranks.

    The pattern's columns are renumbered: first those that the rank owns, then its halo, the ones
    that it needs from others, in ascending order and thus by owner.
    """

    def __init__(self, local: Pattern, group: Group) -> None:
        self.group, rank = group, group.rank()
        heights, widths = all_gather_ints(local.shape, group).T
        if (widths != widths[0]).any():
            raise ValueError(
                "[from_local_rows] every rank's part must span all columns of the matrix, but "
                f"their widths are {widths.tolist()}."
            )
        self.shape = m, n = int(heights.sum()), int(widths[0])
        row_starts = np.r_[0, np.cumsum(heights)]
        starts = row_starts if m == n else n * np.arange(group.size() + 1) // group.size()
        self.rows = slice(*row_starts[rank : rank + 2].tolist())
        self.columns = slice(*starts[rank : rank + 2].tolist())
        first, self.owned = self.columns.start, self.columns.stop - self.columns.start

        col = np.array(local.col, np.int64)
        is_own = (first <= col) & (col < self.columns.stop)
        halo = np.unique(col[~is_own])
        renumbered = np.where(is_own, col - first, self.owned + np.searchsorted(halo, col))
        indices, shape = renumbered.astype(np.int32), (local.shape[0], self.owned + len(halo))
        if local.format == "csr":
            self.pattern = Pattern.csr(indices, local.indptr, shape)
        else:
            self.pattern = Pattern.coo(local.row, indices, shape)

        #: halo_counts[t, s] entries of rank s's part of a vector are read by rank t.
        self.halo_counts = all_gather_ints(np.diff(np.searchsorted(halo, starts)), group)
        requested = np.array(all_to_all(mx.array(halo), self.halo_counts, group))
        self.send_plan = gather_plan(requested - first, self.owned)

    def with_halo(self, x: mx.array) -> mx.array:
        outgoing = kernels.spmm(self.send_plan, None, x)
        return mx.concatenate([x, all_to_all(outgoing, self.halo_counts.T, self.group)])

    def fold_halo(self, y: mx.array) -> mx.array:
        """The adjoint of `with_halo`: each owner adds what others computed for its entries."""
        incoming = all_to_all(y[self.owned :], self.halo_counts, self.group)
        return y[: self.owned] + kernels.spmm(self.send_plan, None, incoming, transpose=True)


class _View(kernels.Structure):
    """The structure of a DistributedArray: a layout, plain or transposed."""

    def __init__(self, layout: Layout, transposed: bool) -> None:
        super().__init__()
        self.layout, self.transposed = layout, transposed


class DistributedArray(kernels.Container):
    """One rank's part of a sparse matrix that is split by rows.

    Build one with `from_local_rows` or `shard`. `A @ x` takes this rank's part of a vector or
    matrix, `x[A.columns]`, and gives the rows `A.rows` of the product.

    Products are collective: all ranks must make them in the same order, and take the same
    derivatives. A gradient is a DistributedArray with this rank's entries.

    A product sends the entries of x that other ranks' rows touch, and eight bytes to check that the
    ranks' operands agree. MLX's ring links only neighbors, so entries for other ranks are relayed
    the shorter way round.

    Example:
        >>> A, x = ms.distributed.shard(ms.diags([1.0, 2.0, 3.0])), mx.ones(3)
        >>> ms.distributed.gather(A @ x[A.columns]).tolist()
        [1.0, 2.0, 3.0]
    """

    __slots__ = ()
    advice = "Use its data, or multiply it by this rank's part of a vector."

    @property
    def data(self) -> mx.array:
        """This rank's values, in the order of the part that it was built from."""
        return kernels.unpack(self)[0]

    @property
    def _view(self) -> _View:
        return cast(_View, kernels.unpack(self)[1])

    @property
    def group(self) -> Group:
        """The ranks that share the matrix."""
        return self._view.layout.group

    @property
    def dtype(self) -> mx.Dtype:
        """The type of the values."""
        return self.data.dtype

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the whole matrix."""
        m, n = self._view.layout.shape
        return (n, m) if self._view.transposed else (m, n)

    @property
    def rows(self) -> slice:
        """The entries of `A @ x` that this rank gets."""
        return self._view.layout.columns if self._view.transposed else self._view.layout.rows

    @property
    def columns(self) -> slice:
        """The entries of `x` that this rank passes. For a square matrix they equal `rows`."""
        return self.T.rows

    @property
    def halo_size(self) -> int:
        """How many entries of a vector this rank needs from others for its rows."""
        return int(self._view.layout.halo_counts[self.group.rank()].sum())

    @property
    def T(self) -> Self:
        """The transpose, at no cost, since no entry changes rank."""
        view = _View(self._view.layout, not self._view.transposed)
        return kernels.pack(type(self), self.data.__copy__(), view)

    def with_data(self, values: Any) -> Self:
        """Replace the values of this rank's entries, without communication.

        Args:
            values: A vector with the length and order of `data`.

        Returns:
            A new `DistributedArray` on the same pattern.
        """
        values = as_operand(values, self.dtype, "with_data", "data")
        data = as_stored_values(values, self._view.layout.pattern.nnz, "with_data")
        if data.ndim != 1:
            raise ValueError(f"[distributed] data must be a vector but has shape {data.shape}.")
        return kernels.pack(type(self), data, self._view)

    def diagonal_block(self) -> SparseArray:
        """Get this rank's diagonal block of a square matrix, from which to build a preconditioner.

        Returns:
            The sparse array `A[A.rows, A.rows]`.
        """
        require_square(self.shape, "diagonal_block")
        layout = self._view.layout
        block: SparseArray = from_pattern(layout.pattern, self.data)[:, : layout.owned]
        return block.T if self._view.transposed else block

    def __matmul__(self, other: Any) -> mx.array:
        x = as_operand(other, self.dtype, "matmul", "the right operand")
        layout, columns = self._view.layout, self.columns
        if x.ndim not in (1, 2) or len(x) != columns.stop - columns.start:
            raise ValueError(
                f"[matmul] rank {self.group.rank()} must pass x[A.columns], a vector or matrix of "
                f"{columns.stop - columns.start} rows, but passed shape {x.shape}."
            )
        if not mx.issubdtype(x.dtype, mx.inexact):
            x = x.astype(self.dtype)
        if self._view.transposed:
            return layout.fold_halo(kernels.spmm(layout.pattern, self.data, x, transpose=True))
        return kernels.spmm(layout.pattern, self.data, layout.with_halo(x))

    def __repr__(self) -> str:
        return (
            f"DistributedArray(shape={self.shape}, rank={self.group.rank()} of "
            f"{self.group.size()}, rows={self.rows.start}:{self.rows.stop}, halo={self.halo_size})"
        )


def from_local_rows(local: SparseArray, *, group: Group | None = None) -> DistributedArray:
    """Join the rows that each rank holds into one distributed matrix.

    All ranks must call it. No entry moves.

    Args:
        local: A sparse array of shape ``(rows, n)`` with this rank's rows, any number of them, and
            the columns of the whole matrix.
        group: By default that of `mx.distributed.init()`.

    Returns:
        A `DistributedArray` whose rows are those of all ranks, in rank order.

    Example:
        >>> rows = ms.distributed.even_share(6)
        >>> ms.distributed.from_local_rows(ms.eye(rows.stop - rows.start, 6, k=rows.start)).shape
        (6, 6)
    """
    require_single(require_sparse(local, "from_local_rows"), "from_local_rows")
    layout = Layout(local.pattern, group_or_world(group))
    return kernels.pack(DistributedArray, local.data.__copy__(), _View(layout, False))


def shard(matrix: SparseArray, *, group: Group | None = None) -> DistributedArray:
    """Split a matrix that every rank has in full, keeping an even share of its rows.

    All ranks must call it.

    Args:
        matrix: A sparse array of shape ``(m, n)``. Its gradient is this rank's share; add the
            shares with `mx.distributed.all_sum`.
        group: By default that of `mx.distributed.init()`.

    Returns:
        A `DistributedArray` of shape ``(m, n)`` that holds the rows `even_share(m)`.

    Example:
        >>> ms.distributed.shard(ms.eye(6))
        DistributedArray(shape=(6, 6), rank=0 of 1, rows=0:6, halo=0)
    """
    require_single(require_sparse(matrix, "shard"), "shard")
    return from_local_rows(matrix[even_share(matrix.shape[0], group=group), :], group=group)
