"""Pooling and upsampling layers."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice

from .. import ops
from ..core._geometry import IntOrTriple, as_triple, kernel_spec
from ..core._tensor import SparseTensor
from ..ops._global_pooling import BROADCAST_MODES
from ..ops._output_rows import Coordinates
from ..ops._pooling import MODES
from ._base import Configured, window_options


class _Windowed(Configured):
    def __init__(
        self,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
        convention: str = "lattice",
        spatial_shape: IntOrTriple | None = None,
    ) -> None:
        name = type(self).__name__
        self.spec = kernel_spec(name, kernel_size, stride, padding, dilation)
        super().__init__(**window_options(name, self.spec, convention, spatial_shape))


class _Pool(_Windowed):
    mode: str

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return ops.pool3d(x, mode=self.mode, **self._options)


class Pool3d(_Pool):
    """`ops.pool3d` as a layer."""

    def __init__(self, *, mode: str = "sum", **geometry: Any) -> None:
        require_choice(mode, MODES, "Pool3d", "mode")
        super().__init__(**geometry)
        self.mode = mode

    def _extra_repr(self) -> str:
        return f"mode={self.mode!r}, {super()._extra_repr()}"


class SumPool3d(_Pool):
    """`ops.sum_pool3d` as a layer."""

    mode = "sum"


class AvgPool3d(_Pool):
    """`ops.avg_pool3d` as a layer."""

    mode = "avg"


class MaxPool3d(_Pool):
    """`ops.max_pool3d` as a layer."""

    mode = "max"


class PoolTranspose3d(_Windowed):
    """`ops.pool_transpose3d` as a layer."""

    def __call__(self, x: SparseTensor, target: Coordinates | None = None) -> SparseTensor:
        return ops.pool_transpose3d(x, target, **self._options)


class TrilinearUpsample3d(Configured):
    """`ops.trilinear_upsample3d` as a layer."""

    def __init__(self, *, stride: IntOrTriple = 2) -> None:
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
