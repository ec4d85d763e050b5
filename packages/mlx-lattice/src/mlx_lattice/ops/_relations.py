"""Kernel relations of tensors, which are cached, and of plain coordinates, which are not."""

from typing import Any

from ..core._coordinate_map import CoordinateMap
from ..core._geometry import IntOrSizes
from ..core._identity import CoordinateManager, find_or_insert
from ..core._relation import KernelRelation, make_relation
from ..core._tensor import SparseTensor, layout_of


def kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
) -> KernelRelation:
    """Get the kernel map of `conv` on a tensor.

    Args:
        x: The input. Its features are not read.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.

    Returns:
        A `KernelRelation`, which is built once for each coordinate key and geometry.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.kernel_relation(x, kernel_size=(2, 1, 1), stride=2).neighbors.tolist()
        [[0, 1], [2, -1]]
    """
    source = layout_of(x, "kernel_relation").map
    return make_relation("forward", source, kernel_size, stride, padding, dilation)


def submanifold_kernel_relation(
    x: SparseTensor, *, kernel_size: IntOrSizes = 3, dilation: IntOrSizes = 1
) -> KernelRelation:
    """Get the kernel map of `subm_conv` on a tensor.

    Args:
        x: The input. Its features are not read.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.

    Returns:
        A `KernelRelation`, which is built once for each coordinate key and geometry.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.submanifold_kernel_relation(x, kernel_size=(3, 1, 1)).neighbors.tolist()
        [[-1, 0, 1], [0, 1, 2], [1, 2, -1]]
    """
    source = layout_of(x, "submanifold_kernel_relation").map
    return make_relation("submanifold", source, kernel_size, dilation=dilation)


def transposed_kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
) -> KernelRelation:
    """Get the kernel map of `conv_transpose` on a tensor.

    Args:
        x: The input. Its stride need not be a multiple of `stride`.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.

    Returns:
        A `KernelRelation`, which is built once for each coordinate key and geometry.

    Example:
        >>> x = ml.SparseTensor([[0, 5]], [[1.0]], stride=2, ndim=1)
        >>> ml.ops.transposed_kernel_relation(x, kernel_size=3, padding=1).out_coords.tolist()
        [[0, 9], [0, 10], [0, 11]]
    """
    source = layout_of(x, "transposed_kernel_relation").map
    return make_relation("transposed", source, kernel_size, stride, padding, dilation)


def generative_kernel_relation(
    x: SparseTensor, *, kernel_size: IntOrSizes = 2, stride: IntOrSizes = 2
) -> KernelRelation:
    """Get the kernel map of `generative_conv_transpose` on a tensor.

    Args:
        x: The input. Its stride need not be a multiple of `stride`.
        kernel_size, stride: One integer, or one for each axis.

    Returns:
        A `KernelRelation`, which is built once for each coordinate key and geometry.

    Example:
        >>> x = ml.SparseTensor([[0, 5]], [[1.0]], stride=2, ndim=1)
        >>> ml.ops.generative_kernel_relation(x).out_coords.tolist()
        [[0, 10], [0, 11]]
    """
    source = layout_of(x, "generative_kernel_relation").map
    return make_relation("generative", source, kernel_size, stride)


def target_kernel_relation(
    x: SparseTensor,
    target: SparseTensor,
    *,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
) -> KernelRelation:
    """Get the kernel map of `conv` from a tensor onto the rows of another.

    Args:
        x: The input. Its features are not read.
        target: The output rows, at the stride of `x` times `stride`.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.

    Returns:
        A `KernelRelation`, which is built once for each coordinate key and geometry.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> target = ml.SparseTensor([[0, 3, 0, 0]], [[0.0]])
        >>> ml.ops.target_kernel_relation(x, target, kernel_size=(3, 1, 1)).neighbors.tolist()
        [[2, -1, -1]]
    """
    source, rows = (layout_of(t, "target_kernel_relation").map for t in (x, target))
    return make_relation("target", source, kernel_size, stride, padding, dilation, rows)


def _new_map(
    operation: str, coords: Any, active_rows: Any, ndim: int, stride: Any = 1
) -> CoordinateMap:
    return find_or_insert(operation, CoordinateManager(), coords, stride, active_rows, ndim=ndim)


def build_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    *,
    ndim: int = 3,
) -> KernelRelation:
    """Build the kernel map of `conv` from plain coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` distinct integers.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `KernelRelation`, which is not cached.

    Example:
        >>> coords = [[0, 0], [0, 1], [0, 2]]
        >>> ml.ops.build_kernel_relation(coords, kernel_size=2, stride=2, ndim=1).neighbors.tolist()
        [[0, 1], [2, -1]]
    """
    source = _new_map("build_kernel_relation", coords, active_rows, ndim)
    return make_relation("forward", source, kernel_size, stride, padding, dilation)


def build_submanifold_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    kernel_size: IntOrSizes = 3,
    dilation: IntOrSizes = 1,
    *,
    ndim: int = 3,
) -> KernelRelation:
    """Build the kernel map of `subm_conv` from plain coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` distinct integers.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `KernelRelation`, which is not cached.

    Example:
        >>> ml.ops.build_submanifold_kernel_relation([[0, 0], [0, 1]], ndim=1).neighbors.tolist()
        [[-1, 0, 1], [0, 1, -1]]
    """
    source = _new_map("build_submanifold_kernel_relation", coords, active_rows, ndim)
    return make_relation("submanifold", source, kernel_size, dilation=dilation)


def build_transposed_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    *,
    ndim: int = 3,
) -> KernelRelation:
    """Build the kernel map of `conv_transpose` from plain coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` distinct integers.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `KernelRelation`, which is not cached.

    Example:
        >>> ml.ops.build_transposed_kernel_relation([[0, 5]], padding=1, ndim=1).out_coords.tolist()
        [[0, 9], [0, 10]]
    """
    source = _new_map("build_transposed_kernel_relation", coords, active_rows, ndim)
    return make_relation("transposed", source, kernel_size, stride, padding, dilation)


def build_generative_relation(
    coords: Any,
    active_rows: Any = None,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    *,
    ndim: int = 3,
) -> KernelRelation:
    """Build the kernel map of `generative_conv_transpose` from plain coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` distinct integers.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        kernel_size, stride: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `KernelRelation`, which is not cached.

    Example:
        >>> ml.ops.build_generative_relation([[0, 5]], ndim=1).out_coords.tolist()
        [[0, 10], [0, 11]]
    """
    source = _new_map("build_generative_relation", coords, active_rows, ndim)
    return make_relation("generative", source, kernel_size, stride)


def build_target_kernel_relation(
    coords: Any,
    target_coords: Any,
    *,
    active_rows: Any = None,
    target_active_rows: Any = None,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    ndim: int = 3,
) -> KernelRelation:
    """Build the kernel map of `conv` between two sets of plain coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` distinct integers, the input rows.
        target_coords: ``(M, 1 + ndim)`` distinct integers, the output rows, in units of `stride`.
        active_rows, target_active_rows: int32 ``(1,)``. The rows from this one on are padding.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `KernelRelation`, which is not cached.

    Example:
        >>> relation = ml.ops.build_target_kernel_relation([[0, 0], [0, 1]], [[0, 2]], ndim=1)
        >>> relation.neighbors.tolist()
        [[1, -1, -1]]
    """
    source = _new_map("build_target_kernel_relation", coords, active_rows, ndim)
    target = _new_map(
        "build_target_kernel_relation", target_coords, target_active_rows, ndim, stride
    )
    return make_relation("target", source, kernel_size, stride, padding, dilation, target)


build_generative_kernel_relation = build_generative_relation
