"""Pooling layers in 1D, 2D and 4D."""

from ._pooling import _Pool, _PoolByMode, _PoolTranspose


class Pool1d(_PoolByMode):
    """`ops.pool` as a layer for 1D tensors. It takes the arguments of `Pool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.Pool1d()(x).shape
        (1, 4)
    """

    _ndim = 1


class Pool2d(_PoolByMode):
    """`ops.pool` as a layer for 2D tensors. It takes the arguments of `Pool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.Pool2d()(x).shape
        (1, 4)
    """

    _ndim = 2


class Pool4d(_PoolByMode):
    """`ops.pool` as a layer for 4D tensors. It takes the arguments of `Pool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.Pool4d()(x).shape
        (1, 4)
    """

    _ndim = 4


class SumPool1d(_Pool):
    """`ops.sum_pool` as a layer for 1D tensors. It takes the arguments of `SumPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.SumPool1d()(x).shape
        (1, 4)
    """

    _ndim = 1
    mode = "sum"


class SumPool2d(_Pool):
    """`ops.sum_pool` as a layer for 2D tensors. It takes the arguments of `SumPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.SumPool2d()(x).shape
        (1, 4)
    """

    _ndim = 2
    mode = "sum"


class SumPool4d(_Pool):
    """`ops.sum_pool` as a layer for 4D tensors. It takes the arguments of `SumPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.SumPool4d()(x).shape
        (1, 4)
    """

    _ndim = 4
    mode = "sum"


class AvgPool1d(_Pool):
    """`ops.avg_pool` as a layer for 1D tensors. It takes the arguments of `AvgPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.AvgPool1d()(x).shape
        (1, 4)
    """

    _ndim = 1
    mode = "avg"


class AvgPool2d(_Pool):
    """`ops.avg_pool` as a layer for 2D tensors. It takes the arguments of `AvgPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.AvgPool2d()(x).shape
        (1, 4)
    """

    _ndim = 2
    mode = "avg"


class AvgPool4d(_Pool):
    """`ops.avg_pool` as a layer for 4D tensors. It takes the arguments of `AvgPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.AvgPool4d()(x).shape
        (1, 4)
    """

    _ndim = 4
    mode = "avg"


class MaxPool1d(_Pool):
    """`ops.max_pool` as a layer for 1D tensors. It takes the arguments of `MaxPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.MaxPool1d()(x).shape
        (1, 4)
    """

    _ndim = 1
    mode = "max"


class MaxPool2d(_Pool):
    """`ops.max_pool` as a layer for 2D tensors. It takes the arguments of `MaxPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.MaxPool2d()(x).shape
        (1, 4)
    """

    _ndim = 2
    mode = "max"


class MaxPool4d(_Pool):
    """`ops.max_pool` as a layer for 4D tensors. It takes the arguments of `MaxPool3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.MaxPool4d()(x).shape
        (1, 4)
    """

    _ndim = 4
    mode = "max"


class PoolTranspose1d(_PoolTranspose):
    """`ops.pool_transpose` as a layer for 1D tensors. It takes the arguments of `PoolTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), stride=2, ndim=1)
        >>> ml.nn.PoolTranspose1d()(x).shape
        (2, 4)
    """

    _ndim = 1


class PoolTranspose2d(_PoolTranspose):
    """`ops.pool_transpose` as a layer for 2D tensors. It takes the arguments of `PoolTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=2)
        >>> ml.nn.PoolTranspose2d()(x).shape
        (4, 4)
    """

    _ndim = 2


class PoolTranspose4d(_PoolTranspose):
    """`ops.pool_transpose` as a layer for 4D tensors. It takes the arguments of `PoolTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=4)
        >>> ml.nn.PoolTranspose4d()(x).shape
        (16, 4)
    """

    _ndim = 4
