"""Hashing coordinates with one to four axes, and mapping a kernel over them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import INT32_MAX, StreamOrDevice, as_indices, as_size, require_type
from .._tracing import FrozenArray, all_of, detach, is_traced
from .base import Structure
from .index_checks import Checked, check_range
from .pattern import unchecked_pattern
from .relation import Relation, unchecked_relation

#: The most rows that `hash_coordinates` takes.
MAX_COORDINATES: int = _ext.MAX_COORDINATES

#: The most axes that coordinates may have, after the batch index.
MAX_AXES = 4


def _as_stride(stride: int | Sequence[int], ndim: int, operation: str) -> tuple[int, ...]:
    steps = tuple(stride) if isinstance(stride, Sequence) else (stride,) * ndim
    if len(steps) != ndim:
        raise ValueError(
            f"[{operation}] stride must be one integer, or one for each of {ndim} axes, but is "
            f"{stride}."
        )
    return tuple(as_size(step, operation, "stride", least=1) for step in steps)


def _as_rows(value: Any, width: int, operation: str, name: str) -> mx.array:
    rows = as_indices(value, operation, name)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"[{operation}] {name} must have shape (N, {width}) but has {rows.shape}.")
    return rows


def _as_offsets(value: Any, ndim: int, operation: str) -> mx.array:
    """Offsets from the host are narrowed there if they fit, which saves an evaluation."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        narrow = value.astype(np.int32)
        value = narrow if np.array_equal(narrow, value) else value
    return _as_rows(value, ndim, operation, "offsets")


def _narrow(rows: mx.array, operation: str, name: str, stream: StreamOrDevice) -> Checked:
    if rows.dtype == mx.int32:
        return Checked(rows, None)
    return check_range(rows, -INT32_MAX - 1, INT32_MAX, operation, name, stream)


class CoordinateTable(Structure):
    """Distinct coordinates in a hash table, from `hash_coordinates`.

    If they are traced their number is not known, so there is a row for each one given and
    `active_rows` says how many are in use. Otherwise there is no padding unless asked for.

    Example:
        >>> table = kernels.hash_coordinates([[0, 5, 0, 0], [0, 6, 0, 0], [0, 5, 0, 0]])
        >>> table.lookup([[0, 6, 0, 0], [0, 7, 0, 0]]).tolist()
        [1, -1]
    """

    _slots: mx.array
    _coords: FrozenArray
    _active: FrozenArray
    _inverse: FrozenArray

    def __init__(self) -> None:
        raise TypeError("Build a CoordinateTable with hash_coordinates.")

    @property
    def coords(self) -> mx.array:
        """int32 (capacity, 1 + ndim), by first appearance. Padding rows are zero."""
        self.require_usable()
        return self._coords.array

    @property
    def active_rows(self) -> mx.array:
        """int32 (1,): the number of rows that are not padding."""
        self.require_usable()
        return self._active.array

    @property
    def inverse(self) -> mx.array:
        """For each row that was hashed, its row in `coords`; -1 for padding."""
        self.require_usable()
        return self._inverse.array

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self._coords.array.shape[0]

    @property
    def ndim(self) -> int:
        """The number of axes, without the batch index."""
        return self._coords.array.shape[1] - 1

    def lookup(self, queries: Any, *, stream: StreamOrDevice = None) -> mx.array:
        """Find coordinates in the table.

        Args:
            queries: (N, 1 + ndim) integers.
            stream: The stream or device to run on.

        Returns:
            int32 (N,): the row of each in `coords`, or -1.
        """
        queries = _as_rows(queries, 1 + self.ndim, "lookup", "queries")
        narrow = queries.astype(mx.int32)
        active, zero = mx.array([queries.shape[0]], mx.int32), mx.zeros((1, self.ndim), mx.int32)
        unit = (1,) * self.ndim
        rows = _ext.find_neighbors(self._slots, self.coords, narrow, active, unit, zero, stream)
        if queries.dtype != mx.int32:
            fits = (narrow.astype(queries.dtype) == queries) & ((narrow < 0) == (queries < 0))
            rows = mx.where(mx.all(fits, axis=1, keepdims=True), rows, -1)
        return rows[:, 0]

    def __repr__(self) -> str:
        return f"CoordinateTable(capacity={self.capacity})"


def hash_coordinates(
    coords: Any,
    *,
    active_rows: Any = None,
    stride: int | Sequence[int] = 1,
    keep_capacity: bool = False,
    clip_active: bool = False,
    ndim: int = 3,
    stream: StreamOrDevice = None,
) -> CoordinateTable:
    """Hash the distinct values of (batch, floor(coordinates / stride)).

    Args:
        coords: (N, 1 + ndim) integers that fit in int32. Duplicates are merged.
        active_rows: How many leading rows count, as an array of one integer. The rest are ignored.
        stride: One positive integer, or one for each axis.
        keep_capacity: Pad the result to N rows even where its exact size is known.
        clip_active: Clip `active_rows` to [0, N] instead of checking it. If it is traced, the check
            adds a pass over every later result, to write NaN on failure.
        ndim: The number of axes after the batch index, from 1 to 4.
        stream: The stream or device to run on.

    Returns:
        A `CoordinateTable`.

    Example:
        >>> table = kernels.hash_coordinates([[0, 5, 0, 0], [0, 6, 0, 0], [0, 5, 0, 0]])
        >>> table.coords.tolist(), table.inverse.tolist()
        ([[0, 5, 0, 0], [0, 6, 0, 0]], [0, 1, 0])
    """
    operation = "hash_coordinates"
    if (ndim := as_size(ndim, operation, "ndim", least=1)) > MAX_AXES:
        raise ValueError(f"[{operation}] ndim must be from 1 to {MAX_AXES} but is {ndim}.")
    coords = _as_rows(coords, 1 + ndim, operation, "coords")
    steps = _as_stride(stride, ndim, operation)
    capacity = coords.shape[0]
    if capacity > MAX_COORDINATES:
        raise OverflowError(
            f"[{operation}] takes at most {MAX_COORDINATES} rows but got {capacity}."
        )
    active = Checked(mx.array([capacity], mx.int32), None)
    if active_rows is not None:
        active_rows = as_indices(active_rows, operation, "active_rows")
        if active_rows.size != 1:
            raise ValueError(
                f"[{operation}] active_rows must be one integer but has shape {active_rows.shape}."
            )
        active_rows = active_rows if active_rows.ndim == 1 else active_rows.reshape(1)
        if clip_active and active_rows.dtype == mx.int32:
            active = Checked(active_rows, None)  # the kernel clips it
        else:
            given = mx.clip(active_rows, 0, capacity) if clip_active else active_rows
            active = check_range(given, 0, capacity, operation, "active_rows", stream)
        if coords.dtype != mx.int32:
            coords = mx.where(mx.arange(capacity)[:, None] < active.array, coords, 0)
    narrow = _narrow(coords, operation, "coords", stream)

    arrays = _ext.hash_coordinates(narrow.array, active.array, steps, stream)
    table = object.__new__(CoordinateTable)
    Structure.__init__(table, arrays, valid=all_of(active.valid, narrow.valid))
    table._slots, distinct, inverse, count = arrays
    if not (table.traced or keep_capacity) and int(count) < capacity:
        # Settled arrays are read through NumPy, as each slice in MLX is another evaluation.
        distinct = mx.array(np.asarray(distinct)[: int(count)])
    table._coords, table._inverse, table._active = map(FrozenArray, (distinct, inverse, count))
    return table


def map_kernel(
    inputs: CoordinateTable,
    outputs: CoordinateTable,
    offsets: Any,
    *,
    stride: int | Sequence[int] = 1,
    stream: StreamOrDevice = None,
) -> Relation:
    """Pair each output with the input at `output * stride + offsets[tap]`, where there is one.

    If anything is traced the number of pairs is not known, so the pattern stores an upper bound and
    the surplus entries belong to no row.

    Args:
        inputs: The coordinates that are read.
        outputs: The coordinates that are written.
        offsets: (taps, ndim) integers.
        stride: One positive integer, or one for each axis.
        stream: The stream or device to run on.

    Returns:
        A CSR relation of shape (outputs, inputs), sorted by output and then tap.

    Example:
        >>> table = kernels.hash_coordinates([[0, 5], [0, 6]], ndim=1)
        >>> relation = kernels.map_kernel(table, table, [[0], [1]])
        >>> relation.pattern.col.tolist(), relation.taps.tolist()
        ([0, 1, 1], [0, 1, 0])
    """
    return map_kernels([(inputs, outputs, offsets, stride)], stream=stream)[0]


def map_kernels(
    requests: Sequence[tuple[CoordinateTable, CoordinateTable, Any, int | Sequence[int]]],
    *,
    stream: StreamOrDevice = None,
) -> list[Relation]:
    """Build several kernel maps, and wait for the device no more often than for one.

    Args:
        requests: For each, the `inputs`, `outputs`, `offsets` and `stride` of `map_kernel`.
        stream: The stream or device to run on.

    Returns:
        A relation for each request.

    Example:
        >>> table = kernels.hash_coordinates([[0, 0, 0, 0], [0, 1, 0, 0]])
        >>> requests = [(table, table, [[step, 0, 0]], 1) for step in (0, 1)]
        >>> [relation.pattern.nnz for relation in kernels.map_kernels(requests)]
        [2, 1]
    """
    require_type(requests, Sequence, "map_kernels", "requests")
    if not all(isinstance(request, Sequence) and len(request) == 4 for request in requests):
        raise TypeError("[map_kernels] each request must be (inputs, outputs, offsets, stride).")
    relations = _list_pairs([_find_neighbors(*request, stream) for request in requests], stream)
    for relation in relations:
        relation.pattern._max_degree = relation.tap_count
    return relations


class _Neighbors(NamedTuple):
    table: Checked  # (outputs, taps)
    inputs: int
    most: int  # a bound on the number of pairs
    parents: Sequence[Structure] = ()


def _find_neighbors(
    inputs: CoordinateTable,
    outputs: CoordinateTable,
    offsets: Any,
    stride: int | Sequence[int],
    stream: StreamOrDevice,
) -> _Neighbors:
    operation = "map_kernel"
    require_type(inputs, CoordinateTable, operation, "inputs")
    require_type(outputs, CoordinateTable, operation, "outputs")
    if (ndim := inputs.ndim) != outputs.ndim:
        raise ValueError(
            f"[{operation}] inputs and outputs must have the same number of axes, but they have "
            f"{ndim} and {outputs.ndim}."
        )
    narrow = _narrow(_as_offsets(offsets, ndim, operation), operation, "offsets", stream)
    tap_count = as_size(narrow.array.shape[0], operation, "the number of offsets", least=1)
    steps = _as_stride(stride, ndim, operation)

    neighbors = _ext.find_neighbors(
        inputs._slots,
        inputs.coords,
        outputs.coords,
        outputs.active_rows,
        steps,
        narrow.array,
        stream,
    )
    # Each input, and each output, is in at most one pair for each tap.
    most = min(inputs.capacity, outputs.capacity) * tap_count
    return _Neighbors(Checked(neighbors, narrow.valid), inputs.capacity, most, [inputs, outputs])


def map_neighbors(neighbors: Any, inputs: int, *, stream: StreamOrDevice = None) -> Relation:
    """Pair output o with the input neighbors[o, tap], unless that is -1.

    With one tap its pattern gathers rows, and the transpose sums the rows that name the same input.

    Args:
        neighbors: (outputs, taps) integers.
        inputs: The number of input rows.
        stream: The stream or device to run on.

    Returns:
        A relation as from `map_kernel`.

    Example:
        >>> gather = kernels.map_neighbors([[1], [-1], [0]], inputs=2).pattern
        >>> kernels.spmm(gather, None, mx.array([5.0, 7.0])).tolist()
        [7.0, 0.0, 5.0]
    """
    operation = "map_neighbors"
    neighbors = as_indices(neighbors, operation, "neighbors")
    inputs = as_size(inputs, operation, "inputs")
    if neighbors.ndim != 2 or neighbors.shape[1] == 0:
        raise ValueError(
            f"[{operation}] neighbors must have shape (outputs, taps) but has {neighbors.shape}."
        )
    most = as_size(neighbors.size, operation, "outputs times taps")
    checked = check_range(neighbors, -1, inputs - 1, operation, "rows", stream)
    if inputs == 0:
        # The check puts 0 in place of a bad row, and here even that is out of range.
        checked, most = Checked(mx.full(neighbors.shape, -1, mx.int32), checked.valid), 0
    return _list_pairs([_Neighbors(checked, inputs, most)], stream)[0]


def _list_pairs(found: Sequence[_Neighbors], stream: StreamOrDevice) -> list[Relation]:
    """One evaluation counts the pairs of every table, and a second lists them."""
    counted = [(each.table.array, _ext.count_neighbors(each.table.array, stream)) for each in found]
    _settle_readable(counted)
    listed = []
    for each, (table, indptr) in zip(found, counted, strict=True):
        pairs = each.most if is_traced(indptr) else int(np.asarray(indptr)[-1])
        listed.append((indptr, *_ext.list_neighbors(table, indptr, pairs, stream)))
    _settle_readable(listed)
    relations = []
    for ((table, valid), inputs, _, parents), (indptr, sources, taps) in zip(
        found, listed, strict=True
    ):
        shape = table.shape[0], inputs
        pattern = unchecked_pattern("csr", indptr, sources, shape, parents=parents, valid=valid)
        relations.append(unchecked_relation(pattern, taps, table.shape[1]))
    return relations


def _settle_readable(groups: Sequence[Sequence[mx.array]]) -> None:
    detach(*(array for group in groups if not is_traced(*group) for array in group))
