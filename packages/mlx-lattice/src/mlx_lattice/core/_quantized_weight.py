"""Weights of 4 or 8 bits, in the affine packing of `mx.quantize`."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_size, as_values, require_choice

from ._arguments import require_shape

QuantizedWeightLayout: TypeAlias = Literal[
    "linear", "kernel_major", "dense_3d", "dense_4d", "dense_5d", "dense_6d"
]
QuantizedWeightLayout.__doc__ = "The values of `QuantizedWeight.layout`."


def _check_packing(operation: str, group_size: Any, bits: Any) -> None:
    if as_size(bits, operation, "bits", strict=True) not in (4, 8):
        raise ValueError(f"[{operation}] bits must be 4 or 8 but is {bits}.")
    if as_size(group_size, operation, "group_size", strict=True) not in (32, 64, 128):
        raise ValueError(f"[{operation}] group_size must be 32, 64 or 128 but is {group_size}.")


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """A packed weight, which the convolutions and `ops.linear` take in place of an array.

    `quantize_weight` makes one.

    Attributes:
        weight: uint32 (1, c_out, words) for one tap, and otherwise (taps, words, c_out).
        scales: The same, with one value for each `group_size` inputs in place of the words.
        biases: Like `scales`. A weight is scale * code + bias.
        group_size, bits: As in `quantize_weight`.
        in_channels: The inputs of each output, which are c_in / groups for a grouped convolution.
        out_channels: c_out.
        kernel_size: The taps along each axis; (taps, 1, 1) if the layout does not say.
        layout: Of the original: "linear" for (c_out, c_in), "kernel_major" for
            (taps, c_in, c_out), or "dense_5d" for (c_out, kx, ky, kz, c_in). With 1, 2 or 4
            spatial axes that is "dense_3d", "dense_4d" or "dense_6d".

    Example:
        >>> packed = ml.quantize_weight(mx.ones((16, 3, 3, 3, 40)))
        >>> packed.weight.shape, packed.storage_in_channels, packed.nbytes
        ((27, 8, 16), 64, 20736)
    """

    weight: mx.array
    scales: mx.array
    biases: mx.array
    group_size: int
    bits: int
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    layout: QuantizedWeightLayout

    def __post_init__(self) -> None:
        name = "QuantizedWeight"
        _check_packing(name, self.group_size, self.bits)
        require_choice(self.layout, get_args(QuantizedWeightLayout), name, "layout")
        sizes = [as_size(n, name, "kernel_size", least=1, strict=True) for n in self.kernel_size]
        object.__setattr__(self, "kernel_size", tuple(sizes))
        as_size(self.in_channels, name, "in_channels", least=1, strict=True)
        c_out = as_size(self.out_channels, name, "out_channels", least=1, strict=True)
        if (self.layout == "linear" and not self.is_pointwise) or (
            self.layout.startswith("dense") and self.layout != f"dense_{len(sizes) + 2}d"
        ):
            raise ValueError(f"[{name}] layout {self.layout!r} cannot have kernel_size {sizes}.")
        for part in "weight", "scales", "biases":
            array, is_codes = getattr(self, part), part == "weight"
            if not isinstance(array, mx.array) or not (
                array.dtype == mx.uint32 if is_codes else mx.issubdtype(array.dtype, mx.floating)
            ):
                wanted = "uint32" if is_codes else "floating"
                found = getattr(array, "dtype", type(array).__name__)
                raise TypeError(f"[{name}] {part} must be a {wanted} MLX array but is {found}.")
            n = self.storage_in_channels // (32 // self.bits if is_codes else self.group_size)
            shape = (1, c_out, n) if self.is_pointwise else (math.prod(sizes), n, c_out)
            require_shape(array, shape, name, part)

    @property
    def storage_in_channels(self) -> int:
        """`in_channels`, rounded up to a multiple of `group_size`."""
        return -(-self.in_channels // self.group_size) * self.group_size

    @property
    def is_pointwise(self) -> bool:
        """Whether the kernel has one tap."""
        return math.prod(self.kernel_size) == 1

    @property
    def nbytes(self) -> int:
        """The size of the three arrays."""
        return self.weight.nbytes + self.scales.nbytes + self.biases.nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the original."""
        if self.layout == "kernel_major":
            return math.prod(self.kernel_size), self.in_channels, self.out_channels
        taps = () if self.layout == "linear" else self.kernel_size
        return self.out_channels, *taps, self.in_channels


def quantize_weight(
    weight: mx.array,
    *,
    group_size: int | None = None,
    bits: int = 4,
    layout: QuantizedWeightLayout | None = None,
) -> QuantizedWeight:
    """Pack the weight of a convolution or a linear layer into 4 or 8 bits for each value.

    The inputs of each tap and output channel are padded with zeros to a multiple of `group_size`,
    and go through `mx.quantize`. A group with a value that is not finite becomes NaN.

    Args:
        weight: (c_out, c_in), (taps, c_in, c_out) or ``(c_out, *kernel, c_in)``, of a real
            floating type. float64 is narrowed to float32.
        group_size: The inputs that share a scale and a bias: 32, 64 or 128. By default 64, or 32
            if c_in is less than 64.
        bits: 4 or 8.
        layout: Needed only as "dense_3d", to say that three axes are (c_out, kernel, c_in).

    Returns:
        The packed weight. Its scales and biases have the type of `weight`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 4)))
        >>> packed = ml.quantize_weight(mx.full((2, 4), 0.5), bits=8)
        >>> mx.round(ml.ops.linear(x, packed).feats, 3).tolist()
        [[2.0, 2.0]]
    """
    return pack_weight("quantize_weight", weight, group_size, bits, layout)


def pack_weight(
    operation: str, weight: Any, group_size: int | None, bits: int, layout: Any
) -> QuantizedWeight:
    array = as_values(weight, operation, "weight")
    if not mx.issubdtype(array.dtype, mx.floating):
        raise TypeError(f"[{operation}] weight must be real and floating but is {array.dtype}.")
    if not 2 <= array.ndim <= 6 or array.size == 0:
        raise ValueError(
            f"[{operation}] weight must have shape (c_out, c_in), (taps, c_in, c_out) or "
            f"(c_out, *kernel, c_in), with no empty axis, but has shape {array.shape}."
        )
    layouts = {2: ["linear"], 3: ["kernel_major", "dense_3d"]}.get(array.ndim)
    layouts = layouts or [f"dense_{array.ndim}d"]
    layout = layouts[0] if layout is None else layout
    require_choice(layout, layouts, operation, "layout")
    if array.dtype == mx.float64:
        array = array.astype(mx.float32, stream=mx.cpu)
    size: tuple[int, ...]
    if layout == "kernel_major":
        size, rows = (len(array), 1, 1), array.swapaxes(1, 2)
    else:
        size = tuple(array.shape[1:-1]) or (1, 1, 1)
        rows = array.reshape(len(array), -1, array.shape[-1]).swapaxes(0, 1)
    taps, c_out, c_in = rows.shape
    if group_size is None:
        group_size = 64 if c_in >= 64 else 32
    _check_packing(operation, group_size, bits)
    rows = mx.pad(rows, [(0, 0), (0, 0), (0, -c_in % group_size)])
    codes, scales, biases = mx.quantize(rows, group_size, bits)
    # mx.quantize would turn a NaN into an ordinary weight.
    is_finite = mx.isfinite(rows).reshape(*biases.shape, group_size).all(axis=-1)
    parts = codes, scales, mx.where(is_finite, biases, mx.nan)
    codes, scales, biases = (a if taps == 1 else mx.contiguous(a.swapaxes(1, 2)) for a in parts)
    return QuantizedWeight(codes, scales, biases, group_size, bits, c_in, c_out, size, layout)


def dequantize_weight(weight: QuantizedWeight) -> mx.array:
    """Expand a packed weight to the values that it stands for.

    Args:
        weight: As from `quantize_weight`.

    Returns:
        An array of the original's shape, and of the type of the scales.

    Example:
        >>> ml.dequantize_weight(ml.quantize_weight(mx.array([[0.0, 5.0, 15.0]]))).tolist()
        [[0.0, 5.0, 15.0]]
    """
    if not isinstance(weight, QuantizedWeight):
        found = type(weight).__name__
        raise TypeError(f"[dequantize_weight] weight must be a QuantizedWeight but is {found}.")
    codes, scales, biases = parts_by_tap(weight)
    # Not mx.dequantize, which has no float64 and rounds twice in a half type.
    places = mx.array([1 << shift for shift in range(0, 32, weight.bits)], mx.uint32)[:, None]
    runs = (codes[:, :, None] // places % 2**weight.bits).reshape(
        *scales.shape[:2], weight.group_size, -1
    )
    values: mx.array = runs.astype(mx.float32) * scales[:, :, None] + biases[:, :, None]
    taps = values.flatten(1, 2)[:, : weight.in_channels].astype(mx.result_type(scales, biases))
    if weight.layout == "kernel_major":
        return taps
    return taps.transpose(2, 0, 1).reshape(weight.shape)


def unchecked_weight(*values: Any) -> QuantizedWeight:
    """For a layer's every call, where the checks would cost more than a small product."""
    weight = object.__new__(QuantizedWeight)
    vars(weight).update(zip(QuantizedWeight.__match_args__, values, strict=True))
    return weight


def parts_by_tap(weight: QuantizedWeight) -> tuple[mx.array, mx.array, mx.array]:
    """Views of the codes, scales and biases with the output channels last."""
    if weight.is_pointwise:
        return (
            weight.weight.swapaxes(1, 2),
            weight.scales.swapaxes(1, 2),
            weight.biases.swapaxes(1, 2),
        )
    return weight.weight, weight.scales, weight.biases
