"""Plotting a sparse tensor with matplotlib."""

from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import require_choice

from .core._arguments import as_array
from .core._tensor import SparseTensor, layout_of

_VIEWS = {"xy": (0, 1, 2), "xz": (0, 2, 1), "yz": (1, 2, 0)}


def _color_values(x: SparseTensor, color: Any) -> tuple[NDArray[Any], str]:
    if isinstance(color, int):
        if not -x.channels <= color < x.channels:
            raise ValueError(f"[plot] the tensor has {x.channels} channels but color is {color}.")
        values, label = x.feats[:, color], f"channel {color}"
    else:
        values, label = as_array(color, (x.capacity,), "plot", "color"), ""
    if values.dtype == mx.complex64:
        values = mx.abs(values)
    return np.array(values.astype(mx.float32, stream=mx.cpu)), label


def _project(
    ax: Any, cells: NDArray[Any], values: NDArray[Any], stride: Any, resolution: int, style: Any
) -> Any:
    """An image of the cell with the largest third coordinate in each block of the first two."""
    low = cells[:, :2].min(axis=0)
    block = int((cells[:, :2] - low).max()) // resolution + 1
    u, v = ((cells[:, :2] - low) // block).T
    pixels = v * (u.max() + 1) + u
    order = np.argsort(-cells[:, 2], kind="stable")
    front = order[np.unique(pixels[order], return_index=True)[1]]
    image = np.full((v.max() + 1, u.max() + 1), np.nan)
    image[v[front], u[front]] = values[front]
    high = low + block * np.array(image.shape[::-1])
    extent = (np.c_[low, high] * stride[:2, None]).ravel().tolist()
    return ax.imshow(image, origin="lower", extent=extent, interpolation="nearest", **style)


def plot(
    x: SparseTensor,
    color: int | Any = None,
    *,
    batch: int = 0,
    view: str = "3d",
    ax: Any = None,
    resolution: int = 300,
    colorbar: bool = True,
    **style: Any,
) -> Any:
    """Draw the voxels of one batch element with matplotlib.

    The axes are in cells of the finest grid, so that tensors of different strides line up.

    Args:
        x: A 3D tensor with N rows.
        color: The index of a channel, or ``(N,)`` numbers such as classes. By default it is the
            height, or in a flat view the coordinate along the line of sight.
        batch: The batch element to draw.
        view: "3d", or "xy", "xz" or "yz" for a flat view from the high end of the third axis.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        resolution: A flat view has at most this many pixels along each side.
        colorbar: Whether to add a color bar.
        **style: Passed to matplotlib, such as `cmap`, `vmin` and `vmax`.

    Returns:
        The matplotlib axes.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ax = ml.plot(x, color=0, view="xy")
        >>> ax.figure.savefig("voxels.png")
        >>> ax.get_title()
        '3 voxels'
    """
    layout_of(x, "plot").map.require_axes(3, "plot")
    coords = layout_of(x).map.host_coords("plot").astype(np.int64)
    require_choice(view, ["3d", *_VIEWS], "plot", "view")
    if resolution < 1:
        raise ValueError(f"[plot] resolution must be at least 1 but is {resolution}.")
    if ax is not None and (ax.name == "3d") != (view == "3d"):
        raise ValueError(f'[plot] view "{view}" does not fit axes with projection "{ax.name}".')
    axes = list(_VIEWS.get(view, (0, 1, 2)))
    rows = np.flatnonzero(coords[:, 0] == batch)
    cells, stride = coords[rows, 1:][:, axes], np.array(x.stride)[axes]
    if color is None:
        values, label = cells[:, 2] * stride[2], "xyz"[axes[2]]
    else:
        values, label = _color_values(x, color)
        values = values[rows]

    if ax is None:
        figure = files.import_extra("matplotlib.pyplot", "plot").figure(layout="constrained")
        ax = figure.add_subplot(projection="3d" if view == "3d" else None)
    ax.set(xlabel="xyz"[axes[0]], ylabel="xyz"[axes[1]], title=f"{len(rows):,} voxels")
    if not len(rows):
        return ax
    if view == "3d":
        sides = (np.ptp(cells, axis=0) + 1) * stride
        size = np.clip((150 * stride.max() / sides.max()) ** 2, 0.3, 200)
        style = {"s": size, "marker": "s", "linewidths": 0, "depthshade": False} | style
        artist = ax.scatter(*((cells + 0.5) * stride).T, c=values, **style)
        ax.set_box_aspect(np.maximum(sides, sides.max() / 10), zoom=0.9)
        ax.set_zlabel("z")
        ax.locator_params(axis="z", nbins=3)
    else:
        artist = _project(ax, cells, values, stride, resolution, style)
    if colorbar:
        ax.figure.colorbar(artist, ax=ax, label=label, shrink=0.7)
    return ax
