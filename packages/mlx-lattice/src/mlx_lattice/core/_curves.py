"""Space-filling curves: z-order, and Hilbert's by Skilling's method (2004)."""

import functools
import itertools
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_size, require_choice

from ._segments import Indices, namespace, stable_argsort, take

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")


def max_depth(axes: int) -> int:
    """The most bits for each axis, so that a code fits in int64."""
    return min(31, 63 // axes)


def as_depth(depth: Any, axes: int, operation: str) -> int | None:
    if depth is None:
        return None
    if (bits := as_size(depth, operation, "depth", strict=True)) > max_depth(axes):
        raise ValueError(f"[{operation}] depth must be at most {max_depth(axes)} but is {depth}.")
    return bits


def bit_length(number: Indices) -> Indices:
    if isinstance(number, mx.array):
        return (number >= mx.array([2**bit for bit in range(33)], mx.int64)).sum()
    return int(number).bit_length()


def depth_of(cells: Indices, is_active: Indices, margin: int = 1) -> Indices:
    """The bit length of the largest coordinate plus the margin. Pointcept's margin is 1."""
    xp = namespace(cells)
    largest = xp.where(is_active[:, None], cells, 0).max() if cells.size else xp.array(0)
    return bit_length(xp.maximum(largest, 0).astype(xp.int64) + margin)


@functools.cache
def _hilbert_tables(axes: int) -> tuple[Indices, Indices]:
    """The digit of the code, and the next state, at state * 2**axes + a digit of the z-order.

    A step of Skilling's method exchanges and inverts the lower bits of the axes. A state is the
    result of all steps so far, with the parity that undoes the Gray code.
    """
    states = [(tuple((axis, 0) for axis in range(axes)), 0)]
    digits, successors = [], []
    for sources, parity in states:  # which grows
        for bits in itertools.product((0, 1), repeat=axes):
            moved, digit, last = list(sources), 0, parity
            for axis, (source, inverted) in enumerate(sources):
                if bit := bits[source] ^ inverted:
                    moved[0] = moved[0][0], 1 - moved[0][1]
                else:
                    moved[0], moved[axis] = moved[axis], moved[0]
                last ^= bit
                digit = 2 * digit + last
            if (state := (tuple(moved), last)) not in states:
                states.append(state)
            digits.append(digit)
            successors.append(states.index(state))
    return np.array(digits, np.int32), np.array(successors, np.int32)


def encode(
    operation: str, cells: Indices, is_active: Indices, order: str, depth: Indices
) -> tuple[Indices, mx.array | None]:
    """The int64 codes of (N, axes) cells, and for traced ones whether all fit the depth."""
    require_choice(order, ORDERS, operation, "order")
    xp, axes = namespace(cells), cells.shape[1]
    levels = max_depth(axes) if isinstance(depth, mx.array) else min(depth, max_depth(axes))
    cells = xp.where(is_active[:, None], cells, 0)
    fits = xp.logical_and(cells >= 0, cells <= 2**levels - 1)
    if xp is np and not fits.all():
        row = int(np.argmin(fits.all(axis=1)))
        can_deepen = cells[row].min() >= 0 and levels < max_depth(axes)
        advice = "Use a larger depth" if can_deepen else "Subtract the least coordinates"
        raise ValueError(
            f"[{operation}] a curve of depth {levels} holds coordinates from 0 to "
            f"{2**levels - 1}, but row {row} is at {cells[row].tolist()}. {advice}."
        )
    columns = [cells[:, axis].astype(xp.int32) for axis in range(axes)]
    if order.endswith("-trans"):
        columns[:2] = columns[1::-1]
    digits = []
    for _ in range(levels):
        digit, halves = 0, [column // 2 for column in columns]
        for column, half in zip(columns, halves, strict=True):
            digit = 2 * digit + column - 2 * half
        digits.append(digit)
        columns = halves
    codes, state = xp.zeros(len(cells), xp.int64), 0
    for level, digit in reversed(list(enumerate(digits))):
        if order.startswith("hilbert"):
            digit, state = (take(table, state * 2**axes + digit) for table in _hilbert_tables(axes))
            state = state * (level < depth)  # the levels above a traced depth change nothing
        codes = codes * 2**axes + digit
    return codes, None if xp is np else mx.all(fits)


def sort_along_curve(
    operation: str, coords: Indices, is_active: Indices, order: str, depth: Indices = None
) -> tuple[Indices, mx.array | None]:
    """The rows by batch and then by code, with padding last, and whether traced ones are valid."""
    xp, cells = namespace(coords), coords[:, 1:]
    depth = depth_of(cells, is_active) if depth is None else depth
    codes, valid = encode(operation, cells, is_active, order, depth)
    rows = stable_argsort(codes)
    batches = xp.where(is_active, coords[:, 0].astype(xp.int64), 2**31)
    return take(rows, stable_argsort(take(batches, rows))), valid
