"""The layers of Point Transformer V3 and Sonata."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import mlx.core as mx
from mlx.nn.layers.containers import Sequential

import mlx_sparse_kernels as kernels

from .. import nn, ops
from ..core._curves import sort_along_curve
from ..core._gather import gather, reduce_rows
from ..core._geometry import as_triple
from ..core._hierarchy import parent_layout, parent_plan
from ..core._row_groups import RowGroups, cut_into_patches, patch_groups
from ..core._segments import Indices, as_int32, as_readable, rows_of
from ..core._tensor import SparseTensor, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout
from ..nn._base import Layer
from ..ops._attention import attend, head_width

#: The patches of a level, for the number of a block.
Patches = Callable[[int], RowGroups]


def level_patches(
    model: str, x: SparseTensor, orders: Sequence[str], depth: Indices, size: int, shuffle: bool
) -> Patches:
    """Block i uses order i, modulo their number and after any shuffling."""
    map, batches = layout_of(x).map, layout_of(x).batches(model)
    choices = as_readable(mx.random.permutation(len(orders))) if shuffle else range(len(orders))
    if not (map.traced or isinstance(choices, mx.array)):
        return lambda block: patch_groups(
            model, map, batches, size, orders[choices[block % len(orders)]], depth
        )

    @cache
    def along(order: str) -> tuple[Indices, mx.array | None]:
        return sort_along_curve(model, *rows_of(map), order, depth)

    @cache
    def traced(slot: int) -> RowGroups:
        if isinstance(choices, mx.array):
            every = mx.stack([as_int32(along(order)[0]) for order in orders])
            rows, valid = mx.take(every, choices[slot], axis=0), along(orders[0])[1]
        else:
            rows, valid = along(orders[choices[slot]])
        return cut_into_patches(map, batches, rows, valid, size)

    return lambda block: traced(block % len(orders))


class BlockOptions(NamedTuple):
    mlp_ratio: float
    qkv_bias: bool
    qk_scale: float | None
    proj_drop: float
    pre_norm: bool
    layer_scale: float | None = None


class _Attention(Layer):
    def __init__(self, model: str, channels: int, heads: int, options: BlockOptions) -> None:
        super().__init__()
        head_width(model, channels, heads)
        self.num_heads, self.scale, self.drop = heads, options.qk_scale or None, options.proj_drop
        self.qkv = nn.Linear(channels, 3 * channels, options.qkv_bias)
        self.proj = nn.Linear(channels, channels)

    def __call__(self, x: SparseTensor, groups: RowGroups) -> SparseTensor:
        y = attend("patch_attention", self.qkv(x), groups, self.num_heads, self.scale)
        return ops.dropout(self.proj(y), p=self.drop, training=self.training)


class _MLP(Layer):
    def __init__(self, channels: int, options: BlockOptions) -> None:
        super().__init__()
        hidden, self.drop = int(channels * options.mlp_ratio), options.proj_drop
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        x = ops.dropout(ops.gelu(self.fc1(x)), p=self.drop, training=self.training)
        return ops.dropout(self.fc2(x), p=self.drop, training=self.training)


class _LayerScale(Layer):
    def __init__(self, channels: int, initial: float) -> None:
        super().__init__()
        self.gamma = mx.full(channels, float(initial))

    def __call__(self, x: SparseTensor) -> SparseTensor:
        layout = layout_of(x)
        scaled = kernels.channel_affine(x.feats, self.gamma, active_rows=layout.map.padding_start)
        return make_tensor(layout, scaled)


class Block(Layer):
    """A convolution that encodes position, patch attention and an MLP, each added to its input."""

    def __init__(
        self, model: str, channels: int, heads: int, drop_path: float, options: BlockOptions
    ) -> None:
        super().__init__()
        self.drop_path, self.pre_norm = drop_path, options.pre_norm
        self.cpe = Sequential(
            nn.SubmConv3d(channels, channels), nn.Linear(channels, channels), nn.LayerNorm(channels)
        )
        self.norm1, self.norm2 = (Sequential(nn.LayerNorm(channels)) for _ in range(2))
        self.attn = _Attention(model, channels, heads, options)
        self.mlp = Sequential(_MLP(channels, options))
        if (initial := options.layer_scale) is not None:
            self.ls1, self.ls2 = (Sequential(_LayerScale(channels, initial)) for _ in range(2))

    def __call__(
        self, x: SparseTensor, groups: RowGroups, cpe_input: SparseTensor | None = None
    ) -> SparseTensor:
        x = x + self.cpe(x if cpe_input is None else cpe_input)
        x = self._residual(x, self.norm1, lambda y: self.attn(y, groups), self.get("ls1"))
        return self._residual(x, self.norm2, self.mlp, self.get("ls2"))

    def _residual(self, x: SparseTensor, norm: Any, branch: Any, scale: Any) -> SparseTensor:
        y = branch(norm(x) if self.pre_norm else x)
        y = y if scale is None else scale(y)
        if self.training and self.drop_path:
            # As in the original, each row is dropped on its own, and not each cloud.
            keep = 1 - self.drop_path
            factors = mx.random.bernoulli(keep, (y.capacity, 1)) * (1 / keep)
            y = y.replace(feats=y.feats * factors.astype(y.dtype))
        return cast(SparseTensor, x + y if self.pre_norm else norm(x + y))


class Parents(NamedTuple):
    """The rows of a coarser level, and the plan that gathers each finer row's parent."""

    layout: TensorLayout
    plan: kernels.Pattern

    @classmethod
    def of(cls, fine: TensorLayout, stride: int) -> "Parents":
        factor = as_triple(stride, "max_pool3d", "stride")
        coarse = parent_layout("max_pool3d", fine, factor)
        return cls(coarse, parent_plan(fine.map, coarse.map, factor))

    def features(self, coarse: SparseTensor, fine: SparseTensor) -> SparseTensor:
        """The features of each fine row's parent, on the fine key."""
        return make_tensor(layout_of(fine), gather(self.plan, coarse.feats))


class Pooling(Layer):
    """A projection, the maximum over each cell, a normalization and a GELU."""

    def __init__(self, in_channels: int, channels: int, norm: Callable[[int], Any]) -> None:
        super().__init__()
        self.proj, self.norm = nn.Linear(in_channels, channels), Sequential(norm(channels))

    def __call__(self, x: SparseTensor, parents: Parents) -> SparseTensor:
        maxima = reduce_rows(parents.plan.T, self.proj(x).feats, "max")
        return ops.gelu(self.norm(make_tensor(parents.layout, maxima)))


class Unpooling(Layer):
    """Projects a coarse level and the encoder's level above it to one width."""

    def __init__(
        self, in_channels: int, skip_channels: int, channels: int, norm: Callable[[int], Any]
    ) -> None:
        super().__init__()
        self.proj, self.proj_skip = (
            Sequential(nn.Linear(size, channels), norm(channels), ops.gelu)
            for size in (in_channels, skip_channels)
        )

    def __call__(
        self, x: SparseTensor, skip: SparseTensor, parents: Parents
    ) -> tuple[SparseTensor, SparseTensor]:
        """The sum of each row's projection and its parent's, and the row's own."""
        own = self.proj_skip(skip)
        return own + parents.features(self.proj(x), own), own
