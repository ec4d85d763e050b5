"""The coordinate manager, and the lookup of a map by its arrays."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of

from ._arguments import as_coords, as_integers
from ._coordinate_map import CoordinateMap, CoordinateMapKey, MapRegistry, find_map
from ._geometry import IntOrSizes, as_ndim, as_sizes
from ._relation import KernelRelation, make_relation


def _check_rows(
    table: kernels.CoordinateTable, active_rows: mx.array | None, operation: str
) -> mx.array | None:
    """Raise for duplicates or a negative batch index. If traced, return whether there are none."""
    in_batches = check_batches(table, operation)
    if in_batches is not None:
        given = table.capacity if active_rows is None else active_rows.reshape(1)
        return all_of(mx.all(table.active_rows == given), in_batches)
    if table.active_rows.item() != (table.capacity if active_rows is None else active_rows.item()):
        repeat = int(mx.argmax(table.inverse != mx.arange(table.capacity)))
        first = int(table.inverse[repeat])
        raise ValueError(
            f"[{operation}] coordinates must be distinct, but rows {first} and {repeat} are "
            f"duplicates: both are {table.coords[first].tolist()}. To merge them, call "
            'ops.sparse_from_coordinates with duplicate_reduction="mean", or ops.voxelize.'
        )
    return None


def check_batches(table: kernels.CoordinateTable, operation: str) -> mx.array | None:
    """Raise for a negative batch index. If traced, return whether there is none."""
    if table.traced:
        return mx.all(table.coords[:, 0] >= 0)
    # In NumPy, since the table is settled and MLX would wait for the device again.
    if (least := np.asarray(table.coords)[:, 0].min(initial=0)) < 0:
        raise ValueError(
            f"[{operation}] the batch column must be from 0 to {INT32_MAX} but holds {least}."
        )
    return None


def find_or_insert(
    operation: str,
    manager: MapRegistry | None,
    coords: Any,
    stride: IntOrSizes,
    active_rows: Any,
    *,
    trusted: bool = False,
    ndim: int = 3,
) -> CoordinateMap:
    """Find the map of these arrays by identity, or create it. No manager matches any.

    Trusted arrays come from another map, and are not checked again.
    """
    ndim = as_ndim(ndim, operation)
    coords = as_coords(coords, operation, width=1 + ndim)
    if active_rows is not None:
        active_rows = as_integers(active_rows, None, operation, "active_rows")
    stride = as_sizes(stride, ndim, operation, "stride")
    known = find_map(manager, coords, active_rows, stride)
    if known is not None:
        return known
    table = kernels.hash_coordinates(
        coords, active_rows=active_rows, keep_capacity=True, clip_active=trusted, ndim=ndim
    )
    valid = None if trusted else _check_rows(table, active_rows, operation)
    created = CoordinateMap(
        manager or CoordinateManager(), table, stride, coords=coords, valid=valid
    )
    created.register(coords, active_rows)
    return created


class CoordinateManager(MapRegistry):
    """Issues the keys by which tensors share coordinates, and with them their kernel maps.

    Every tensor has one, so a program seldom needs to make its own, and tensors of different
    managers can be combined. It never needs clearing: what is derived from a set of coordinates is
    freed with the last tensor or key that names the set. Until then, the set keeps the 32 most
    recently used results of each kind, such as kernel maps or coarser sets.

    A key of another manager raises `ValueError`.

    Example:
        >>> manager = ml.CoordinateManager()
        >>> key = manager.insert_coords([[0, 0, 0, 0], [0, 1, 0, 0]])
        >>> manager.submanifold_kernel_relation(key) is manager.submanifold_kernel_relation(key)
        True
    """

    def insert_coords(
        self, coords: Any, stride: IntOrSizes = 1, active_rows: Any = None, *, ndim: int = 3
    ) -> CoordinateMapKey:
        """Register a set of coordinates.

        Args:
            coords: ``(N, 1 + ndim)`` distinct integers.
            stride: The size of a cell on the finest grid.
            active_rows: int32 ``(1,)``. The rows from this one on are padding.
            ndim: The number of spatial axes, from 1 to 4.

        Returns:
            Their key. The same MLX arrays give the same key again.
        """
        return find_or_insert("insert_coords", self, coords, stride, active_rows, ndim=ndim).key

    def coords(self, key: CoordinateMapKey) -> mx.array:
        """Get the coordinates of a key.

        Args:
            key: A key of this manager.

        Returns:
            Integers of shape ``(N, 1 + ndim)``, padding included.
        """
        return self._map_of(key).coords

    def active_rows(self, key: CoordinateMapKey) -> mx.array:
        """Get the number of a key's rows that are not padding.

        Args:
            key: A key of this manager.

        Returns:
            An int32 array of shape ``(1,)``.
        """
        return self._map_of(key).active_rows

    def inverse_map(self, source: CoordinateMapKey, target: CoordinateMapKey) -> mx.array:
        """Find the rows of one set of coordinates in another.

        Args:
            source: The key of the set to search.
            target: The key of the M rows to look for.

        Returns:
            An int32 array of shape ``(M,)``, with each one's row in the source, or -1.
        """
        known, wanted = self._map_of(source), self._map_of(target)
        known.require_same_axes(wanted, "inverse_map")
        return known.rows_of(wanted)

    def kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: IntOrSizes = 3,
        stride: IntOrSizes = 1,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
    ) -> KernelRelation:
        """Get the kernel map of `ops.conv`.

        Args:
            key: The key of the input's coordinates.
            kernel_size, stride, padding, dilation: One integer, or one for each axis.

        Returns:
            A `KernelRelation`, which is built once for each key and geometry.
        """
        return make_relation("forward", self._map_of(key), kernel_size, stride, padding, dilation)

    def target_kernel_relation(
        self,
        key: CoordinateMapKey,
        target_key: CoordinateMapKey,
        *,
        kernel_size: IntOrSizes = 3,
        stride: IntOrSizes = 1,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
    ) -> KernelRelation:
        """Get the kernel map of `ops.conv` onto given output rows.

        Args:
            key: The key of the input's coordinates.
            target_key: The key of the output's coordinates, at the input's stride times `stride`.
            kernel_size, stride, padding, dilation: One integer, or one for each axis.

        Returns:
            A `KernelRelation`, which is built once for each key and geometry.
        """
        source, target = self._map_of(key), self._map_of(target_key)
        return make_relation("target", source, kernel_size, stride, padding, dilation, target)

    def submanifold_kernel_relation(
        self, key: CoordinateMapKey, *, kernel_size: IntOrSizes = 3, dilation: IntOrSizes = 1
    ) -> KernelRelation:
        """Get the kernel map of `ops.subm_conv`.

        Args:
            key: The key of the input's coordinates.
            kernel_size: One odd integer, or one for each axis.
            dilation: One integer, or one for each axis.

        Returns:
            A `KernelRelation`, which is built once for each key and geometry.
        """
        return make_relation("submanifold", self._map_of(key), kernel_size, dilation=dilation)

    def transposed_kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
    ) -> KernelRelation:
        """Get the kernel map of `ops.conv_transpose`.

        Args:
            key: The key of the input's coordinates.
            kernel_size, stride, padding, dilation: One integer, or one for each axis.

        Returns:
            A `KernelRelation`, which is built once for each key and geometry.
        """
        source = self._map_of(key)
        return make_relation("transposed", source, kernel_size, stride, padding, dilation)

    def generative_relation(
        self, key: CoordinateMapKey, *, kernel_size: IntOrSizes = 2, stride: IntOrSizes = 2
    ) -> KernelRelation:
        """Get the kernel map of `ops.generative_conv_transpose`.

        Args:
            key: The key of the input's coordinates.
            kernel_size, stride: One integer, or one for each axis.

        Returns:
            A `KernelRelation`, which is built once for each key and geometry.
        """
        return make_relation("generative", self._map_of(key), kernel_size, stride)

    def __repr__(self) -> str:
        return f"CoordinateManager(id={self._id}, maps={len(self._maps)})"
