"""Attention, activations and layer normalization, against PyTorch."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import mlx.core as mx
import numpy as np
import torch
from harness import Case, Work, race
from torch.nn import functional

import mlx_sparse_kernels as kernels

rng = np.random.default_rng(0)


def both_passes(
    operation: str,
    name: str,
    ours: Callable[..., mx.array],
    peers: Mapping[str, Callable[..., torch.Tensor]],
    shapes: list[tuple[int, ...]],
    works: tuple[Work, Work],
) -> Iterator[Case]:
    """The forward pass, and that with all gradients. The result has the first shape."""
    arrays = [rng.standard_normal(shape, np.float32) for shape in [shapes[0], *shapes]]
    cotangent, *operands = map(mx.array, arrays)
    cotangent_torch, *tensors = map(torch.tensor, arrays)
    leaves = [t.detach().requires_grad_() for t in tensors]

    def our_gradients() -> list[mx.array]:
        y, gradients = mx.vjp(ours, operands, [cotangent])
        return [*y, *gradients]

    def their_gradients(peer: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        y = peer(*leaves)
        return [y, *torch.autograd.grad(y, leaves, cotangent_torch)]

    forward = {label: functools.partial(peer, *tensors) for label, peer in peers.items()}
    yield Case(operation, name, lambda: ours(*operands), forward, works[0])
    backward = {label: functools.partial(their_gradients, peer) for label, peer in peers.items()}
    yield Case(f"{operation}, gradients", name, our_gradients, backward, works[1])


def attention(groups: int, length: int, heads: int, dim: int) -> Iterator[Case]:
    """Groups have one length, so that PyTorch needs no padding, mask or copy."""
    shape, offsets = (groups * length, heads, dim), mx.array(np.arange(groups + 1) * length)

    def in_torch(*operands: torch.Tensor) -> torch.Tensor:
        batches = (a.view(groups, length, heads, dim).transpose(1, 2) for a in operands)
        return functional.scaled_dot_product_attention(*batches).transpose(1, 2).reshape(shape)

    size = float(np.prod(shape))
    yield from both_passes(
        "Attention",
        f"{groups} groups of {length}, {heads} heads of {dim}",
        lambda q, k, v: kernels.attention(q, k, v, offsets),
        {"PyTorch": in_torch},
        [shape] * 3,
        (Work(16 * size, 4 * length * size), Work(48 * size, 14 * length * size)),
    )


def cases() -> Iterator[Case]:
    for sizes in [(16, 1024, 4, 16), (200, 100, 4, 32), (40, 256, 4, 64), (2000, 12, 4, 32)]:
        yield from attention(*sizes)
    shape = rows, channels = 100_000, 96
    works = Work(8 * rows * channels, 0), Work(20 * rows * channels, 0)
    functions: dict[str, Any] = {
        "SiLU": (kernels.silu, functional.silu),
        "GELU": (kernels.gelu, functional.gelu),
        "Sigmoid": (kernels.sigmoid, torch.sigmoid),
        "Softmax": (kernels.softmax, lambda x: x.softmax(-1)),
        "Layer norm": (kernels.layer_norm, lambda x, *p: functional.layer_norm(x, shape[1:], *p)),
    }
    for name, (ours, peer) in functions.items():
        shapes = [shape, shape[1:], shape[1:]] if name == "Layer norm" else [shape]
        yield from both_passes(name, "100,000 x 96", ours, {"PyTorch": peer}, shapes, works)


if __name__ == "__main__":
    race(cases)
