"""From nodes to edges, and from edges to nodes."""

import math
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import require_choice, widen

from .._array import SparseArray
from .._base.dtypes import as_floating
from .._base.plans import gather_plan
from .._ops.softmax import occupied_rows
from ._arguments import as_rows, require_graph, weights_of


def _incidence(pattern: Pattern) -> Pattern:
    """Of shape (rows, nnz), with a one where an entry lies in a row."""

    def build() -> Pattern:
        rows, nnz = pattern.shape[0], pattern.nnz
        if pattern.format == "csr" and not pattern.traced:
            return Pattern.csr(np.arange(nnz, dtype=np.int32), pattern.indptr, (rows, nnz))
        return gather_plan(pattern.row, rows).T

    return pattern.derived("incidence", build)


def _as_matrix(x: mx.array) -> mx.array:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def _gather(pattern: Pattern, x: mx.array) -> mx.array:
    """For each entry, the values of its row."""
    if not mx.issubdtype(x.dtype, mx.inexact):
        return x[pattern.row] if pattern.nnz else x[:0]
    gathered = kernels.spmm(_incidence(pattern).T, None, _as_matrix(x))
    return pattern.guard(gathered).reshape(pattern.nnz, *x.shape[1:])


def _reduce(pattern: Pattern, weights: mx.array | None, x: mx.array, reduce: str) -> mx.array:
    """Combine weights[p] * x[j] over the entries p at (i, j), for weights with or without heads."""
    shape = pattern.shape[0], *x.shape[1:]
    if reduce == "min":
        return 0 - _reduce(pattern, weights, -x, "max")
    if reduce == "mean":
        total = _reduce(pattern, weights, widen(x), "sum")
        counts = kernels.spmm(pattern, None, mx.broadcast_to(mx.array(1.0), pattern.shape[1:]))
        mean = _as_matrix(total) / mx.maximum(counts, 1)[:, None]
        return mean.reshape(shape).astype(x.dtype)
    if weights is None or weights.ndim == 1:
        product = kernels.spmm if reduce == "sum" else kernels.segment_max
        return product(pattern, weights, _as_matrix(x)).reshape(shape)
    x = x.reshape(x.shape[0], math.prod(weights.shape[1:]), math.prod(x.shape[weights.ndim :]))
    if reduce == "sum":
        return kernels.multihead_spmm(pattern, _as_matrix(weights), x).reshape(shape)
    by_head = kernels.segment_max(pattern, _as_matrix(weights).T, x.swapaxes(0, 1))
    return by_head.swapaxes(0, 1).reshape(shape)


def reduce_rows(
    pattern: Pattern, weights: mx.array | None, x: mx.array, reduce: str, operation: str
) -> mx.array:
    require_choice(reduce, ("sum", "mean", "max", "min"), operation, "reduce")
    if weights is not None:
        x = x.astype(mx.result_type(weights, x))
    return _reduce(pattern, weights, as_floating(x, operation, "the values"), reduce)


def gather_sources(edges: SparseArray, x: Any) -> mx.array:
    """Give each edge the values of its source, the node of its column.

    On the CPU this is several times faster than `x[edges.col]`, and so is its gradient.

    Args:
        edges: A sparse array of shape (m, n).
        x: (n, ...).

    Returns:
        (edges.nnz, ...).

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [2, 2, 0]])
        >>> ms.graph.gather_sources(edges, mx.array([10.0, 11.0, 12.0])).tolist()
        [10.0, 11.0, 12.0]
    """
    pattern = require_graph(edges, "gather_sources").pattern.T
    return _gather(pattern, as_rows(x, pattern.shape[0], "source", edges, "gather_sources", "x"))


def gather_targets(edges: SparseArray, x: Any) -> mx.array:
    """Give each edge the values of its target, the node of its row.

    Args:
        edges: A sparse array of shape (m, n).
        x: (m, ...).

    Returns:
        (edges.nnz, ...).

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [2, 2, 0]])
        >>> ms.graph.gather_targets(edges, mx.array([10.0, 11.0, 12.0])).tolist()
        [12.0, 12.0, 10.0]
    """
    pattern = require_graph(edges, "gather_targets").pattern
    return _gather(pattern, as_rows(x, pattern.shape[0], "target", edges, "gather_targets", "x"))


def edge_softmax(edges: SparseArray, scores: Any) -> mx.array:
    """Compute the softmax of the scores over the edges of each row.

    A score of minus infinity masks its edge, which gets 0 even if the whole row is masked.

    Args:
        edges: A sparse array, whose values are ignored.
        scores: Real, of shape (edges.nnz,), or (edges.nnz, heads) for several heads. Further axes
            count as heads too.

    Returns:
        Weights of the same shape, which sum to 1 over each row's edges.

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [2, 2, 0]])
        >>> ms.graph.edge_softmax(edges, mx.array([3.0, 3.0, -7.0])).tolist()
        [0.5, 0.5, 1.0]
    """
    pattern = require_graph(edges, "edge_softmax").pattern
    scores = as_rows(scores, pattern.nnz, "edge", edges, "edge_softmax", "scores")
    if scores.dtype == mx.complex64:
        raise TypeError("[edge_softmax] scores must be real but are complex64.")
    by_head = _as_matrix(as_floating(scores, "edge_softmax", "scores"))
    return kernels.segment_softmax(occupied_rows(pattern), by_head, safe=True).reshape(scores.shape)


def aggregate(edges: SparseArray, values: Any, reduce: str = "sum") -> mx.array:
    """Combine the values of each row's edges. A row without edges gives 0.

    The derivative of a maximum or minimum goes to one edge: in a tie, the first that is stored.

    Args:
        edges: A sparse array of shape (m, n), whose own values are ignored.
        values: (edges.nnz, ...). Integers become floats.
        reduce: "sum", "mean", "max" or "min".

    Returns:
        (m, ...).

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [2, 2, 0]])
        >>> ms.graph.aggregate(edges, mx.array([1.0, 4.0, -2.0]), "max").tolist()
        [-2.0, 0.0, 4.0]
    """
    pattern = require_graph(edges, "aggregate").pattern
    values = as_rows(values, pattern.nnz, "edge", edges, "aggregate", "values")
    values = pattern.guard(as_floating(values, "aggregate", "values"))
    return reduce_rows(_incidence(pattern), None, values, reduce, "aggregate")


def propagate(edges: SparseArray, x: Any, weights: Any = None, reduce: str = "sum") -> mx.array:
    """Send each source's values along its edges, weighted, and combine them at each target.

    This is `aggregate` of the weights times `gather_sources(edges, x)`, without storing a message
    for each edge. A tie for the maximum or minimum goes to the lowest source.

    Args:
        edges: A sparse array of shape (m, n).
        x: (n, ...), or (n, heads, ...) if the weights have heads.
        weights: (edges.nnz,) or (edges.nnz, heads). By default, the values of `edges`.
        reduce: "sum", "mean", "max" or "min". A mean divides by the number of edges.

    Returns:
        (m, ...), with the other axes of `x`.

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [2, 2, 0]])
        >>> ms.graph.propagate(edges, mx.array([10.0, 11.0, 12.0]), reduce="mean").tolist()
        [12.0, 0.0, 10.5]
    """
    pattern = require_graph(edges, "propagate").pattern
    x = as_rows(x, pattern.shape[1], "source", edges, "propagate", "x")
    if weights is None:
        weights = weights_of(edges, "propagate")
    weights = as_rows(weights, pattern.nnz, "edge", edges, "propagate", "weights")
    if weights.shape[1:] != x.shape[1 : weights.ndim]:
        raise ValueError(
            f"[propagate] weights of shape (edges, heads) need x of shape (nodes, heads, ...), "
            f"but the shapes are {weights.shape} and {x.shape}."
        )
    return reduce_rows(pattern, weights, x, reduce, "propagate")
