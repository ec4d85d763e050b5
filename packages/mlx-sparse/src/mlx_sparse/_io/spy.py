"""A picture of a sparsity pattern."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import as_integer

from .._array import SparseArray
from .._base.plans import host_coords
from .._base.stored import require_sparse


def spy(
    matrix: SparseArray,
    *,
    ax: Any = None,
    precision: float | None = None,
    resolution: int = 250,
    cmap: Any = "viridis_r",
) -> Any:
    """Draw where a sparse array has entries, with row 0 at the top.

    Time and memory grow with the entries, never with the shape. It needs matplotlib.

    Args:
        matrix: A sparse array of shape ``(m, n)``.
        ax: The matplotlib axes to draw on; by default those of a new figure.
        precision: Leave out entries of at most this magnitude. By default every stored entry is
            drawn, zeros included.
        resolution: A matrix with more rows or columns than this is drawn in blocks, coloured by
            their number of entries.
        cmap: A matplotlib colour map, or its name.

    Returns:
        The axes.

    Example:
        >>> ms.spy(ms.eye(5)).figure.savefig("pattern.png")
    """
    require_sparse(matrix, "spy")
    resolution = as_integer(resolution, "spy", "resolution", least=1)
    colors = files.import_extra("matplotlib.colors", "spy")
    row, col = host_coords(matrix.pattern, "spy")
    if precision is not None:
        with mx.stream(mx.Device(mx.cpu)):
            batch_axes = range(len(matrix.batch_shape))
            small = np.array(mx.all(mx.abs(matrix.data) <= precision, axis=tuple(batch_axes)))
        row, col = row[~small], col[~small]

    m, n = (max(extent, 1) for extent in matrix.shape)
    height, width = -(-m // resolution), -(-n // resolution)  # of a block
    down, across = -(-m // height), -(-n // width)
    counts = np.bincount(row // height * across + col // width, minlength=down * across)
    if ax is None:
        _, ax = files.import_extra("matplotlib.pyplot", "spy").subplots(layout="constrained")
    in_blocks = height * width > 1
    image = ax.imshow(
        np.ma.masked_equal(counts.reshape(down, across), 0),
        cmap=cmap,
        # From below 1, so that a lone entry is not the palest colour.
        norm=colors.LogNorm(0.3, max(counts.max(), 2) if in_blocks else 1),
        extent=(-0.5, across * width - 0.5, down * height - 0.5, -0.5),
        interpolation="nearest",
        aspect="equal" if max(m, n) <= 10 * min(m, n) else "auto",
    )
    ax.set(xlim=(-0.5, n - 0.5), ylim=(m - 0.5, -0.5), xlabel="column", ylabel="row")
    ax.locator_params(integer=True)
    ax.set_title(
        f"{matrix.shape[0]:,} \N{MULTIPLICATION SIGN} {matrix.shape[1]:,}, {len(row):,} entries"
    )
    if in_blocks:
        label = f"entries in a block of {height:,} \N{MULTIPLICATION SIGN} {width:,}"
        bar = ax.figure.colorbar(image, ax=ax, label=label, format="%g")
        bar.set_ticks(np.unique(np.geomspace(1, image.norm.vmax, 6).round()))
        bar.minorticks_off()
        bar.ax.set_ylim(1, image.norm.vmax)
    return ax
