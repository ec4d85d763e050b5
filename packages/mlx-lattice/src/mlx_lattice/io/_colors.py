"""Colours, which have 8 bits in PLY and PCD and 16 in LAS."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cloud import PointCloud
from ._plain_names import note_for

RGB = ("red", "green", "blue")
PACKED_COLORS = ("rgb", "rgba")  # what PCL makes of them


def color_names(fields: Collection[str]) -> tuple[str, ...]:
    """What these fields call red, green and blue."""
    if not any(name in fields for name in RGB):
        for names in ("r", "g", "b"), tuple(f"diffuse_{name}" for name in RGB):
            if all(name in fields for name in names):
                return names
    return RGB


def sixteen_bit_colors(fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.uint16]]:
    """Red, green and blue, given from 0 to 1, to 255 or to 65535. Nothing if they are not."""
    channels = [fields[name] for name in color_names(fields) if name in fields]
    if len(channels) < 3 or any(c.ndim != 1 or c.dtype.kind not in "iuf" for c in channels):
        return {}
    colors = np.array(channels, np.float64)
    colors[np.isnan(colors)] = 0  # a missing colour shows as black
    if not np.all((colors >= 0) & (colors < 2**16)):
        return {}
    top = colors.max(initial=0)
    is_fraction = top <= 1 and any(channel.dtype.kind == "f" for channel in channels)
    # The LAS specification asks for 8 bits times 256.
    scale = 2**16 - 1 if is_fraction else 256 if top < 256 else 1
    return dict(zip(RGB, (colors * scale).astype(np.uint16), strict=True))


def _eight_bit_colors(fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.uint8]]:
    return {name: (v >> 8).astype(np.uint8) for name, v in sixteen_bit_colors(fields).items()}


def with_eight_bit_colors(
    fields: Mapping[str, NDArray[Any]],
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """The fields, with colours first and as viewers expect them, and notes on their own names.

    Finer colours are kept beside.
    """
    colors = _eight_bit_colors(fields)
    own = dict(zip(colors, color_names(fields), strict=False))
    others = {name: values for name, values in fields.items() if name not in own.values()}
    if any(not np.array_equal(values, fields[own[name]]) for name, values in colors.items()):
        exact = {f"{name}_exact": fields[name] for name in own.values()}
        if exact.keys() & fields.keys():
            return dict(fields), []
        others |= exact
    return colors | others, [note_for(name, own[name]) for name in own if name != own[name]]


def with_exact_colors(cloud: PointCloud) -> PointCloud:
    """Undoes `with_eight_bit_colors`, unless another program has painted the points since."""
    fields = cloud.fields
    names = color_names(fields)
    exact = {name: fields[f"{name}_exact"] for name in names if f"{name}_exact" in fields}
    shown = list(_eight_bit_colors(exact).values())
    if shown and all(map(np.array_equal, shown, (fields.get(name, ()) for name in names))):
        fields.update({name: fields.pop(f"{name}_exact") for name in names})
    return cloud
