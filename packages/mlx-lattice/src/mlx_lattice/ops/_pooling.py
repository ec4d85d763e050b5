"""Local pooling."""

import mlx.core as mx

import mlx_sparse
import mlx_sparse_kernels as kernels

from ..core._geometry import IntOrTriple, KernelSpec
from ..core.tensor import SparseTensor, on_support, support_of


def reduce_rows(pattern: kernels.Pattern, feats: mx.array, mode: str) -> mx.array:
    """The "sum", "avg" or "max" of the feature rows that each row of the pattern lists, or 0."""
    if not mx.issubdtype(feats.dtype, mx.inexact):
        feats = feats.astype(mx.float32)
    if mode == "max":
        return kernels.segment_max(pattern, None, feats)
    if mode == "sum":
        return mlx_sparse.from_pattern(pattern, _ones(pattern, feats.dtype)) @ feats

    # In a half type, 1/3 would be rounded before it is used.
    precise = mx.float64 if feats.dtype == mx.float64 else mx.float32

    def shares() -> mx.array:
        counts = kernels.spmm(pattern, None, mx.ones(pattern.shape[1], precise))
        return (1 / mx.maximum(counts, 1))[pattern.row]

    weights = pattern.derived(("shares", precise), shares)
    return (mlx_sparse.from_pattern(pattern, weights) @ feats).astype(feats.dtype)


def _ones(pattern: kernels.Pattern, dtype: mx.Dtype) -> mx.array:
    return pattern.derived(("ones", dtype), lambda: mx.contiguous(mx.ones(pattern.nnz, dtype)))


def pool3d(
    x: SparseTensor,
    *,
    mode: str = "sum",
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> SparseTensor:
    """Reduce each window, with the geometry of `conv3d`. An empty window gives 0.

    Args:
        mode: "sum"; "avg", which divides by the number of inputs present; or "max", which
            propagates NaN and credits a tie to the lowest input row.
    """
    if mode not in ("sum", "avg", "max"):
        raise ValueError(f'[pool3d] mode must be "sum", "avg" or "max" but is {mode!r}.')
    return _pool(x, mode, KernelSpec(kernel_size, stride, padding, dilation))


def _pool(x: SparseTensor, mode: str, spec: KernelSpec) -> SparseTensor:
    source = support_of(x)
    target = source.map.downsampled(spec.stride)
    pattern = source.map.relation_to(target, spec).pattern
    return on_support(source.moved_to(target), reduce_rows(pattern, x.feats, mode))


def sum_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> SparseTensor:
    """The sum of each window; see `pool3d`."""
    return _pool(x, "sum", KernelSpec(kernel_size, stride, padding, dilation))


def avg_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> SparseTensor:
    """The mean of the inputs present in each window; see `pool3d`."""
    return _pool(x, "avg", KernelSpec(kernel_size, stride, padding, dilation))


def max_pool3d(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> SparseTensor:
    """The maximum of each window; see `pool3d`."""
    return _pool(x, "max", KernelSpec(kernel_size, stride, padding, dilation))
