"""Run one U-Net in spconv and, with converted weights, here. Needs `pip install torch spconv`."""

import mlx.core as mx
import mlx.nn
import numpy as np
import spconv.pytorch as spconv
import torch

from mlx_lattice import SparseTensor, interop, nn, ops

GRID = (24, 41, 48)  # z, y, x


class Theirs(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def unit(conv: torch.nn.Module) -> torch.nn.Module:
            norm = torch.nn.BatchNorm1d(conv.out_channels)
            return spconv.SparseSequential(conv, norm, torch.nn.ReLU())

        self.stem = unit(spconv.SubMConv3d(4, 16, 3, bias=False))
        self.down1 = unit(spconv.SparseConv3d(16, 32, 3, 2, 1, bias=False, indice_key="1"))
        self.down2 = unit(
            spconv.SparseConv3d(32, 48, (3, 2, 1), (2, 2, 1), bias=False, indice_key="2")
        )
        self.middle = unit(spconv.SubMConv3d(48, 48, (1, 3, 5), bias=False))
        self.up2 = spconv.SparseInverseConv3d(48, 32, (3, 2, 1), bias=False, indice_key="2")
        self.up1 = spconv.SparseInverseConv3d(32, 16, 3, bias=False, indice_key="1")
        self.head = spconv.SubMConv3d(32, 5, 1)

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        skip = self.stem(x)
        y = self.up1(self.up2(self.middle(self.down2(self.down1(skip)))))
        return self.head(y.replace_feature(torch.cat([y.features, skip.features], 1)))


class Ours(mlx.nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def unit(conv: mlx.nn.Module) -> mlx.nn.Module:
            return mlx.nn.Sequential(conv, nn.BatchNorm(conv.out_channels), nn.ReLU())

        def like(*geometry: object, transposed: bool = False) -> dict:
            options = interop.convolution_options("spconv", *geometry, transposed=transposed)
            return options | {"bias": False}  # which spconv lacks on the CPU

        self.stem = unit(nn.SubmConv3d(4, 16, bias=False))
        self.down1 = unit(nn.Conv3d(16, 32, spatial_shape=GRID[::-1], **like(3, 2, 1)))
        self.down2 = unit(nn.Conv3d(32, 48, **like((1, 2, 3), (1, 2, 2))))
        self.middle = unit(nn.SubmConv3d(48, 48, kernel_size=(5, 3, 1), bias=False))
        self.up2 = nn.ConvTranspose3d(48, 32, **like((1, 2, 3), (1, 2, 2), transposed=True))
        self.up1 = nn.ConvTranspose3d(32, 16, **like(3, 2, 1, transposed=True))
        self.head = nn.SubmConv3d(32, 5, kernel_size=1)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        skip = self.stem(x)
        half = self.down1(skip)
        y = self.up2(self.middle(self.down2(half)), coordinates=half)
        return self.head(ops.cat([self.up1(y, coordinates=skip), skip]))


def main() -> None:
    torch.set_num_threads(1)  # spconv's CPU convolution gives wrong rows with more
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    indices = np.unique(rng.integers(0, (2, *GRID), (8000, 4)), axis=0).astype(np.int32)
    feats = rng.standard_normal((len(indices), 4), np.float32)
    theirs, ours = Theirs(), Ours()
    with torch.no_grad():
        x = spconv.SparseConvTensor(torch.tensor(feats), torch.tensor(indices), GRID, 2)
        for _ in range(30):  # gives the norms running statistics, and so every layer a say
            theirs(x)
        expected = theirs.eval()(x)

    interop.load_weights(ours, theirs.state_dict(), "spconv", axes="zyx")
    coords = interop.convert_coordinates(indices, "spconv", axes="zyx")
    y = ours.eval()(SparseTensor(coords, mx.array(feats)))
    np.testing.assert_array_equal(
        interop.export_coordinates(y, "spconv", axes="zyx"), expected.indices
    )
    error, largest = (
        abs(np.array(y.feats) - expected.features.numpy()).max(),
        expected.features.abs().max(),
    )
    print(f"{len(indices)} voxels: largest error {error:.1e} in outputs up to {largest:.2f}")
    if error > 1e-5 * largest:
        raise SystemExit("The networks disagree.")


if __name__ == "__main__":
    main()
