"""What a writer is given, and its account of what the format cannot hold."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cloud import Column


@dataclass
class Output:
    points: NDArray[np.float64]
    fields: dict[str, NDArray[Any]]
    las_header: Any
    required: Collection[str]  # the fields that the caller named
    losses: list[str] = field(default_factory=list)

    def omit(self, name: str, reason: str) -> None:
        if name in self.required:
            raise ValueError(f"the field {name} cannot be written: {reason}.")
        self.losses.append(f"the field {name} is left out: {reason}.")

    def axes(self) -> list[Column]:
        """As float32, which is all that PCL's point types take, unless that would round them."""
        narrow = exactly_as(self.points, ["f4", "f8"])
        assert narrow is not None
        return list(zip("xyz", narrow.T, strict=True))

    def omit_coordinate_system(self, format: str) -> None:
        header = self.las_header
        records = [] if header is None else [*header.vlrs, *(header.evlrs or ())]
        if any(record.user_id == "LASF_Projection" for record in records):
            self.losses.append(f"the coordinate system is left out: {format} has no place for it.")


def exactly_as(values: NDArray[Any], codes: list[str]) -> NDArray[Any] | None:
    """The values in the first of these types that holds them all."""
    for code in codes:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(code)
            returns = np.array_equal(cast.astype(values.dtype), values, equal_nan=True)
        if returns and np.array_equal(cast, values, equal_nan=True):
            return cast
    return None


def records(arrays: list[NDArray[Any]]) -> NDArray[np.uint8]:
    """The little-endian bytes of each point's values, side by side."""
    layout = [("", a.dtype.newbyteorder("<"), a.shape[1:]) for a in arrays]
    rows = np.empty(len(arrays[0]), layout)
    for name, values in zip(rows.dtype.names or (), arrays, strict=True):
        rows[name] = values
    return rows.view(np.uint8)
