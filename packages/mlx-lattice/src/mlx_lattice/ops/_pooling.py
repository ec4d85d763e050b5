"""Local pooling, its transpose, and trilinear upsampling."""

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from ..core._arguments import as_floating
from ..core._gather import reduce_rows, stored_mask
from ..core._geometry import IntOrTriple, Window, as_triple, kernel_spec
from ..core._indices import fix_shape, take_indices
from ..core._tensor import SparseTensor, features_of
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


def _pool(x: SparseTensor, mode: str, plan: LayerPlan) -> SparseTensor:
    pattern, feats = plan.relation.pattern, as_floating(features_of(x, plan.operation))
    if mode == "max" and plan.input_exclusive and pattern.nnz and feats.size:
        return plan.result(_exclusive_max(pattern, feats))
    return plan.result(reduce_rows(pattern, feats, mode))


def pool3d(
    x: SparseTensor,
    *,
    mode: str = "sum",
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """Pool each window, with the geometry of `conv3d`. An empty window gives 0.

    Args:
        mode: "sum"; "avg", which divides by the number of inputs present; or "max", which
            propagates NaN and credits a tie to the lowest input row.
    """
    require_choice(mode, MODES, "pool3d", "mode")
    spec = kernel_spec("pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, mode, forward_plan("pool3d", x, spec, None, convention, spatial_shape))


def sum_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """The sum of each window; see `pool3d`."""
    spec = kernel_spec("sum_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "sum", forward_plan("sum_pool3d", x, spec, None, convention, spatial_shape))


def avg_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """The mean of the inputs present in each window; see `pool3d`."""
    spec = kernel_spec("avg_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "avg", forward_plan("avg_pool3d", x, spec, None, convention, spatial_shape))


def max_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """The maximum of each window; see `pool3d`."""
    spec = kernel_spec("max_pool3d", kernel_size, stride, padding, dilation)
    return _pool(x, "max", forward_plan("max_pool3d", x, spec, None, convention, spatial_shape))


def pool_transpose3d(
    x: SparseTensor,
    target: Coordinates | None = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """Unpool: average the inputs of each output, with the geometry of `conv_transpose3d`.

    Args:
        target: The output rows, at x.stride / stride. A row without inputs gets 0.
    """
    spec = kernel_spec("pool_transpose3d", kernel_size, stride, padding, dilation)
    plan = transposed_plan("pool_transpose3d", x, spec, target, convention, spatial_shape)
    return _pool(x, "avg", plan)


def trilinear_upsample3d(
    x: SparseTensor, target: Coordinates | None = None, *, stride: IntOrTriple = 2
) -> SparseTensor:
    """Upsample by trilinear interpolation between the rows that are present.

    The weight of row c in cell t is the product over the axes of 1 - |t - c * stride| / stride.
    Each output is divided by the sum of its weights, so a missing neighbor does not shrink it.

    Args:
        target: The output rows, at x.stride / stride. A row without inputs gets 0.
    """
    operation = "trilinear_upsample3d"
    steps = as_triple(stride, operation, "stride")
    spec = kernel_spec(operation, [2 * s - 1 for s in steps], steps, [s - 1 for s in steps])
    plan = transposed_plan(operation, x, spec, target)
    relation, feats = plan.relation, as_floating(features_of(x, plan.operation))

    def build_weights() -> tuple[mx.array, mx.array]:
        # Integer weights are exact. The common factor cancels in the division.
        by_tap = np.prod(steps - np.abs(Window.from_corner(spec).offsets), axis=1)
        weights = take_indices(mx.array(by_tap.astype(np.float32)), relation.taps)
        totals = kernels.spmm(relation.pattern, weights, mx.ones((x.capacity, 1)))
        return weights, mx.maximum(totals, 1)

    weights, totals = relation.derived("trilinear", build_weights)
    sums = kernels.spmm(relation.pattern, weights, feats)
    return plan.result((sums / totals).astype(feats.dtype))
