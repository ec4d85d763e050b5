"""Linear maps that carry values from one pattern to another."""

import mlx.core as mx

from .. import _ext
from .._arguments import require_type
from .pattern import Pattern, unchecked_pattern

# From this many results on, values that are at hand are moved by the caller. Its core has the plan
# in cache, and the stream's does not.
_MOVE_AT_ONCE = 2**14


class Plan:
    """Maps the values on a builder's operand to those on its result.

    Attributes:
        shape: The numbers of results and of values.

    Example:
        >>> pattern = kernels.Pattern.coo([1, 0], [0, 0], (2, 1))
        >>> _, plan = kernels.builders.sort_entries(pattern, "csr")
        >>> plan.apply(mx.array([1.0, 2.0])).tolist()
        [2.0, 1.0]
    """

    shape: tuple[int, int]
    # As in ops/move_values.h. With neither, `_matrix` sums, or else the values stay as they are.
    _sources: mx.array | None
    _offsets: mx.array | None
    _matrix: Pattern | None

    def __init__(self) -> None:
        raise TypeError("The functions of mlx_sparse_kernels.builders make plans.")

    def apply(self, values: mx.array) -> mx.array:
        """Carry values along with their entries, differentiably.

        Args:
            values: Of shape ``(..., shape[1])``.

        Returns:
            The values on the result, of shape ``(..., shape[0])``.
        """
        count, size = self.shape
        require_type(values, mx.array, "Plan", "values")
        if values.shape[-1:] != (size,):
            raise ValueError(f"[Plan] values must have shape (..., {size}) but has {values.shape}.")
        if self._sources is None and self._offsets is None:
            if self._matrix is None:
                return _ext.alias(values)
        elif mx.default_device() == mx.cpu or not mx.issubdtype(values.dtype, mx.inexact):
            if count >= _MOVE_AT_ONCE and mx.default_device() == mx.cpu and not _ext.in_transform():
                moved = _ext.move_values_now(values, self._sources, self._offsets, count)
                if moved is not None:
                    return moved
            return _ext.move_values(values, self._sources, self._offsets, size, count)
        matrix = self._as_pattern()._sparsity
        if values.ndim == 1:
            return _ext.spmm(matrix, None, values, None)
        return _ext.spmm(matrix, None, values[..., None], None).squeeze(-1)

    def _as_pattern(self) -> Pattern:
        """The same map, as `spmm` with implicit ones takes it."""
        if self._matrix is not None:
            return self._matrix
        count, sources = self.shape[0], self._sources
        if sources is None and self._offsets is None:
            return moving(*self.shape, *one_run(0, count))._as_pattern()
        indptr, indices = _ext.list_moves(sources, self._offsets, count)
        self._matrix = unchecked_pattern("csr", indptr, indices, self.shape)
        return self._matrix


def one_run(start: int, count: int) -> tuple[mx.array, mx.array]:
    """The sources and offsets that copy `count` values from `start` on."""
    return mx.array([start], mx.int32), mx.array([0, count], mx.int32)


def moving(
    count: int, size: int, sources: mx.array | None = None, offsets: mx.array | None = None
) -> Plan:
    """A plan on private arrays that are known to be valid."""
    plan = object.__new__(Plan)
    plan.shape, plan._sources, plan._offsets, plan._matrix = (count, size), sources, offsets, None
    return plan


def summing(runs: mx.array, sources: mx.array, size: int) -> Plan:
    """The plan whose result i is the sum of the values at sources[runs[i]:runs[i + 1]]."""
    plan = moving(runs.size - 1, size)
    plan._matrix = unchecked_pattern("csr", runs, sources, plan.shape)
    return plan
