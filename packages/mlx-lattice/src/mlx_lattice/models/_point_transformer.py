"""Point Transformer V3."""

from collections.abc import Sequence
from functools import partial

import mlx.core as mx

from .. import nn
from ..core._segments import Indices
from ..core._tensor_layout import TensorLayout
from ._published import Named, batch_norm
from ._serialized_blocks import BlockOptions, Parents
from ._serialized_unet import Levels, SerializedUNet


class PointTransformerV3(SerializedUNet):
    """Point Transformer V3 (Wu et al., 2024), as Pointcept's PT-v3m1.

    Coordinates must not be negative. The output has the input's key and `dec_channels[0]`
    channels. Each list of sizes starts at the finest level.

    Args:
        in_channels: The channels of the input.
        order: The curves of `ops.serialization_codes`, which the blocks of a stage use in turn.
        stride: The stride of each pool, a power of two.
        enc_depths: The number of blocks at each level of the encoder.
        enc_channels: The channels at each level.
        enc_num_head: The attention heads at each level.
        enc_patch_size: The rows that attend to each other. Published weights use 1,024.
        dec_depths, dec_channels, dec_num_head: Likewise for the decoder, which has one level less.
        dec_patch_size: As in the original, the decoder reuses the encoder's patches, so this
            applies only at a level where the encoder has no blocks.
        mlp_ratio: The hidden width of an MLP, over its channels.
        qkv_bias: Whether the projection to queries, keys and values has a bias.
        qk_scale: Multiplies the scores; by default 1 / sqrt(channels of a head).
        proj_drop: The dropout after attention and in the MLP.
        drop_path: The chance that a row skips a branch, which rises to this with depth.
        pre_norm: Normalize before each branch, and not after its sum.
        shuffle_orders: In training, shuffle the orders at each level, from MLX's random state.
            Unlike the original, evaluation never shuffles.
        enc_mode: Leave out the decoder, and return the coarsest level.
        cls_mode: The former name of `enc_mode`.
        legacy_depth: Take the depth of the curves from the largest coordinate without adding one,
            as Pointcept did before March 2025, when it trained the released indoor weights.
        norm: The class of the normalization layers: `nn.BatchNorm` or a subclass, such as
            `nn.SyncBatchNorm`.
        attn_drop, enable_rpe, enable_flash: Only the default is supported.
        upcast_attention, upcast_softmax, pdnorm_bn, pdnorm_ln: Only the default is supported.
        pdnorm_decouple, pdnorm_adaptive, pdnorm_affine, pdnorm_conditions: Has no effect.

    Raises:
        NotImplementedError: If a keyword has a value that is not supported.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 5, 1, 2]], mx.ones((2, 6)))
        >>> ml.models.PointTransformerV3(order="hilbert").eval()(x).shape
        (2, 64)
    """

    _cpe_reads_skip = True

    def __init__(
        self,
        in_channels: int = 6,
        *,
        order: str | Sequence[str] = ("z", "z-trans"),
        stride: Sequence[int] = (2, 2, 2, 2),
        enc_depths: Sequence[int] = (2, 2, 2, 6, 2),
        enc_channels: Sequence[int] = (32, 64, 128, 256, 512),
        enc_num_head: Sequence[int] = (2, 4, 8, 16, 32),
        enc_patch_size: Sequence[int] = (48, 48, 48, 48, 48),
        dec_depths: Sequence[int] = (2, 2, 2, 2),
        dec_channels: Sequence[int] = (64, 64, 128, 256),
        dec_num_head: Sequence[int] = (4, 4, 8, 16),
        dec_patch_size: Sequence[int] = (48, 48, 48, 48),
        mlp_ratio: float = 4,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop: float = 0.0,
        proj_drop: float = 0.0,
        drop_path: float = 0.3,
        pre_norm: bool = True,
        shuffle_orders: bool = True,
        enable_rpe: bool = False,
        enable_flash: bool = True,
        upcast_attention: bool = False,
        upcast_softmax: bool = False,
        enc_mode: bool = False,
        cls_mode: bool = False,
        pdnorm_bn: bool = False,
        pdnorm_ln: bool = False,
        pdnorm_decouple: bool = True,
        pdnorm_adaptive: bool = False,
        pdnorm_affine: bool = True,
        pdnorm_conditions: Sequence[str] = ("ScanNet", "S3DIS", "Structured3D"),
        legacy_depth: bool = False,
        norm: type[nn.BatchNorm] = nn.BatchNorm,
    ) -> None:
        super().__init__(in_channels)
        self._refuse(
            attn_drop=(attn_drop, 0),
            enable_rpe=(enable_rpe, False),
            enable_flash=(enable_flash, True),
            upcast_attention=(upcast_attention, False),
            upcast_softmax=(upcast_softmax, False),
            pdnorm_bn=(pdnorm_bn, False),
            pdnorm_ln=(pdnorm_ln, False),
        )
        decoder = Levels(dec_depths, dec_channels, dec_num_head, dec_patch_size)
        self._build(
            order,
            stride,
            Levels(enc_depths, enc_channels, enc_num_head, enc_patch_size),
            None if enc_mode or cls_mode else decoder,
            BlockOptions(mlp_ratio, qkv_bias, qk_scale, proj_drop, pre_norm),
            drop_path,
            shuffle_orders,
            partial(batch_norm, norm=norm),
        )
        if any(step.bit_count() != 1 for step in self.stride):
            raise ValueError(
                f"[PointTransformerV3] each stride must be a power of two, unlike {self.stride}."
            )
        self.legacy_depth = bool(legacy_depth)
        conv = nn.SubmConv3d(in_channels, enc_channels[0], kernel_size=5, bias=False)
        stem = Named(conv=conv, norm=batch_norm(conv.out_channels, norm))
        self.embedding = Named(stem=stem)

    def _first_depth(self, layout: TensorLayout) -> Indices:
        return self._depth(layout, margin=0 if self.legacy_depth else 1)

    def _coarsen(self, fine: TensorLayout, stride: int, depth: Indices) -> tuple[Parents, Indices]:
        """A stride takes its bits off the curves. If they have too few, it acts as 1."""
        bits = stride.bit_length() - 1
        if not isinstance(depth, mx.array):
            fits = bits <= depth
            return Parents.of(fine, stride if fits else 1), depth - bits * fits
        # A trace cannot choose its stride, so it spreads the rows to one for each coarse cell.
        # One bit is too many only at depth 0, where all rows are at the origin.
        if bits > 1:
            factors = mx.where(bits <= depth, 1, mx.array([1, stride, stride, stride]))
            map, shape = fine.map, fine.spatial_shape
            spread = map.child(map.stride, map.table.coords * factors, map.active_rows)
            fine = fine.with_map(spread, None).with_default_shape(shape, fine.has_grid)
        return Parents.of(fine, stride), mx.where(bits <= depth, depth - bits, depth)
