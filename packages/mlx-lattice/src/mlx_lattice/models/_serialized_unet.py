"""The U-Net of transformer blocks that Point Transformer V3 and Sonata both are."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlx_sparse_kernels.arguments import require_choice

from .. import ops
from ..core._curves import ORDERS, depth_of
from ..core._segments import Indices, rows_of
from ..core._tensor import SparseTensor, layout_of
from ..core._tensor_layout import TensorLayout
from ._published import Backbone, Named, Stages
from ._serialized_blocks import (
    Block,
    BlockOptions,
    Parents,
    Patches,
    Pooling,
    Unpooling,
    level_patches,
)


class Levels(NamedTuple):
    """The sizes of the encoder or of the decoder, each listed from the finest level."""

    depths: Sequence[int]
    channels: Sequence[int]
    num_head: Sequence[int]
    patch_size: Sequence[int]


class _Skip(NamedTuple):
    """An encoder's level that has a coarser one."""

    x: SparseTensor
    patches: Patches
    parents: Parents


def _run_blocks(stage: Named, x: SparseTensor, patches: Patches, cpe_input: Any) -> SparseTensor:
    blocks = (layer for layer in stage.values() if isinstance(layer, Block))
    for i, block in enumerate(blocks):
        x = block(x, patches(i), None if i else cpe_input)
    return x


class SerializedUNet(Backbone):
    """A subclass gives the embedding, the curve's depth at each level, and the decoder's quirk."""

    embedding: Named
    #: Whether the first convolution of a decoder stage reads the skip without its parent.
    _cpe_reads_skip: bool

    def _refuse(self, **unsupported: tuple[Any, Any]) -> None:
        """Each keyword comes with the value given, and the only one that we have."""
        for name, (given, only) in unsupported.items():
            if given != only:
                raise NotImplementedError(
                    f"[{type(self).__name__}] {name}={given!r} is not supported, only {only!r}."
                )

    def _levels(self, side: str, given: Levels, count: int) -> Levels:
        return Levels(
            *(
                self._sizes(f"{side}_{name}", sizes, count, least=0 if name == "depths" else 1)
                for name, sizes in given._asdict().items()
            )
        )

    def _build(
        self,
        order: str | Sequence[str],
        stride: Sequence[int],
        encoder: Levels,
        decoder: Levels | None,
        options: BlockOptions,
        drop_path: float,
        shuffle_orders: bool,
        norm: Callable[[int], Any],
    ) -> None:
        model, count = type(self).__name__, max(1, len(encoder.depths))
        self.order = (order,) if isinstance(order, str) else tuple(order)
        for name in self.order or [None]:
            require_choice(name, ORDERS, model, "order")
        for name, rate in ("drop_path", drop_path), ("proj_drop", options.proj_drop):
            if not 0 <= rate < 1:
                raise ValueError(f"[{model}] {name} must be at least 0 and below 1 but is {rate}.")
        encoder = self._levels("enc", encoder, count)
        decoder = decoder and self._levels("dec", decoder, count - 1)
        widths = [*encoder.channels, *(decoder.channels if decoder else ())]
        if not 1 <= options.mlp_ratio * min(widths) < math.inf:
            raise ValueError(f"[{model}] mlp_ratio {options.mlp_ratio} leaves no hidden channel.")
        self.stride = tuple(self._sizes("stride", stride, count - 1))
        self.shuffle_orders, self.enc_mode = bool(shuffle_orders), decoder is None

        def blocks(side: Levels, s: int, step: int) -> dict[str, Block]:
            rates = np.linspace(0, drop_path, sum(side.depths))[sum(side.depths[:s]) :]
            return {
                f"block{i}": Block(model, side.channels[s], side.num_head[s], rate, options)
                for i, rate in enumerate(rates[: side.depths[s]][::step].tolist())
            }

        self.enc, patch_sizes = Named(), list(encoder.patch_size)
        for s, width in enumerate(encoder.channels):
            down = {"down": Pooling(encoder.channels[s - 1], width, norm)} if s else {}
            self.enc[f"enc{s}"] = Named(**down, **blocks(encoder, s, 1))
        self._point_channels = sum(encoder.channels)
        if decoder is not None:
            widths, self.dec = [*decoder.channels, encoder.channels[-1]], Named()
            self._point_channels = widths[0]
            for s in reversed(range(count - 1)):
                up = Unpooling(widths[s + 1], encoder.channels[s], widths[s], norm)
                self.dec[f"dec{s}"] = Named(up=up, **blocks(decoder, s, -1))
                # The first block to run on a level fixes its patches.
                patch_sizes[s] = (encoder if encoder.depths[s] else decoder).patch_size[s]
        self._patch_sizes = tuple(patch_sizes)

    def _depth(self, layout: TensorLayout, margin: int = 1) -> Indices:
        coords, is_active = rows_of(layout.map)
        return depth_of(coords[:, 1:], is_active, margin)

    def _first_depth(self, layout: TensorLayout) -> Indices:
        return self._depth(layout)

    def _coarsen(self, fine: TensorLayout, stride: int, depth: Indices) -> tuple[Parents, Indices]:
        """The next level, and the depth of its curves."""
        parents = Parents.of(fine, stride)
        return parents, self._depth(parents.layout)

    def _encode(self, x: SparseTensor) -> tuple[dict[str, SparseTensor], list[_Skip]]:
        """The stages of the encoder, and what leads back from the last."""
        model, shuffle = type(self).__name__, self.training and self.shuffle_orders
        depth, skips = self._first_depth(layout_of(x)), []
        stages = {"embedding": (x := ops.gelu(self.embedding.stem(x)))}
        for s, size in enumerate(self._patch_sizes):
            patches = level_patches(model, x, self.order, depth, size, shuffle)
            stages[f"enc.enc{s}"] = x = _run_blocks(self.enc[f"enc{s}"], x, patches, None)
            if s < len(self.stride):
                parents, depth = self._coarsen(layout_of(x), self.stride[s], depth)
                skips.append(_Skip(x, patches, parents))
                x = self.enc[f"enc{s + 1}"].down(x, parents)
        return stages, skips

    def _stages(self, x: SparseTensor) -> Stages:
        stages, skips = self._encode(x)
        yield from stages.items()
        *_, x = stages.values()
        for s, skip in reversed(list(enumerate([] if self.enc_mode else skips))):
            stage = self.dec[f"dec{s}"]
            x, own = stage.up(x, skip.x, skip.parents)
            x = _run_blocks(stage, x, skip.patches, own if self._cpe_reads_skip else None)
            yield f"dec.dec{s}", x

    def _point_features(self, x: SparseTensor) -> SparseTensor:
        """Features on the input's rows. Without a decoder, each row's and its ancestors'."""
        if not self.enc_mode:
            return self(x)
        stages, skips = self._encode(self._checked(x))
        *_, x = stages.values()
        for skip in reversed(skips):
            x = ops.cat([skip.x, skip.parents.features(x, skip.x)])
        return x
