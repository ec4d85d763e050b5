"""The shape of a kernel, and where its taps fall."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX

Triple: TypeAlias = tuple[int, int, int]
IntOrTriple: TypeAlias = int | Sequence[int]

MAX_VOLUME = 2**20


def as_triple(value: Any, name: str, least: int = 1) -> Triple:
    try:
        x, y, z = map(operator.index, value if isinstance(value, Iterable) else (value,) * 3)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be one integer or three but is {value!r}.") from None
    if min(x, y, z) < least or max(x, y, z) > INT32_MAX:
        raise ValueError(f"{name} must be from {least} to {INT32_MAX} but is {value!r}.")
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
        object.__setattr__(self, "size", as_triple(size, "kernel_size"))
        object.__setattr__(self, "stride", as_triple(stride, "stride"))
        object.__setattr__(self, "padding", as_triple(padding, "padding", least=0))
        object.__setattr__(self, "dilation", as_triple(dilation, "dilation"))
        if self.volume > MAX_VOLUME:
            raise ValueError(f"A kernel may have {MAX_VOLUME} taps but {self.size} has more.")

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


class Window(NamedTuple):
    """Tap j joins a coarse cell to the fine one at coarse * stride + start + j * dilation.

    Every kind of kernel is a window, so a convolution and its transpose share their pairs.
    """

    size: Triple
    stride: Triple
    dilation: Triple
    start: tuple[int, ...]

    @staticmethod
    def centred(spec: KernelSpec) -> "Window":
        """An odd size is centred and an even one starts at zero. Padding then shifts the window."""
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


POINTWISE = Window.centred(KernelSpec(1))


def kernel_offsets(kernel_size: IntOrTriple, dilation: IntOrTriple = 1) -> tuple[Triple, ...]:
    """The offset of each tap of a forward kernel, z fastest. Odd sizes are centred."""
    return as_triples(Window.centred(KernelSpec(kernel_size, dilation=dilation)).offsets)


def as_triples(rows: np.ndarray[Any, Any]) -> tuple[Triple, ...]:
    return tuple((x, y, z) for x, y, z in rows.tolist())


def submanifold_spec(
    operation: str, kernel_size: IntOrTriple, dilation: IntOrTriple = 1
) -> KernelSpec:
    spec = KernelSpec(kernel_size, dilation=dilation)
    if not spec.is_centered_submanifold:
        raise ValueError(f"[{operation}] kernel_size must be odd but is {spec.size}.")
    return spec


def dense_output_shape(spec: KernelSpec, shape: Triple, *, transposed: bool) -> Triple:
    """The spatial shape that a dense layer gives for an input of that shape."""
    size, stride, padding, dilation = np.array(
        [spec.size, spec.stride, spec.padding, spec.dilation]
    )
    reach = dilation * (size - 1) - 2 * padding
    last = np.array(shape) - 1
    extents = (last * stride + reach if transposed else (last - reach) // stride) + 1
    return as_triple(extents.tolist(), f"The output shape of {spec} on spatial_shape {shape}")
