"""Sonata's version of Point Transformer V3."""

from collections.abc import Sequence

import mlx.core as mx

from .. import nn
from ._published import Named
from ._serialized_blocks import BlockOptions
from ._serialized_unet import Levels, SerializedUNet


class Sonata(SerializedUNet):
    """The network of Sonata (Wu et al., 2025), as Pointcept's PT-v3m2.

    It is `PointTransformerV3` with a linear stem and layer normalization throughout.

    Args:
        in_channels: The channels of the input.
        stride: The stride of each pool, any positive integer.
        enc_depths, enc_channels, enc_num_head, enc_patch_size: As in `PointTransformerV3`.
        dec_depths, dec_channels, dec_num_head, dec_patch_size: As in `PointTransformerV3`.
        order, shuffle_orders, enc_mode, cls_mode: As in `PointTransformerV3`.
        mlp_ratio, qkv_bias, qk_scale, proj_drop, drop_path, pre_norm: As in `PointTransformerV3`.
        layer_scale: The initial value of a learned factor for each channel of each branch. With
            None there are no such factors.
        mask_token: Hold the parameter of masked pretraining, so that such weights load. It is not
            used.
        traceable: Has no effect; `stages` gives every level.
        freeze_encoder: Freeze the embedding and the encoder.
        attn_drop, enable_rpe, enable_flash, upcast_attention, upcast_softmax: Only the default is
            supported, and another value raises `NotImplementedError`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 5, 1, 2]], mx.ones((2, 9)))
        >>> ml.models.Sonata(9, stride=(2, 3, 2, 2), enc_mode=True).eval()(x).shape
        (1, 512)
    """

    _cpe_reads_skip = False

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
        layer_scale: float | None = None,
        mask_token: bool = False,
        traceable: bool = False,
        freeze_encoder: bool = False,
    ) -> None:
        super().__init__(in_channels)
        self._refuse(
            attn_drop=(attn_drop, 0),
            enable_rpe=(enable_rpe, False),
            enable_flash=(enable_flash, True),
            upcast_attention=(upcast_attention, False),
            upcast_softmax=(upcast_softmax, False),
        )
        decoder = Levels(dec_depths, dec_channels, dec_num_head, dec_patch_size)
        self._build(
            order,
            stride,
            Levels(enc_depths, enc_channels, enc_num_head, enc_patch_size),
            None if enc_mode or cls_mode else decoder,
            BlockOptions(mlp_ratio, qkv_bias, qk_scale, proj_drop, pre_norm, layer_scale),
            drop_path,
            shuffle_orders,
            nn.LayerNorm,
        )
        width = int(enc_channels[0])
        stem = Named(linear=nn.Linear(in_channels, width), norm=nn.LayerNorm(width))
        self.embedding = Named(stem=stem)
        if mask_token:
            self.embedding["mask_token"] = mx.zeros((1, width))
        if freeze_encoder:
            self.embedding.freeze()
            self.enc.freeze()
