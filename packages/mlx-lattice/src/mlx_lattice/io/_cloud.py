"""What every reader returns, and the naming of its columns."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..core._in_place import allow_in_place

Column: TypeAlias = tuple[str, NDArray[Any]]

# For each axis, in order of preference: beside a column z, "height" is an ordinary field.
_AXIS_NAMES = (
    ("x", "easting", "east", "points:0"),
    ("y", "northing", "north", "points:1"),
    ("z", "elevation", "elev", "altitude", "height", "points:2"),
)
_UNIT = re.compile(r"_?[(\[].*[)\]]$")
_DECORATION = re.compile(r"^(pos|position|point|coord)[._]|_(m|ft|coord|coordinate)$")


@allow_in_place
@dataclass(frozen=True, eq=False, repr=False)
class PointCloud:
    """Points with named values.

    Attributes:
        points: float64 (N, 3).
        fields: Arrays of N rows under lower-case names.
        dropped: How many of the file's rows had no finite coordinates.
        rows: int64 (N,), the place of each point in its file, if it was read from one.
        las_header: The laspy header of a LAS or LAZ file, from which `write_points` takes the
            coordinate system and the resolution.

    Example:
        >>> ml.io.PointCloud(np.zeros((2, 3)), {"intensity": np.array([7, 9])})
        PointCloud(2 points, fields=['intensity'], dropped=0)
    """

    points: NDArray[np.float64]
    fields: dict[str, NDArray[Any]] = field(default_factory=dict)
    dropped: int = 0
    rows: NDArray[np.int64] | None = None
    las_header: Any = None

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"PointCloud({len(self)} points, fields={list(self.fields)}, dropped={self.dropped})"


def field_name(name: str) -> str:
    return "_".join(name.lower().split())


def axis_columns(names: Sequence[str]) -> list[int | None]:
    """Which of these columns are x, y and z."""
    bare = [field_name(name) for name in names]
    if not {"x", "y", "z"} <= set(bare):  # beside these, pos_x is an ordinary field
        bare = [_DECORATION.sub("", _UNIT.sub("", name)) for name in bare]
    found = [next((name for name in choices if name in bare), None) for choices in _AXIS_NAMES]
    for name in found:
        if name and all(found) and bare.count(name) > 1:
            raise ValueError(f"more than one column is called {name}: {list(names)}.")
    return [bare.index(name) if name else None for name in found]


def unused_name(name: str, taken: Container[str]) -> str:
    """The name of a field that cannot have its own, because a format gives that another meaning."""
    while name in taken:
        name += "_value"
    return name


def default_names(count: int) -> list[str]:
    return ["x", "y", "z", *(f"column_{index}" for index in range(3, count))]


def given_names(columns: Sequence[str], count: int) -> list[str]:
    if len(columns) != count:
        raise ValueError(f"it has {count} columns but columns= names {len(columns)}.")
    return list(columns)


def from_columns(columns: Iterable[Column], las_header: Any = None) -> PointCloud:
    columns = list(columns)
    names = [field_name(name) for name, _ in columns]
    axes = [axis for axis in axis_columns(names) if axis is not None]
    if len(axes) < 3:
        raise ValueError(f"it needs columns x, y and z but has {names}.")
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"more than one column is called {name}.")
    for name, values in (columns[axis] for axis in axes):
        if values.ndim != 1 or values.dtype.kind not in "iuf":
            raise ValueError(f"{name} must be one real number for each point.")
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        points = np.stack([columns[axis][1].astype(np.float64) for axis in axes], axis=1)
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    fields = {
        names[index]: values[rows].astype(values.dtype.newbyteorder("="), copy=False)
        for index, (_, values) in enumerate(columns)
        if index not in axes
    }
    return PointCloud(points[rows], fields, len(points) - len(rows), rows, las_header)


def require_bytes(needed: int, held: int, what: str) -> None:
    if needed > held:
        raise ValueError(
            f"the header promises {what}, which need {needed} bytes, but there are {max(held, 0)}. "
            "It may be truncated."
        )
