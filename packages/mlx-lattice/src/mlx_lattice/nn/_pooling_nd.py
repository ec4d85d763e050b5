"""Pooling layers in 1D, 2D and 4D."""

from ._pooling import _Pool, _PoolByMode, _PoolTranspose


class Pool1d(_PoolByMode):
    """Reduce the rows in each 1D window by their sum, average or maximum."""

    _ndim = 1


class Pool2d(_PoolByMode):
    """Reduce the rows in each 2D window by their sum, average or maximum."""

    _ndim = 2


class Pool4d(_PoolByMode):
    """Reduce the rows in each 4D window by their sum, average or maximum."""

    _ndim = 4


class SumPool1d(_Pool):
    """Sum the rows in each 1D window."""

    _ndim = 1
    mode = "sum"


class SumPool2d(_Pool):
    """Sum the rows in each 2D window."""

    _ndim = 2
    mode = "sum"


class SumPool4d(_Pool):
    """Sum the rows in each 4D window."""

    _ndim = 4
    mode = "sum"


class AvgPool1d(_Pool):
    """Average the rows present in each 1D window."""

    _ndim = 1
    mode = "avg"


class AvgPool2d(_Pool):
    """Average the rows present in each 2D window."""

    _ndim = 2
    mode = "avg"


class AvgPool4d(_Pool):
    """Average the rows present in each 4D window."""

    _ndim = 4
    mode = "avg"


class MaxPool1d(_Pool):
    """Take the maximum of the rows present in each 1D window."""

    _ndim = 1
    mode = "max"


class MaxPool2d(_Pool):
    """Take the maximum of the rows present in each 2D window."""

    _ndim = 2
    mode = "max"


class MaxPool4d(_Pool):
    """Take the maximum of the rows present in each 4D window."""

    _ndim = 4
    mode = "max"


class PoolTranspose1d(_PoolTranspose):
    """Unpool a 1D tensor."""

    _ndim = 1


class PoolTranspose2d(_PoolTranspose):
    """Unpool a 2D tensor."""

    _ndim = 2


class PoolTranspose4d(_PoolTranspose):
    """Unpool a 4D tensor."""

    _ndim = 4
