"""The products of convolutions and linear layers with packed weights."""

import math

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size
from mlx_sparse_kernels.tracing import in_transform

from ..core._arguments import on_gpu
from ..core._geometry import KernelSpec
from ..core._quantized_weight import QuantizedWeight, parts_by_tap


def require_fit(
    operation: str, weight: QuantizedWeight, spec: KernelSpec, channels: int, groups: int
) -> None:
    groups = as_size(groups, operation, "groups", least=1, strict=True)
    if weight.layout == "kernel_major" and spec.ndim == 1:
        # As for arrays: both layouts have three axes, and a shape could fit either.
        raise ValueError(
            f"[{operation}] a 1D weight is (c_out, kernel, c_in), but {weight.shape} was packed as "
            '(taps, c_in, c_out). Pass layout="dense_3d" to quantize_weight.'
        )
    by_count = weight.layout == "kernel_major" or weight.is_pointwise
    same_count = by_count and math.prod(weight.kernel_size) == spec.volume
    if (
        not (same_count or weight.kernel_size == spec.size)
        or weight.in_channels * groups != channels
    ):
        split = f" in {groups} groups" if groups > 1 else ""
        raise ValueError(
            f"[{operation}] a weight that was packed from shape {weight.shape} does not fit "
            f"kernel_size {spec.size} and {channels} input channels{split}."
        )
    if weight.out_channels % groups:
        raise ValueError(
            f"[{operation}] groups must divide {weight.out_channels} output channels but is "
            f"{groups}."
        )


def suits_quantized_matmul(feats: mx.array, weight: QuantizedWeight, bias: mx.array | None) -> bool:
    """Whether MLX's own product is the one to use for a single tap. It lacks some transforms."""
    operands = feats, weight.scales, weight.biases, bias
    reals = all(a is None or a.dtype in (mx.float32, mx.float16, mx.bfloat16) for a in operands)
    return on_gpu() and reals and not in_transform()


def multiply_packed_rows(
    feats: mx.array, weight: QuantizedWeight, bias: mx.array | None, active_rows: mx.array | None
) -> mx.array:
    if missing := weight.storage_in_channels - weight.in_channels:
        feats = mx.pad(feats, [(0, 0), (0, missing)])
    codes, scales, biases = (a.squeeze(0) for a in (weight.weight, weight.scales, weight.biases))
    product = mx.quantized_matmul(
        feats, codes, scales, biases, group_size=weight.group_size, bits=weight.bits
    )
    if bias is None and active_rows is None:
        return product
    return kernels.channel_affine(product, None, bias, active_rows=active_rows)


def packed_product(
    relation: kernels.Relation,
    feats: mx.array,
    weight: QuantizedWeight,
    bias: mx.array | None,
    groups: int,
) -> mx.array:
    parts, size, bits = parts_by_tap(weight), weight.group_size, weight.bits
    return kernels.quantized_relation_matmul(
        relation, feats, *parts, bias, group_size=size, bits=bits, groups=groups
    )
