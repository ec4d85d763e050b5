"""Kernel geometry: sizes, tap offsets and output shapes."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX

#: An integer for each axis.
Sizes: TypeAlias = tuple[int, ...]
IntOrSizes: TypeAlias = int | Sequence[int]

Triple: TypeAlias = tuple[int, int, int]
IntOrTriple: TypeAlias = IntOrSizes

MAX_VOLUME = 2**20

#: How a message names the alternative to one number for all axes.
OR_PER_AXIS = {1: "", 2: " or two", 3: " or three", 4: " or four"}


def as_ndim(ndim: Any, operation: str) -> int:
    if not isinstance(ndim, int | np.integer) or isinstance(ndim, bool) or ndim not in OR_PER_AXIS:
        raise ValueError(f"[{operation}] ndim must be 1, 2, 3 or 4 but is {ndim!r}.")
    return int(ndim)


def as_sizes(value: Any, ndim: int, operation: str, name: str, least: int = 1) -> Sizes:
    try:
        sizes = tuple(map(operator.index, value if hasattr(value, "__iter__") else (value,) * ndim))
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) != ndim:
        raise ValueError(
            f"[{operation}] {name} must be one integer{OR_PER_AXIS[ndim]} but is {value!r}."
        )
    if min(sizes) < least or max(sizes) > INT32_MAX:
        raise ValueError(
            f"[{operation}] {name} must be from {least} to {INT32_MAX} but is {value}."
        )
    return sizes


def triple(value: IntOrSizes, *, name: str = "value") -> Triple:
    """Give one integer for each of three axes.

    Args:
        value: An integer, which is repeated, or three of them.
        name: What a ``ValueError`` calls it.

    Returns:
        A tuple of three ints.

    Example:
        >>> ml.core.triple(2, name="stride")
        (2, 2, 2)
    """
    return as_triple(value, "triple", name, least=-INT32_MAX - 1)


def as_triple(value: Any, operation: str, name: str, least: int = 1) -> Triple:
    x, y, z = as_sizes(value, 3, operation, name, least)
    return x, y, z


@dataclass(frozen=True, init=False)
class KernelSpec:
    """The size, stride, padding and dilation of a convolution kernel.

    Each argument is one integer, or one for each axis, and becomes an attribute with one for each
    axis. A kernel may have up to ``2 ** 20`` taps.

    Args:
        size: The number of taps along an axis.
        stride: The step between windows.
        padding: Shifts each window towards lower coordinates.
        dilation: The step between taps.
        ndim: The number of spatial axes, from 1 to 4.

    Example:
        >>> spec = ml.KernelSpec((3, 3, 1), stride=2)
        >>> spec.stride, spec.volume
        ((2, 2, 2), 9)
    """

    size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def __init__(
        self,
        size: IntOrSizes = 3,
        stride: IntOrSizes = 1,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
        *,
        ndim: int = 3,
    ) -> None:
        ndim = as_ndim(ndim, "KernelSpec")
        vars(self).update(vars(kernel_spec("KernelSpec", size, stride, padding, dilation, ndim)))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.size)

    @property
    def volume(self) -> int:
        """The number of taps."""
        return math.prod(self.size)

    @property
    def is_pointwise(self) -> bool:
        """Whether it has size, stride and dilation 1, and no padding."""
        return self == KernelSpec(1, ndim=self.ndim)

    @property
    def is_centered_submanifold(self) -> bool:
        """Whether its sizes are odd, with stride 1 and no padding, as `ops.subm_conv` needs."""
        odd = all(size % 2 for size in self.size)
        return odd and max(self.stride) == 1 and not any(self.padding)


def kernel_spec(
    operation: str, size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, ndim: int = 3
) -> KernelSpec:
    """A `KernelSpec`, with errors that name the operation."""
    spec = object.__new__(KernelSpec)
    vars(spec).update(
        size=as_sizes(size, ndim, operation, "kernel_size"),
        stride=as_sizes(stride, ndim, operation, "stride"),
        padding=as_sizes(padding, ndim, operation, "padding", least=0),
        dilation=as_sizes(dilation, ndim, operation, "dilation"),
    )
    if spec.volume > MAX_VOLUME:
        raise ValueError(f"[{operation}] a kernel may have {MAX_VOLUME} taps but is {spec.size}.")
    return spec


class Window(NamedTuple):
    """Tap j pairs a coarse cell with the fine cell coarse * stride + start + j * dilation.

    Every kind of kernel is a window, so a convolution and its transpose share their pairs.
    """

    size: Sizes
    stride: Sizes
    dilation: Sizes
    start: tuple[int, ...]

    @staticmethod
    def centered(spec: KernelSpec) -> "Window":
        """An odd size is centered and an even one starts at zero. Padding shifts the window."""
        axes = zip(spec.size, spec.dilation, spec.padding, strict=True)
        start = tuple(-(k // 2 if k % 2 else 0) * d - p for k, d, p in axes)
        return Window(spec.size, spec.stride, spec.dilation, start)

    @staticmethod
    def from_corner(spec: KernelSpec) -> "Window":
        """The geometry of dense layers, and of every transposed kernel."""
        return Window(spec.size, spec.stride, spec.dilation, tuple(-p for p in spec.padding))

    @staticmethod
    @functools.cache
    def pointwise(ndim: int) -> "Window":
        """Pairs each cell with itself."""
        return Window.centered(KernelSpec(1, ndim=ndim))

    @property
    def is_pointwise(self) -> bool:
        return self == Window.pointwise(len(self.size))

    @property
    def offsets(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        """(taps, axes), with the last axis fastest."""
        taps = np.indices(self.size, np.int64).reshape(len(self.size), -1).T
        return np.asarray(taps * self.dilation + self.start, np.int64)

    @property
    def overlap(self) -> int:
        """The most windows that one fine cell can lie in."""
        axes = zip(self.size, self.stride, self.dilation, strict=True)
        return math.prod(-(-k * math.gcd(s, d) // s) for k, s, d in axes)


def kernel_offsets(
    kernel_size: IntOrSizes, dilation: IntOrSizes = 1, *, ndim: int = 3
) -> tuple[Sizes, ...]:
    """List the offset of each tap of a convolution kernel.

    An odd size is centered, and an even one starts at zero.

    Args:
        kernel_size, dilation: One integer, or one for each axis.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A tuple of `ndim` integers for each tap, with the last axis fastest.

    Example:
        >>> ml.core.kernel_offsets((3, 2), ndim=2)
        ((-1, 0), (-1, 1), (0, 0), (0, 1), (1, 0), (1, 1))
    """
    ndim = as_ndim(ndim, "kernel_offsets")
    spec = kernel_spec("kernel_offsets", kernel_size, dilation=dilation, ndim=ndim)
    return as_tuples(Window.centered(spec).offsets)


def as_tuples(rows: np.ndarray[Any, Any]) -> tuple[Sizes, ...]:
    return tuple(map(tuple, rows.tolist()))


def submanifold_spec(
    operation: str, kernel_size: IntOrSizes, dilation: IntOrSizes = 1, ndim: int = 3
) -> KernelSpec:
    spec = kernel_spec(operation, kernel_size, dilation=dilation, ndim=ndim)
    if not spec.is_centered_submanifold:
        raise ValueError(f"[{operation}] kernel_size must be odd but is {spec.size}.")
    return spec


def dense_output_shape(spec: KernelSpec, shape: Sizes, *, transposed: bool) -> Sizes:
    """The spatial shape that a dense layer gives for an input of that shape. It is not checked."""
    axes = zip(shape, spec.size, spec.stride, spec.padding, spec.dilation, strict=True)
    reaches = [(n - 1, s, d * (k - 1) - 2 * p) for n, k, s, p, d in axes]
    return tuple((last * s + r if transposed else (last - r) // s) + 1 for last, s, r in reaches)
