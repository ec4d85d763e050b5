import mlx.core as mx

import mlx_sparse_kernels as kernels


def attention(edges: kernels.Pattern, q: mx.array, k: mx.array, v: mx.array) -> mx.array:
    """Row i attends to each j with an edge (i, j). A row without edges gives 0."""
    ones = mx.ones((edges.shape[1], 1), v.dtype)
    scores = kernels.sddmm(edges, q, k) * q.shape[-1] ** -0.5
    # Subtracting each row's largest score keeps exp finite, and cancels in the quotient.
    largest = mx.stop_gradient(kernels.segment_max(edges, scores, ones))
    weights = mx.exp(scores - kernels.sddmm(edges, largest, ones))
    totals = kernels.spmm(edges, weights, ones)
    return kernels.spmm(edges, weights, v) / mx.where(totals > 0, totals, 1)
