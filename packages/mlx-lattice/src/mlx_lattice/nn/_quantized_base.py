"""The layers that `mlx.nn.quantize` puts in the place of ours."""

from typing import Any, ClassVar, Self

import mlx.core as mx
from mlx.nn.layers import linear
from mlx.nn.layers.base import Module

from .. import ops
from ..core._quantized_weight import pack_weight, unchecked_weight
from ..core._tensor import SparseTensor
from ._base import Layer


def check_mode(layer: str, mode: str, quantize_input: bool = False) -> None:
    if mode != "affine":
        raise ValueError(f"[{layer}] mode must be 'affine' but is {mode!r}.")
    if quantize_input:
        raise ValueError(f"[{layer}] only weights are quantized, so quantize_input must be False.")


def refuse_subclass(layer: Any, what: str) -> TypeError:
    return TypeError(
        f"[{type(layer).__name__}] a quantized layer would lose {what}. Leave this one out with "
        "class_predicate, or give it a to_quantized of its own."
    )


class _Quantized(Layer):
    def _hold(self, source: Any, group_size: int | None, bits: int, layout: str) -> None:
        if others := sorted(set(source) - {"weight", "bias"}):
            raise refuse_subclass(source, ", ".join(others))
        packed = pack_weight(type(self).__name__, source.weight, group_size, bits, layout)
        self.group_size, self.bits, self.mode = packed.group_size, packed.bits, "affine"
        parts = packed.weight, packed.scales, packed.biases
        self.weight, self.scales, self.biases = (a[0] if layout == "linear" else a for a in parts)
        if "bias" in source:
            self.bias = source.bias
        self.train(source.training)
        self.freeze()


class QuantizedConv(_Quantized):
    """Any of this package's convolution layers, with a packed weight. It is called as that was.

    Its parameters are frozen: `weight`, `scales` and `biases` as in `QuantizedWeight`, and `bias`.

    Args:
        source: The layer, which is left unchanged.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.

    Example:
        >>> layer = ml.nn.QuantizedConv(ml.nn.SubmConv3d(64, 16), bits=8)
        >>> layer.weight.shape, layer.scales.shape
        ((27, 16, 16), (27, 1, 16))
    """

    # The float layer that a subclass stands for.
    _replaces: ClassVar[type | None] = None

    def __init__(self, source: Any, group_size: int | None = None, bits: int = 4) -> None:
        super().__init__()
        if not hasattr(source, "_convolve") or not issubclass(
            type(source), self._replaces or Layer
        ):
            wanted = self._replaces.__name__ if self._replaces else "convolution of mlx_lattice"
            raise TypeError(
                f"[{type(self).__name__}] source must be a {wanted} but is {type(source).__name__}."
            )
        self.in_channels, self.out_channels = source.in_channels, source.out_channels
        self.groups, self.spec = source.groups, source.spec
        self._hold(source, group_size, bits, f"dense_{len(self.spec.size) + 2}d")
        # All of the source but its parameters. Module's own setattr would make this one of ours.
        object.__setattr__(self, "_source", (type(source), dict(vars(source))))

    @classmethod
    def from_conv(cls, source: Any, group_size: int | None = None, bits: int = 4) -> Self:
        """Quantize a convolution layer.

        Args:
            source: A layer of the matching kind, which is left unchanged.
            group_size: As in `quantize_weight`.
            bits: 4 or 8.

        Returns:
            A layer of this class, with frozen parameters.
        """
        layer = cls.__new__(cls)
        QuantizedConv.__init__(layer, source, group_size, bits)
        return layer

    def _float_layer(self) -> Any:
        """A layer like the source, around the present parameters."""
        kind, attributes = self._source
        layer = Module.__new__(kind)
        vars(layer).update(attributes, _training=self.training)
        size = self.spec.size
        layer["weight"] = unchecked_weight(
            self.weight, self.scales, self.biases, self.group_size, self.bits,
            self.in_channels // self.groups, self.out_channels, size, f"dense_{len(size) + 2}d",
        )  # fmt: skip
        if "bias" in self:
            layer["bias"] = self.bias
        return layer

    def __call__(self, x: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        """Apply the convolution with the packed weight.

        Args:
            x: A tensor with `in_channels` channels.
            *args: The other arguments of the original layer's call, such as `coordinates`.
            **kwargs: The same, by name.

        Returns:
            A tensor with `out_channels` channels, on the rows that the original layer gives.
        """
        result: SparseTensor = self._float_layer()(x, *args, **kwargs)
        return result

    def _extra_repr(self) -> str:
        return f"{self._float_layer()!r}, group_size={self.group_size}, bits={self.bits}"


def quantize_convolution(source: Any, group_size: int | None, bits: int) -> QuantizedConv:
    """In the class of its own, if this kind of convolution has one."""
    named = (cls for cls in QuantizedConv.__subclasses__() if cls._replaces is type(source))
    return next(named, QuantizedConv).from_conv(source, group_size, bits)


class QuantizedLinear(_Quantized):
    """`Linear` with a packed weight. It takes arrays too.

    It has the frozen parameters of `mlx.nn.QuantizedLinear`. Any `input_dims` will do: the weight
    is padded to a multiple of `group_size`.

    Args:
        input_dims: The channels of the input.
        output_dims: The channels of the output.
        bias: Whether there is a bias.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.
        mode: Only "affine" is supported.

    Example:
        >>> layer = ml.nn.QuantizedLinear(40, 3)
        >>> layer.weight.shape, layer(mx.ones((5, 40))).shape
        ((3, 8), (5, 3))
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int = 4,
        mode: str = "affine",
    ) -> None:
        super().__init__()
        self._hold_linear(linear.Linear(input_dims, output_dims, bias), group_size, bits, mode)

    @classmethod
    def from_linear(
        cls, linear: Any, group_size: int | None = None, bits: int = 4, mode: str = "affine"
    ) -> Self:
        """Quantize a linear layer.

        Args:
            linear: A `Linear` of this package or of `mlx.nn`, which is left unchanged.
            group_size: As in `quantize_weight`.
            bits: 4 or 8.
            mode: Only "affine" is supported.

        Returns:
            A layer of this class, with frozen parameters.
        """
        layer = cls.__new__(cls)
        Layer.__init__(layer)
        layer._hold_linear(linear, group_size, bits, mode)
        return layer

    def _hold_linear(self, source: Any, group_size: int | None, bits: int, mode: str) -> None:
        check_mode("QuantizedLinear", mode)
        if not isinstance(source, linear.Linear):
            found = type(source).__name__
            raise TypeError(f"[QuantizedLinear] linear must be a Linear but is {found}.")
        self._hold(source, group_size, bits, "linear")
        self.output_dims, self.input_dims = source.weight.shape

    def __call__(self, x: Any) -> Any:
        """Apply the linear layer with the packed weight.

        Args:
            x: A tensor with `input_dims` channels, or an array of shape ``(..., input_dims)``.

        Returns:
            A tensor on the coordinates of `x`, or an array, with `output_dims` channels.
        """
        weight = unchecked_weight(
            self.weight[None], self.scales[None], self.biases[None], self.group_size, self.bits,
            self.input_dims, self.output_dims, (1, 1, 1), "linear",
        )  # fmt: skip
        if isinstance(x, SparseTensor):
            return ops.linear(x, weight, self.get("bias"))
        if not isinstance(x, mx.array) or x.shape[-1:] != (self.input_dims,):
            found = getattr(x, "shape", type(x).__name__)
            raise ValueError(
                f"[QuantizedLinear] x must be a SparseTensor or an array of shape "
                f"(..., {self.input_dims}) but is {found}."
            )
        y = ops.linear_features(x.reshape(-1, self.input_dims), weight, self.get("bias"))
        return y.reshape(*x.shape[:-1], self.output_dims)

    def _extra_repr(self) -> str:
        packing = f"group_size={self.group_size}, bits={self.bits}"
        return f"{self.input_dims}, {self.output_dims}, bias={'bias' in self}, {packing}"
