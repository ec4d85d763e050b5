"""The public view of a kernel map."""

from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse
from mlx_sparse_kernels.arguments import as_size
from mlx_sparse_kernels.tracing import FrozenArray

from ._arguments import as_array
from ._coordinate_map import CoordinateMap
from ._edge_lists import Column, ListedKernel, list_kernel
from ._gather import gather, gather_plan, row_counts, stored_mask
from ._geometry import KernelSpec, Sizes, Window, as_tuples, kernel_spec, submanifold_spec
from ._in_place import alias, allow_in_place
from ._indices import take_indices


class RelationContract(NamedTuple):
    """How a relation was built.

    Attributes:
        kind: "forward", "submanifold", "target", "transposed" or "generative"; or "edges".
        spec: The geometry of its kernel. For "edges", which has none, it is pointwise.

    Example:
        >>> contract = ml.ops.build_generative_relation([[0, 0, 0, 0]]).contract
        >>> contract.kind, contract.spec.size
        ('generative', (2, 2, 2))
    """

    kind: str
    spec: KernelSpec


@allow_in_place
class RelationEdges(NamedTuple):
    """The edges of a kernel map, sorted by output row and then by tap.

    Each array is int32 of shape ``(edge_capacity,)``, with zeros for padding.

    Attributes:
        in_rows: The input row of each edge.
        out_rows: Its output row.
        kernel_ids: Its tap.

    Example:
        >>> edges = ml.ops.build_submanifold_kernel_relation([[0, 0], [0, 1]], ndim=1).edges
        >>> edges.in_rows.tolist(), edges.out_rows.tolist(), edges.kernel_ids.tolist()
        ([0, 1, 0, 1], [0, 0, 1, 1], [1, 2, 0, 1])
    """

    in_rows: mx.array
    out_rows: mx.array
    kernel_ids: mx.array


class KernelRelation:
    """The kernel map of a convolution: its (input row, output row, tap) triples.

    A `CoordinateManager` builds one, as do `ops.kernel_relation` and its siblings. The constructor
    takes lists of edges in any order, sorts them, and drops their padding.

    Args:
        in_rows: ``(edges,)`` integers, the input row of each edge.
        out_rows: ``(edges,)`` integers, its output row.
        kernel_ids: ``(edges,)`` integers, its tap.
        row_offsets: If given, it is checked against the edges.
        counts: ``(2,)``, the numbers of edges and of output rows that are not padding; by default
            all.
        kernel_offsets: ``(n_kernels, ndim)`` integers, if the taps have a geometry.
        out_coords: ``(n_out_capacity, 1 + ndim)`` integers, if the output rows have coordinates.
        n_in_capacity: The number of input rows; by default the least that holds the edges.
        n_out_capacity: The number of output rows, likewise.
        n_kernels: The number of taps, likewise.

    Example:
        >>> ml.KernelRelation([0, 2, 1], [1, 0, 0], [0, 1, 0]).neighbors.tolist()
        [[1, 2], [0, -1]]
    """

    _listed: ListedKernel | None = None  # in place of a window, if it was built from edges

    def __init__(
        self,
        in_rows: Any,
        out_rows: Any,
        kernel_ids: Any,
        *,
        row_offsets: Any = None,
        counts: Any = None,
        kernel_offsets: Any = (),
        out_coords: Any = None,
        n_in_capacity: int | None = None,
        n_out_capacity: int | None = None,
        n_kernels: int | None = None,
    ) -> None:
        edges, self._listed = list_kernel(
            Column("out_rows", out_rows, "n_out_capacity", n_out_capacity),
            Column("in_rows", in_rows, "n_in_capacity", n_in_capacity),
            Column("kernel_ids", kernel_ids, "n_kernels", n_kernels),
            row_offsets,
            counts,
            kernel_offsets,
            out_coords,
        )
        self._pairs, self._expands = edges.pairs, False
        self._contract = RelationContract("edges", KernelSpec(1))
        self._out_count = FrozenArray(mx.array([edges.row_count]))

    def _map(
        self, contract: RelationContract, source: CoordinateMap, target: CoordinateMap
    ) -> "KernelRelation":
        # The maps cache this object, so it holds neither. Stored pickles name its attributes.
        self._contract = contract
        self._expands = contract.kind in ("transposed", "generative")
        if self._expands:
            self._window = Window.from_corner(contract.spec)
            self._pairs = target.relation_to(source, self._window).T
        else:
            self._window = Window.centered(contract.spec)
            self._pairs = source.relation_to(target, self._window)
        self._out_coords = FrozenArray(target.coords)
        self._out_count = FrozenArray(target.active_rows)
        return self

    @property
    def contract(self) -> RelationContract:
        """The kind of relation and its geometry."""
        return self._contract

    @property
    def kernel_offsets(self) -> tuple[Sizes, ...]:
        """Each tap's offset before padding shifts it. Transposed taps are never centered."""
        if self._listed:
            return self._listed.offsets
        return as_tuples(self._window.offsets + self._contract.spec.padding)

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
        if self._listed:
            return self._listed.input_exclusive
        return (self.n_kernels if self._expands else self._window.overlap) == 1

    @property
    def out_coords(self) -> mx.array | None:
        """The (n_out_capacity, 1 + ndim) coordinates of the output rows. Edges may have none."""
        if self._listed:
            return None if self._listed.out_coords is None else self._listed.out_coords.array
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

        def build() -> tuple[mx.array, ...]:
            pattern = self._pairs.pattern
            columns = pattern.col, pattern.row, self._pairs.taps
            if not self._expands:
                return tuple(map(alias, columns))
            order = mx.argsort(self._slots())
            return tuple(take_indices(column, order) for column in columns)

        return RelationEdges(*map(alias, self._pairs.derived("edges", build)))

    @property
    def row_offsets(self) -> mx.array:
        """int32 (n_out_capacity + 1,): where the edges of each output row start."""
        counts = row_counts(self._pairs.pattern)[:, 0].astype(mx.int32)
        return alias(self._pairs.derived("row_offsets", lambda: mx.cumsum(mx.pad(counts, (1, 0)))))

    @property
    def neighbors(self) -> mx.array:
        """int32 (N_out, K): the input row of each output row and tap, or -1."""
        if self._listed and self._listed.repeats_taps:
            raise ValueError("[neighbors] an output row has several edges of one tap. Use edges.")
        as_size(self.n_out_capacity * self.n_kernels + 1, "neighbors", "output rows times taps")

        def build() -> mx.array:
            table = mx.full(self.n_out_capacity * self.n_kernels + 1, -1, mx.int32)
            table[self._slots()] = self._pairs.pattern.col
            return table[:-1].reshape(self.n_out_capacity, self.n_kernels)

        return alias(self._pairs.derived("neighbors", build))

    def to_sparse(self, tap_values: Any = None) -> mlx_sparse.SparseArray:
        """Convert the edges to a sparse matrix.

        Args:
            tap_values: ``(K,)``, the value of each tap's edges; by default ones. The matrix is
                differentiable in them.

        Returns:
            An `mlx_sparse` array of shape ``(N_out, N_in)``. It is CSR, or CSC for a transposed
            kernel.

        Example:
            >>> relation = ml.ops.build_submanifold_kernel_relation([[0, 0], [0, 1]], ndim=1)
            >>> relation.to_sparse([-1.0, 2.0, -1.0]).todense().tolist()
            [[2.0, -1.0], [-1.0, 2.0]]
        """
        given = mx.ones(self.n_kernels) if tap_values is None else tap_values
        given = as_array(given, (self.n_kernels,), "to_sparse", "tap_values")
        pairs = self._pairs
        plan = pairs.derived(
            "tap_plan",
            lambda: gather_plan(mx.where(stored_mask(pairs.pattern), pairs.taps, -1), len(given)),
        )
        return mlx_sparse.from_pattern(pairs.pattern, gather(plan, given[:, None]).flatten())

    def __repr__(self) -> str:
        return (
            f"KernelRelation({self._contract.kind}, inputs={self.n_in_capacity}, "
            f"outputs={self.n_out_capacity}, taps={self.n_kernels}, edges={self.edge_capacity})"
        )

    def _slots(self) -> mx.array:
        """Each edge's index in the flattened (N_out, K) view. Padding indexes past its end."""
        pattern = self._pairs.pattern
        slots = pattern.row.astype(mx.int64) * self.n_kernels + self._pairs.taps
        return mx.where(stored_mask(pattern), slots, self.n_out_capacity * self.n_kernels)


def make_relation(
    kind: str,
    source: CoordinateMap,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    target: CoordinateMap | None = None,
) -> KernelRelation:
    """The cached relation of that kind. Only the kind "target" takes a target."""
    operation = "kernel_relation" if kind == "forward" else f"{kind}_kernel_relation"
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation, source.axes)
    if target is not None:
        target.require_stride(source.stride_after(spec.stride, operation), operation)
    elif kind == "submanifold":
        target, spec = source, submanifold_spec(operation, kernel_size, dilation, source.axes)
    elif kind == "forward":
        target = source.downsampled(spec.stride, operation)
    else:
        # A relation has no stride of its own, so it exists even where the tensor's does not divide.
        if any(size % step for size, step in zip(source.stride, spec.stride, strict=True)):
            source = source.with_stride(spec.stride)
        target = source.expanded(Window.from_corner(spec), None, None, operation)
    contract = RelationContract(kind, spec)
    build = object.__new__(KernelRelation)._map
    return source.derived(contract, lambda: build(contract, source, target), target)
