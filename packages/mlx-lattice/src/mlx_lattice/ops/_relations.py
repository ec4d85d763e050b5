"""Kernel relations of tensors, which are cached, and of plain coordinates, which are not."""

from typing import Any

from ..core._geometry import IntOrTriple, KernelSpec
from ..core._identity import CoordinateManager, find_or_insert
from ..core._relation import KernelRelation, target_relation
from ..core._tensor import SparseTensor, support_of


def kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """The pairs of `conv3d` on x."""
    return support_of(x).map.manager.kernel_relation(
        x.coord_key, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
    )


def submanifold_kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """The pairs of `subm_conv3d` on x."""
    return support_of(x).map.manager.submanifold_kernel_relation(
        x.coord_key, kernel_size=kernel_size, dilation=dilation
    )


def transposed_kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """The pairs of `conv_transpose3d` on x."""
    return support_of(x).map.manager.transposed_kernel_relation(
        x.coord_key, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
    )


def generative_kernel_relation(
    x: SparseTensor,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
) -> KernelRelation:
    """The pairs of `generative_conv_transpose3d` on x."""
    return support_of(x).map.manager.generative_relation(
        x.coord_key, kernel_size=kernel_size, stride=stride
    )


def target_kernel_relation(
    x: SparseTensor,
    target: SparseTensor,
    *,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """The pairs of `conv3d` from x onto the target's rows."""
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    return target_relation(support_of(x).map, support_of(target).map, spec)


def build_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    *,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """`kernel_relation` for distinct (N, 4) coordinates."""
    manager = CoordinateManager()
    key = manager.insert_coords(coords, 1, active_rows)
    return manager.kernel_relation(
        key, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
    )


def build_submanifold_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """`submanifold_kernel_relation` for distinct (N, 4) coordinates."""
    manager = CoordinateManager()
    key = manager.insert_coords(coords, 1, active_rows)
    return manager.submanifold_kernel_relation(key, kernel_size=kernel_size, dilation=dilation)


def build_transposed_kernel_relation(
    coords: Any,
    active_rows: Any = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """`transposed_kernel_relation` for distinct (N, 4) coordinates."""
    manager = CoordinateManager()
    key = manager.insert_coords(coords, 1, active_rows)
    return manager.transposed_kernel_relation(
        key, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation
    )


def build_generative_relation(
    coords: Any,
    active_rows: Any = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
) -> KernelRelation:
    """`generative_kernel_relation` for distinct (N, 4) coordinates."""
    manager = CoordinateManager()
    key = manager.insert_coords(coords, 1, active_rows)
    return manager.generative_relation(key, kernel_size=kernel_size, stride=stride)


def build_target_kernel_relation(
    coords: Any,
    target_coords: Any,
    *,
    active_rows: Any = None,
    target_active_rows: Any = None,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
) -> KernelRelation:
    """`target_kernel_relation` for two sets of distinct (N, 4) coordinates."""
    manager, spec = CoordinateManager(), KernelSpec(kernel_size, stride, padding, dilation)
    source = find_or_insert(manager, coords, 1, active_rows)
    target = find_or_insert(manager, target_coords, spec.stride, target_active_rows)
    return target_relation(source, target, spec)


build_generative_kernel_relation = build_generative_relation
