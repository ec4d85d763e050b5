"""Pooling and upsampling layers."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice

from .. import ops
from ..core._geometry import IntOrSizes, as_triple, kernel_spec
from ..core._tensor import SparseTensor
from ..ops._global_pooling import BROADCAST_MODES
from ..ops._output_rows import Coordinates
from ..ops._pooling import MODES
from ._base import Configured, Spatial, window_options


class _Windowed(Spatial):
    def __init__(
        self,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
        convention: str = "lattice",
        spatial_shape: IntOrSizes | None = None,
    ) -> None:
        name = type(self).__name__
        self.spec = kernel_spec(name, kernel_size, stride, padding, dilation, self._ndim)
        super().__init__(**window_options(name, self.spec, convention, spatial_shape))


class _Pool(_Windowed):
    mode: str

    def __call__(self, x: SparseTensor) -> SparseTensor:
        self._require_axes(x)
        return ops.pool(x, mode=self.mode, **self._options)


class _PoolByMode(_Pool):
    def __init__(self, *, mode: str = "sum", **geometry: Any) -> None:
        require_choice(mode, MODES, type(self).__name__, "mode")
        super().__init__(**geometry)
        self.mode = mode

    def _extra_repr(self) -> str:
        return f"mode={self.mode!r}, {super()._extra_repr()}"


class _PoolTranspose(_Windowed):
    def __call__(self, x: SparseTensor, target: Coordinates | None = None) -> SparseTensor:
        self._require_axes(x)
        return ops.pool_transpose(x, target, **self._options)


class Pool3d(_PoolByMode):
    """`ops.pool3d` as a layer."""

    _ndim = 3


class SumPool3d(_Pool):
    """`ops.sum_pool3d` as a layer."""

    _ndim = 3
    mode = "sum"


class AvgPool3d(_Pool):
    """`ops.avg_pool3d` as a layer."""

    _ndim = 3
    mode = "avg"


class MaxPool3d(_Pool):
    """`ops.max_pool3d` as a layer."""

    _ndim = 3
    mode = "max"


class PoolTranspose3d(_PoolTranspose):
    """`ops.pool_transpose3d` as a layer."""

    _ndim = 3


class TrilinearUpsample3d(Configured):
    """`ops.trilinear_upsample3d` as a layer."""

    def __init__(self, *, stride: IntOrSizes = 2) -> None:
        super().__init__(stride=as_triple(stride, "TrilinearUpsample3d", "stride"))

    def __call__(self, x: SparseTensor, target: Coordinates | None = None) -> SparseTensor:
        return ops.trilinear_upsample3d(x, target, **self._options)


class _GlobalPool(Configured):
    mode: str

    def __init__(self, *, batch_size: int | None = None) -> None:
        super().__init__(batch_size=batch_size)

    def __call__(self, x: SparseTensor) -> mx.array:
        return ops.global_pool(x, mode=self.mode, **self._options)


class GlobalSumPool(_GlobalPool):
    """`ops.global_sum_pool` as a layer."""

    mode = "sum"


class GlobalAvgPool(_GlobalPool):
    """`ops.global_avg_pool` as a layer."""

    mode = "avg"


class GlobalMaxPool(_GlobalPool):
    """`ops.global_max_pool` as a layer."""

    mode = "max"


class Broadcast(Configured):
    """`ops.broadcast` as a layer."""

    def __init__(self, *, mode: str = "copy") -> None:
        require_choice(mode, BROADCAST_MODES, "Broadcast", "mode")
        super().__init__(mode=mode)

    def __call__(self, x: SparseTensor, values: mx.array) -> SparseTensor:
        return ops.broadcast(x, values, **self._options)
