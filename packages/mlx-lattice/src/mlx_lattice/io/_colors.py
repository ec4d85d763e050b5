"""Colours, which have 8 bits in PLY and PCD and 16 in LAS."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cloud import PointCloud

RGB = ("red", "green", "blue")
PACKED_COLORS = ("rgb", "rgba")  # what PCL makes of them


def sixteen_bit_colors(fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.uint16]]:
    """Red, green and blue, given from 0 to 1, to 255 or to 65535. Nothing if they are not."""
    channels = [fields[name] for name in RGB if name in fields]
    if len(channels) < 3 or any(c.ndim != 1 or c.dtype.kind not in "iuf" for c in channels):
        return {}
    colors = np.array(channels, np.float64)
    if not np.all((colors >= 0) & (colors < 2**16)):
        return {}
    top = colors.max(initial=0)
    is_fraction = top <= 1 and any(channel.dtype.kind == "f" for channel in channels)
    # The LAS specification asks for 8 bits times 256.
    scale = 2**16 - 1 if is_fraction else 256 if top < 256 else 1
    return dict(zip(RGB, (colors * scale).astype(np.uint16), strict=True))


def _eight_bit_colors(fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.uint8]]:
    return {name: (v >> 8).astype(np.uint8) for name, v in sixteen_bit_colors(fields).items()}


def with_eight_bit_colors(fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The fields, with colours first and as viewers expect them. Finer ones are kept beside."""
    colors = _eight_bit_colors(fields)
    if any(not np.array_equal(values, fields[name]) for name, values in colors.items()):
        exact = {f"{name}_exact": fields[name] for name in RGB}
        if exact.keys() & fields.keys():
            return dict(fields)
        fields = {**fields, **exact}
    return colors | {name: values for name, values in fields.items() if name not in colors}


def with_exact_colors(cloud: PointCloud) -> PointCloud:
    """Undoes `with_eight_bit_colors`, unless another program has painted the points since."""
    fields = cloud.fields
    exact = {name: fields[f"{name}_exact"] for name in RGB if f"{name}_exact" in fields}
    shown = _eight_bit_colors(exact)
    if shown and all(np.array_equal(shown[name], fields.get(name, ())) for name in RGB):
        fields.update({name: fields.pop(f"{name}_exact") for name in RGB})
    return cloud
