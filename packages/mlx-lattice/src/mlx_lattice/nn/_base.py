"""The bases of the layers."""

from typing import Any

from mlx.nn.layers.base import Module

from ..core._arguments import require_choice
from ..core._geometry import KernelSpec
from ..ops._output_rows import CONVENTIONS


class Layer(Module):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]


class Configured(Layer):
    """Holds the keywords of an operation."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        # Not through Module's own setattr, which would put a dict among the parameters.
        object.__setattr__(self, "_options", options)

    def _extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self._options.items() if v is not None)


def dense_options(spec: KernelSpec, convention: str, spatial_shape: Any) -> dict[str, Any]:
    """The keywords of an operation that has the whole geometry, and so a dense counterpart."""
    require_choice("nn", "convention", convention, CONVENTIONS)
    return {
        "kernel_size": spec.size,
        "stride": spec.stride,
        "padding": spec.padding,
        "dilation": spec.dilation,
        "convention": convention,
        "spatial_shape": spatial_shape,
    }
