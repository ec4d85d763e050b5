"""Kernel geometry: sizes, tap offsets and output shapes."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX

Triple: TypeAlias = tuple[int, int, int]
IntOrTriple: TypeAlias = int | Sequence[int]

MAX_VOLUME = 2**20


def as_triple(value: Any, operation: str, name: str, least: int = 1) -> Triple:
    try:
        x, y, z = map(operator.index, value if hasattr(value, "__iter__") else (value,) * 3)
    except (TypeError, ValueError):
        raise ValueError(
            f"[{operation}] {name} must be one integer or three but is {value!r}."
        ) from None
    if min(x, y, z) < least or max(x, y, z) > INT32_MAX:
        raise ValueError(
            f"[{operation}] {name} must be from {least} to {INT32_MAX} but is {value}."
        )
    return x, y, z


@dataclass(frozen=True, init=False)
class KernelSpec:
    """The size, stride, padding and dilation of a kernel, each for x, y and z."""

    size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple

    def __init__(
        self,
        size: IntOrTriple = 3,
        stride: IntOrTriple = 1,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
    ) -> None:
        vars(self).update(vars(kernel_spec("KernelSpec", size, stride, padding, dilation)))

    @property
    def volume(self) -> int:
        """The number of taps."""
        return math.prod(self.size)

    @property
    def is_pointwise(self) -> bool:
        """Whether it has size, stride and dilation 1, and no padding."""
        return self == KernelSpec(1)

    @property
    def is_centered_submanifold(self) -> bool:
        """Whether its sizes are odd, with stride 1 and no padding, as `ops.subm_conv3d` needs."""
        odd = all(size % 2 for size in self.size)
        return odd and self.stride == (1, 1, 1) and self.padding == (0, 0, 0)


def kernel_spec(
    operation: str, size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> KernelSpec:
    """A `KernelSpec`, with errors that name the operation."""
    spec = object.__new__(KernelSpec)
    vars(spec).update(
        size=as_triple(size, operation, "kernel_size"),
        stride=as_triple(stride, operation, "stride"),
        padding=as_triple(padding, operation, "padding", least=0),
        dilation=as_triple(dilation, operation, "dilation"),
    )
    if spec.volume > MAX_VOLUME:
        raise ValueError(f"[{operation}] a kernel may have {MAX_VOLUME} taps but is {spec.size}.")
    return spec


class Window(NamedTuple):
    """Tap j pairs a coarse cell with the fine cell coarse * stride + start + j * dilation.

    Every kind of kernel is a window, so a convolution and its transpose share their pairs.
    """

    size: Triple
    stride: Triple
    dilation: Triple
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

    @property
    def offsets(self) -> np.ndarray[Any, np.dtype[np.int64]]:
        """(taps, 3), z fastest."""
        taps = np.indices(self.size, np.int64).reshape(3, -1).T
        return np.asarray(taps * self.dilation + self.start, np.int64)

    @property
    def overlap(self) -> int:
        """The most windows that one fine cell can lie in."""
        axes = zip(self.size, self.stride, self.dilation, strict=True)
        return math.prod(-(-k * math.gcd(s, d) // s) for k, s, d in axes)


POINTWISE = Window.centered(KernelSpec(1))


def kernel_offsets(kernel_size: IntOrTriple, dilation: IntOrTriple = 1) -> tuple[Triple, ...]:
    """The offset of each tap of a forward kernel, z fastest. Odd sizes are centered."""
    spec = kernel_spec("kernel_offsets", kernel_size, dilation=dilation)
    return as_triples(Window.centered(spec).offsets)


def as_triples(rows: np.ndarray[Any, Any]) -> tuple[Triple, ...]:
    return tuple((x, y, z) for x, y, z in rows.tolist())


def submanifold_spec(
    operation: str, kernel_size: IntOrTriple, dilation: IntOrTriple = 1
) -> KernelSpec:
    spec = kernel_spec(operation, kernel_size, dilation=dilation)
    if not spec.is_centered_submanifold:
        raise ValueError(f"[{operation}] kernel_size must be odd but is {spec.size}.")
    return spec


def dense_output_shape(spec: KernelSpec, shape: Triple, *, transposed: bool) -> Triple:
    """The spatial shape that a dense layer gives for an input of that shape. It is not checked."""
    axes = zip(shape, spec.size, spec.stride, spec.padding, spec.dilation, strict=True)
    reaches = [(n - 1, s, d * (k - 1) - 2 * p) for n, k, s, p, d in axes]
    x, y, z = ((last * s + r if transposed else (last - r) // s) + 1 for last, s, r in reaches)
    return x, y, z
