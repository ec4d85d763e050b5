"""The shape of a kernel, and where its taps fall."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Triple: TypeAlias = tuple[int, int, int]
IntOrTriple: TypeAlias = int | Sequence[int]

INT32_MAX = 2**31 - 1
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
        return self == KernelSpec(1)

    @property
    def is_centered_submanifold(self) -> bool:
        odd = all(size % 2 for size in self.size)
        return odd and self.stride == (1, 1, 1) and self.padding == (0, 0, 0)


def forward_offsets(spec: KernelSpec) -> np.ndarray[Any, np.dtype[np.int64]]:
    """(taps, 3), z fastest, with input = output * stride + offset.

    An odd size is centred and an even one starts at zero. Padding then shifts the window.
    """
    taps = np.indices(spec.size, np.int64).reshape(3, -1).T
    centre = [size // 2 if size % 2 else 0 for size in spec.size]
    return np.asarray((taps - centre) * spec.dilation - spec.padding, np.int64)
