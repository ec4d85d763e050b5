"""Group normalization over the rows of each batch."""

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size, widen

from ..core._arguments import as_array, as_floating, require_positive
from ..core._gather import gather, reduce_rows
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor


def group_width(operation: str, channels: int, num_groups: int) -> int:
    groups = as_size(num_groups, operation, "num_groups", least=1, strict=True)
    if channels % groups or not channels:
        raise ValueError(
            f"[{operation}] num_groups must divide {channels} channels but is {groups}."
        )
    return channels // groups


def group_norm(
    x: SparseTensor,
    num_groups: int,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> SparseTensor:
    """Apply group normalization over the rows of each batch element, as PyTorch does over a grid.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        num_groups: The number of groups of adjacent channels, which divides C.
        weight, bias: An array of shape ``(C,)``, or None for none.
        eps: A positive number that is added to the biased variance. The statistics are at least
            float32.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0, 2.0], [5.0, 6.0]])
        >>> [round(value, 2) for value in ml.ops.group_norm(x, 1).feats.flatten().tolist()]
        [-1.21, -0.73, 0.73, 1.21]
    """
    operation = "group_norm"
    layout, feats = layout_of(x, operation), as_floating(features_of(x, operation))
    width, batches = (
        group_width(operation, x.channels, num_groups),
        layout.batches(operation, batch_size),
    )
    require_positive(eps, operation, "eps")
    weight, bias = (
        vector if vector is None else as_array(vector, (x.channels,), operation, name)
        for name, vector in (("weight", weight), ("bias", bias))
    )
    plan, active = layout.batch_plan(batches), layout.map.padding_start

    def group_means(values: mx.array) -> mx.array:
        means = reduce_rows(plan.T, values, "avg").reshape(batches, num_groups, width)
        means = mx.broadcast_to(means.mean(axis=2, keepdims=True), means.shape)
        return means.reshape(batches, x.channels)

    wide = widen(feats)
    centered = kernels.channel_affine(
        wide, residual=gather(plan, -group_means(wide)), active_rows=active
    )
    scales = gather(plan, mx.rsqrt(group_means(centered * centered) + eps))
    out = kernels.channel_affine(centered * scales, weight, bias, active_rows=active)
    return make_tensor(layout, out.astype(feats.dtype))
