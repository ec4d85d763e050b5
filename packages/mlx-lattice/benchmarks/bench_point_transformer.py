"""Point Transformer V3, against the same network with the same weights in PyTorch and spconv.

Both sides build their kernel maps, orders and patches on each call. All of the peer but spconv's
convolutions runs on every thread.
"""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import spconv.pytorch as spconv
import torch
from harness import Case, race
from mlx.utils import tree_flatten
from peers import spconv_mode, spconv_submanifold
from scans import point_transformer, scans
from torch.nn import functional

from mlx_lattice import SparseTensor, models

PATCH = 1024


def curve_codes(cells: torch.Tensor, order: str, depth: int) -> torch.Tensor:
    axes = [cells[:, axis].long() for axis in ((1, 0, 2) if "trans" in order else (0, 1, 2))]
    for bit in range(depth - 1, 0, -1) if "hilbert" in order else ():
        low = (1 << bit) - 1
        for axis in range(3):
            is_set = axes[axis] >> bit & 1
            differ = (axes[0] ^ axes[axis]) & low * (1 - is_set)
            axes[axis] = axes[axis] ^ differ
            axes[0] = axes[0] ^ differ ^ low * is_set
    codes = sum((axes[a] >> b & 1) << 3 * b + 2 - a for a in range(3) for b in range(depth))
    for shift in (1, 2, 4, 8, 16, 32) if "hilbert" in order else ():
        codes ^= codes >> shift
    return codes


class Level:
    """The cells of one cloud, with the rows of each order's patches and each row's slot there."""

    def __init__(self, cells: torch.Tensor, codes: torch.Tensor) -> None:
        self.cells, self.codes, count = cells, codes, len(cells)
        self.size = min(PATCH, count)
        slots = torch.arange(-(-count // self.size) * self.size)
        slots[count:] -= self.size
        order = codes.argsort(1)
        self.rows = order[:, slots]
        self.slots = torch.empty_like(order).scatter_(
            1, order, torch.arange(count).expand_as(order)
        )
        shape = (cells.amax(0) + 1).tolist()
        self.tensor = spconv.SparseConvTensor(
            torch.empty(count, 1), functional.pad(cells, (1, 0)), shape, 1
        )


class TorchTransformer:
    def __init__(self, model: models.PointTransformerV3) -> None:
        self.model, self.state, self.convolutions = model, {}, {}
        for name, array in tree_flatten(model.parameters()):
            name, value = name.replace(".layers.", "."), torch.tensor(np.array(array))
            self.state[name] = value
            if value.ndim == 5:
                taps = value.flatten(1, 3).permute(1, 2, 0)
                self.convolutions[name] = spconv_submanifold(taps, f"{len(taps)} taps")

    def affine(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.state[f"{name}.weight"], self.state[f"{name}.bias"]

    def linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, *self.affine(name))

    def layer_norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[1:], *self.affine(name))

    def norm_gelu(self, x: torch.Tensor, name: str) -> torch.Tensor:
        statistics = self.state[f"{name}.running_mean"], self.state[f"{name}.running_var"]
        return functional.gelu(functional.batch_norm(x, *statistics, *self.affine(name), eps=1e-3))

    def convolve(self, x: torch.Tensor, name: str, level: Level) -> torch.Tensor:
        with spconv_mode():
            level.tensor = self.convolutions[f"{name}.weight"](level.tensor.replace_feature(x))
        return level.tensor.features

    def attend(self, qkv: torch.Tensor, heads: int, level: Level, order: int) -> torch.Tensor:
        patches = qkv[level.rows[order]].view(-1, level.size, 3, heads, qkv.shape[1] // 3 // heads)
        out = functional.scaled_dot_product_attention(*patches.permute(2, 0, 3, 1, 4))
        return out.transpose(1, 2).flatten(2).flatten(0, 1)[level.slots[order]]

    def blocks(self, x: torch.Tensor, y: torch.Tensor, stage: str, level: Level) -> torch.Tensor:
        """The first convolution reads y."""
        layers = self.model[stage[:3]][stage[4:]]
        for i, block in enumerate(name for name in layers if name.startswith("block")):
            name, heads = f"{stage}.{block}", layers[block].attn.num_heads
            y = self.convolve(x if i else y, f"{name}.cpe.0", level)
            y = self.linear(y.add_(self.state[f"{name}.cpe.0.bias"]), f"{name}.cpe.1")
            x = self.layer_norm(y, f"{name}.cpe.2").add_(x)
            y = self.linear(self.layer_norm(x, f"{name}.norm1.0"), f"{name}.attn.qkv")
            y = self.attend(y, heads, level, i % len(level.codes))
            x = self.linear(y, f"{name}.attn.proj").add_(x)
            y = self.linear(self.layer_norm(x, f"{name}.norm2.0"), f"{name}.mlp.0.fc1")
            x = self.linear(functional.gelu(y), f"{name}.mlp.0.fc2").add_(x)
        return x

    @torch.no_grad()
    def __call__(self, cells: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        depth = int(cells.max() + 1).bit_length()
        level = Level(cells, torch.stack([curve_codes(cells, o, depth) for o in self.model.order]))
        x = self.norm_gelu(self.convolve(x, "embedding.stem.conv", level), "embedding.stem.norm")
        x, skips = self.blocks(x, x, "enc.enc0", level), []
        for s in range(1, len(self.model.enc)):
            codes, parents = (level.codes[0] >> 3).unique(return_inverse=True)
            children = torch.empty_like(codes).scatter_(0, parents, torch.arange(len(parents)))
            skips.append((x, level, parents))
            level = Level(level.cells[children] >> 1, level.codes[:, children] >> 3)
            x = self.linear(x, f"enc.enc{s}.down.proj")
            x = x[children].scatter_reduce_(0, parents[:, None].expand_as(x), x, "amax")
            x = self.norm_gelu(x, f"enc.enc{s}.down.norm.0")
            x = self.blocks(x, x, f"enc.enc{s}", level)
        for s, (skip, level, parents) in reversed(list(enumerate(skips))):
            x, skip = (
                self.norm_gelu(self.linear(y, f"{name}.0"), f"{name}.1")
                for y, name in ((x, f"dec.dec{s}.up.proj"), (skip, f"dec.dec{s}.up.proj_skip"))
            )
            x = self.blocks(x[parents].add_(skip), skip, f"dec.dec{s}", level)
        return x


def cases() -> Iterator[Case]:
    name, x = next(scans())
    model, coords = point_transformer(), np.array(x.coords)
    coords -= coords.min(axis=0)
    peer, cells, feats = TorchTransformer(model), torch.tensor(coords[:, 1:]), np.array(x.feats)

    def ours() -> mx.array:
        return model(SparseTensor(coords, x.feats)).feats

    peers = {"PyTorch with spconv": lambda: peer(cells, torch.from_numpy(feats))}
    yield Case("PTv3 inference", name, ours, peers)


if __name__ == "__main__":
    race(cases)
