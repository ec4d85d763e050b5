"""Draws the pictures of docs/lattice-geometry.md from the package's own results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import mlx.core as mx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from mlx_lattice import SparseTensor, ops

INPUT, OUTPUT, EMPTY = "#2a6fbb", "#e08a1e", "#c9c9c9"
TAPS = ["#1b9e77", "#444444", "#b5369b"]

Layer = Callable[..., SparseTensor]


def on_cells(cells: list[tuple[int, int]], stride: int = 1) -> SparseTensor:
    return SparseTensor([[0, x, y, 0] for x, y in cells], mx.eye(len(cells)), (stride, stride, 1))


def draw_taps(axes: Axes, title: str, layer: Layer, size: int, x: SparseTensor) -> None:
    """Each input has a channel of its own and tap j weighs j + 1, so the output shows the pairs."""
    weight = mx.arange(1, size + 1)[:, None, None] * mx.eye(x.capacity)
    y = layer(x, weight, kernel_size=(size, 1, 1))
    sources, targets = (np.array(t.coords)[:, 1] * t.stride[0] for t in (x, y))
    for (row, source), tap in np.ndenumerate(np.array(y.feats).astype(int)):
        if tap:
            axes.plot([sources[source], targets[row]], [1, 0], color=TAPS[tap - 1], zorder=1)
    for height, tensor, places, color in ((1, x, sources, INPUT), (0, y, targets, OUTPUT)):
        step = tensor.stride[0]
        for place in range(0, 8, step):
            used = place in places
            axes.scatter(
                place, height, 330, color if used else "white", marker="s", edgecolors=EMPTY
            )
            ink = "white" if used else "gray"
            axes.text(place, height, str(place // step), color=ink, ha="center", va="center")
    axes.set(xlim=(-0.6, 7.6), ylim=(-0.3, 1.3))
    axes.set_title(title, fontsize=10)
    axes.axis("off")


def taps() -> None:
    fine, coarse = on_cells([(1, 0), (2, 0), (3, 0), (6, 0)]), on_cells([(1, 0), (3, 0)], 2)
    halve = {"stride": (2, 1, 1)}
    padded = {**halve, "padding": (1, 0, 0)}
    panels = [
        ("subm_conv3d, kernel 3", ops.subm_conv3d, 3, fine),
        ("conv3d, kernel 2, stride 2", partial(ops.conv3d, **halve), 2, fine),
        ("conv3d, kernel 3, stride 2", partial(ops.conv3d, **halve), 3, fine),
        (
            'conv3d, kernel 3, stride 2, padding 1, "dense"',
            partial(ops.conv3d, **padded, convention="dense"),
            3,
            fine,
        ),
        ("conv_transpose3d, kernel 2, stride 2", partial(ops.conv_transpose3d, **halve), 2, coarse),
        (
            "conv_transpose3d, kernel 3, stride 2, padding 1",
            partial(ops.conv_transpose3d, **padded),
            3,
            coarse,
        ),
    ]
    figure, grid = plt.subplots(3, 2, figsize=(8.6, 5.6), layout="constrained")
    for axes, panel in zip(grid.flat, panels, strict=True):
        draw_taps(axes, *panel)
    handles = [plt.Line2D([], [], color=c, marker="s", ls="", ms=9) for c in (INPUT, OUTPUT)]
    handles += [plt.Line2D([], [], color=color) for color in TAPS]
    labels = ["input", "output", "tap 0", "tap 1", "tap 2"]
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(Path(__file__).with_name("lattice-taps.png"), dpi=110)


def supports() -> None:
    x = on_cells([(1, 1), (2, 1), (2, 2), (3, 3), (4, 3), (6, 5)])
    window = {"kernel_size": (3, 3, 1)}
    dense = {**window, "padding": (1, 1, 0), "convention": "dense"}
    panels = {
        "stride 1": ops.sum_pool3d(x, **window, stride=1),
        "stride 2": ops.sum_pool3d(x, **window, stride=(2, 2, 1)),
        '"dense", stride 1': ops.sum_pool3d(x, **dense, stride=1),
        '"dense", stride 2': ops.sum_pool3d(x, **dense, stride=(2, 2, 1)),
    }
    figure, grid = plt.subplots(1, 4, figsize=(8.6, 2.5), layout="constrained")
    for axes, (title, y) in zip(grid, panels.items(), strict=True):
        step = y.stride[0]
        for corner in np.array(y.coords)[:, 1:3] * step:
            axes.add_patch(Rectangle(corner, step, step, fc=OUTPUT, ec="white", alpha=0.6))
        axes.scatter(*(np.array(x.coords)[:, 1:3].T + 0.5), color=INPUT, zorder=3)
        axes.set(xlim=(0, 8), ylim=(0, 8), xticks=range(0, 9, 2), yticks=range(0, 9, 2), aspect=1)
        axes.set_title(title, fontsize=10)
    figure.savefig(Path(__file__).with_name("lattice-supports.png"), dpi=110)


if __name__ == "__main__":
    taps()
    supports()
