"""Normalization over the rows of a tensor, of a batch, or over one row's channels."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values, widen

from ..core._arguments import as_array, as_floating, require_positive
from ..core._gather import gather, needs_accurate_sums, reduce_rows, scale_and_shift
from ..core._indices import fix_shape
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ._features import map_rows


class Statistics(NamedTuple):
    """The mean is center + offset. A constant center saves two passes in the gradient."""

    center: mx.array
    offset: mx.array | None
    variance: mx.array


def batch_statistics(
    x: SparseTensor, total: Callable[[mx.array], mx.array] = lambda sums: sums
) -> tuple[Statistics, mx.array]:
    """The mean and biased variance of the active rows, and their number.

    Every sum over rows goes through `total`, which may add those of other processes.
    """
    feats, active = as_floating(features_of(x, "batch_norm")), layout_of(x).map.padding_start
    # Centering on a first estimate of the mean avoids cancellation in the variance.
    sums = kernels.channel_sums(mx.stop_gradient(feats), active_rows=active)[0]
    sums = mx.stop_gradient(total(mx.concatenate([sums, x.active_rows.astype(sums.dtype)])))
    count = sums[-1]
    rows = mx.maximum(count, 1)
    center = sums[:-1] / rows
    moments = total(kernels.channel_sums(feats, center=center, active_rows=active)) / rows
    # Not by indexing, whose gradient has no forward derivative.
    offset, squares = mx.split(moments.flatten(), 2)
    return Statistics(center, offset, mx.maximum(squares - offset * offset, 0)), count


def _as_vectors(operation: str, channels: int, eps: float, **given: Any) -> list[Any]:
    require_positive(eps, operation, "eps")
    return [v if v is None else as_array(v, (channels,), operation, k) for k, v in given.items()]


def _standardize(
    feats: mx.array, statistics: Statistics, weight: Any, bias: Any, eps: float, **rest: Any
) -> mx.array:
    center, offset, variance = statistics
    weight, bias, center, variance = _as_vectors(
        "batch_norm", feats.shape[-1], eps, weight=weight, bias=bias, mean=center, var=variance
    )
    scale = mx.rsqrt(widen(variance) + eps)
    scale = scale if weight is None else scale * weight
    if offset is not None:
        bias = -offset * scale if bias is None else bias - offset * scale
    return kernels.channel_affine(as_floating(feats), scale, bias, center=center, **rest)


def normalize(
    x: SparseTensor,
    statistics: Statistics,
    weight: mx.array | None,
    bias: mx.array | None,
    eps: float,
    residual: SparseTensor | None = None,
    relu: bool = False,
) -> SparseTensor:
    """Normalize, add a residual on the same key and apply a ReLU, in one pass."""
    rest = _other_operands(x, residual)
    feats = features_of(x, "batch_norm")
    feats = _standardize(feats, statistics, weight, bias, eps, relu=relu, **rest)
    return make_tensor(layout_of(x), feats)


def normalize_batch(
    x: SparseTensor,
    weight: mx.array | None,
    bias: mx.array | None,
    eps: float,
    residual: SparseTensor | None = None,
    **options: Any,
) -> tuple[SparseTensor, mx.array, mx.array]:
    """`normalize` with x's own statistics. Options and results are as in `kernels.batch_norm`."""
    feats = as_floating(features_of(x, "batch_norm"))
    weight, bias = _as_vectors("batch_norm", x.channels, eps, weight=weight, bias=bias)
    options |= _other_operands(x, residual)
    feats, mean, var = kernels.batch_norm(feats, weight, bias, eps=eps, **options)
    return make_tensor(layout_of(x), feats), mean, var


def _other_operands(x: SparseTensor, residual: SparseTensor | None) -> dict[str, Any]:
    if residual is not None and not x.same_coords(residual):
        raise ValueError("[batch_norm] the residual must have the coordinate key of x.")
    return {
        "active_rows": layout_of(x, "batch_norm").map.padding_start,
        "residual": None if residual is None else features_of(residual, "batch_norm"),
    }


def batch_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    mean: mx.array | None = None,
    var: mx.array | None = None,
    eps: float = 1e-5,
) -> SparseTensor:
    """Apply batch normalization over the active rows.

    The result is ``(x - mean) / sqrt(var + eps) * weight + bias``.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        weight, bias: An array of shape ``(C,)``, or None for none.
        mean: ``(C,)``; by default the mean of the active rows.
        var: ``(C,)``; by default their biased variance.
        eps: A positive number that is added to the variance.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.batch_norm(x).feats.round(3).tolist()
        [[-1.0], [1.0]]
    """
    if mean is not None and var is not None:
        return normalize(x, Statistics(mean, None, var), weight, bias, eps)
    if mean is None and var is None and isinstance(eps, int | float):
        return normalize_batch(x, weight, bias, eps)[0]
    found, _ = batch_statistics(x)
    if mean is not None:
        found = found._replace(center=mean, offset=None)
    return normalize(x, found if var is None else found._replace(variance=var), weight, bias, eps)


def instance_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> SparseTensor:
    """Normalize each channel over the rows of each batch element.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        weight, bias: An array of shape ``(C,)``, or None for none.
        eps: A positive number that is added to the biased variance.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [10.0], [50.0]])
        >>> ml.ops.instance_norm(x).feats.round(3).tolist()
        [[-1.0], [1.0], [-1.0], [1.0]]
    """
    feats, layout = as_floating(features_of(x, "instance_norm")), layout_of(x)
    weight, bias = _as_vectors("instance_norm", x.channels, eps, weight=weight, bias=bias)
    batches = layout.batches("instance_norm", batch_size)
    if batches == 1 and not layout.traced:
        return batch_norm(x, weight=weight, bias=bias, eps=eps)
    plan, active = layout.batch_plan(batches), layout.map.padding_start
    wide = widen(feats)
    means = reduce_rows(plan.T, wide, "avg")
    centered = kernels.channel_affine(wide, residual=gather(plan, -means), active_rows=active)
    scales = mx.rsqrt(reduce_rows(plan.T, centered * centered, "avg") + eps)
    out = kernels.channel_affine(centered * gather(plan, scales), weight, bias, active_rows=active)
    return make_tensor(layout, out.astype(feats.dtype))


def layer_norm(
    x: SparseTensor,
    *,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
) -> SparseTensor:
    """Normalize the channels of each row to mean 0 and variance 1.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        weight, bias: An array of shape ``(C,)``, or None for none.
        eps: A positive number that is added to the variance.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[10.0, 30.0]])
        >>> ml.ops.layer_norm(x).feats.round(3).tolist()
        [[-1.0, 1.0]]
    """
    return normalize_rows("layer_norm", x, weight, bias, eps)


def rms_norm(x: SparseTensor, *, weight: mx.array | None = None, eps: float = 1e-5) -> SparseTensor:
    """Divide each row by the root mean square of its channels.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        weight: An array of shape ``(C,)`` that scales the result.
        eps: A positive number that is added to the mean square.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[6.0, 0.0, 0.0, 0.0]])
        >>> ml.ops.rms_norm(x).feats.round(3).tolist()
        [[2.0, 0.0, 0.0, 0.0]]
    """
    return normalize_rows("rms_norm", x, weight, None, eps)


def batch_norm_features(
    x: mx.array,
    scale: mx.array | None,
    bias: mx.array | None,
    mean: mx.array,
    var: mx.array,
    *,
    eps: float = 1e-5,
) -> mx.array:
    """Apply batch normalization with given statistics to a plain array.

    Args:
        x: An array of shape ``(N, C)``.
        scale, bias: An array of shape ``(C,)``, or None for none.
        mean, var: An array of shape ``(C,)``.
        eps: A positive number that is added to the variance.

    Returns:
        ``(x - mean) / sqrt(var + eps) * scale + bias``, of shape ``(N, C)``.

    Example:
        >>> mean, var = mx.array([1.0]), mx.array([4.0])
        >>> ml.ops.batch_norm_features(mx.array([[5.0]]), None, None, mean, var).round(3).tolist()
        [[2.0]]
    """
    if mean is None or var is None:
        raise ValueError("[batch_norm_features] needs both mean and var.")
    x = as_values(x, "batch_norm_features", "x")
    return _standardize(x, Statistics(mean, None, var), scale, bias, eps)


def layer_norm_features(
    x: mx.array, scale: mx.array | None, bias: mx.array | None, *, eps: float = 1e-5
) -> mx.array:
    """Normalize each row of a plain array to mean 0 and variance 1.

    Args:
        x: An array of shape ``(N, C)``.
        scale, bias: An array of shape ``(C,)``, or None for none.
        eps: A positive number that is added to the variance.

    Returns:
        An array of shape ``(N, C)``.

    Example:
        >>> ml.ops.layer_norm_features(mx.array([[10.0, 30.0]]), None, None).round(3).tolist()
        [[-1.0, 1.0]]
    """
    return _normalize_channels("layer_norm", x, scale, bias, eps)


def rms_norm_features(x: mx.array, scale: mx.array | None, *, eps: float = 1e-5) -> mx.array:
    """Divide each row of a plain array by its root mean square.

    Args:
        x: An array of shape ``(N, C)``.
        scale: An array of shape ``(C,)``, or None for none.
        eps: A positive number that is added to the mean square.

    Returns:
        An array of shape ``(N, C)``.

    Example:
        >>> ml.ops.rms_norm_features(mx.array([[6.0, 0.0, 0.0, 0.0]]), None).round(3).tolist()
        [[2.0, 0.0, 0.0, 0.0]]
    """
    return _normalize_channels("rms_norm", x, scale, None, eps)


def normalize_rows(kind: str, x: SparseTensor, scale: Any, bias: Any, eps: float) -> SparseTensor:
    return map_rows(kind, x, lambda f: _normalize_channels(kind, fix_shape(f), scale, bias, eps))


def has_layer_norm_kernel(x: Any, scale: Any, bias: Any, eps: Any) -> bool:
    """Whether these are real arrays and a plain number, as `kernels.layer_norm` needs."""
    arrays = [x, *(vector for vector in (scale, bias) if vector is not None)]
    real = all(isinstance(a, mx.array) and a.dtype != mx.complex64 for a in arrays)
    return real and isinstance(eps, Real) and 0 <= float(eps) < mx.inf


def _normalize_channels(kind: str, x: mx.array, scale: Any, bias: Any, eps: float) -> mx.array:
    x, rms = as_floating(as_values(x, kind, "x")), kind == "rms_norm"
    scale, bias = _as_vectors(kind, x.shape[-1], eps, weight=scale, bias=bias)
    if not rms and has_layer_norm_kernel(x, scale, bias, eps):
        return kernels.layer_norm(x, scale, bias, eps)
    if x.dtype == mx.float64:  # which MLX's fused norms would compute in float32
        x = x if rms else x - x.mean(axis=-1, keepdims=True)
        x = x * mx.rsqrt(x.square().mean(axis=-1, keepdims=True) + eps)
    elif x.ndim == 2 and needs_accurate_sums():
        x = x.astype(mx.result_type(x, *(v for v in (scale, bias) if v is not None)))
        x = mx.fast.rms_norm(x, None, eps) if rms else mx.fast.layer_norm(x, None, None, eps)
    else:
        return mx.fast.rms_norm(x, scale, eps) if rms else mx.fast.layer_norm(x, scale, bias, eps)
    return scale_and_shift(x, scale, bias)
