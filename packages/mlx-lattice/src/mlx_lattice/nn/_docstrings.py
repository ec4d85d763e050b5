"""The documentation that a layer's 1D, 2D, 3D and 4D forms share."""

import inspect
from string import Template

_PER_AXIS = "one integer, or one for each axis."
_ARGUMENTS = {
    "in_channels": "The channels of the input.",
    "out_channels": "The channels of the output.",
    "kernel_size": f"The taps along an axis: {_PER_AXIS}",
    "stride": f"The step between windows: {_PER_AXIS}",
    "padding": f"Shifts each window towards lower coordinates: {_PER_AXIS}",
    "dilation": f"The step between taps: {_PER_AXIS}",
    "bias": "Whether there is a bias.",
    "groups": "The blocks of channels that do not mix. With `in_channels` it is depthwise.",
    "convention": '"lattice", or "dense" for the geometry of spconv and PyTorch.',
    "spatial_shape": 'For "dense", the grid of the input, by default its own.',
    "eps": "A positive number that is added under the root of the normalization.",
    "mode": '"sum", "avg" or "max".',
    "geometry": "`kernel_size`, `stride` and the other keywords of `ops.pool`.",
}
_PARAMETERS = (
    "weight: ``(out_channels, *kernel_size, in_channels / groups)``. It starts uniform within\n"
    "        ``1 / sqrt(fan_in)``.\n"
    "    bias: ``(out_channels,)``, which starts at zero. It is absent with `bias=False`.\n"
    "    spec: The `KernelSpec`."
)
# What each mode of pooling makes of the features in the example, 1 and 3.
_POOLED = {"sum": 4.0, "avg": 2.0, "max": 3.0}


def family_docstring(layer: type, ndim: int) -> str:
    """The layer's own first sentence, and then its base's docstring with the names filled in."""
    names = inspect.signature(layer).parameters
    details = Template(inspect.getdoc(layer.__mro__[1]) or "").substitute(
        name=layer.__name__,
        arguments="\n    ".join(f"{name}: {_ARGUMENTS[name]}" for name in names),
        parameters=_PARAMETERS,
        pair=[[0] * ndim + [last] for last in range(2)],
        ndim="" if ndim == 3 else f", ndim={ndim}",
        twos=(2,) * ndim,
        children=2**ndim,
        pooled=_POOLED[getattr(layer, "mode", "sum")],
    )
    return f"{layer.__doc__}\n\n{details}"
