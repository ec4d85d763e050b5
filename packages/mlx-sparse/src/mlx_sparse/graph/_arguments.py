"""Checks and conversions of graphs, node numbers and features."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_size
from mlx_sparse_kernels.tracing import is_traced

from .._array import SparseArray
from .._base.dtypes import as_floating, as_operand, to_numpy
from .._base.masks import is_mask
from .._base.stored import issparse, require_single


def require_graph(edges: object, operation: str, *, square: bool = False) -> SparseArray:
    if not issparse(edges):
        raise TypeError(
            f"[{operation}] a graph must be a sparse array but is {type(edges).__name__}. "
            "Build one with graph.from_edge_index or from_scipy."
        )
    if square and edges.shape[0] != edges.shape[1]:
        raise ValueError(f"[{operation}] a graph must be square but has shape {edges.shape}.")
    # `A > s` stores its false entries too, and they would count as edges.
    if is_mask(edges) and (is_traced(edges.data) or not to_numpy(edges.data).all()):
        raise ValueError(
            f"[{operation}] every stored entry is an edge, so a mask must store none that is "
            "false. Pass mask.eliminate_zeros(), computed outside any compiled or mapped function."
        )
    return edges


def weights_of(edges: SparseArray, operation: str) -> mx.array:
    require_single(edges, operation)
    return as_floating(edges.data, operation, "edges")


def as_rows(
    x: Any, count: int, item: str, edges: SparseArray, operation: str, name: str
) -> mx.array:
    """A dense array with a row for each of `count` items, such as the edges."""
    if issparse(x):
        raise TypeError(f"[{operation}] {name} must be a dense array but is sparse.")
    array = as_operand(x, edges.dtype, operation, name)
    if array.shape[:1] != (count,):
        raise ValueError(
            f"[{operation}] {name} must have shape ({count}, ...), a row for each {item}, "
            f"but has shape {array.shape}."
        )
    return array


def checked_count(numbers: mx.array, count: Any, operation: str, name: str, count_name: str) -> int:
    """The count, which is by default the largest number plus one. All numbers must be below it."""
    size = None if count is None else as_size(count, operation, count_name)
    if is_traced(numbers):
        if size is None:
            raise ValueError(f"[{operation}] needs {count_name} when {name} is traced.")
        return size
    host = to_numpy(numbers)
    low, high = (int(host.min()), int(host.max())) if host.size else (0, -1)
    if low < 0:
        raise ValueError(f"[{operation}] {name} must not be negative but holds {low}.")
    if size is not None and high >= size:
        raise ValueError(
            f"[{operation}] {name} must be below {count_name}, which is {size}, but holds {high}."
        )
    return as_size(high + 1, operation, count_name) if size is None else size
