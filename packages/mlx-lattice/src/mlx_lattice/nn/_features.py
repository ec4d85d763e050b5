"""MLX's own layers, with their arguments and parameters, on the rows of a tensor.

They take plain arrays too, so that one `Sequential` can go on after a global pool.
"""

from numbers import Real
from typing import Any

import mlx.core as mx
from mlx.nn.layers import activations, dropout, linear, normalization

import mlx_sparse_kernels as kernels

from .. import ops
from ..core._tensor import SparseTensor
from ..ops._normalization import (
    Statistics,
    batch_statistics,
    has_layer_norm_kernel,
    normalize,
    normalize_batch,
    normalize_rows,
)
from ._quantized_base import QuantizedLinear, check_mode, refuse_subclass


class _OnRows:
    def __call__(self, x: Any) -> Any:
        """Apply the layer to each row.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        stock = super().__call__  # type: ignore[misc]
        return ops.map_features(x, stock) if isinstance(x, SparseTensor) else stock(x)


class _Activation:
    def __call__(self: Any, x: Any) -> Any:
        """Apply the layer to each row.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if isinstance(x, SparseTensor):
            return ops.map_features(x, lambda feats: _Activation.__call__(self, feats))
        if isinstance(x, mx.array) and x.dtype != mx.complex64:
            return self._kernel(x)
        return super().__call__(x)  # type: ignore[misc]


class _ChannelNorm:
    def __call__(self: Any, x: Any) -> Any:
        """Apply the layer to each row.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if not isinstance(x, SparseTensor):
            return super().__call__(x)  # type: ignore[misc]
        kind = "layer_norm" if isinstance(self, LayerNorm) else "rms_norm"
        return normalize_rows(kind, x, self.get("weight"), self.get("bias"), self.eps)


class Linear(linear.Linear):
    """Apply a linear layer to each row of a tensor, or to an array.

    It is a subclass of `mlx.nn.Linear`, with the same parameters.

    Args:
        input_dims: The channels of the input.
        output_dims: The channels of the output.
        bias: Whether there is a bias.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.nn.Linear(1, 16)(x).shape
        (2, 16)
    """

    def __call__(self, x: Any) -> Any:
        """Compute ``x @ weight.T + bias``.

        Args:
            x: A tensor with `input_dims` channels, or an array of shape ``(..., input_dims)``.

        Returns:
            A tensor on the coordinates of `x`, or an array, with `output_dims` channels.
        """
        if isinstance(x, SparseTensor):
            return ops.linear(x, self.weight, self.get("bias"))
        return super().__call__(x)

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedLinear:
        """Make a copy of this layer with a quantized weight, as `mlx.nn.quantize` asks for.

        Args:
            group_size: The input channels that share a scale and an offset, as in
                `quantize_weight`.
            bits: The bits of a weight, 4 or 8; by default 4.
            mode: Only "affine" is supported.
            quantize_input: Only False is supported.

        Returns:
            A `QuantizedLinear`.
        """
        check_mode("Linear", mode, quantize_input)
        if type(self).__call__ is not Linear.__call__:
            raise refuse_subclass(self, "its __call__")
        return QuantizedLinear.from_linear(self, group_size, 4 if bits is None else bits)


class ReLU(activations.ReLU):
    """Apply the rectified linear unit, ``max(x, 0)``, to a tensor or an array.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> ml.nn.ReLU()(x).feats.tolist()
        [[0.0, 0.0, 2.0]]
    """

    def __call__(self, x: Any) -> Any:
        """Apply the layer to each row.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        return ops.relu(x) if isinstance(x, SparseTensor) else ops.activation(x, kind="relu")


class BatchNorm(normalization.BatchNorm):
    """Apply batch normalization over the active rows of a tensor, or to an array.

    It is a subclass of `mlx.nn.BatchNorm`, with the same parameters. A tensor with fewer than two
    rows leaves the running statistics as they are.

    Args:
        num_features: The number of channels.
        eps: A positive number that is added to the variance.
        momentum: The weight of each batch in the running statistics.
        affine: Whether there are a weight and a bias.
        track_running_stats: Whether to keep running statistics, and use them in evaluation.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.nn.BatchNorm(1)(x, relu=True).feats.round(3).tolist()
        [[0.0], [1.0]]
    """

    def __call__(self, x: Any, *, residual: SparseTensor | None = None, relu: bool = False) -> Any:
        """Normalize, add a residual and apply a ReLU, all in one pass.

        Args:
            x: A tensor with `num_features` channels, or an array as for `mlx.nn.BatchNorm`.
            residual: A tensor with the coordinate key and the channels of `x`.
            relu: Whether to apply a ReLU last. This and `residual` need `x` to be a tensor.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if not isinstance(x, SparseTensor):
            if residual is not None or relu:
                raise TypeError("[BatchNorm] residual and relu need x to be a SparseTensor.")
            return super().__call__(x)
        if (channels := self.num_features) != x.channels:
            raise ValueError(f"[BatchNorm] x must have {channels} channels but has {x.channels}.")
        if self.track_running_stats and not self.training:
            statistics = Statistics(self.running_mean, None, self.running_var)
        elif self._is_local() and all(isinstance(v, Real) for v in (self.eps, self.momentum)):
            return self._fused(x, residual, relu)
        else:
            statistics, count = batch_statistics(x, self._total)
            if self.track_running_stats:
                self._update_running_stats(statistics, count)
        return normalize(
            x, statistics, self.get("weight"), self.get("bias"), self.eps, residual, relu
        )

    def _is_local(self) -> bool:
        """Whether `_total` adds nothing, so that the statistics are those of one tensor."""
        return type(self)._total is BatchNorm._total

    def _fused(self, x: SparseTensor, residual: SparseTensor | None, relu: bool) -> SparseTensor:
        names = ("running_mean", "running_var") if self.track_running_stats else ()
        y, *updated = normalize_batch(
            x, self.get("weight"), self.get("bias"), self.eps, residual, relu=relu,
            momentum=self.momentum, **{name: self[name] for name in names},
        )  # fmt: skip
        for name, value in zip(names, updated, strict=False):
            self[name] = value.astype(self[name].dtype)
        return y

    def _total(self, sums: mx.array) -> mx.array:
        """Turn this tensor's sums and row count into those of the whole batch."""
        return sums

    def _update_running_stats(self, statistics: Statistics, count: mx.array) -> None:
        assert statistics.offset is not None
        variance = statistics.variance * count / mx.maximum(count - 1, 1)
        batch = mx.stop_gradient(mx.stack([statistics.center + statistics.offset, variance]))
        running = mx.stack([self.running_mean, self.running_var])
        updated = running + (count > 1) * self.momentum * (batch - running)
        self.running_mean, self.running_var = updated.astype(running.dtype)


class InstanceNorm(normalization.InstanceNorm):
    """Normalize each channel over the rows of each batch element.

    It is a subclass of `mlx.nn.InstanceNorm`, with the same parameters.

    Args:
        dims: The number of channels.
        eps: A positive number that is added to the variance.
        affine: Whether there are a weight and a bias.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.nn.InstanceNorm(1)(x).feats.round(3).tolist()
        [[-1.0], [1.0], [0.0]]
    """

    def __call__(self, x: Any) -> Any:
        """Normalize each batch element with its own statistics.

        Args:
            x: A tensor with `dims` channels, or an array of shape ``(batch_size, ..., dims)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if isinstance(x, SparseTensor):
            return ops.instance_norm(
                x, weight=self.get("weight"), bias=self.get("bias"), eps=self.eps
            )
        return super().__call__(x)


class LayerNorm(_ChannelNorm, normalization.LayerNorm):
    """Normalize the channels of each row to mean 0 and variance 1.

    It is a subclass of `mlx.nn.LayerNorm`, with the same parameters.

    Args:
        dims: The number of channels.
        eps: A positive number that is added to the variance.
        affine: Whether there are learned parameters.
        bias: Whether they include a bias.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[10.0, 30.0]])
        >>> ml.nn.LayerNorm(2)(x).feats.round(3).tolist()
        [[-1.0, 1.0]]
    """

    def __call__(self, x: Any) -> Any:
        """Apply the layer to each row.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        operands = x, self.get("weight"), self.get("bias"), self.eps
        if has_layer_norm_kernel(*operands):
            return kernels.layer_norm(*operands)
        return super().__call__(x)


class RMSNorm(_ChannelNorm, normalization.RMSNorm):
    """Divide each row by the root mean square of its channels, and scale it by a weight.

    It is a subclass of `mlx.nn.RMSNorm`, with the same parameters.

    Args:
        dims: The number of channels.
        eps: A positive number that is added to the mean square.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[6.0, 0.0, 0.0, 0.0]])
        >>> ml.nn.RMSNorm(4)(x).feats.round(3).tolist()
        [[2.0, 0.0, 0.0, 0.0]]
    """


class Dropout(_OnRows, dropout.Dropout):
    """In training, zero features at random and scale the rest by ``1 / (1 - p)``.

    Args:
        p: The probability of a zero.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 100)))
        >>> sorted(set(ml.nn.Dropout(0.5)(x).feats[0].tolist()))
        [0.0, 2.0]
    """


class LeakyReLU(_OnRows, activations.LeakyReLU):
    """Apply the leaky rectified linear unit to a tensor or an array.

    Args:
        negative_slope: Multiplies the negative features.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> ml.nn.LeakyReLU(0.25)(x).feats.tolist()
        [[-0.5, 0.0, 2.0]]
    """


class GELU(_Activation, activations.GELU):
    """Apply the Gaussian error linear unit to a tensor or an array.

    Args:
        approx: "none", "precise", "tanh" or "fast", as `approximate` in `ops.gelu`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.nn.GELU()(x).feats[0].tolist()]
        [-0.05, 0.0, 1.95]
    """

    def _kernel(self, x: mx.array) -> mx.array:
        return kernels.gelu(x, approximate=self._approx)


class SiLU(_Activation, activations.SiLU):
    """Apply the sigmoid linear unit, ``x * sigmoid(x)``, to a tensor or an array.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.nn.SiLU()(x).feats[0].tolist()]
        [-0.24, 0.0, 1.76]
    """

    _kernel = staticmethod(kernels.silu)


class Sigmoid(_Activation, activations.Sigmoid):
    """Apply the logistic sigmoid, ``1 / (1 + exp(-x))``, to a tensor or an array.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.nn.Sigmoid()(x).feats[0].tolist()]
        [0.12, 0.5, 0.88]
    """

    _kernel = staticmethod(kernels.sigmoid)


class Softmax(_Activation, activations.Softmax):
    """Compute the softmax of each row's channels. It takes arrays too.

    Example:
        >>> ml.nn.Softmax()(mx.zeros((1, 2))).tolist()
        [[0.5, 0.5]]
    """

    _kernel = staticmethod(kernels.softmax)


class Tanh(_OnRows, activations.Tanh):
    """Apply the hyperbolic tangent to a tensor or an array.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.nn.Tanh()(x).feats[0].tolist()]
        [-0.96, 0.0, 0.96]
    """


class Softplus(_OnRows, activations.Softplus):
    """Apply the softplus function, ``log(1 + exp(x))``, to a tensor or an array.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.nn.Softplus()(x).feats[0].tolist()]
        [0.13, 0.69, 2.13]
    """
