"""The sparse tensor."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size, as_values

from ._arguments import as_array, as_coords, as_counts
from ._coordinate_map import CoordinateMapKey
from ._dense import from_grid, to_grid
from ._gather import gather, gather_plan
from ._geometry import IntOrSizes, Sizes, as_ndim, as_sizes
from ._identity import CoordinateManager, find_or_insert
from ._in_place import alias, allow_in_place
from ._indices import take_indices, to_numpy
from ._join import Binary, combine, combine_with_vector, join_layouts, reindex
from ._tensor_layout import TensorLayout, declared_layout

# Stored pickles name the classes by this public module, so that the private one can move.
_PUBLIC_MODULE = "mlx_lattice.core.tensor"

# The default stride of components, which stands for 1 along any number of axes.
_UNIT_STRIDE = (1, 1, 1)


@allow_in_place
@dataclass(frozen=True, eq=False)
class SparseTensorComponents:
    """A tensor's arrays and metadata, without its coordinate key and manager.

    Pickling a tensor stores these. MLX's transforms do not take this class, so a transformed
    function must return its fields.

    Attributes:
        coords: ``(N, 1 + ndim)`` integers.
        feats: ``(N, C)`` features.
        active_rows: int32 ``(1,)``, the number of rows that are not padding.
        stride: The size of a cell on the finest grid.
        batch_counts: The rows of each batch element, if their number was declared.
        spatial_shape: The grid that holds the coordinates, if one was declared.
        ndim: The number of spatial axes, from 1 to 4.

    Example:
        >>> parts = ml.SparseTensor([[0, 1, 2, 3]], [[5.0]], stride=2).export_components()
        >>> parts.stride, ml.SparseTensor.from_components(parts).feats.tolist()
        ((2, 2, 2), [[5.0]])
    """

    __module__ = _PUBLIC_MODULE

    coords: mx.array
    feats: mx.array
    active_rows: mx.array
    stride: Sizes = _UNIT_STRIDE
    batch_counts: tuple[int, ...] | None = None
    spatial_shape: Sizes | None = None
    ndim: int = 3

    def __post_init__(self) -> None:
        fields, operation = vars(self), "SparseTensorComponents"
        fields["ndim"] = ndim = as_ndim(self.ndim, operation)
        stride = 1 if self.stride is _UNIT_STRIDE else self.stride
        fields["stride"] = as_sizes(stride, ndim, operation, "stride")
        if self.batch_counts is not None:
            fields["batch_counts"] = as_counts(self.batch_counts, operation)
        if self.spatial_shape is not None:
            fields["spatial_shape"] = as_sizes(self.spatial_shape, ndim, operation, "spatial_shape")
        fields.update({k: alias(v) for k, v in fields.items() if isinstance(v, mx.array)})

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self.feats, mx.array) and self.feats.dtype == mx.float64:
            # Through NumPy, because MLX's own pickles narrow float64.
            return vars(self) | {"feats": to_numpy(self.feats)}
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, feats=as_values(state["feats"], "pickle", "feats", double=True))

    # By default a copy uses __getstate__, and would lose its gradient in NumPy.
    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, **deepcopy(vars(self), memo))


@allow_in_place
class SparseTensor(kernels.Container):
    """Features at the occupied cells of a grid, one row for each cell.

    **Arithmetic.** Between tensors, `+` and `-` are outer joins, and `*`, `&` and `/` are inner
    joins, as in `ops.align_sparse`. A number or a ``(C,)`` array applies to every active row. A
    matrix with C columns, or one, applies to each batch element if it has a row for each, and
    otherwise row by row. Write the tensor first, because MLX's arrays do not defer to it. A tensor
    is not a sequence: indexing, iteration and `len` raise `TypeError`.

    **Editing.** `x.feats += 1` and `x.feats[0] = 1` change x alone: not the array that it was built
    from, nor any other tensor. No data is copied to ensure that. The coordinates and the metadata
    cannot be edited; see `replace`.

    **Types.** Features are float32, float16 or bfloat16, or float64 on the CPU, and mixed types
    promote. The half types accumulate in float32, in gradients too. Selection and `to_dense` also
    move integer features exactly, which suits labels.

    **Padding.** Only `pad_to`, `active_rows` and traces give a tensor padding rows. They may hold
    anything, NaN included: they reach no result, statistic or gradient, and operations that compute
    features write zeros there.

    **Transforms.** `mx.eval`, `mx.grad`, `mx.checkpoint`, `mx.vmap` and `mx.compile` take tensors.
    A gradient is a tensor on the same coordinates. Coordinates that depend on an argument of a
    compiled function, or on a mapped input of `mx.vmap`, are *traced* and cannot be read. Then:

    - A result's capacity is an upper bound: the input's after a stride or a prune, and that times
      the number of taps after a transposed kernel without `coordinates`. With
      `convention="dense"` it can grow at any layer, up to the cells of the batch's grids.
    - The batch elements cannot be counted. `mlx_lattice.compile` passes on an argument's number;
      for a tensor built inside, declare `batch_size`.
    - Bad coordinates, such as those outside `spatial_shape`, give NaN features and no error.
    - `batch_rows`, the decompositions and `ops.topk_rows` raise, and `to_dense` needs a shape.
    - The tensor can be returned only from `mlx_lattice.compile`. If it is returned from one of
      MLX's own transforms, using it raises.

    Args:
        coords: ``(N, 1 + ndim)`` integers that fit in int32: the batch index, and then the cell in
            units of this tensor's own stride. Only the batch index may not be negative. Duplicate
            or floating-point coordinates raise `ValueError`; see `ops.voxelize`.
        feats: ``(N, C)`` features, in the same order.
        stride: The size of a cell on the finest grid: one integer, or one for each axis.
        coord_key: A key to reuse. It needs that key's manager, stride and array of coordinates.
        coord_manager: The manager that owns the key, or that receives the coordinates.
        batch_counts: The number of rows in each batch element, which also declares empty ones.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        batch_size: Declares the number of batch elements without counting their rows.
        spatial_shape: The grid that holds the coordinates, for `to_dense` and for layers with
            `convention="dense"`.
        ndim: The number of spatial axes, from 1 to 4.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 2, 0, 0]], [[1.0], [3.0]])
        >>> x
        SparseTensor(shape=(2, 1), active_rows=2, stride=(1, 1, 1), batches=1, dtype=float32)
        >>> (2 * x).to_dense().flatten().tolist()
        [2.0, 0.0, 6.0]
    """

    __module__ = _PUBLIC_MODULE
    __slots__ = ()
    advice = "Use its feats or coords, as in x.feats[0], or ops.select_batches."

    def __new__(
        cls,
        coords: Any,
        feats: Any = None,
        stride: IntOrSizes = 1,
        *,
        coord_key: CoordinateMapKey | None = None,
        coord_manager: CoordinateManager | None = None,
        batch_counts: Sequence[int] | None = None,
        active_rows: Any = None,
        batch_size: int | None = None,
        spatial_shape: IntOrSizes | None = None,
        ndim: int = 3,
    ) -> Self:
        if feats is None:
            return super().__new__(cls, coords)
        if coord_key is not None:
            if coord_manager is None:
                raise ValueError("[SparseTensor] coord_key needs its coord_manager.")
            if active_rows is None:
                active_rows = coord_manager.active_rows(coord_key)
        map = find_or_insert("SparseTensor", coord_manager, coords, stride, active_rows, ndim=ndim)
        if coord_key not in (None, map.key):
            raise ValueError(
                f"[SparseTensor] {coord_key!r} needs its own stride and the same arrays that its "
                "manager holds, not copies."
            )
        layout = declared_layout("SparseTensor", map, batch_counts, batch_size, spatial_shape)
        feats = as_array(feats, (map.capacity, "C"), "SparseTensor", "feats")
        return kernels.pack(cls, alias(feats), layout)

    @property
    def feats(self) -> mx.array:
        """The (capacity, channels) features. Padding rows may hold anything."""
        return kernels.unpack(self)[0]

    @property
    def coords(self) -> mx.array:
        """The (capacity, 1 + ndim) rows of batch index and coordinates, in units of `stride`."""
        return layout_of(self).map.coords

    @property
    def ndim(self) -> int:
        """The number of spatial axes, which is not the length of `shape`."""
        return layout_of(self).map.axes

    @property
    def stride(self) -> Sizes:
        """The size of a cell on the finest grid, along each axis."""
        return layout_of(self).map.stride

    @property
    def coord_key(self) -> CoordinateMapKey:
        """The identity of the coordinates, by which tensors share their kernel maps.

        It follows the MLX array and not its values: a tensor built from `x.coords` has the key of
        x, while an equal copy gets a new one. A result on its input's rows keeps the key, and so
        does one that returns to the rows of a recent layer, in their order.
        """
        return layout_of(self).map.key

    @property
    def coord_manager(self) -> CoordinateManager:
        """The manager that issued the key."""
        return cast(CoordinateManager, layout_of(self).map.manager)

    @property
    def batch_counts(self) -> tuple[int, ...] | None:
        """The active rows in each batch element, or None if their number was not declared.

        It is also None for traced coordinates, unless the counts themselves were declared.
        """
        return layout_of(self).batch_counts

    @property
    def batch_size(self) -> int | None:
        """The declared number of batch elements, or else the largest batch index plus one.

        It survives every layer: if an operation leaves the last batch elements without rows, its
        result declares the number. It is None for traced coordinates that declare none.
        """
        return layout_of(self).known_batches

    @property
    def spatial_shape(self) -> Sizes | None:
        """The grid that holds the coordinates, or None.

        A result has the following shape:

        - The input's, after `replace`, `pad_to`, selection, and whatever keeps the rows.
        - The input's divided by the stride and rounded up, after a convolution or a pool.
        - That of the dense layer, with `convention="dense"` or after a transposed layer.
        - The target's, after a layer onto a tensor that has a shape.
        - That of an operand after a join; for an outer join, the larger along each axis.

        It is None if a row would lie outside it, and after a transposed layer onto coordinates
        without a shape, or one with padding in the default convention.
        """
        return layout_of(self).spatial_shape

    @property
    def active_rows(self) -> mx.array:
        """The number of rows that are not padding, as an int32 array of shape ``(1,)``."""
        return layout_of(self).map.active_rows

    active_count = active_rows

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return layout_of(self).map.capacity

    @property
    def channels(self) -> int:
        """The number of features in a row."""
        return self.feats.shape[-1]

    @property
    def shape(self) -> tuple[int, int]:
        """The pair of `capacity` and `channels`."""
        return self.capacity, self.channels

    @property
    def dtype(self) -> mx.Dtype:
        """The type of the features."""
        return self.feats.dtype

    @property
    def batch_indices(self) -> mx.array:
        """The batch column of `coords`, padding rows included."""
        return self.coords[:, 0]

    @property
    def batch_rows(self) -> tuple[mx.array, ...]:
        """The indices of the active rows of each batch element."""
        layout = layout_of(self)
        column = layout.map.host_coords("batch_rows")[:, 0]
        order = np.argsort(column, kind="stable").astype(np.int32)
        ends = np.cumsum(np.bincount(column, minlength=layout.batches("batch_rows")))
        return tuple(mx.array(rows) for rows in np.split(order, ends)[:-1])

    @property
    def decomposed_coordinates(self) -> tuple[mx.array, ...]:
        """The ``(n, ndim)`` coordinates of each batch element."""
        return tuple(take_indices(self.coords, rows)[:, 1:] for rows in self.batch_rows)

    @property
    def decomposed_features(self) -> tuple[mx.array, ...]:
        """The ``(n, C)`` features of each batch element."""
        feats = features_of(self)
        return tuple(gather(gather_plan(rows, self.capacity), feats) for rows in self.batch_rows)

    @property
    def decomposed_coordinates_and_features(
        self,
    ) -> tuple[tuple[mx.array, ...], tuple[mx.array, ...]]:
        """The pair of `decomposed_coordinates` and `decomposed_features`."""
        return self.decomposed_coordinates, self.decomposed_features

    def astype(self, dtype: mx.Dtype) -> Self:
        """Convert the features to another type.

        Args:
            dtype: The new type.

        Returns:
            A tensor with the same coordinate key.
        """
        return kernels.pack(type(self), self.feats.astype(dtype), layout_of(self))

    def replace(
        self, *, coords: Any = None, feats: Any = None, stride: IntOrSizes | None = None
    ) -> Self:
        """Make a tensor with other features, coordinates or stride.

        New features alone keep the coordinate key. New coordinates or a new stride drop the
        declared number of batch elements. The spatial shape is kept, unless a new coordinate lies
        outside it.

        Args:
            coords: ``(N, 1 + ndim)`` distinct integers.
            feats: ``(N, C)`` features, with any number of channels.
            stride: One integer, or one for each axis. The coordinates are not rescaled.

        Returns:
            A new tensor, with this one's fields in place of those not given.

        Example:
            >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
            >>> x.replace(feats=mx.zeros((2, 16))).same_coords(x)
            True
        """
        layout = layout_of(self)
        if coords is not None or stride is not None:
            ndim = self.ndim
            coords = self.coords if coords is None else as_coords(coords, "replace", width=1 + ndim)
            active_rows = self.active_rows if len(coords) == self.capacity else None
            stride = self.stride if stride is None else stride
            map = find_or_insert(
                "replace", self.coord_manager, coords, stride, active_rows, ndim=ndim
            )
            if map is not layout.map:
                layout = TensorLayout(map).with_default_shape(layout.spatial_shape, layout.has_grid)
        feats = self.feats if feats is None else feats
        feats = as_array(feats, (layout.map.capacity, "C"), "replace", "feats")
        return kernels.pack(type(self), alias(feats), layout)

    def same_coords(self, other: "SparseTensor") -> bool:
        """Tell whether two tensors have the same coordinate key.

        Args:
            other: A tensor.

        Returns:
            Whether they share their manager and key. Equal coordinates are not enough.
        """
        return layout_of(self).map is layout_of(other, "same_coords").map

    def reuse_coords_from(self, other: "SparseTensor") -> Self:
        """Give these features another tensor's batch size and spatial shape.

        Args:
            other: A tensor with the same coordinate key. For one with other coordinates, use
                `ops.reindex_sparse`.

        Returns:
            A tensor with these features and the metadata of `other`.
        """
        if not self.same_coords(other):
            raise ValueError(
                "[reuse_coords_from] both tensors must have the same coordinate key. "
                "ops.reindex_sparse moves features onto other coordinates."
            )
        return kernels.pack(type(self), alias(self.feats), layout_of(other))

    def pad_to(self, capacity: int) -> "SparseTensor":
        """Add padding rows, so that `mlx_lattice.compile` traces once for clouds of any size.

        Args:
            capacity: The number of rows in all, at least the number of active ones.

        Returns:
            A tensor with the same active rows, and then zeros. Each capacity has its own key.

        Example:
            >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
            >>> x.pad_to(8).shape, x.pad_to(8).active_rows.item()
            ((8, 1), 2)
        """
        layout = layout_of(self)
        needed = self.capacity if layout.map.count is None else layout.map.count
        if as_size(capacity, "pad_to", "capacity", strict=True) < needed:
            raise ValueError(f"[pad_to] capacity must hold {needed} rows but is {capacity}.")
        feats = layout.map.zero_padding(features_of(self, "pad_to"))[:capacity]
        feats = mx.pad(feats, [(0, capacity - feats.shape[0]), (0, 0)])
        map = layout.map.with_capacity(capacity)
        return make_tensor(
            layout.with_map(map, layout.spatial_shape, may_empty_batches=False), feats
        )

    def trim(self) -> "SparseTensor":
        """Remove the padding rows.

        Returns:
            A tensor with the active rows alone. Under a trace, where their number is unknown, it
            has all the rows.
        """
        count = layout_of(self).map.count
        return self.pad_to(self.capacity if count is None else count)

    def to_dense(
        self,
        spatial_shape: IntOrSizes | None = None,
        *,
        origin: IntOrSizes = 0,
        batch_size: int | None = None,
    ) -> mx.array:
        """Convert to a dense grid with the channels last, as MLX's convolutions take.

        Args:
            spatial_shape: The size of the grid. By default it is the tensor's own, or else the
                smallest that holds every row.
            origin: The coordinates of the first cell. A row outside the grid is an error.
            batch_size: The number of batch elements; by default the tensor's own.

        Returns:
            An array of shape ``(batch_size, *spatial_shape, C)``, with zeros in empty cells.
        """
        feats = features_of(self, "to_dense")
        return to_grid(layout_of(self), feats, spatial_shape, origin, batch_size)

    @classmethod
    def from_dense(
        cls,
        dense: Any,
        *,
        mask: Any = None,
        stride: IntOrSizes = 1,
        origin: IntOrSizes = 0,
        ndim: int = 3,
    ) -> Self:
        """Build a tensor from the cells of a dense grid that are not all zero.

        Args:
            dense: An array of shape ``(batch_size, *spatial_shape, C)``.
            mask: ``(batch_size, *spatial_shape)`` booleans that choose the cells instead.
            stride: The stride of the result.
            origin: The coordinates of the first cell. Unless they are zero, the result has no
                spatial shape.
            ndim: The number of spatial axes, from 1 to 4.

        Returns:
            A tensor with its rows in the grid's order.

        Example:
            >>> ml.SparseTensor.from_dense([[[0.0], [7.0], [0.0]]], ndim=1).coords.tolist()
            [[0, 1]]
        """
        layout, feats = from_grid(dense, mask, stride, origin, ndim)
        return kernels.pack(cls, layout.guard(feats), layout)

    def export_components(self) -> SparseTensorComponents:
        """Export the arrays and metadata, without the manager, key and cached kernel maps.

        Returns:
            A `SparseTensorComponents`. It has no spatial shape if the rows are traced and may have
            left that grid.
        """
        return SparseTensorComponents(
            self.coords,
            features_of(self),
            self.active_rows,
            self.stride,
            self.batch_counts,
            None if layout_of(self).has_grid else self.spatial_shape,
            self.ndim,
        )

    @classmethod
    def from_components(
        cls, components: SparseTensorComponents, *, coord_manager: CoordinateManager | None = None
    ) -> Self:
        """Build a tensor from exported components, and check them.

        Args:
            components: The result of `export_components`.
            coord_manager: The manager of the result; by default a new one.

        Returns:
            A tensor with those coordinates, features and metadata.
        """
        if not isinstance(components, SparseTensorComponents):
            raise TypeError(
                "[from_components] components must be SparseTensorComponents but is "
                f"{type(components).__name__}."
            )
        return cls(
            components.coords,
            components.feats,
            components.stride,
            coord_manager=coord_manager or CoordinateManager(),
            batch_counts=components.batch_counts,
            active_rows=components.active_rows,
            spatial_shape=components.spatial_shape,
            ndim=components.ndim,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_components, (self.export_components(),)

    def __add__(self, other: Any) -> "SparseTensor":
        return _apply_operator("add", self, other)

    def __sub__(self, other: Any) -> "SparseTensor":
        return _apply_operator("sub", self, other)

    def __mul__(self, other: Any) -> "SparseTensor":
        return _apply_operator("mul", self, other)

    def __truediv__(self, other: Any) -> "SparseTensor":
        return _apply_operator("div", self, other)

    def __rsub__(self, other: Any) -> "SparseTensor":
        return _apply_operator("add", -self, other)

    def __neg__(self) -> "SparseTensor":
        return _apply_operator("mul", self, -1)

    __radd__ = __add__
    __rmul__ = __and__ = __mul__

    def __repr__(self) -> str:
        layout = layout_of(self)
        if not isinstance(self.feats, mx.array):
            return super().__repr__()
        fields = {
            "shape": self.feats.shape,
            "active_rows": "traced" if layout.traced else layout.map.count,
            "stride": self.stride,
            "batches": layout.known_batches,
            "spatial_shape": self.spatial_shape,
            "dtype": str(self.dtype).removeprefix("mlx.core."),
        }
        shown = ", ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
        return f"SparseTensor({shown})"


def _apply_operator(op: str, x: SparseTensor, other: Any) -> SparseTensor:
    if isinstance(other, SparseTensor):
        return apply_binary(op, x, other, "outer" if op in ("add", "sub") else "inner")
    operation, layout = f"sparse_{op}", layout_of(x)
    feats = features_of(x, operation)
    if not isinstance(other, int | float):
        other = _as_operand(operation, layout, as_values(other, operation, "the other operand"), x)
        if other.ndim == 2:
            other = mx.broadcast_to(other, feats.shape)
            return make_tensor(layout, combine(operation, op, layout.map, feats, other))
    result = combine_with_vector(op, layout.map.fill_padding(feats), other)
    return make_tensor(layout, layout.map.zero_padding(result))


def _as_operand(operation: str, layout: TensorLayout, other: mx.array, x: SparseTensor) -> mx.array:
    """A number or a vector for all rows, or a matrix with a row for each row of x."""
    batches = layout.known_batches if other.ndim == 2 else None
    if other.ndim <= 2 and other.shape[-1:] in ((), (1,), (x.channels,)):
        if other.ndim < 2:
            return other
        if len(other) == 1:
            return other.squeeze(0)
        if len(other) == batches or (batches is None and len(other) != x.capacity):
            return gather(layout.batch_plan(len(other)), other)
        if len(other) == x.capacity:
            return other
    raise ValueError(
        f"[{operation}] the other operand must be a SparseTensor, or broadcast to "
        f"({layout.known_batches or 'batches'}, {x.channels}) for the batches or to {x.shape} for "
        f"the rows, but has shape {other.shape}."
    )


def apply_binary(
    op: str | Binary, lhs: SparseTensor, rhs: SparseTensor, join: str, fills: Any = (0, 0)
) -> SparseTensor:
    operation = f"sparse_{op}" if isinstance(op, str) else "sparse_binary_op"
    left, right = layout_of(lhs, operation), layout_of(rhs, operation)
    layout = join_layouts(operation, left, right, join)
    a = reindex(features_of(lhs, operation), left.map, layout.map, fills[0])
    b = reindex(features_of(rhs, operation), right.map, layout.map, fills[1])
    return make_tensor(layout, combine(operation, op, layout.map, a, b))


def layout_of(x: SparseTensor, operation: str = "SparseTensor") -> TensorLayout:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"[{operation}] expected a SparseTensor but got {type(x).__name__}.")
    layout: TensorLayout = kernels.unpack(x)[1]
    return layout


def ndim_of(x: SparseTensor, operation: str) -> int:
    return layout_of(x, operation).map.axes


def features_of(x: SparseTensor, operation: str = "SparseTensor") -> mx.array:
    """The features, checked to be (capacity, channels): `mx.vmap` can return a stack of them."""
    capacity, feats = layout_of(x, operation).map.capacity, x.feats
    if feats.ndim != 2 or feats.shape[0] != capacity:
        raise ValueError(
            f"[{operation}] feats must have shape ({capacity}, C) but has shape {feats.shape}. "
            "Work on a stack of features inside mx.vmap."
        )
    return feats


def make_tensor(layout: TensorLayout, feats: mx.array) -> SparseTensor:
    """The result of an operation. It is NaN if traced coordinates turn out to be invalid."""
    return kernels.pack(SparseTensor, alias(layout.guard(feats)), layout)
