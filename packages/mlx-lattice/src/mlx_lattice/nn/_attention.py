"""Multi-head attention layers, with their projections."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_size, require_choice, widen

from .. import ops
from ..core._arguments import as_array
from ..core._curves import ORDERS
from ..core._gather import scale_and_shift
from ..core._geometry import IntOrSizes
from ..core._row_groups import PATCH_CONVENTIONS
from ..core._tensor import SparseTensor
from ..ops._attention import head_width
from ._base import Configured, Layer
from ._features import Linear
from ._quantized_base import QuantizedLinear


class _HeadNorm(Layer):
    """Scales each head to length sqrt(dim), and then by a learned (heads, dim) weight."""

    def __init__(self, heads: int, dim: int) -> None:
        super().__init__()
        self.weight = mx.ones((heads, dim))

    def __call__(self, x: Any) -> Any:
        if isinstance(x, SparseTensor):
            return ops.map_features(x, self)
        heads = widen(x).reshape(*x.shape[:-1], *self.weight.shape)
        squares = mx.maximum(heads.square().mean(axis=-1, keepdims=True), 1e-24)
        unit = (heads * mx.rsqrt(squares)).reshape(x.shape)
        return scale_and_shift(unit, self.weight.flatten(), None).astype(x.dtype)


class _Attention(Configured):
    def __init__(self, channels: int, num_heads: int, qk_norm: bool, **options: Any) -> None:
        super().__init__(num_heads=num_heads, **options)
        name = type(self).__name__
        dim = head_width(name, as_size(channels, name, "channels", strict=True), num_heads)
        if qk_norm:
            self.q_norm, self.k_norm = _HeadNorm(num_heads, dim), _HeadNorm(num_heads, dim)
        self.proj = Linear(channels, channels)

    def _normalized(self, q: Any, k: Any) -> tuple[Any, Any]:
        return (self.q_norm(q), self.k_norm(k)) if "q_norm" in self else (q, k)


class _SelfAttention(_Attention):
    def __init__(
        self, channels: int, num_heads: int, bias: bool, qk_norm: bool, rotary: bool, **options: Any
    ) -> None:
        super().__init__(channels, num_heads, qk_norm, **options)
        self.qkv, self.rotary = Linear(channels, 3 * channels, bias), rotary

    def _attend(self, op: Callable[..., SparseTensor], x: SparseTensor) -> SparseTensor:
        qkv = self.qkv(x)
        if self.rotary or "q_norm" in self:
            q, k, v = (x.replace(feats=part) for part in mx.split(qkv.feats, 3, axis=1))
            q, k = self._normalized(q, k)
            if self.rotary:
                q, k = (ops.rotary_embedding(part, self._options["num_heads"]) for part in (q, k))
            qkv = q, k, v
        result: SparseTensor = self.proj(op(qkv, **self._options))
        return result


class PatchAttention(_SelfAttention):
    """Apply multi-head self-attention within patches along a curve, as Point Transformer V3 does.

    It is `ops.patch_attention` with projections before and after.

    Args:
        channels: The channels of the input and the output.
        num_heads: The number of heads, which divides the channels.
        patch_size: The number of rows that each row attends to.
        order, depth, convention, shift, sequence_shift, scale: As in `ops.patch_attention`.
        qkv_bias: Whether the first projection has a bias.
        qk_norm: Scale each head of the queries and keys to length ``sqrt(dim)``, times the learned
            ``(num_heads, dim)`` arrays `q_norm.weight` and `k_norm.weight`.
        rotary: Then apply `ops.rotary_embedding` to them.

    Attributes:
        qkv: The `Linear` to 3 * channels, laid out as ``(3, num_heads, dim)``.
        proj: The `Linear` of the result.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(9)], mx.ones((9, 8)))
        >>> ml.nn.PatchAttention(8, 2, patch_size=4, order="hilbert")(x).shape
        (9, 8)
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        *,
        patch_size: int = 1024,
        order: str = "z",
        depth: int | None = None,
        convention: str = "pointcept",
        shift: IntOrSizes = 0,
        sequence_shift: int = 0,
        scale: float | None = None,
        qkv_bias: bool = True,
        qk_norm: bool = False,
        rotary: bool = False,
    ) -> None:
        require_choice(order, ORDERS, "PatchAttention", "order")
        require_choice(convention, PATCH_CONVENTIONS, "PatchAttention", "convention")
        super().__init__(
            channels, num_heads, qkv_bias, qk_norm, rotary,
            patch_size=patch_size, order=order, depth=depth, convention=convention, shift=shift,
            sequence_shift=sequence_shift, scale=scale,
        )  # fmt: skip

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Project the rows, attend, and project the result.

        Args:
            x: A tensor with the layer's number of channels.

        Returns:
            A tensor with the coordinates and the shape of `x`.
        """
        return self._attend(ops.patch_attention, x)


class WindowAttention(_SelfAttention):
    """Apply multi-head self-attention within windows of the grid, as a Swin transformer does.

    It is `ops.window_attention` with the projections of `PatchAttention`.

    Args:
        channels: The channels of the input and the output.
        num_heads: The number of heads, which divides the channels.
        window_size: The cells of a window along each axis.
        shift: Is added to the coordinates first. Pass half a window in every second block.
        scale: Multiplies the scores; by default ``1 / sqrt(dim)``.
        qkv_bias, qk_norm, rotary: As in `PatchAttention`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(9)], mx.ones((9, 8)))
        >>> ml.nn.WindowAttention(8, 2, window_size=4, shift=2)(x).shape
        (9, 8)
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        *,
        window_size: IntOrSizes = 8,
        shift: IntOrSizes = 0,
        scale: float | None = None,
        qkv_bias: bool = True,
        qk_norm: bool = False,
        rotary: bool = False,
    ) -> None:
        options = {"window_size": window_size, "shift": shift, "scale": scale}
        super().__init__(channels, num_heads, qkv_bias, qk_norm, rotary, **options)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Project the rows, attend, and project the result.

        Args:
            x: A tensor with the layer's number of channels.

        Returns:
            A tensor with the coordinates and the shape of `x`.
        """
        return self._attend(ops.window_attention, x)


class GlobalAttention(_SelfAttention):
    """Apply multi-head self-attention among all rows of each batch element.

    It is `ops.global_attention` with the projections of `PatchAttention`.

    Args:
        channels: The channels of the input and the output.
        num_heads: The number of heads, which divides the channels.
        scale: Multiplies the scores; by default ``1 / sqrt(dim)``.
        qkv_bias, qk_norm, rotary: As in `PatchAttention`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(9)], mx.ones((9, 12)))
        >>> ml.nn.GlobalAttention(12, 2, qk_norm=True, rotary=True)(x).shape
        (9, 12)
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        *,
        scale: float | None = None,
        qkv_bias: bool = True,
        qk_norm: bool = False,
        rotary: bool = False,
    ) -> None:
        super().__init__(channels, num_heads, qkv_bias, qk_norm, rotary, scale=scale)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Project the rows, attend, and project the result.

        Args:
            x: A tensor with the layer's number of channels.

        Returns:
            A tensor with the coordinates and the shape of `x`.
        """
        return self._attend(ops.global_attention, x)


class CrossAttention(_Attention):
    """`ops.cross_attention` from a tensor to a dense (batches, length, context_channels) context.

    Args:
        channels: The channels of the input and the output.
        num_heads: The number of heads, which divides the channels.
        context_channels: The channels of the context; by default `channels`.
        scale, qkv_bias, qk_norm: As in `PatchAttention`.

    Attributes:
        q: The `Linear` of the tensor.
        kv: The `Linear` of the context, laid out as (2, num_heads, dim).
        proj: The `Linear` of the result.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(9)], mx.ones((9, 8)))
        >>> ml.nn.CrossAttention(8, 2, context_channels=5)(x, mx.ones((1, 77, 5))).shape
        (9, 8)
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        *,
        context_channels: int | None = None,
        scale: float | None = None,
        qkv_bias: bool = True,
        qk_norm: bool = False,
    ) -> None:
        super().__init__(channels, num_heads, qk_norm, scale=scale)
        self.q = Linear(channels, channels, qkv_bias)
        self.kv = Linear(context_channels or channels, 2 * channels, qkv_bias)

    def __call__(self, x: SparseTensor, context: mx.array) -> SparseTensor:
        """Let each row attend to the context of its batch element.

        Args:
            x: A tensor with the layer's number of channels.
            context: An array of shape ``(batch_size, length, context_channels)``.

        Returns:
            A tensor with the coordinates and the shape of `x`.
        """
        packed = isinstance(self.kv, QuantizedLinear)
        shape = "batches", "length", self.kv.input_dims if packed else self.kv.weight.shape[1]
        tokens = as_array(context, shape, "CrossAttention", "context")
        rows = tokens.flatten(0, 1)
        kv = (
            self.kv(rows)
            if packed
            else ops.linear_features(rows, self.kv.weight, self.kv.get("bias"))
        )
        k, v = mx.split(kv.reshape(*tokens.shape[:2], kv.shape[1]), 2, axis=2)
        result: SparseTensor = self.proj(
            ops.cross_attention(*self._normalized(self.q(x), k), v, **self._options)
        )
        return result
