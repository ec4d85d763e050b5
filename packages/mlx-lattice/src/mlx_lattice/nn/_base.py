"""The bases of the layers."""

from typing import Any, ClassVar

from mlx.nn.layers.base import Module

from mlx_sparse_kernels.arguments import require_choice

from ..core._geometry import KernelSpec
from ..core._tensor import SparseTensor, layout_of
from ..ops._output_rows import CONVENTIONS
from ._docstrings import family_docstring


class Layer(Module):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]


class Configured(Layer):
    """A layer that passes fixed keywords to its operation."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        # Not through Module's own setattr, which would put a dict among the parameters.
        object.__setattr__(self, "_options", options)

    def _extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self._options.items() if v is not None)


class Spatial(Configured):
    """A layer for tensors with one number of axes.

    A class that sets `_ndim` has one sentence of its own, and its base has the rest as a template.
    """

    _ndim: ClassVar[int]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "_ndim" in vars(cls) and cls.__doc__:
            cls.__doc__ = family_docstring(cls, cls._ndim)

    def _require_axes(self, x: SparseTensor) -> None:
        name = type(self).__name__
        layout_of(x, name).map.require_axes(self._ndim, name)


def window_options(layer: str, spec: KernelSpec, convention: str, shape: Any) -> dict[str, Any]:
    """The keywords of an operation that takes the whole kernel geometry."""
    require_choice(convention, CONVENTIONS, layer, "convention")
    return {
        "kernel_size": spec.size,
        "stride": spec.stride,
        "padding": spec.padding,
        "dilation": spec.dilation,
        "convention": convention,
        "spatial_shape": shape,
    }
