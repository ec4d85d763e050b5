"""Curves, patches and the point transformers in plain Python and NumPy, one row at a time."""

import itertools
import math

import numpy as np


def curve_code(cell, order, depth):
    """Skilling's method as its paper gives it, or plain interleaving."""
    x = list(cell)
    if order.endswith("trans"):
        x[0], x[1] = x[1], x[0]
    hilbert = order.startswith("hilbert")
    for bit, axis in itertools.product(range(depth - 1, 0, -1) if hilbert else (), range(len(x))):
        low = (1 << bit) - 1
        if x[axis] >> bit & 1:
            x[0] ^= low
        else:
            differ = (x[0] ^ x[axis]) & low
            x[0] ^= differ
            x[axis] ^= differ
    bits = [value >> bit & 1 for bit in reversed(range(depth)) for value in x]
    bits = itertools.accumulate(bits, int.__xor__) if hilbert else bits
    return int("".join(map(str, [0, *bits])), 2)


def patch_mask(cells, size, order, depth, convention="pointcept", turn=0):
    """(rows, rows): whether each row attends to each other."""
    mask = np.zeros((len(cells), len(cells)), bool)
    for batch in {cell[0] for cell in cells}:
        rows = [row for row, cell in enumerate(cells) if cell[0] == batch]
        rows = np.array(sorted(rows, key=lambda row: curve_code(cells[row][1:], order, depth)))
        n, count = len(rows), math.ceil(len(rows) / size)
        for i in range(count):
            if count == 1:
                queries = keys = np.arange(n)
            elif convention == "pointcept":
                slots = np.arange(i * size, (i + 1) * size)
                queries, keys = slots[slots < n], np.where(slots < n, slots, slots - size)
            else:
                queries = np.arange(*(math.floor(j * n / count + turn) for j in (i, i + 1)))
                keys = math.floor((i + 0.5) * n / count + turn - size / 2) + np.arange(size)
            mask[np.ix_(rows[queries % n], rows[keys % n])] = True
    return mask


def masked_attention(xp, qkv, heads, mask, scale=None):
    """In NumPy or MLX."""
    q, k, v = (a.reshape(len(a), heads, -1).swapaxes(0, 1) for a in xp.split(qkv, 3, axis=1))
    scores = q @ k.swapaxes(1, 2) * (scale or q.shape[-1] ** -0.5)
    weights = xp.exp(scores) * xp.array(mask)
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(qkv), -1)


class Transformer:
    """PTv3, or Sonata if the state has a linear stem, in evaluation mode."""

    def __init__(self, state, config):
        self.state, self.config = state, config
        self.sonata = "embedding.stem.linear.weight" in state

    def linear(self, x, name):
        return x @ self.state[f"{name}.weight"].T + self.state.get(f"{name}.bias", 0)

    def norm(self, x, name):
        if f"{name}.running_mean" in self.state:
            mean, var = self.state[f"{name}.running_mean"], self.state[f"{name}.running_var"] + 1e-3
        else:
            mean, var = x.mean(1, keepdims=True), x.var(1, keepdims=True) + 1e-5
        return (x - mean) / var**0.5 * self.state[f"{name}.weight"] + self.state[f"{name}.bias"]

    def gelu(self, x):
        return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2

    def convolve(self, x, cells, name):
        weight = self.state[f"{name}.weight"]
        taps = np.array(cells)[None] - np.array(cells)[:, None]
        near = (taps[..., 0] == 0) & (abs(taps[..., 1:]).max(-1) <= weight.shape[1] // 2)
        out = np.zeros((len(x), len(weight))) + self.state.get(f"{name}.bias", 0)
        for row, other in np.argwhere(near):
            i, j, k = taps[row, other, 1:] + weight.shape[1] // 2
            out[row] += weight[:, i, j, k] @ x[other]
        return out

    def blocks(self, x, side, s, cells, depth, first_input):
        config, orders = self.config, self.config["order"]
        for i in range(config[f"{side}_depths"][s]):
            name = f"{side}.{side}{s}.block{i}"
            y = self.convolve(x if i else first_input, cells, f"{name}.cpe.0")
            x = x + self.norm(self.linear(y, f"{name}.cpe.1"), f"{name}.cpe.2")
            mask = patch_mask(cells, config["enc_patch_size"][s], orders[i % len(orders)], depth)
            for branch in 1, 2:
                y = self.norm(x, f"{name}.norm{branch}.0") if config["pre_norm"] else x
                if branch == 1:
                    y, heads = self.linear(y, f"{name}.attn.qkv"), config[f"{side}_num_head"][s]
                    y = masked_attention(np, y, heads, mask, config.get("qk_scale"))
                    y = self.linear(y, f"{name}.attn.proj")
                else:
                    y = self.gelu(self.linear(y, f"{name}.mlp.0.fc1"))
                    y = self.linear(y, f"{name}.mlp.0.fc2")
                x = x + y * self.state.get(f"{name}.ls{branch}.0.gamma", 1)
                x = x if config["pre_norm"] else self.norm(x, f"{name}.norm{branch}.0")
        return x

    def __call__(self, cells, x):
        """Features on the input's rows: the decoder's, or else those of all levels side by side."""
        stem, margin = "embedding.stem", int(not self.config.get("legacy_depth"))
        x = (
            self.linear(x, f"{stem}.linear")
            if self.sonata
            else self.convolve(x, cells, f"{stem}.conv")
        )
        x, levels = self.gelu(self.norm(x, f"{stem}.norm")), []
        depth = (max(max(cell[1:]) for cell in cells) + margin).bit_length()
        x = self.blocks(x, "enc", 0, cells, depth, x)
        for s, step in enumerate(self.config["stride"], 1):
            step = step if self.sonata or math.log2(step) <= depth else 1
            parents = [(batch, *(c // step for c in cell)) for batch, *cell in cells]
            coarse = sorted(set(parents))
            parents = np.array([coarse.index(parent) for parent in parents])
            levels.append((x, cells, depth, parents))
            cells, depth = coarse, depth - int(math.log2(step))
            if self.sonata:
                depth = (max(max(cell[1:]) for cell in cells) + 1).bit_length()
            x = self.linear(x, f"enc.enc{s}.down.proj")
            x = np.stack([x[parents == row].max(0) for row in range(len(cells))])
            x = self.gelu(self.norm(x, f"enc.enc{s}.down.norm.0"))
            x = self.blocks(x, "enc", s, cells, depth, x)
        for s, (skip, cells, depth, parents) in reversed(list(enumerate(levels))):
            if self.config.get("enc_mode"):
                x = np.concatenate([skip, x[parents]], 1)
                continue
            x, skip = (
                self.gelu(self.norm(self.linear(y, f"{name}.0"), f"{name}.1"))
                for y, name in ((x, f"dec.dec{s}.up.proj"), (skip, f"dec.dec{s}.up.proj_skip"))
            )
            x = skip + x[parents]
            x = self.blocks(x, "dec", s, cells, depth, x if self.sonata else skip)
        return x
