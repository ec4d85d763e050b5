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
    """The kernel map of `conv` on x."""
    source = layout_of(x, "kernel_relation").map
    return make_relation("forward", source, kernel_size, stride, padding, dilation)


def submanifold_kernel_relation(
    x: SparseTensor, *, kernel_size: IntOrSizes = 3, dilation: IntOrSizes = 1
) -> KernelRelation:
    """The kernel map of `subm_conv` on x."""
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
    """The kernel map of `conv_transpose` on x."""
    source = layout_of(x, "transposed_kernel_relation").map
    return make_relation("transposed", source, kernel_size, stride, padding, dilation)


def generative_kernel_relation(
    x: SparseTensor, *, kernel_size: IntOrSizes = 2, stride: IntOrSizes = 2
) -> KernelRelation:
    """The kernel map of `generative_conv_transpose` on x."""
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
    """The kernel map of `conv` from x onto the target's rows."""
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
    """`kernel_relation` for distinct (N, 1 + ndim) coordinates."""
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
    """`submanifold_kernel_relation` for distinct (N, 1 + ndim) coordinates."""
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
    """`transposed_kernel_relation` for distinct (N, 1 + ndim) coordinates."""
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
    """`generative_kernel_relation` for distinct (N, 1 + ndim) coordinates."""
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
    """`target_kernel_relation` for two sets of distinct (N, 1 + ndim) coordinates."""
    source = _new_map("build_target_kernel_relation", coords, active_rows, ndim)
    target = _new_map(
        "build_target_kernel_relation", target_coords, target_active_rows, ndim, stride
    )
    return make_relation("target", source, kernel_size, stride, padding, dilation, target)


build_generative_kernel_relation = build_generative_relation
