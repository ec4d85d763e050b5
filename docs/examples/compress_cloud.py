"""Compress a voxel cloud without loss, with a network that predicts its octree.

    uv run docs/examples/compress_cloud.py [CLOUD] [--depth 8] [--output cloud.octree]

CLOUD is any file that mlx_lattice.io reads. Without one, a bumpy sphere is generated. It needs
the package constriction.

Each node's eight children are coded two at a time. A small convolution predicts each pair from
the nodes around it and from the children that are known so far, so the decoder can repeat the
prediction. The network trains on turned copies of the cloud, which have other voxels. Its weights
are not in the file: a real codec would train once, on many clouds, and give them to both sides.
"""

import argparse
import struct
from pathlib import Path

import mlx.core as mx
import mlx.nn
import mlx.optimizers
import mlx.utils
import numpy as np

from mlx_lattice import SparseTensor, io, nn, ops

STAGES = 4  # of two children each
ROOT = [[0, 0, 0, 0]]
LENGTH = struct.Struct("<I")


class Predictor(mlx.nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.layers = mlx.nn.Sequential(
            nn.SubmConv3d(8, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, 4 * STAGES),
        )

    def __call__(self, nodes: SparseTensor, codes: mx.array, stage: int) -> mx.array:
        """The logits of one pair of children. It reads only the bits of earlier stages."""
        bits = codes[:, None] >> mx.arange(6) & 1
        known = (2.0 * bits - 1) * (mx.arange(6) < 2 * stage)
        state = mx.broadcast_to(mx.array([1, stage / STAGES]), (len(codes), 2))
        logits = self.layers(nodes.replace(feats=mx.concatenate([known, state], axis=1))).feats
        return logits[:, 4 * stage : 4 * stage + 4]


def pair_of(codes: mx.array, stage: int) -> mx.array:
    return codes >> 2 * stage & 3


def nodes_at(coords: mx.array) -> SparseTensor:
    return SparseTensor(coords, mx.zeros((len(coords), 1)))


def voxels_of(points: np.ndarray, depth: int) -> mx.array:
    """The occupied cells of a cube of side 2**depth around the points, in Morton order."""
    points = points - points.min(axis=0)
    size = (points.max() or 1.0) / (2**depth - 0.5)
    return ops.morton_sort_coords(ops.sparse_quantize(points, size).coords).coords


def octree(voxels: mx.array, depth: int) -> list[tuple[mx.array, mx.array]]:
    """Each level's nodes and their occupancy codes, from the root down."""
    levels = []
    for _ in range(depth):
        voxels, _, codes = ops.occupancy_downsample(voxels)
        levels.append((voxels, codes))
    return levels[::-1]


def train(points: np.ndarray, depth: int, steps: int, piece: int = 2048) -> Predictor:
    rng, pieces = np.random.default_rng(0), []
    for angle in 0.5, 1.9, 4.0:
        turn = [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
        for coords, codes in octree(voxels_of(points @ turn, depth), depth):
            # A run of rows in Morton order is a compact part of the cloud.
            for first in range(0, len(codes), piece):
                run = slice(first, first + piece)
                pieces.append((nodes_at(coords[run]), codes[run]))

    def loss(nodes: SparseTensor, codes: mx.array) -> mx.array:
        entropy = mlx.nn.losses.cross_entropy
        nats = sum(entropy(model(nodes, codes, s), pair_of(codes, s)) for s in range(STAGES))
        return nats.mean() / np.log(2)

    model = Predictor()
    optimizer = mlx.optimizers.Adam(mlx.optimizers.cosine_decay(0.02, max(steps, 1)))
    sizes = np.array([len(codes) for _, codes in pieces])
    for step, chosen in enumerate(rng.choice(len(pieces), steps, p=sizes / sizes.sum()), 1):
        bits, gradients = mlx.nn.value_and_grad(model, loss)(*pieces[chosen])
        optimizer.update(model, gradients)
        mx.eval(model.state, optimizer.state)
        if step % 100 == 0:
            print(f"Step {step}: {bits.item():.2f} bits for each node")
    return model


def encode(model: Predictor, levels: list[tuple[mx.array, mx.array]]) -> bytes:
    """The depth, and then a stream for each level and stage, each after its length."""
    parts = [bytes([len(levels)])]
    for coords, codes in levels:
        nodes = nodes_at(coords)
        for stage in range(STAGES):
            prob = mx.softmax(model(nodes, codes, stage), axis=1)
            stream = ops.range_encode_from_prob(prob, pair_of(codes, stage))
            parts += [LENGTH.pack(len(stream)), stream]
    return b"".join(parts)


def decode(model: Predictor, path: Path) -> mx.array:
    coords = mx.array(ROOT)
    with path.open("rb") as file:
        for _ in range(file.read(1)[0]):
            nodes, codes = nodes_at(coords), mx.zeros(len(coords), mx.int32)
            for stage in range(STAGES):
                prob = mx.softmax(model(nodes, codes, stage), axis=1)
                stream = file.read(*LENGTH.unpack(file.read(LENGTH.size)))
                codes += ops.range_decode_from_prob(prob, stream) << 2 * stage
            coords = ops.occupancy_expand(coords, codes).coords
    return coords


def bumpy_sphere(depth: int) -> np.ndarray:
    directions = np.random.default_rng(0).standard_normal((min(24 * 4**depth, 2_000_000), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions * (1 + 0.2 * np.sin(5 * directions).prod(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cloud", nargs="?", help="a file of points")
    parser.add_argument("--depth", type=int, choices=range(1, 21), default=8, metavar="1..20")
    parser.add_argument("--steps", type=int, default=500, help="of training")
    parser.add_argument("--output", type=Path, default="cloud.octree")
    arguments = parser.parse_args()
    depth, path = arguments.depth, arguments.output
    if arguments.cloud is None:
        points = bumpy_sphere(depth)
    else:
        try:
            points = io.read_points(arguments.cloud, labels=False).points.astype(float)
        except (OSError, ValueError) as error:
            parser.error(str(error))
        if not len(points := points[np.isfinite(points).all(axis=1)]):
            parser.error(f"{arguments.cloud} has no points.")

    mx.random.seed(0)
    model = train(points, depth, arguments.steps)
    voxels = voxels_of(points, depth)
    levels = octree(voxels, depth)
    path.write_bytes(encode(model, levels))
    if not mx.array_equal(decode(model, path), voxels):
        raise SystemExit("The decoded voxels differ.")

    codes = np.concatenate([codes for _, codes in levels])
    entropy = -np.log2(np.bincount(codes)[codes] / len(codes)).sum()
    weights = sum(array.nbytes for _, array in mlx.utils.tree_flatten(model.parameters()))
    print(f"Decoded {len(voxels):,} voxels exactly from {path}, with {weights:,} bytes of weights.")
    for name, bits in [
        ("Plain octree, a byte for each node", 8 * len(codes)),
        ("Plain octree, at the entropy of its bytes", entropy),
        ("Learned coder", 8 * path.stat().st_size),
    ]:
        print(f"{name}: {bits / len(voxels):.2f} bits per point")


if __name__ == "__main__":
    main()
