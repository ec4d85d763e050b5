"""Local pooling, its transpose, and linear upsampling."""

import warnings

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from ..core._arguments import as_floating
from ..core._gather import reduce_rows, stored_mask
from ..core._geometry import IntOrSizes, Window, as_sizes, kernel_spec
from ..core._indices import fix_shape, take_indices
from ..core._tensor import SparseTensor, features_of, ndim_of
from ._output_rows import Coordinates, LayerPlan, forward_plan, transposed_plan

MODES = ("sum", "avg", "max")


def _exclusive_max(pattern: kernels.Pattern, feats: mx.array) -> mx.array:
    """Max pooling over windows that do not overlap, as a sum of inputs masked to the argmax.

    The gradient of that sum gathers whole rows, where that of a selection scatters elements.
    """

    def entry_of_each_input() -> mx.array:
        inputs = pattern.shape[1]
        entries = mx.full(inputs + 1, -2, mx.int32)  # not -1, the argmax of an empty window
        entries[mx.where(stored_mask(pattern), pattern.col, inputs)] = mx.arange(pattern.nnz)
        return entries[:-1]

    entries = pattern.derived("entry of each input", entry_of_each_input)
    argmax = fix_shape(kernels.segment_argmax(pattern, None, mx.stop_gradient(feats)))
    is_max = take_indices(argmax, take_indices(pattern.row, entries)) == entries[:, None]
    return kernels.spmm(pattern, None, mx.where(is_max, feats, 0))


def _loses_inputs(plan: LayerPlan) -> bool:
    """Whether a window is as wide as its stride, but centering moves it off the end of its cell."""
    spec = plan.spec
    axes = zip(spec.size, spec.stride, spec.padding, spec.dilation, plan.window.start, strict=True)
    return any(d == 1 and start != -p and k // 2 + 1 < s <= k for k, s, p, d, start in axes)


def _pool(x: SparseTensor, mode: str, plan: LayerPlan) -> SparseTensor:
    if _loses_inputs(plan):
        warnings.warn(
            f"[{plan.operation}] an odd kernel is centered, so with kernel_size {plan.spec.size} "
            f"and stride {plan.spec.stride} an input may reach no output. Pass "
            'convention="dense" for windows that tile space.',
            stacklevel=3,
        )
    pattern, feats = plan.relation.pattern, as_floating(features_of(x, plan.operation))
    if mode == "max" and plan.input_exclusive and pattern.nnz and feats.size:
        return plan.result(_exclusive_max(pattern, feats))
    return plan.result(reduce_rows(pattern, feats, mode))


def pool(
    x: SparseTensor,
    *,
    mode: str = "sum",
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Reduce the rows in each window, with the geometry of `conv`.

    An empty window gives 0. An odd kernel is centered, so with a size and stride such as 3 an input
    may reach no output, and there is a warning. `convention="dense"` tiles space.

    Args:
        x: A tensor with from one to four axes.
        mode: "sum"; "avg", which divides by the number of inputs present; or "max", which
            propagates NaN, and whose derivatives credit a tie to the lowest input row.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> ml.ops.pool(x, mode="max").feats.tolist()
        [[2.0]]
    """
    require_choice(mode, MODES, "pool", "mode")
    spec = kernel_spec("pool", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "pool"))
    return _pool(x, mode, forward_plan("pool", x, spec, None, convention, spatial_shape))


def pool3d(
    x: SparseTensor,
    *,
    mode: str = "sum",
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Reduce the rows in each 3D window.

    Args:
        x: A 3D tensor.
        mode: "sum", "avg" or "max", as in `pool`.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.pool3d(x, mode="max").feats.tolist()
        [[2.0], [4.0]]
    """
    require_choice(mode, MODES, "pool3d", "mode")
    spec = kernel_spec("pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, mode, forward_plan("pool3d", x, spec, None, convention, spatial_shape))


def sum_pool(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Sum each window.

    Args:
        x: A tensor with from one to four axes.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> ml.ops.sum_pool(x).feats.tolist()
        [[3.0]]
    """
    spec = kernel_spec(
        "sum_pool", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "sum_pool")
    )
    return _pool(x, "sum", forward_plan("sum_pool", x, spec, None, convention, spatial_shape))


def sum_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Sum each 3D window.

    Args:
        x: A 3D tensor.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.sum_pool3d(x).feats.tolist()
        [[3.0], [4.0]]
    """
    spec = kernel_spec("sum_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "sum", forward_plan("sum_pool3d", x, spec, None, convention, spatial_shape))


def avg_pool(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Average the inputs present in each window.

    Args:
        x: A tensor with from one to four axes.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> ml.ops.avg_pool(x).feats.tolist()
        [[1.5]]
    """
    spec = kernel_spec(
        "avg_pool", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "avg_pool")
    )
    return _pool(x, "avg", forward_plan("avg_pool", x, spec, None, convention, spatial_shape))


def avg_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Average the inputs present in each 3D window.

    Args:
        x: A 3D tensor.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.avg_pool3d(x).feats.tolist()
        [[1.5], [4.0]]
    """
    spec = kernel_spec("avg_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "avg", forward_plan("avg_pool3d", x, spec, None, convention, spatial_shape))


def max_pool(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Take the maximum of each window.

    Args:
        x: A tensor with from one to four axes.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> ml.ops.max_pool(x).feats.tolist()
        [[2.0]]
    """
    spec = kernel_spec(
        "max_pool", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "max_pool")
    )
    return _pool(x, "max", forward_plan("max_pool", x, spec, None, convention, spatial_shape))


def max_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Take the maximum of the inputs present in each 3D window.

    Args:
        x: A 3D tensor.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with the channels of `x`, at its stride times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.max_pool3d(-x).feats.tolist()
        [[-1.0], [-4.0]]
    """
    spec = kernel_spec("max_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "max", forward_plan("max_pool3d", x, spec, None, convention, spatial_shape))


def pool_transpose(
    x: SparseTensor,
    target: Coordinates | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Unpool: average the inputs of each output, with the geometry of `conv_transpose`.

    Args:
        x: A tensor with from one to four axes.
        target: The output rows: a tensor or key at the output's stride, or ``(M, 1 + ndim)``
            integers. A row without inputs gets 0. By default they are every cell reached.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv_transpose`.

    Returns:
        A tensor with the channels of `x`, at its stride divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], stride=2, ndim=2)
        >>> ml.ops.pool_transpose(x).feats.tolist()
        [[3.0], [3.0], [3.0], [3.0]]
    """
    spec = kernel_spec(
        "pool_transpose", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "pool_transpose")
    )
    plan = transposed_plan("pool_transpose", x, spec, target, convention, spatial_shape)
    return _pool(x, "avg", plan)


def pool_transpose3d(
    x: SparseTensor,
    target: Coordinates | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Unpool in 3D, giving each fine row the mean of the coarse rows that reach it.

    Args:
        x: A 3D tensor.
        target: The output rows, as in `pool_transpose`.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        convention, spatial_shape: As in `conv_transpose`.

    Returns:
        A tensor with the channels of `x`, at its stride divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.pool_transpose3d(ml.ops.avg_pool3d(x), x).feats.tolist()
        [[1.5], [1.5], [4.0]]
    """
    spec = kernel_spec("pool_transpose3d", kernel_size, stride, padding, dilation)
    plan = transposed_plan("pool_transpose3d", x, spec, target, convention, spatial_shape)
    return _pool(x, "avg", plan)


def _interpolate(
    operation: str, x: SparseTensor, target: Coordinates | None, stride: IntOrSizes, ndim: int
) -> SparseTensor:
    steps = as_sizes(stride, ndim, operation, "stride")
    spec = kernel_spec(
        operation, [2 * s - 1 for s in steps], steps, [s - 1 for s in steps], ndim=ndim
    )
    plan = transposed_plan(operation, x, spec, target)
    relation, feats = plan.relation, as_floating(features_of(x, plan.operation))

    def build_weights() -> tuple[mx.array, mx.array]:
        # Integer weights are exact. The common factor cancels in the division.
        by_tap = np.prod(steps - np.abs(Window.from_corner(spec).offsets), axis=1)
        weights = take_indices(mx.array(by_tap.astype(np.float32)), relation.taps)
        totals = kernels.spmm(relation.pattern, weights, mx.ones((x.capacity, 1)))
        return weights, mx.maximum(totals, 1)

    weights, totals = relation.derived("linear weights", build_weights)
    sums = kernels.spmm(relation.pattern, weights, feats)
    return plan.result((sums / totals).astype(feats.dtype))


def linear_upsample(
    x: SparseTensor, target: Coordinates | None = None, *, stride: IntOrSizes = 2
) -> SparseTensor:
    """Upsample by linear interpolation along each axis, between the rows that are present.

    The weight of row c in cell t is the product over the axes of 1 - |t - c * stride| / stride.
    Each output is divided by the sum of its weights, so a missing neighbor does not shrink it.

    Args:
        x: A tensor with from one to four axes.
        target: The output rows, at x.stride / stride. A row without inputs gets 0.
        stride: One integer, or one for each axis.

    Returns:
        A tensor with the channels of `x`, at x.stride / stride.

    Example:
        >>> x = ml.SparseTensor([[0, 0], [0, 1]], [[1.0], [2.0]], stride=2, ndim=1)
        >>> ml.ops.linear_upsample(x, mx.array([[0, 1]])).feats.tolist()
        [[1.5]]
    """
    return _interpolate("linear_upsample", x, target, stride, ndim_of(x, "linear_upsample"))


def trilinear_upsample3d(
    x: SparseTensor, target: Coordinates | None = None, *, stride: IntOrSizes = 2
) -> SparseTensor:
    """Upsample by trilinear interpolation between the rows that are present.

    Args:
        x: A 3D tensor.
        target: The output rows, as in `linear_upsample`, which also gives the weights.
        stride: One integer, or one for each axis.

    Returns:
        A tensor with the channels of `x`, at its stride divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[0.0], [6.0]], stride=(3, 1, 1))
        >>> ml.ops.trilinear_upsample3d(x, stride=(3, 1, 1)).feats[:, 0].tolist()
        [0.0, 0.0, 0.0, 2.0, 4.0, 6.0, 6.0, 6.0]
    """
    return _interpolate("trilinear_upsample3d", x, target, stride, 3)
