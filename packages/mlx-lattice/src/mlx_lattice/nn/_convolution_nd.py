"""Convolution layers in 1D, 2D and 4D."""

from ._convolution import (
    _Conv,
    _ConvTranspose,
    _GenerativeConvTranspose,
    _NormalizedConvTranspose,
    _NormalizedGenerativeConvTranspose,
    _NormalizedSubmConv,
    _SubmConv,
)


class Conv1d(_Conv):
    """`ops.conv` on 1D tensors, with a weight and a bias.

    It takes the arguments of `Conv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.Conv1d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 1


class Conv2d(_Conv):
    """`ops.conv` on 2D tensors, with a weight and a bias.

    It takes the arguments of `Conv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.Conv2d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 2


class Conv4d(_Conv):
    """`ops.conv` on 4D tensors, with a weight and a bias.

    It takes the arguments of `Conv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.Conv4d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 4


class SubmConv1d(_SubmConv):
    """`ops.subm_conv` on 1D tensors, with a weight and a bias.

    It takes the arguments of `SubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.SubmConv1d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 1


class SubmConv2d(_SubmConv):
    """`ops.subm_conv` on 2D tensors, with a weight and a bias.

    It takes the arguments of `SubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.SubmConv2d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 2


class SubmConv4d(_SubmConv):
    """`ops.subm_conv` on 4D tensors, with a weight and a bias.

    It takes the arguments of `SubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.SubmConv4d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 4


class ConvTranspose1d(_ConvTranspose):
    """`ops.conv_transpose` on 1D tensors, with a weight and a bias.

    It takes the arguments of `ConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), stride=2, ndim=1)
        >>> ml.nn.ConvTranspose1d(4, 8)(x).shape
        (2, 8)
    """

    _ndim = 1


class ConvTranspose2d(_ConvTranspose):
    """`ops.conv_transpose` on 2D tensors, with a weight and a bias.

    It takes the arguments of `ConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=2)
        >>> ml.nn.ConvTranspose2d(4, 8)(x).shape
        (4, 8)
    """

    _ndim = 2


class ConvTranspose4d(_ConvTranspose):
    """`ops.conv_transpose` on 4D tensors, with a weight and a bias.

    It takes the arguments of `ConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=4)
        >>> ml.nn.ConvTranspose4d(4, 8)(x).shape
        (16, 8)
    """

    _ndim = 4


class GenerativeConvTranspose1d(_GenerativeConvTranspose):
    """`ops.generative_conv_transpose` on 1D tensors, with a weight and a bias.

    It takes the arguments of `GenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), stride=2, ndim=1)
        >>> ml.nn.GenerativeConvTranspose1d(4, 8)(x).shape
        (2, 8)
    """

    _ndim = 1


class GenerativeConvTranspose2d(_GenerativeConvTranspose):
    """`ops.generative_conv_transpose` on 2D tensors, with a weight and a bias.

    It takes the arguments of `GenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=2)
        >>> ml.nn.GenerativeConvTranspose2d(4, 8)(x).shape
        (4, 8)
    """

    _ndim = 2


class GenerativeConvTranspose4d(_GenerativeConvTranspose):
    """`ops.generative_conv_transpose` on 4D tensors, with a weight and a bias.

    It takes the arguments of `GenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=4)
        >>> ml.nn.GenerativeConvTranspose4d(4, 8)(x).shape
        (16, 8)
    """

    _ndim = 4


class NormalizedSubmConv1d(_NormalizedSubmConv):
    """`ops.normalized_subm_conv` on 1D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedSubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), ndim=1)
        >>> ml.nn.NormalizedSubmConv1d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 1


class NormalizedSubmConv2d(_NormalizedSubmConv):
    """`ops.normalized_subm_conv` on 2D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedSubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), ndim=2)
        >>> ml.nn.NormalizedSubmConv2d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 2


class NormalizedSubmConv4d(_NormalizedSubmConv):
    """`ops.normalized_subm_conv` on 4D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedSubmConv3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), ndim=4)
        >>> ml.nn.NormalizedSubmConv4d(4, 8)(x).shape
        (1, 8)
    """

    _ndim = 4


class NormalizedConvTranspose1d(_NormalizedConvTranspose):
    """`ops.normalized_conv_transpose` on 1D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), stride=2, ndim=1)
        >>> ml.nn.NormalizedConvTranspose1d(4, 8)(x).shape
        (2, 8)
    """

    _ndim = 1


class NormalizedConvTranspose2d(_NormalizedConvTranspose):
    """`ops.normalized_conv_transpose` on 2D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=2)
        >>> ml.nn.NormalizedConvTranspose2d(4, 8)(x).shape
        (4, 8)
    """

    _ndim = 2


class NormalizedConvTranspose4d(_NormalizedConvTranspose):
    """`ops.normalized_conv_transpose` on 4D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=4)
        >>> ml.nn.NormalizedConvTranspose4d(4, 8)(x).shape
        (16, 8)
    """

    _ndim = 4


class NormalizedGenerativeConvTranspose1d(_NormalizedGenerativeConvTranspose):
    """`ops.normalized_generative_conv_transpose` on 1D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedGenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0]], mx.ones((1, 4)), stride=2, ndim=1)
        >>> ml.nn.NormalizedGenerativeConvTranspose1d(4, 8)(x).shape
        (2, 8)
    """

    _ndim = 1


class NormalizedGenerativeConvTranspose2d(_NormalizedGenerativeConvTranspose):
    """`ops.normalized_generative_conv_transpose` on 2D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedGenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=2)
        >>> ml.nn.NormalizedGenerativeConvTranspose2d(4, 8)(x).shape
        (4, 8)
    """

    _ndim = 2


class NormalizedGenerativeConvTranspose4d(_NormalizedGenerativeConvTranspose):
    """`ops.normalized_generative_conv_transpose` on 4D tensors, with a weight and a bias.

    It takes the arguments of `NormalizedGenerativeConvTranspose3d`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0, 0]], mx.ones((1, 4)), stride=2, ndim=4)
        >>> ml.nn.NormalizedGenerativeConvTranspose4d(4, 8)(x).shape
        (16, 8)
    """

    _ndim = 4
