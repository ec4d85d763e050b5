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
    """An empty window gives 0. `ops.pool` describes the geometry and the reductions.

    Args:
        $arguments

    Example:
        >>> x = ml.SparseTensor($pair, [[1.0], [3.0]]$ndim)
        >>> ml.nn.$name()(x).feats.tolist()
        [[$pooled]]
    """

    mode: str

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Pool each window.

        Args:
            x: A tensor with the layer's number of axes.

        Returns:
            A tensor with the channels of `x`, at its stride times the layer's.
        """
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
    """Each fine row gets the mean of the coarse rows that reach it, as in `ops.pool_transpose`.

    Args:
        $arguments

    Example:
        >>> x = ml.SparseTensor($pair, [[1.0], [3.0]]$ndim)
        >>> ml.nn.$name()(ml.ops.avg_pool(x), x).feats.tolist()
        [[2.0], [2.0]]
    """

    def __call__(self, x: SparseTensor, target: Coordinates | None = None) -> SparseTensor:
        """Upsample a tensor.

        Args:
            x: A tensor with the layer's number of axes.
            target: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with the channels of `x`, at its stride divided by the layer's.
        """
        self._require_axes(x)
        return ops.pool_transpose(x, target, **self._options)


class Pool3d(_PoolByMode):
    """Reduce the rows in each 3D window by their sum, average or maximum."""

    _ndim = 3


class SumPool3d(_Pool):
    """Sum the rows in each 3D window."""

    _ndim = 3
    mode = "sum"


class AvgPool3d(_Pool):
    """Average the rows present in each 3D window."""

    _ndim = 3
    mode = "avg"


class MaxPool3d(_Pool):
    """Take the maximum of the rows present in each 3D window."""

    _ndim = 3
    mode = "max"


class PoolTranspose3d(_PoolTranspose):
    """Unpool a 3D tensor."""

    _ndim = 3


class TrilinearUpsample3d(Configured):
    """Upsample a 3D tensor by trilinear interpolation, as `ops.trilinear_upsample3d` does.

    Args:
        stride: The factor of the upsampling: one integer, or one for each axis.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]], stride=2)
        >>> ml.nn.TrilinearUpsample3d()(x, mx.array([[0, 1, 0, 0]])).feats.tolist()
        [[2.0]]
    """

    def __init__(self, *, stride: IntOrSizes = 2) -> None:
        super().__init__(stride=as_triple(stride, "TrilinearUpsample3d", "stride"))

    def __call__(self, x: SparseTensor, target: Coordinates | None = None) -> SparseTensor:
        """Upsample a tensor.

        Args:
            x: A tensor with the layer's number of axes.
            target: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with the channels of `x`, at its stride divided by the layer's.
        """
        return ops.trilinear_upsample3d(x, target, **self._options)


class _GlobalPool(Configured):
    mode: str

    def __init__(self, *, batch_size: int | None = None) -> None:
        super().__init__(batch_size=batch_size)

    def __call__(self, x: SparseTensor) -> mx.array:
        """Reduce all rows of each batch element to one.

        Args:
            x: A tensor with features of shape ``(N, C)``.

        Returns:
            A dense array of shape ``(batch_size, C)``.
        """
        return ops.global_pool(x, mode=self.mode, **self._options)


class GlobalSumPool(_GlobalPool):
    """Sum the rows of each batch element, as `ops.global_sum_pool` does.

    Args:
        batch_size: The number of batch elements; by default the tensor's own.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.nn.GlobalSumPool()(x).tolist()
        [[4.0], [5.0]]
    """

    mode = "sum"


class GlobalAvgPool(_GlobalPool):
    """Average the rows of each batch element, as `ops.global_avg_pool` does.

    Args:
        batch_size: The number of batch elements; by default the tensor's own.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.nn.GlobalAvgPool()(x).tolist()
        [[2.0], [5.0]]
    """

    mode = "avg"


class GlobalMaxPool(_GlobalPool):
    """Take the maximum over the rows of each batch element, as `ops.global_max_pool` does.

    Args:
        batch_size: The number of batch elements; by default the tensor's own.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.nn.GlobalMaxPool()(x).tolist()
        [[3.0], [5.0]]
    """

    mode = "max"


class Broadcast(Configured):
    """Give each row the values of its batch element, as `ops.broadcast` does.

    Args:
        mode: "copy" replaces the features; "add", "mul" and "cat" combine them with the values.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.nn.Broadcast(mode="add")(x, mx.array([[10.0], [20.0]])).feats.tolist()
        [[11.0], [13.0], [25.0]]
    """

    def __init__(self, *, mode: str = "copy") -> None:
        require_choice(mode, BROADCAST_MODES, "Broadcast", "mode")
        super().__init__(mode=mode)

    def __call__(self, x: SparseTensor, values: mx.array) -> SparseTensor:
        """Combine each row with the values of its batch element.

        Args:
            x: A tensor with features of shape ``(N, C)``.
            values: An array of shape ``(batch_size, D)``. For "add" and "mul", D is C.

        Returns:
            A tensor on the coordinates of `x`, with D channels, or C + D for "cat".
        """
        return ops.broadcast(x, values, **self._options)
