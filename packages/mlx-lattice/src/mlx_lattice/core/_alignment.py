"""The rows of a join, found in both of its operands."""

from typing import Any

from mlx_sparse_kernels.arguments import require_choice

from ._coordinate_map import CoordinateMap
from ._geometry import as_ndim
from ._identity import CoordinateManager, find_or_insert
from ._in_place import alias
from ._join import JOINS
from ._records import SparseAlignment


def alignment_of(joined: CoordinateMap, lhs: CoordinateMap, rhs: CoordinateMap) -> SparseAlignment:
    rows = lhs.rows_of(joined), rhs.rows_of(joined)
    return SparseAlignment(alias(joined.table.coords), alias(joined.active_rows), *rows)


def build_sparse_alignment(
    lhs_coords: Any,
    lhs_active_rows: Any,
    rhs_coords: Any,
    rhs_active_rows: Any,
    *,
    join: str = "inner",
    ndim: int = 3,
) -> SparseAlignment:
    """Compute `ops.align_sparse` for plain coordinates.

    Args:
        lhs_coords, rhs_coords: ``(N, 1 + ndim)`` distinct integers. N may differ between them.
        lhs_active_rows, rhs_active_rows: An array of one integer, or None for all. The rows from
            this one on are padding.
        join: "inner", "left", "right" or "outer".
        ndim: The number of spatial axes.

    Returns:
        The joined rows, each with its row in either operand, or -1.

    Example:
        >>> lhs, rhs = [[0, 1, 0, 0], [0, 2, 0, 0]], [[0, 2, 0, 0]]
        >>> ml.ops.build_sparse_alignment(lhs, None, rhs, None, join="left").rhs_rows.tolist()
        [-1, 0]
    """
    operation, manager = "build_sparse_alignment", CoordinateManager()
    require_choice(join, JOINS, operation, "join")
    lhs, rhs = (
        find_or_insert(operation, manager, coords, 1, active, ndim=as_ndim(ndim, operation))
        for coords, active in ((lhs_coords, lhs_active_rows), (rhs_coords, rhs_active_rows))
    )
    return alignment_of(lhs.joined(rhs, join), lhs, rhs)
