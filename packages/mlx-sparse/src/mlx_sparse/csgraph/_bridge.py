"""Calls a routine of `scipy.sparse.csgraph` on one of our arrays, and converts its results."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import as_indices, as_integer, as_values, widen
from mlx_sparse_kernels.tracing import is_traced

from .._array import SparseArray
from .._base.dtypes import as_floating, require_count_fits
from .._base.masks import as_numbers, is_mask
from .._base.stored import require_single
from .._creation.constructors import fromdense
from .._ops.filter import read_mask
from .._ops.scipy import from_scipy, sparse_or_none
from ..linalg._iterative.implicit_diff import without_derivative


def _as_sparse(graph: Any, name: str) -> SparseArray:
    """Only edges stay stored. As in SciPy, a dense array has none at 0, infinity and NaN."""
    if (a := sparse_or_none(graph)) is None:
        dense = as_floating(graph, name, "the graph")
        return fromdense(mx.where(mx.isfinite(dense), dense, 0))
    return as_numbers(a.eliminate_zeros()) if is_mask(a) else a


class Graph:
    """A graph on the host, for the routine of that name."""

    def __init__(self, name: str, graph: Any, *, square: bool = True) -> None:
        self.name = name
        self._routines = files.import_extra("scipy.sparse.csgraph", name)
        if not hasattr(self._routines, name):
            raise ImportError(f"[{name}] needs a newer SciPy: pip install --upgrade scipy")
        a = _as_sparse(graph, name)
        require_single(a, name)
        if a.pattern.traced or is_traced(a.data):
            raise ValueError(
                f"[{name}] runs in SciPy, which cannot read a traced array. "
                "Call it outside the compiled or mapped function."
            )
        if a.dtype == mx.complex64:
            raise TypeError(f"[{name}] the weights must be real but are complex64.")
        if square and a.shape[0] != a.shape[1]:
            raise ValueError(f"[{name}] needs a square array but got shape {a.shape}.")
        self._weights = widen(a.data)
        self.nodes = a.shape[0]
        # SciPy would take duplicates for parallel edges, and some routines need int32 indices.
        self.host = host = a.with_data(self._weights).tocsr(canonical=True).to_scipy()
        host.indices, host.indptr = (
            i.astype(np.int32, copy=False) for i in (host.indices, host.indptr)
        )

    def require_no_nan(self) -> None:
        if np.isnan(self.host.data).any():
            raise ValueError(f"[{self.name}] the weights must not be NaN.")

    def require_nonnegative(self) -> None:
        """Dijkstra's method gives wrong distances otherwise, and may not end."""
        if (lowest := self.host.data.min(initial=0)) < 0:
            raise ValueError(
                f"[{self.name}] the weights must be at least 0 but one is {lowest}. "
                "Use bellman_ford or johnson."
            )

    def node(self, value: Any, name: str) -> int:
        """SciPy does not check every node that it is given."""
        node = as_integer(value.item() if isinstance(value, mx.array) else value, self.name, name)
        return int(self.node_array(node, name))

    def node_array(self, values: Any, name: str) -> Any:
        if values is None:
            return None
        nodes = read_mask(as_indices(values, self.name, name), self.name)
        if (outside := nodes[(nodes >= self.nodes) | (nodes < -self.nodes)]).size:
            raise ValueError(
                f"[{self.name}] {name} must be among the {self.nodes} nodes but holds {outside[0]}."
            )
        return nodes.astype(np.int32) % max(self.nodes, 1)

    def require_distances_fit(self, sources: Any) -> None:
        count = self.nodes if sources is None else np.size(sources)
        require_count_fits(count * self.nodes, self.name, "distances")

    def call(self, *args: Any, **options: Any) -> Any:
        """The routine's result, as SciPy gives it."""
        return getattr(self._routines, self.name)(self.host, *args, **options)

    def run(self, *args: Any, **options: Any) -> Any:
        return self.convert(self.call(*args, **options))

    def convert(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(self.convert, result))
        if hasattr(result, "tocsr"):
            a = from_scipy(result.astype(np.float64), dtype=self._weights.dtype)
            return a.with_data(self._constant(a.data))
        if not isinstance(result, np.ndarray):
            return int(result)
        if result.dtype.kind == "i":
            return mx.array(np.array(result, np.int32, order="C"))
        double = self._weights.dtype == mx.float64
        return self._constant(as_values(result, self.name, "the result", double=double))

    def _constant(self, values: mx.array) -> mx.array:
        message = f"[{self.name}] runs in SciPy and has no derivative. Use mx.stop_gradient on it."
        return without_derivative(values, self._weights, message)
