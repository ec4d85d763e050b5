"""Local pooling, its transpose, and trilinear upsampling."""

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ..core._arguments import require_choice
from ..core._gather import as_floating, row_counts, stored_mask, take_indices, widened
from ..core._geometry import IntOrTriple, KernelSpec, Window, as_triple
from ..core._tensor import SparseTensor, features_of
from ._output_rows import Coordinates, Route, forward_route, transposed_route

MODES = ("sum", "avg", "max")


def reduce_rows(pattern: kernels.Pattern, feats: mx.array, mode: str) -> mx.array:
    """The "sum", "avg" or "max" of the feature rows that each row of the pattern lists, or 0."""
    feats = as_floating(feats)
    if mode == "max":
        return kernels.segment_max(pattern, None, feats)
    if mode == "sum":
        return kernels.spmm(pattern, None, feats)
    sums = kernels.spmm(pattern, None, widened(feats))
    return (sums / mx.maximum(row_counts(pattern), 1)).astype(feats.dtype)


def _exclusive_max(pattern: kernels.Pattern, feats: mx.array) -> mx.array:
    """The maximum where no input has two windows.

    Each input then looks up whether it won, and the winners are summed. The gradient of that sum
    gathers one row for each input, where that of a selection would scatter single elements.
    """

    def entry_of_each_input() -> mx.array:
        inputs = pattern.shape[1]
        entries = mx.full(inputs + 1, -2, mx.int32)  # not -1, which is an empty window's winner
        entries[mx.where(stored_mask(pattern), pattern.col, inputs)] = mx.arange(pattern.nnz)
        return entries[:-1]

    entries = pattern.derived("entry of each input", entry_of_each_input)
    winners = kernels.segment_argmax(pattern, None, mx.stop_gradient(feats))
    won = take_indices(winners, take_indices(pattern.row, entries)) == entries[:, None]
    return kernels.spmm(pattern, None, mx.where(won, feats, 0))


def _pool(x: SparseTensor, mode: str, route: Route) -> SparseTensor:
    pattern, feats = route.relation.pattern, as_floating(features_of(x))
    if mode == "max" and route.input_exclusive and pattern.nnz and feats.size:
        return route.result(_exclusive_max(pattern, feats))
    return route.result(reduce_rows(pattern, feats, mode))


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
    """Reduce each window, with the geometry of `conv3d`. An empty window gives 0.

    Args:
        mode: "sum"; "avg", which divides by the number of inputs present; or "max", which
            propagates NaN and credits a tie to the lowest input row.
    """
    require_choice("pool3d", "mode", mode, MODES)
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    return _pool(x, mode, forward_route("pool3d", x, spec, None, convention, spatial_shape))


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
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    return _pool(x, "sum", forward_route("sum_pool3d", x, spec, None, convention, spatial_shape))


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
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    return _pool(x, "avg", forward_route("avg_pool3d", x, spec, None, convention, spatial_shape))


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
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    return _pool(x, "max", forward_route("max_pool3d", x, spec, None, convention, spatial_shape))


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
    """The mean of the coarse rows that reach each fine one, with `conv_transpose3d`'s geometry.

    Args:
        target: The output rows, at x.stride / stride. One that nothing reaches gets 0.
    """
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    route = transposed_route("pool_transpose3d", x, spec, target, convention, spatial_shape)
    return _pool(x, "avg", route)


def trilinear_upsample3d(
    x: SparseTensor, target: Coordinates | None = None, *, stride: IntOrTriple = 2
) -> SparseTensor:
    """Interpolate between the coarse rows that are present.

    Row c weighs on cell t by the product over the axes of 1 - |t - c * stride| / stride, and each
    output is divided by the sum of its weights, so that a missing neighbour does not dim it.

    Args:
        target: The output rows, at x.stride / stride. One that nothing reaches gets 0.
    """
    steps = as_triple(stride, "stride")
    spec = KernelSpec([2 * s - 1 for s in steps], steps, [s - 1 for s in steps])
    route = transposed_route("trilinear_upsample3d", x, spec, target)
    relation, feats = route.relation, as_floating(features_of(x))

    def weigh() -> tuple[mx.array, mx.array]:
        # Whole numbers, which are exact. The common factor cancels in the division.
        by_tap = np.prod(steps - np.abs(Window.from_corner(spec).offsets), axis=1)
        weights = take_indices(mx.array(by_tap.astype(np.float32)), relation.taps)
        totals = kernels.spmm(relation.pattern, weights, mx.ones((x.capacity, 1)))
        return weights, mx.maximum(totals, 1)

    weights, totals = relation.derived("trilinear", weigh)
    sums = kernels.spmm(relation.pattern, weights, feats)
    return route.result((sums / totals).astype(feats.dtype))
