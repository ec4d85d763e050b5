"""MinkUNet, against the same network on a gather, matmul and index_add_ loop in PyTorch.

Both sides have their kernel maps ready, and the same weights.
"""

from collections.abc import Iterator

import mlx.core as mx
import mlx.nn
import numpy as np
import torch
from bench_convolution import TapPairs, scans, tap_pairs, torch_convolution
from harness import Case, main
from mlx.utils import tree_flatten
from torch.nn import functional

from mlx_lattice import models, ops

LEVELS = 4
CLASSES = 19


def coarser(cells: np.ndarray) -> tuple[np.ndarray, TapPairs]:
    """The cells at twice the stride, and the fine and coarse rows of each tap of a 2x2x2 kernel."""
    coarse, parents = np.unique(cells // 2, axis=0, return_inverse=True)
    taps = cells % 2 @ (4, 2, 1)
    rows = [np.flatnonzero(taps == tap) for tap in range(8)]
    return coarse, [(torch.from_numpy(r), torch.from_numpy(parents.ravel()[r])) for r in rows]


class TorchUNet:
    def __init__(self, model: models.MinkUNet, cells: np.ndarray) -> None:
        self.state = {}
        for name, array in tree_flatten(model.parameters()):
            value = torch.tensor(np.array(array))
            if value.ndim == 5:
                value = value.flatten(1, 3).permute(1, 2, 0).contiguous()
            self.state[name] = value.requires_grad_("running" not in name)
        self.neighbours, self.steps, self.sizes = [tap_pairs(cells)], [], [len(cells)]
        for _ in range(LEVELS):
            cells, pairs = coarser(cells)
            self.neighbours.append(tap_pairs(cells))
            self.steps.append(pairs)
            self.sizes.append(len(cells))
        self.training = False

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(self.state[f"{name}.{p}"] for p in parts), self.training)

    def convolve(self, x: torch.Tensor, conv: str, norm: str, level: int) -> torch.Tensor:
        weights = self.state[f"{conv}.weight"]
        if len(weights) == 1:
            return self.norm(x @ weights[0], norm)
        return self.norm(torch_convolution(x, weights, self.neighbours[level]), norm)

    def resample(self, x: torch.Tensor, name: str, pairs: TapPairs, level: int) -> torch.Tensor:
        weights = self.state[f"{name}.conv.weight"]
        out = x.new_zeros(self.sizes[level], weights.shape[-1])
        for weight, (inputs, outputs) in zip(weights, pairs, strict=True):
            out.index_add_(0, outputs, x.index_select(0, inputs) @ weight)
        return self.norm(out, f"{name}.norm").relu_()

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
            x = self.resample(x, f"encoder.{level}.down", self.steps[level], level + 1)
            x = self.blocks(x, f"encoder.{level}", level + 1)
        for stage, level in enumerate(reversed(range(LEVELS))):
            pairs = [(coarse, fine) for fine, coarse in self.steps[level]]
            x = self.resample(x, f"decoder.{stage}.up", pairs, level)
            x = self.blocks(torch.cat([x, skips.pop()], 1), f"decoder.{stage}", level)
        return functional.linear(x, self.state["head.weight"], self.state["head.bias"])


def cases() -> Iterator[Case]:
    name, points, size = next(scans())
    x = ops.voxelize(points, points, size)
    mx.random.seed(0)
    model = models.MinkUNet(3, CLASSES)
    peer, feats = TorchUNet(model, np.array(x.coords)[:, 1:]), torch.tensor(np.array(x.feats))
    trained = {key: value for key, value in peer.state.items() if value.requires_grad}

    def their_inference() -> torch.Tensor:
        peer.training = False
        with torch.no_grad():
            return peer(feats)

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
        peer.training = True
        logits = peer(feats)
        gradients = torch.autograd.grad(logits.square().mean(), list(trained.values()))
        return [logits, gradients[list(trained).index("head.weight")]]

    yield Case(
        "MinkUNet inference", name, lambda: model.eval()(x).feats, {"PyTorch": their_inference}
    )
    yield Case("MinkUNet training step", name, our_step, {"PyTorch": their_step})


if __name__ == "__main__":
    main(cases)
