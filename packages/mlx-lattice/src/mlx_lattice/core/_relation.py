"""Kernel relations as users see them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse
from mlx_sparse_kernels.arguments import as_values
from mlx_sparse_kernels.tracing import FrozenArray

from ._coordinate_map import CoordinateMap
from ._gather import row_counts, stored_mask, take_indices
from ._geometry import KernelSpec, Triple, Window, as_triples


class RelationContract(NamedTuple):
    """How a relation was built.

    Attributes:
        kind: "forward", "submanifold", "target", "transposed" or "generative".
        spec: The geometry of its kernel.
    """

    kind: str
    spec: KernelSpec


class RelationEdges(NamedTuple):
    """int32 (edge_capacity,) each, sorted by output row and then tap. Padding is zero."""

    in_rows: mx.array
    out_rows: mx.array
    kernel_ids: mx.array


class KernelRelation:
    """Which input row reaches which output row through which tap.

    A `CoordinateManager` builds one, as do `ops.kernel_relation` and its siblings.
    """

    def __init__(
        self, contract: RelationContract, source: CoordinateMap, target: CoordinateMap
    ) -> None:
        # The source keeps this object, which therefore holds arrays and neither of the maps.
        self._contract = contract
        self._expands = contract.kind in ("transposed", "generative")
        if self._expands:
            self._window = Window.from_corner(contract.spec)
            self._pairs = target.relation_to(source, self._window).T
        else:
            self._window = Window.centred(contract.spec)
            self._pairs = source.relation_to(target, self._window)
        self._out_coords = FrozenArray(target.coords)
        self._out_count = FrozenArray(target.active_rows)

    @property
    def contract(self) -> RelationContract:
        """The kind of relation and its geometry."""
        return self._contract

    @property
    def kernel_offsets(self) -> tuple[Triple, ...]:
        """Each tap's offset before padding shifts it. Transposed taps are never centred."""
        return as_triples(self._window.offsets + self._contract.spec.padding)

    @property
    def n_kernels(self) -> int:
        """K, the number of taps."""
        return self._pairs.tap_count

    @property
    def n_in_capacity(self) -> int:
        """The number of input rows, padding included."""
        return self._pairs.shape[1]

    @property
    def n_out_capacity(self) -> int:
        """The number of output rows, padding included."""
        return self._pairs.shape[0]

    @property
    def edge_capacity(self) -> int:
        """The number of edges, or an upper bound if the coordinates are traced."""
        return self._pairs.pattern.nnz

    @property
    def input_exclusive(self) -> bool:
        """Whether the geometry lets each input row reach at most one output row."""
        return (self.n_kernels if self._expands else self._window.overlap) == 1

    @property
    def out_coords(self) -> mx.array:
        """The (n_out_capacity, 4) coordinates of the output rows."""
        self._pairs.require_usable()
        return self._out_coords.array

    @property
    def out_count(self) -> mx.array:
        """int32 (1,): the number of output rows that are not padding."""
        self._pairs.require_usable()
        return self._out_count.array

    @property
    def edge_count(self) -> mx.array:
        """int32 (1,): the number of edges that are not padding."""
        return self._pairs.pattern.indptr[-1:]

    @property
    def counts(self) -> mx.array:
        """int32 (2,): `edge_count` and `out_count`."""
        return mx.concatenate([self.edge_count, self.out_count])

    @property
    def edges(self) -> RelationEdges:
        """The input row, output row and tap of each edge."""

        def build() -> list[mx.array]:
            pattern = self._pairs.pattern
            columns = [pattern.col, pattern.row, self._pairs.taps]
            if not self._expands:
                return columns
            order = mx.argsort(self._slots())
            return [take_indices(column, order) for column in columns]

        return RelationEdges(*self._view("edges", build))

    @property
    def row_offsets(self) -> mx.array:
        """int32 (n_out_capacity + 1,): where the edges of each output row start."""

        def build() -> list[mx.array]:
            counts = row_counts(self._pairs.pattern)[:, 0].astype(mx.int32)
            return [mx.cumsum(mx.concatenate([mx.zeros(1, mx.int32), counts]))]

        return self._view("row_offsets", build)[0]

    @property
    def neighbors(self) -> mx.array:
        """int32 (N_out, K): the input row of each output row and tap, or -1."""

        def build() -> list[mx.array]:
            table = mx.full(self.n_out_capacity * self.n_kernels + 1, -1, mx.int32)
            table[self._slots()] = self._pairs.pattern.col
            return [table[:-1].reshape(self.n_out_capacity, self.n_kernels)]

        return self._view("neighbors", build)[0]

    def to_sparse(self, tap_values: Any = None) -> mlx_sparse.SparseArray:
        """The (N_out, N_in) matrix of the edges: CSR, or CSC for a transposed kernel.

        Args:
            tap_values: (K,), the value of each tap's edges; by default ones. The matrix is
                differentiable in them.
        """
        given = mx.ones(self.n_kernels) if tap_values is None else tap_values
        given = as_values(given, "to_sparse", "tap_values")
        if given.shape != (self.n_kernels,):
            raise ValueError(
                f"[to_sparse] tap_values must have shape ({self.n_kernels},) but has {given.shape}."
            )
        pattern = self._pairs.pattern
        values = mx.take_along_axis(given, self._pairs.taps, axis=0) if pattern.nnz else given[:0]
        return mlx_sparse.from_pattern(pattern, mx.where(stored_mask(pattern), values, 0))

    def __repr__(self) -> str:
        return (
            f"KernelRelation({self._contract.kind}, inputs={self.n_in_capacity}, "
            f"outputs={self.n_out_capacity}, taps={self.n_kernels}, edges={self.edge_capacity})"
        )

    def _slots(self) -> mx.array:
        """Each edge's place in the flattened (N_out, K) view. Surplus ones come after its end."""
        pattern = self._pairs.pattern
        slots = pattern.row.astype(mx.int64) * self.n_kernels + self._pairs.taps
        return mx.where(stored_mask(pattern), slots, self.n_out_capacity * self.n_kernels)

    def _view(self, name: str, build: Callable[[], list[mx.array]]) -> list[mx.array]:
        kept = self._pairs.derived(name, lambda: tuple(map(FrozenArray, build())))
        return [frozen.array for frozen in kept]


def relation_between(
    kind: str, source: CoordinateMap, target: CoordinateMap, spec: KernelSpec
) -> KernelRelation:
    contract = RelationContract(kind, spec)
    return source.derived(contract, lambda: KernelRelation(contract, source, target), target)


def target_relation(
    source: CoordinateMap, target: CoordinateMap, spec: KernelSpec
) -> KernelRelation:
    target.require_stride(source.stride_after(spec.stride))
    return relation_between("target", source, target, spec)


def expanding_relation(kind: str, source: CoordinateMap, spec: KernelSpec) -> KernelRelation:
    # A relation speaks of rows alone, so it exists even where the stride does not divide.
    coarse = source.with_stride(spec.stride) if _too_fine(source, spec) else source
    return relation_between(kind, coarse, coarse.expanded(Window.from_corner(spec)), spec)


def _too_fine(source: CoordinateMap, spec: KernelSpec) -> bool:
    return any(mine % step for mine, step in zip(source.stride, spec.stride, strict=True))
