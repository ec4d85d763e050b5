"""Checks and sorts the lists of edges from which a user builds a relation."""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX, as_size
from mlx_sparse_kernels.tracing import FrozenArray, is_traced

from ._arguments import as_integers
from ._geometry import Sizes, as_tuples
from ._indices import to_numpy


class Column(NamedTuple):
    """An integer for each edge, which must be below `size`, with the names of both arguments."""

    name: str
    values: Any
    size_name: str
    size: int | None


class EdgeList(NamedTuple):
    """Edges in CSR, sorted by row and then label, without their padding."""

    pairs: kernels.Relation
    order: mx.array  # where each edge was listed
    listed: int  # with the padding
    row_count: int


class ListedKernel(NamedTuple):
    """What a `KernelRelation` otherwise derives from its geometry."""

    offsets: tuple[Sizes, ...]
    out_coords: FrozenArray | None
    input_exclusive: bool
    repeats_taps: bool


def _read(operation: str, name: str, value: Any, *shape: int | str) -> np.ndarray[Any, Any]:
    array = as_integers(value, shape, operation, name)
    if is_traced(array):
        raise ValueError(
            f"[{operation}] needs to read {name}, but it is traced by mx.compile or mx.vmap. "
            "Build the relation outside that function."
        )
    return to_numpy(array)


def _size_of(operation: str, column: Column, values: np.ndarray[Any, Any], least: int = 0) -> int:
    """The size that was given, or else the least that holds the values."""
    size = column.size
    if size is None:
        size = min(max(int(values.max()) + 1 if values.size else 0, least), INT32_MAX)
    size = as_size(size, operation, column.size_name, least=least, strict=True)
    if (faults := (values < 0) | (values >= size)).any():
        raise ValueError(
            f"[{operation}] {column.name} must be from 0 to {column.size_name} - 1, which is "
            f"{size - 1}, but edge {faults.argmax()} has {values[faults.argmax()]}."
        )
    return size


def sort_edges(
    operation: str, rows: Column, columns: Column, labels: Column, row_offsets: Any, counts: Any
) -> EdgeList:
    """`counts` holds the numbers of edges and of rows that are not padding."""
    edges = listed = len(_read(operation, rows.name, rows.values, "edges"))
    row_count = None
    if counts is not None:
        edges, row_count = given = _read(operation, "counts", counts, 2).tolist()
        if not (0 <= edges <= listed and 0 <= row_count <= INT32_MAX):
            raise ValueError(
                f"[{operation}] counts must hold up to {listed} edges and a number of rows but is "
                f"{given}."
            )
    row, col, label = (
        _read(operation, column.name, column.values, listed)[:edges]
        for column in (rows, columns, labels)
    )
    if row_offsets is not None:
        row_offsets = _read(operation, "row_offsets", row_offsets, "rows + 1")
        if rows.size is None:
            rows = rows._replace(size=max(len(row_offsets) - 1, 0))
    shape = _size_of(operation, rows, row, row_count or 0), _size_of(operation, columns, col)
    if row_count is not None:
        _size_of(operation, rows._replace(size_name="counts[1]", size=row_count), row)
    label_count = _size_of(operation, labels, label, least=1)
    row, col, label = (values.astype(np.int32) for values in (row, col, label))
    indptr = np.cumsum(np.bincount(row + 1, minlength=shape[0] + 1), dtype=np.int32)
    if row_offsets is not None and not np.array_equal(row_offsets, indptr):
        raise ValueError(
            f"[{operation}] row_offsets must give where each of the {shape[0]} rows starts among "
            f"the sorted {rows.name}, and then their number, but it does not. It may be left out."
        )
    order = np.argsort(row.astype(np.int64) * label_count + label, kind="stable")
    pattern = kernels.Pattern.csr(col[order], indptr, shape)
    pairs = kernels.Relation(pattern, label[order], label_count)
    row_count = shape[0] if row_count is None else row_count
    return EdgeList(pairs, mx.array(order.astype(np.int32)), listed, row_count)


def list_kernel(
    outputs: Column,
    inputs: Column,
    taps: Column,
    row_offsets: Any,
    counts: Any,
    offsets: Any,
    out_coords: Any,
) -> tuple[EdgeList, ListedKernel]:
    """Offsets and coordinates give the sizes that were left out."""
    operation = "KernelRelation"
    offsets = as_integers(offsets, None, operation, "kernel_offsets")
    if offsets.size:
        size = "n_kernels" if taps.size is None else taps.size
        offsets = as_tuples(_read(operation, "kernel_offsets", offsets, size, "ndim"))
        taps = taps._replace(size=len(offsets))
    else:
        offsets = ()
    if out_coords is not None:
        shape = "N" if outputs.size is None else outputs.size, "1 + ndim"
        out_coords = as_integers(out_coords, shape, operation, "out_coords")
        outputs, out_coords = outputs._replace(size=len(out_coords)), FrozenArray(out_coords)
    edges = sort_edges(operation, outputs, inputs, taps, row_offsets, counts)
    pattern = edges.pairs.pattern
    row, col, tap = map(to_numpy, (pattern.row, pattern.col, edges.pairs.taps))
    repeats = bool(((np.diff(row) == 0) & (np.diff(tap) == 0)).any())
    return edges, ListedKernel(offsets, out_coords, len(np.unique(col)) == len(col), repeats)
