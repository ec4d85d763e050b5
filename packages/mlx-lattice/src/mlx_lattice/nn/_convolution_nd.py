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
    """Apply a sparse 1D convolution."""

    _ndim = 1


class Conv2d(_Conv):
    """Apply a sparse 2D convolution."""

    _ndim = 2


class Conv4d(_Conv):
    """Apply a sparse 4D convolution."""

    _ndim = 4


class SubmConv1d(_SubmConv):
    """Apply a 1D submanifold convolution."""

    _ndim = 1


class SubmConv2d(_SubmConv):
    """Apply a 2D submanifold convolution."""

    _ndim = 2


class SubmConv4d(_SubmConv):
    """Apply a 4D submanifold convolution."""

    _ndim = 4


class ConvTranspose1d(_ConvTranspose):
    """Apply a sparse 1D transposed convolution."""

    _ndim = 1


class ConvTranspose2d(_ConvTranspose):
    """Apply a sparse 2D transposed convolution."""

    _ndim = 2


class ConvTranspose4d(_ConvTranspose):
    """Apply a sparse 4D transposed convolution."""

    _ndim = 4


class GenerativeConvTranspose1d(_GenerativeConvTranspose):
    """Upsample a 1D tensor by a generative transposed convolution."""

    _ndim = 1


class GenerativeConvTranspose2d(_GenerativeConvTranspose):
    """Upsample a 2D tensor by a generative transposed convolution."""

    _ndim = 2


class GenerativeConvTranspose4d(_GenerativeConvTranspose):
    """Upsample a 4D tensor by a generative transposed convolution."""

    _ndim = 4


class NormalizedSubmConv1d(_NormalizedSubmConv):
    """Apply a normalized 1D submanifold convolution."""

    _ndim = 1


class NormalizedSubmConv2d(_NormalizedSubmConv):
    """Apply a normalized 2D submanifold convolution."""

    _ndim = 2


class NormalizedSubmConv4d(_NormalizedSubmConv):
    """Apply a normalized 4D submanifold convolution."""

    _ndim = 4


class NormalizedConvTranspose1d(_NormalizedConvTranspose):
    """Apply a normalized sparse 1D transposed convolution."""

    _ndim = 1


class NormalizedConvTranspose2d(_NormalizedConvTranspose):
    """Apply a normalized sparse 2D transposed convolution."""

    _ndim = 2


class NormalizedConvTranspose4d(_NormalizedConvTranspose):
    """Apply a normalized sparse 4D transposed convolution."""

    _ndim = 4


class NormalizedGenerativeConvTranspose1d(_NormalizedGenerativeConvTranspose):
    """Upsample a 1D tensor by a normalized generative transposed convolution."""

    _ndim = 1


class NormalizedGenerativeConvTranspose2d(_NormalizedGenerativeConvTranspose):
    """Upsample a 2D tensor by a normalized generative transposed convolution."""

    _ndim = 2


class NormalizedGenerativeConvTranspose4d(_NormalizedGenerativeConvTranspose):
    """Upsample a 4D tensor by a normalized generative transposed convolution."""

    _ndim = 4
