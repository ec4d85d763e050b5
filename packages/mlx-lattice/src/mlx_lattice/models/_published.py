"""What the ports of published networks share. Their attributes have the originals' names."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, cast

from mlx.nn.layers.containers import Sequential

from mlx_sparse_kernels.arguments import as_size

from .. import nn
from ..core._tensor import SparseTensor, layout_of
from ..nn._base import Layer

Stages = Iterator[tuple[str, SparseTensor]]


class Backbone(Layer):
    """A network whose result is its last stage."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = self._size("the number of input channels", in_channels)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Run the network.

        Args:
            x: A 3D tensor with the model's number of input channels.

        Returns:
            The output of the last stage.
        """
        # Only the last is kept, so that evaluation frees the others as it goes.
        return deque(self._stages(self._checked(x)), maxlen=1)[0][1]

    def stages(self, x: SparseTensor) -> dict[str, SparseTensor]:
        """Run the network, and keep the output of each stage.

        Args:
            x: The input of a call.

        Returns:
            The outputs in order, under the names of the original's modules.

        Example:
            >>> model = ml.models.SpUNet(1, 2, channels=(4, 4), layers=(1, 1))
            >>> list(model.stages(ml.SparseTensor([[0, 0, 0, 0]], [[1.0]])))
            ['conv_input', 'enc.0', 'dec.0', 'final']
        """
        return dict(self._stages(self._checked(x)))

    def _checked(self, x: SparseTensor) -> SparseTensor:
        layout_of(x, name := type(self).__name__).map.require_axes(3, name)
        if x.channels != self.in_channels:
            raise ValueError(
                f"[{name}] x must have {self.in_channels} channels but has {x.channels}."
            )
        return x

    def _stages(self, x: SparseTensor) -> Stages:
        raise NotImplementedError

    def _size(self, name: str, value: Any, least: int = 1) -> int:
        return as_size(value, type(self).__name__, name, least=least, strict=True)

    def _sizes(self, name: str, values: Sequence[int], count: int, least: int = 1) -> list[int]:
        if not hasattr(values, "__len__") or len(values) != count:
            raise ValueError(
                f"[{type(self).__name__}] {name} must list {count} integers but is {values!r}."
            )
        return [self._size(name, value, least) for value in values]


class Named(Layer):
    """Layers under given names. A call runs them in turn."""

    def __init__(self, **layers: Any) -> None:
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        for layer in self.values():
            x = layer(x)
        return x


def batch_norm(channels: int, norm: type[nn.BatchNorm]) -> nn.BatchNorm:
    return norm(channels, eps=1e-3, momentum=0.01)


class ConvNormReLU(Sequential):
    """A convolution, and then its normalization and a ReLU in one pass."""

    def __init__(self, conv: Any, norm: type[nn.BatchNorm]) -> None:
        layers = conv, batch_norm(conv.out_channels, norm)
        super().__init__(*layers)  # type: ignore[no-untyped-call]

    def __call__(self, x: SparseTensor, **keywords: Any) -> SparseTensor:
        conv, norm = self.layers
        return cast(SparseTensor, norm(conv(x, **keywords), relu=True))
