"""Moving between cells and the children that tile them."""

import math
from typing import Any

import mlx.core as mx

from ..core._arguments import as_mask
from ..core._gather import gather, row_counts
from ..core._geometry import IntOrSizes, Sizes, as_sizes, kernel_spec
from ..core._hierarchy import child_layout, parent_layout, parent_plan, parents_of, slot_plan
from ..core._in_place import alias
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout


def _as_factor(factor: IntOrSizes, x: SparseTensor, operation: str) -> Sizes:
    return kernel_spec(operation, as_sizes(factor, x.ndim, operation, "factor"), ndim=x.ndim).size


def parent_rows(
    fine: SparseTensor, coarse: SparseTensor, *, factor: IntOrSizes | None = None
) -> mx.array:
    """Find the row of a pooled tensor whose cell holds each row of a finer one.

    Args:
        fine: A tensor.
        coarse: A tensor whose cells are floor(fine.coords / factor), after any number of pools.
        factor: By default the ratio of the strides. Pass it after subdividing below stride 1.

    Returns:
        int32 (fine.capacity,), with -1 for a padding row or an absent parent.
        `gather_aligned_features(coarse, rows)` gives the parents' features.

    Example:
        >>> x = ml.SparseTensor([[0, 4, 0, 0], [0, 0, 1, 0], [0, 5, 1, 1]], mx.ones((3, 1)))
        >>> ml.ops.parent_rows(x, ml.ops.max_pool3d(x)).tolist()
        [0, 1, 0]
    """
    operation = "parent_rows"
    below, above = layout_of(fine, operation).map, layout_of(coarse, operation).map
    below.require_same_axes(above, operation)
    if factor is None:
        factor, rest = zip(*map(divmod, above.stride, below.stride), strict=True)
        if any(rest):
            raise ValueError(
                f"[{operation}] the coarse stride must be a multiple of the fine one, "
                f"{below.stride}, but is {above.stride}."
            )
    return alias(parents_of(below, above, as_sizes(factor, below.axes, operation, "factor")))


def _children(
    operation: str, source: TensorLayout, factor: Sizes, target: SparseTensor | None, mask: Any
) -> TensorLayout:
    if target is not None:
        if mask is not None:
            raise ValueError(f"[{operation}] takes a target or a mask, but both were given.")
        layout = layout_of(target, operation)
        steps = zip(source.map.stride, factor, strict=True)
        stride = tuple(size // math.gcd(size, f) for size, f in steps)
        layout.map.require_stride(stride, operation)
        return layout.with_batches_of(source)
    if mask is not None:
        mask = as_mask(mask, (source.map.capacity, math.prod(factor)), operation)
    return child_layout(operation, source, factor, mask)


def subdivide(
    x: SparseTensor,
    target: SparseTensor | None = None,
    *,
    factor: IntOrSizes = 2,
    mask: Any = None,
) -> SparseTensor:
    """Copy each row to its children, the cells coords * factor + offset.

    The stride is divided by the factor as far as it goes, so a tensor at stride 1 stays at stride
    1, on a finer grid. The spatial shape is multiplied by the factor.

    Args:
        x: A tensor at any stride.
        target: The output rows, such as an encoder's. A row without a parent gets 0.
        factor: The children of a cell along each axis.
        mask: (x.capacity, children) booleans that choose the children, numbered with x fastest as
            in `child_mask`. Equal masks on one key give results on one key.

    Returns:
        A tensor with the channels of `x`. Its rows go parent by parent, in the order of the mask,
        or without one with the last axis fastest, as in `pool_transpose`.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 2, 3]], [[7.0]])
        >>> ml.ops.subdivide(x).coords[:3].tolist()
        [[0, 2, 4, 6], [0, 2, 4, 7], [0, 2, 5, 6]]
    """
    operation = "subdivide"
    source, steps = layout_of(x, operation), _as_factor(factor, x, operation)
    layout = _children(operation, source, steps, target, mask)
    feats = gather(parent_plan(layout.map, source.map, steps), features_of(x, operation))
    return make_tensor(layout, source.guard(feats))


def spatial_to_channel(x: SparseTensor, *, factor: IntOrSizes = 2) -> SparseTensor:
    """Downsample without loss, by putting the children of each cell side by side in its channels.

    Child k = (x mod f) + f (y mod f) + f² (z mod f) fills channels k C to (k + 1) C - 1, as in
    TRELLIS. An absent child gives zeros, and `child_mask` tells which are present.

    Args:
        x: A tensor with C channels.
        factor: The children of a cell along each axis.

    Returns:
        A tensor with children * C channels, on the key of a pool with that stride.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 0, 0], [0, 0, 0, 1]], [[1.0], [2.0]])
        >>> ml.ops.spatial_to_channel(x).feats.tolist()
        [[0.0, 1.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0]]
    """
    operation = "spatial_to_channel"
    source, steps = layout_of(x, operation), _as_factor(factor, x, operation)
    layout = parent_layout(operation, source, steps)
    slots = gather(slot_plan(operation, source.map, layout.map, steps).T, features_of(x, operation))
    feats = slots.reshape(layout.map.capacity, math.prod(steps) * x.channels)
    return make_tensor(layout, source.guard(feats))


def child_mask(x: SparseTensor, *, factor: IntOrSizes = 2) -> mx.array:
    """Find which children of each row of `spatial_to_channel(x)` are rows of `x`.

    Args:
        x: The fine tensor.
        factor: The children of a cell along each axis.

    Returns:
        (parents, children) booleans, with x fastest: the target for training a predicted mask.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 0, 0], [0, 0, 0, 1]], [[1.0], [2.0]])
        >>> ml.ops.child_mask(x).astype(mx.int32).tolist()
        [[0, 1, 0, 0, 1, 0, 0, 0]]
    """
    operation = "child_mask"
    fine, steps = layout_of(x, operation).map, _as_factor(factor, x, operation)
    coarse = fine.downsampled(steps, operation)
    counts = row_counts(slot_plan(operation, fine, coarse, steps).T)
    return (counts > 0).reshape(coarse.capacity, math.prod(steps))


def channel_to_spatial(
    x: SparseTensor,
    target: SparseTensor | None = None,
    *,
    factor: IntOrSizes = 2,
    mask: Any = None,
) -> SparseTensor:
    """Upsample by giving each child its share of the channels: `spatial_to_channel` in reverse.

    Args:
        x: A tensor with children * C channels, at any stride.
        target, factor, mask: As in `subdivide`.

    Returns:
        A tensor with C channels, on the key that `subdivide` gives.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], mx.arange(8.0)[None])
        >>> y = ml.ops.channel_to_spatial(x, mask=x.feats % 3 == 1)
        >>> y.coords.tolist(), y.feats.tolist()
        ([[0, 1, 0, 0], [0, 0, 0, 1], [0, 1, 1, 1]], [[1.0], [4.0], [7.0]])
    """
    operation = "channel_to_spatial"
    source, steps = layout_of(x, operation), _as_factor(factor, x, operation)
    if x.channels % (volume := math.prod(steps)):
        raise ValueError(
            f"[{operation}] the channels must be a multiple of the {volume} children but are "
            f"{x.channels}."
        )
    layout = _children(operation, source, steps, target, mask)
    plan = slot_plan(operation, layout.map, source.map, steps)
    slots = features_of(x, operation).reshape(x.capacity * volume, x.channels // volume)
    return make_tensor(layout, source.guard(gather(plan, slots)))
