"""The algebraic multigrid preconditioner."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, spmm
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.builders import find_entries, same_entries
from mlx_sparse_kernels.multigrid import relax
from mlx_sparse_kernels.tracing import evaluate, is_traced

from ..._array import SparseArray
from ..._base.dtypes import as_operand, to_numpy
from ..._base.plans import HostArray, apply_plan
from .._arguments import epsilon, is_known_false, read
from .base import Preconditioner, square_matrix
from .coarsening import Transfer, aggregation, classical, constant_modes, spectral_radius
from .cycle import COARSEST, Level, Stage, cycle_map, dense_inverse, make_level, smoother_weights

# Coarse levels with more entries than these multiples of A's, each and in all, are the sign of a
# graph that is no mesh. There plain aggregation is enough.
_LEVEL_FILL, _TOTAL_FILL = 2, 5

# How many entries or rows are looked at to tell the kind of matrix.
_SAMPLES = 4096


class _Step(NamedTuple):
    """What is chosen for a level once, and kept for new values."""

    transfer: Transfer | None = None
    radius: float = 1.0  # see spectral_radius


class _Built(NamedTuple):
    """A level with its step, and the values of the two transfers."""

    level: Level
    step: _Step
    transfers: tuple[mx.array, ...] = ()


class AMGPreconditioner(Preconditioner):
    """A multigrid hierarchy, as `amg` returns it. Printing it lists the levels.

    Attributes:
        level_sizes: The number of unknowns on each level, from the finest.
        operator_complexity: The stored entries of all levels, over those of the finest.

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(800, 800))
        >>> ms.linalg.preconditioners.amg(A).level_sizes
        (800, 400, 200)
    """

    kind = "amg"
    level_sizes: tuple[int, ...]
    operator_complexity: float

    def __init__(self, hierarchy: Sequence[_Built], balanced: bool, symmetric: bool) -> None:
        stages, params = [], []
        for level, (transfer, radius), transfers in hierarchy:
            if level.size <= COARSEST:
                stages.append(Stage(level.pattern, ()))
                params.append(dense_inverse(level))
                continue
            weights = smoother_weights(radius, symmetric)
            patterns = (transfer.interpolation, transfer.restriction) if transfer else ()
            stages.append(Stage(level.pattern, weights, *patterns))
            params += [level.values, level.inverse_norms(weights[0]), *transfers]
        if not is_traced(*params):
            evaluate(*params)
        finest, entries = hierarchy[0].level, sum(stage.pattern.nnz for stage in stages)
        stored = entries + sum(part.shape[-1] for built in hierarchy for part in built.transfers)
        super().__init__(cycle_map(stages, tuple(params)), finest.size, finest.values.dtype, stored)
        self.level_sizes = tuple(built.level.size for built in hierarchy)
        self.operator_complexity = entries / finest.pattern.nnz if entries else 1.0
        self._finest, self._stages = finest, stages
        self._balanced, self._seems_symmetric = balanced, symmetric
        self._steps = [built.step for built in hierarchy]

    @functools.cached_property
    def is_symmetric(self) -> bool:  # type: ignore[override]
        return _is_symmetric(self._finest, self._finest.pattern.nnz) is True

    def _is_indefinite(self) -> bool:
        return is_known_false(self._finest.diagonal >= 0)

    def update(self, A: SparseArray) -> "AMGPreconditioner":
        """Build the preconditioner for new values on the same pattern. This one is not changed.

        The coarse unknowns and all patterns are kept, and all values are computed again, the
        interpolation's too. So it works under `mx.compile` and `mx.vmap`. Call `amg` again once the
        values have moved so far that the iterations grow.

        Args:
            A: Stores the same positions as the first matrix. Its values may be a batch.

        Returns:
            A new preconditioner, of the type of A.

        Example:
            >>> A = ms.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(1000, 1000), format="csr")
            >>> M, b = ms.linalg.preconditioners.amg(A), mx.ones(1000)
            >>> def total(scale):
            ...     scaled = A * scale
            ...     return ms.linalg.cg(scaled, b, M=M.update(scaled))[0].mean()
            >>> round(mx.grad(total)(mx.array(1.0)).item(), 2)
            -2.0
        """
        matrix, pattern = _rows_of(A, "amg.update"), self._finest.pattern
        if not _same_positions(matrix.pattern, pattern):
            raise ValueError(
                f"[amg.update] A must store the positions of the first matrix, {pattern!r}, but "
                f"has others, {matrix.pattern!r}. Call amg for a new pattern."
            )
        level = _checked_level(pattern, matrix.data, self._balanced, "amg.update")
        symmetric, hierarchy = _is_symmetric(level, _SAMPLES), []
        for step in self._steps:
            hierarchy.append(_Built(level, step))
            if step.transfer:
                p, r, coarse = step.transfer.apply(level, self._balanced)
                hierarchy[-1], level = _Built(level, step, (p, r)), coarse
        symmetric = self._seems_symmetric if symmetric is None else symmetric
        return AMGPreconditioner(hierarchy, self._balanced, symmetric)

    def __repr__(self) -> str:
        lines = [
            f"AMGPreconditioner(shape={self.shape}, levels={len(self._steps)}, "
            f"operator complexity={self.operator_complexity:.2f})",
            f"{'level':>5} {'unknowns':>12} {'entries':>14}  method",
        ]
        for i, (stage, step) in enumerate(zip(self._stages, self._steps, strict=True)):
            last = "smoothing only" if stage.weights else "direct solve"
            method = step.transfer.method if step.transfer else last
            lines.append(f"{i:>5} {stage.pattern.shape[0]:>12,} {stage.pattern.nnz:>14,}  {method}")
        return "\n".join(lines)


def _rows_of(A: SparseArray, operation: str) -> SparseArray:
    matrix = square_matrix(A, operation)
    if matrix.dtype == mx.complex64:
        raise TypeError(
            f"[{operation}] A must be real but is complex. The preconditioner of a real matrix "
            "near it, such as A.real, serves a complex system too."
        )
    matrix.pattern.require_readable(operation)
    return matrix.tocsr(canonical=True)


def _same_positions(one: Pattern, other: Pattern) -> bool:
    if one.index_dtype == other.index_dtype:
        return same_entries(one, other)
    return np.array_equal(one.indptr, other.indptr) and np.array_equal(one.indices, other.indices)


def _checked_level(pattern: Pattern, values: mx.array, balanced: bool, operation: str) -> Level:
    level = make_level(pattern, values, balanced)
    if is_known_false(level.magnitudes < np.inf):
        raise ValueError(f"[{operation}] A must be finite but holds NaN or infinity.")
    zero = level.diagonal == 0
    if is_known_false(~zero) and is_known_false(~(unusable := zero & (level.magnitudes > 0))):
        raise ValueError(
            f"[{operation}] only a row of zeros may have a zero on the diagonal, but row "
            f"{read(mx.argmax(unusable)) % level.size} has one. For such a matrix, use spilu."
        )
    return level


def _sample(size: int, count: int) -> HostArray:
    return np.arange(size) if size <= count else np.random.default_rng(0).integers(size, size=count)


def _is_symmetric(level: Level, count: int) -> bool | None:
    """Whether so many entries equal their mirror images, up to rounding. None if traced."""
    pattern = level.pattern

    def positions() -> tuple[HostArray, HostArray, Pattern, Pattern]:
        entries = _sample(pattern.nnz, count).astype(np.int32)
        rows = np.searchsorted(pattern.indptr, entries, "right") - 1
        columns = np.asarray(pattern.indices)[entries]
        return (
            rows,
            columns,
            find_entries(pattern, rows, columns),
            find_entries(pattern, columns, rows),
        )

    if is_traced(level.values):
        return None
    rows, columns, *plans = (
        pattern.derived("mirrors", positions) if count == _SAMPLES else positions()
    )
    one, other = (to_numpy(apply_plan(plan, level.values)) for plan in plans)
    evaluate(level.magnitudes)
    norms = np.asarray(level.magnitudes)
    sizes = np.sqrt(norms[..., rows]) * np.sqrt(norms[..., columns])
    return bool((abs(one - other) <= 100 * epsilon(level.values.dtype) * sizes).all())


def _keeps_constants(level: Level) -> bool:
    """Whether hardly any row sums to less than zero, as classical interpolation assumes.

    That fails once the unknowns are scaled unevenly, as in a normalized Laplacian.
    """
    sums = spmm(level.pattern, level.values, mx.ones(level.size, level.values.dtype))
    evaluate(sums, level.norms)
    totals, norms = (np.asarray(a)[_sample(level.size, _SAMPLES)] for a in (sums, level.norms))
    return bool(np.minimum(totals / np.where(norms == 0, 1, norms), 0).mean() > -0.005)


def _smooth_mode(level: Level) -> mx.array:
    """A vector that A nearly takes to zero, from Jacobi steps on one that undoes a scaling."""
    mode, scale = (
        mx.sqrt(mx.abs(1 / mx.where(level.diagonal == 0, 1, level.diagonal))),
        level.inverse_norms(),
    )
    mode = mode[:, None]
    for weight in 8 * smoother_weights(1, True):
        mode = relax(level.pattern, level.values, mode, scale=scale, weight=weight, base=mode)
    return mode.astype(mx.float64, stream=mx.cpu)


def _coarsen(
    level: Level, modes: mx.array | None, block_size: int, symmetric: bool
) -> Iterator[_Built]:
    """The levels, by smoothed aggregation if there are modes to keep."""
    level_entries, spare_entries = (k * level.pattern.nnz for k in (_LEVEL_FILL, _TOTAL_FILL))
    while level.size > COARSEST:
        most_entries, radius = min(level_entries, spare_entries), 1.0
        if modes is None:
            transfer = classical(level, most_entries)
        else:
            radius = spectral_radius(level) if symmetric else radius
            transfer, modes = aggregation(level, modes, block_size, radius, most_entries)
            block_size = modes.shape[1]
        if transfer is None:
            break
        p, r, coarse = transfer.apply(level, modes is not None)
        yield _Built(level, _Step(transfer, radius), (p, r))
        level, spare_entries = coarse, spare_entries - coarse.pattern.nnz
    yield _Built(level, _Step())


def _as_modes(near_nullspace: Any, size: int) -> mx.array:
    modes = as_operand(near_nullspace, mx.float64, "amg", "near_nullspace")
    if modes.dtype == mx.complex64:
        raise TypeError("[amg] near_nullspace must be real but is complex.")
    if modes.shape[:1] != (size,) or modes.ndim > 2 or 0 in modes.shape[1:]:
        raise ValueError(
            f"[amg] near_nullspace must have shape ({size},) or ({size}, k) with k >= 1, but has "
            f"shape {modes.shape}."
        )
    with mx.stream(mx.cpu):
        modes = (modes if modes.ndim == 2 else modes[:, None]).astype(mx.float64)
        if is_known_false(mx.abs(modes) < np.inf):
            raise ValueError("[amg] near_nullspace must be finite but holds NaN or infinity.")
    return modes


def amg(A: SparseArray, near_nullspace: Any = None, block_size: int = 1) -> AMGPreconditioner:
    """Build an algebraic multigrid preconditioner, for a large mesh or graph Laplacian.

    It applies one V-cycle, which is symmetric and positive definite if A is, or if A is singular
    and semidefinite. A scalar problem gets classical coarsening. One with `near_nullspace` or
    blocks, or with unevenly scaled unknowns, gets smoothed aggregation.

    A solve with it has all its derivatives. The preconditioner itself has none in the values of A.

    Args:
        A: A real sparse array of shape (n, n), with no zero on the diagonal except in rows of
            zeros. The members of a batch share their coarse unknowns.
        near_nullspace: (n,) or (n, k), the vectors that A would take to zero without its boundary
            conditions, such as the rigid-body modes of elasticity. By default, a constant for each
            unknown of a node.
        block_size: The number of consecutive unknowns that belong to one node of the mesh.

    Returns:
        The preconditioner, whose `update` takes new values on the same pattern.

    Example:
        >>> line = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(40, 40))
        >>> A = ms.kron(line, ms.eye(40)) + ms.kron(ms.eye(40), line)
        >>> M = ms.linalg.preconditioners.amg(A)
        >>> x, info = ms.linalg.cg(A, mx.ones(1600), M=M, rtol=1e-3, return_info=True)
        >>> info.converged, info.iterations < 6
        (True, True)
    """
    matrix, block_size = _rows_of(A, "amg"), as_integer(block_size, "amg", "block_size", least=1)
    size = matrix.shape[0]
    if size % block_size:
        raise ValueError(f"[amg] block_size must divide the {size} rows but is {block_size}.")
    modes = None if near_nullspace is None else _as_modes(near_nullspace, size)
    if is_traced(matrix.data, *([] if modes is None else [modes])):
        raise ValueError(
            "[amg] the levels depend on values, which cannot be read under mx.compile or mx.vmap. "
            "Call amg outside that function, and M.update(A) inside it."
        )
    values = matrix.data
    if values.ndim > 1:
        values = mx.sum(values.flatten(0, -2), axis=0)
    if modes is None and block_size > 1:
        modes = constant_modes(size, block_size)
    level = _checked_level(matrix.pattern, values, modes is not None, "amg")
    symmetric = _is_symmetric(level, _SAMPLES) is True
    if modes is None and symmetric and size > COARSEST and not _keeps_constants(level):
        level = make_level(matrix.pattern, values, balanced=True)
        modes = _smooth_mode(level)
    hierarchy = list(_coarsen(level, modes, block_size, symmetric))
    M = AMGPreconditioner(hierarchy, modes is not None, symmetric)
    return M.update(matrix) if matrix.batch_shape else M
