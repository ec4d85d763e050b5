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
        stock = super().__call__  # type: ignore[misc]
        return ops.map_features(x, stock) if isinstance(x, SparseTensor) else stock(x)


class _Activation:
    def __call__(self: Any, x: Any) -> Any:
        if isinstance(x, SparseTensor):
            return ops.map_features(x, lambda feats: _Activation.__call__(self, feats))
        if isinstance(x, mx.array) and x.dtype != mx.complex64:
            return self._kernel(x)
        return super().__call__(x)  # type: ignore[misc]


class _ChannelNorm:
    def __call__(self: Any, x: Any) -> Any:
        if not isinstance(x, SparseTensor):
            return super().__call__(x)  # type: ignore[misc]
        kind = "layer_norm" if isinstance(self, LayerNorm) else "rms_norm"
        return normalize_rows(kind, x, self.get("weight"), self.get("bias"), self.eps)


class Linear(linear.Linear):
    """`ops.linear` with the arguments and parameters of `mlx.nn.Linear`. It takes arrays too."""

    def __call__(self, x: Any) -> Any:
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
        """Return this layer with a packed weight, of 4 bits by default, for `mlx.nn.quantize`.

        Args:
            group_size: As in `quantize_weight`.
            bits: 4 or 8.
            mode: Only "affine".
            quantize_input: Only False.

        Returns:
            A new, frozen layer.
        """
        check_mode("Linear", mode, quantize_input)
        if type(self).__call__ is not Linear.__call__:
            raise refuse_subclass(self, "its __call__")
        return QuantizedLinear.from_linear(self, group_size, 4 if bits is None else bits)


class ReLU(activations.ReLU):
    """`ops.relu` as a layer. It takes arrays too."""

    def __call__(self, x: Any) -> Any:
        return ops.relu(x) if isinstance(x, SparseTensor) else ops.activation(x, kind="relu")


class BatchNorm(normalization.BatchNorm):
    """`mlx.nn.BatchNorm` over the active rows. It takes arrays too.

    The running statistics are updated only for a batch of at least two rows.
    """

    def __call__(self, x: Any, *, residual: SparseTensor | None = None, relu: bool = False) -> Any:
        """Normalize; in the same pass, add a `residual` on x's key and then apply a `relu`."""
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
    """`ops.instance_norm` with the arguments and parameters of `mlx.nn.InstanceNorm`."""

    def __call__(self, x: Any) -> Any:
        if isinstance(x, SparseTensor):
            return ops.instance_norm(
                x, weight=self.get("weight"), bias=self.get("bias"), eps=self.eps
            )
        return super().__call__(x)


class LayerNorm(_ChannelNorm, normalization.LayerNorm):
    """`mlx.nn.LayerNorm` on each row."""

    def __call__(self, x: Any) -> Any:
        operands = x, self.get("weight"), self.get("bias"), self.eps
        if has_layer_norm_kernel(*operands):
            return kernels.layer_norm(*operands)
        return super().__call__(x)


class RMSNorm(_ChannelNorm, normalization.RMSNorm):
    """`mlx.nn.RMSNorm` on each row."""


class Dropout(_OnRows, dropout.Dropout):
    """`mlx.nn.Dropout` on each row."""


class LeakyReLU(_OnRows, activations.LeakyReLU):
    """`mlx.nn.LeakyReLU` on each row."""


class GELU(_Activation, activations.GELU):
    """`mlx.nn.GELU` on each row."""

    def _kernel(self, x: mx.array) -> mx.array:
        return kernels.gelu(x, approximate=self._approx)


class SiLU(_Activation, activations.SiLU):
    """`mlx.nn.SiLU` on each row."""

    _kernel = staticmethod(kernels.silu)


class Sigmoid(_Activation, activations.Sigmoid):
    """`mlx.nn.Sigmoid` on each row."""

    _kernel = staticmethod(kernels.sigmoid)


class Softmax(_Activation, activations.Softmax):
    """Compute the softmax of each row's channels. It takes arrays too.

    Example:
        >>> ml.nn.Softmax()(mx.zeros((1, 2))).tolist()
        [[0.5, 0.5]]
    """

    _kernel = staticmethod(kernels.softmax)


class Tanh(_OnRows, activations.Tanh):
    """`mlx.nn.Tanh` on each row."""


class Softplus(_OnRows, activations.Softplus):
    """`mlx.nn.Softplus` on each row."""
