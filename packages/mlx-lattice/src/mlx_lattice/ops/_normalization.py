"""Normalization over the rows of a tensor, of a batch, or over one row's channels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values

from ..core._gather import as_floating, gather, widened
from ..core._tensor import SparseTensor, features_of, on_support, support_of
from ._features import map_features
from ._pooling import reduce_rows


class Statistics(NamedTuple):
    """The mean is centre + offset. A constant centre spares the gradient two passes."""

    centre: mx.array
    offset: mx.array | None
    variance: mx.array


def measure(
    x: SparseTensor, total: Callable[[mx.array], mx.array] = lambda sums: sums
) -> tuple[Statistics, mx.array]:
    """The mean and biased variance of the active rows, and their number.

    Every sum over rows goes through `total`, which may add those of other processes.
    """
    feats, active = as_floating(features_of(x)), support_of(x).map.padding_from
    # Squares about a first estimate of the mean lose nothing to a mean that dwarfs the spread.
    rough = kernels.channel_sums(mx.stop_gradient(feats), active_rows=active)[0]
    rough = mx.stop_gradient(total(mx.concatenate([rough, x.active_rows.astype(rough.dtype)])))
    count = rough[-1]
    rows = mx.maximum(count, 1)
    centre = rough[:-1] / rows
    moments = total(kernels.channel_sums(feats, centre=centre, active_rows=active)) / rows
    # Not by indexing, whose gradient has no forward derivative.
    offset, squares = mx.split(moments.flatten(), 2)
    return Statistics(centre, offset, mx.maximum(squares - offset * offset, 0)), count


def _vectors(operation: str, channels: int, eps: float, **given: Any) -> list[mx.array | None]:
    if not eps > 0:
        raise ValueError(f"[{operation}] eps must be positive but is {eps}.")
    vectors = [v if v is None else as_values(v, operation, k) for k, v in given.items()]
    for name, vector in zip(given, vectors, strict=True):
        if vector is not None and vector.shape != (channels,):
            raise ValueError(
                f"[{operation}] {name} must have shape ({channels},) but has {vector.shape}."
            )
    return vectors


def _standardize(
    feats: mx.array, statistics: Statistics, weight: Any, bias: Any, eps: float, **rest: Any
) -> mx.array:
    centre, offset, variance = statistics
    weight, bias, middle, spread = _vectors(
        "batch_norm", feats.shape[-1], eps, weight=weight, bias=bias, mean=centre, var=variance
    )
    assert spread is not None
    scale = mx.rsqrt(widened(spread) + eps)
    scale = scale if weight is None else scale * weight
    if offset is not None:
        bias = -offset * scale if bias is None else bias - offset * scale
    return kernels.channel_affine(as_floating(feats), scale, bias, centre=middle, **rest)


def normalize(
    x: SparseTensor,
    statistics: Statistics,
    weight: mx.array | None,
    bias: mx.array | None,
    eps: float,
    residual: SparseTensor | None = None,
    relu: bool = False,
) -> SparseTensor:
    """Standardize, add a tensor on the same key and rectify, all in one pass."""
    if residual is not None and not x.same_coords(residual):
        raise ValueError("[batch_norm] the residual must have the coordinate key of x.")
    support = support_of(x)
    feats = _standardize(
        features_of(x), statistics, weight, bias, eps, relu=relu,
        residual=None if residual is None else features_of(residual),
        active_rows=support.map.padding_from,
    )  # fmt: skip
    return on_support(support, feats)


def batch_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    mean: mx.array | None = None,
    var: mx.array | None = None,
    eps: float = 1e-5,
) -> SparseTensor:
    """(x - mean) / sqrt(var + eps) * weight + bias, for each channel.

    A statistic that is not given comes from the active rows. The variance is the biased one.
    """
    if mean is not None and var is not None:
        return normalize(x, Statistics(mean, None, var), weight, bias, eps)
    found, _ = measure(x)
    if mean is not None:
        found = found._replace(centre=mean, offset=None)
    return normalize(x, found if var is None else found._replace(variance=var), weight, bias, eps)


def instance_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> SparseTensor:
    """`batch_norm` with the statistics of each batch's own rows."""
    support, feats = support_of(x), as_floating(features_of(x))
    weight, bias = _vectors("instance_norm", x.channels, eps, weight=weight, bias=bias)
    batches = support.batches("instance_norm", batch_size)
    if batches == 1 and not support.traced:
        return batch_norm(x, weight=weight, bias=bias, eps=eps)
    plan, active = support.batch_plan(batches), support.map.padding_from
    wide = widened(feats)
    means = reduce_rows(plan.T, wide, "avg")
    centred = kernels.channel_affine(wide, residual=gather(plan, -means), active_rows=active)
    scales = mx.rsqrt(reduce_rows(plan.T, centred * centred, "avg") + eps)
    out = kernels.channel_affine(centred * gather(plan, scales), weight, bias, active_rows=active)
    return on_support(support, out.astype(feats.dtype))


def layer_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
) -> SparseTensor:
    """Standardize the channels of each row."""
    return map_features(x, lambda feats: layer_norm_features(feats, weight, bias, eps=eps))


def rms_norm(x: SparseTensor, *, weight: mx.array | None = None, eps: float = 1e-5) -> SparseTensor:
    """Divide each row by the root mean square of its channels."""
    return map_features(x, lambda feats: rms_norm_features(feats, weight, eps=eps))


def batch_norm_features(
    x: mx.array,
    scale: mx.array | None,
    bias: mx.array | None,
    mean: mx.array,
    var: mx.array,
    *,
    eps: float = 1e-5,
) -> mx.array:
    """`batch_norm` with given statistics, on a plain (N, C) array."""
    if mean is None or var is None:
        raise ValueError("[batch_norm_features] needs both mean and var.")
    x = as_values(x, "batch_norm_features", "x")
    return _standardize(x, Statistics(mean, None, var), scale, bias, eps)


def layer_norm_features(
    x: mx.array, scale: mx.array | None, bias: mx.array | None, *, eps: float = 1e-5
) -> mx.array:
    """`layer_norm` on a plain (N, C) array."""
    x = as_floating(as_values(x, "layer_norm", "x"))
    scale, bias = _vectors("layer_norm", x.shape[-1], eps, weight=scale, bias=bias)
    if x.dtype == mx.float64:
        centred = rms_norm_features(x - x.mean(axis=-1, keepdims=True), scale, eps=eps)
        return centred if bias is None else centred + bias
    return mx.fast.layer_norm(x, scale, bias, eps)


def rms_norm_features(x: mx.array, scale: mx.array | None, *, eps: float = 1e-5) -> mx.array:
    """`rms_norm` on a plain (N, C) array."""
    x = as_floating(as_values(x, "rms_norm", "x"))
    (scale,) = _vectors("rms_norm", x.shape[-1], eps, weight=scale)
    if x.dtype == mx.float64:  # which MLX's fused norms would compute in float32
        normalized = x * mx.rsqrt(x.square().mean(axis=-1, keepdims=True) + eps)
        return normalized if scale is None else normalized * scale
    return mx.fast.rms_norm(x, scale, eps)
