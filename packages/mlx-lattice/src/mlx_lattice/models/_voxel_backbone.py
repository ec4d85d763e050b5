"""The sparse backbone of OpenPCDet's detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlx.nn.layers.containers import Sequential

from .. import nn
from ..core._geometry import KernelSpec, as_triple, dense_output_shape
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import declared_layout
from ._published import Backbone, ConvNormReLU, Stages


class VoxelBackBone8x(Backbone):
    """OpenPCDet's `VoxelBackBone8x`, the backbone of SECOND and PV-RCNN.

    Coordinates are (batch, z, y, x), as `ops.hard_voxelize` gives them. The model sets their
    spatial shape to (Z + 1, Y, X). Its output has 128 channels at stride (16, 8, 8), and the
    spatial shape that `ops.height_compression` needs.

    Args:
        input_channels: The features of a voxel.
        grid_size: The number of voxels, as (X, Y, Z).
        model_cfg: Only its `last_pad` is read: the padding of the last convolution, by default 0.
        norm: `nn.BatchNorm` or a subclass.

    Attributes:
        sparse_shape: The input's spatial shape.

    Example:
        >>> model = ml.models.VoxelBackBone8x(input_channels=4, grid_size=(64, 32, 40))
        >>> model(ml.SparseTensor([[0, 20, 9, 50]], mx.ones((1, 4)))).spatial_shape
        (2, 4, 8)
    """

    def __init__(
        self,
        input_channels: int,
        grid_size: Sequence[int],
        *,
        model_cfg: Mapping[str, Any] | None = None,
        norm: type[nn.BatchNorm] = nn.BatchNorm,
    ) -> None:
        super().__init__(input_channels)
        nx, ny, nz = as_triple(grid_size, "VoxelBackBone8x", "grid_size")
        self.sparse_shape = nz + 1, ny, nx
        shape: tuple[int, ...] = self.sparse_shape

        def submanifold(in_channels: int, width: int) -> ConvNormReLU:
            return ConvNormReLU(nn.SubmConv3d(in_channels, width, bias=False), norm)

        def strided(in_channels: int, width: int, spec: KernelSpec) -> ConvNormReLU:
            nonlocal shape
            if min(shape := dense_output_shape(spec, shape, transposed=False)) < 1:
                raise ValueError(
                    f"[VoxelBackBone8x] grid_size {(nx, ny, nz)} is too low for the strided "
                    "convolutions. It is (X, Y, Z), and Z must be at least 24 without last_pad."
                )
            conv = nn.Conv3d(
                in_channels, width, kernel_size=spec.size, stride=spec.stride,
                padding=spec.padding, bias=False, convention="dense",
            )  # fmt: skip
            return ConvNormReLU(conv, norm)

        def stage(in_channels: int, width: int, padding: Any) -> Sequential:
            down = strided(in_channels, width, KernelSpec(3, 2, padding))
            return Sequential(down, submanifold(width, width), submanifold(width, width))

        self.conv_input = submanifold(input_channels, 16)
        self.conv1 = Sequential(submanifold(16, 16))
        self.conv2 = stage(16, 32, 1)
        self.conv3 = stage(32, 64, 1)
        self.conv4 = stage(64, 64, (0, 1, 1))
        last_pad = as_triple((model_cfg or {}).get("last_pad", 0), "VoxelBackBone8x", "last_pad", 0)
        self.conv_out = strided(64, 128, KernelSpec((3, 1, 1), (2, 1, 1), last_pad))

    def _stages(self, x: SparseTensor) -> Stages:
        name, given = "VoxelBackBone8x", layout_of(x)
        try:
            layout = declared_layout(name, given.map, None, given.batch_size, self.sparse_shape)
        except ValueError as error:
            raise ValueError(f"{error} The columns must be batch, z, y and x.") from None
        x = make_tensor(layout, given.guard(features_of(x, name)))
        for stage in "conv_input", "conv1", "conv2", "conv3", "conv4", "conv_out":
            yield stage, (x := self[stage](x))
