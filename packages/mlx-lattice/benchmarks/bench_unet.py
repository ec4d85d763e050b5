"""MinkUNet, against the same network with the same weights in spconv and on a PyTorch loop.

Inference builds its kernel maps on each call. The training step has them ready on both sides.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import mlx.core as mx
import mlx.nn
import numpy as np
import spconv.pytorch as spconv
import torch
from harness import Case, race
from mlx.utils import tree_flatten
from peers import (
    TapPairs,
    spconv_grid,
    spconv_layer,
    spconv_mode,
    spconv_submanifold,
    tap_pairs,
    torch_convolution,
)
from scans import scans
from torch.nn import functional

from mlx_lattice import SparseTensor, models

LEVELS = 4
CLASSES = 19


def coarser(cells: np.ndarray) -> tuple[np.ndarray, TapPairs]:
    """The cells at twice the stride, and the fine and coarse rows of each tap of a 2x2x2 kernel."""
    coarse, parents = np.unique(cells // 2, axis=0, return_inverse=True)
    taps = cells % 2 @ (4, 2, 1)
    rows = [np.flatnonzero(taps == tap) for tap in range(8)]
    return coarse, [(torch.from_numpy(r), torch.from_numpy(parents.ravel()[r])) for r in rows]


class TorchUNet(ABC):
    """The network but for its sparse convolutions."""

    def __init__(self, model: models.MinkUNet, *, training: bool) -> None:
        self.training, self.state = training, {}
        for name, array in tree_flatten(model.parameters()):
            value = torch.tensor(np.array(array))
            if value.ndim == 5:
                value = value.flatten(1, 3).permute(1, 2, 0).contiguous()
            self.state[name] = value.requires_grad_(training and "running" not in name)

    @abstractmethod
    def submanifold(self, x: torch.Tensor, name: str, level: int) -> torch.Tensor: ...

    @abstractmethod
    def step(self, x: torch.Tensor, name: str, level: int, to: int) -> torch.Tensor: ...

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(self.state[f"{name}.{p}"] for p in parts), self.training)

    def convolve(self, x: torch.Tensor, conv: str, norm: str, level: int) -> torch.Tensor:
        weights = self.state[f"{conv}.weight"]
        y = x @ weights[0] if len(weights) == 1 else self.submanifold(x, f"{conv}.weight", level)
        return self.norm(y, norm)

    def resample(self, x: torch.Tensor, name: str, level: int, to: int) -> torch.Tensor:
        return self.norm(self.step(x, f"{name}.conv.weight", level, to), f"{name}.norm").relu_()

    def blocks(self, x: torch.Tensor, stage: str, level: int) -> torch.Tensor:
        for name in (f"{stage}.blocks.layers.{i}" for i in range(2)):
            y = self.convolve(x, f"{name}.conv1", f"{name}.norm1", level).relu_()
            y = self.convolve(y, f"{name}.conv2", f"{name}.norm2", level)
            if f"{name}.shortcut.layers.0.weight" in self.state:
                x = self.convolve(
                    x, f"{name}.shortcut.layers.0", f"{name}.shortcut.layers.1", level
                )
            x = y.add_(x).relu_()
        return x

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = self.convolve(x, "stem.conv", "stem.norm", 0).relu_(), []
        for level in range(LEVELS):
            skips.append(x)
            x = self.resample(x, f"encoder.{level}.down", level, level + 1)
            x = self.blocks(x, f"encoder.{level}", level + 1)
        for stage, level in enumerate(reversed(range(LEVELS))):
            x = self.resample(x, f"decoder.{stage}.up", level + 1, level)
            x = self.blocks(torch.cat([x, skips.pop()], 1), f"decoder.{stage}", level)
        return functional.linear(x, self.state["head.weight"], self.state["head.bias"])


class LoopUNet(TorchUNet):
    def __init__(self, model: models.MinkUNet, cells: np.ndarray) -> None:
        super().__init__(model, training=True)
        self.neighbours, self.steps, self.sizes = [tap_pairs(cells)], [], [len(cells)]
        for _ in range(LEVELS):
            cells, pairs = coarser(cells)
            self.neighbours.append(tap_pairs(cells))
            self.steps.append(pairs)
            self.sizes.append(len(cells))

    def submanifold(self, x: torch.Tensor, name: str, level: int) -> torch.Tensor:
        return torch_convolution(x, self.state[name], self.neighbours[level])

    def step(self, x: torch.Tensor, name: str, level: int, to: int) -> torch.Tensor:
        out = x.new_zeros(self.sizes[to], self.state[name].shape[-1])
        for weight, pair in zip(self.state[name], self.steps[min(level, to)], strict=True):
            inputs, outputs = pair if to > level else reversed(pair)
            out.index_add_(0, outputs, x.index_select(0, inputs) @ weight)
        return out


class SpconvUNet(TorchUNet):
    def __init__(self, model: models.MinkUNet, cells: np.ndarray) -> None:
        super().__init__(model, training=False)
        self.grid, self.layers = spconv_grid(cells), {}

    def through(self, name: str, x: torch.Tensor) -> torch.Tensor:
        # The latest tensor carries the coordinates, and every map built so far.
        self.latest = self.layers[name](self.latest.replace_feature(x))
        return self.latest.features

    def submanifold(self, x: torch.Tensor, name: str, level: int) -> torch.Tensor:
        if name not in self.layers:
            self.layers[name] = spconv_submanifold(self.state[name], f"level {level}")
        return self.through(name, x)

    def step(self, x: torch.Tensor, name: str, level: int, to: int) -> torch.Tensor:
        if name not in self.layers:
            weights, key = self.state[name], f"step {min(level, to)}"
            self.layers[name] = (
                spconv_layer(spconv.SparseConv3d, weights, key, stride=2)
                if to > level
                else spconv_layer(spconv.SparseInverseConv3d, weights, key)
            )
        return self.through(name, x)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        self.latest = spconv.SparseConvTensor(x, *self.grid)
        with spconv_mode():
            return super().__call__(x)


def cases() -> Iterator[Case]:
    name, x = next(scans())
    mx.random.seed(0)
    model = models.MinkUNet(3, CLASSES)
    coords, feats = np.array(x.coords), torch.tensor(np.array(x.feats))
    in_spconv, peer = SpconvUNet(model, coords[:, 1:]), LoopUNet(model, coords[:, 1:])
    trained = {key: value for key, value in peer.state.items() if value.requires_grad}

    def our_inference() -> mx.array:
        return model.eval()(SparseTensor(coords, x.feats)).feats

    def loss() -> tuple[mx.array, mx.array]:
        logits = model.train()(x).feats
        return logits.square().mean(), logits

    # Every gradient is computed, but only the last layer's is compared: rounding tips a few ReLUs
    # the other way, and each of those changes the gradients before it.
    def our_step() -> list[mx.array]:
        (_, logits), gradients = mlx.nn.value_and_grad(model, loss)()
        mx.eval(gradients, model.parameters())
        return [logits, gradients["head"]["weight"]]

    def their_step() -> list[torch.Tensor]:
        logits = peer(feats)
        gradients = torch.autograd.grad(logits.square().mean(), list(trained.values()))
        return [logits, gradients[list(trained).index("head.weight")]]

    yield Case("MinkUNet inference", name, our_inference, {"spconv": lambda: in_spconv(feats)})
    yield Case("MinkUNet training step", name, our_step, {"PyTorch": their_step})


if __name__ == "__main__":
    race(cases)
