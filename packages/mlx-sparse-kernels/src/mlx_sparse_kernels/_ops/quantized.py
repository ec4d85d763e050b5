"""Convolution with quantized weights."""

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, as_size
from .._structure.relation import Relation
from .products import _sparsity


def quantized_relation_matmul(
    relation: Relation,
    x: mx.array,
    codes: mx.array,
    scales: mx.array,
    biases: mx.array,
    bias: mx.array | None = None,
    *,
    group_size: int = 64,
    bits: int = 4,
    groups: int = 1,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Compute `relation_matmul` with real weights that `mx.quantize` has packed.

    The weights from a group's inputs to one output are padded to a multiple of `group_size`, and
    packed in the affine mode. The GPU unpacks a tile at a time, and the CPU unpacks into scratch
    that all calls share. All operands but the codes have derivatives.

    Args:
        relation: Of shape (outputs, inputs).
        x: (..., inputs, c_in).
        codes: uint32 (..., taps, runs * group_size * bits / 32, c_out), where `runs` is
            ceil(c_in / groups / group_size).
        scales: (..., taps, runs, c_out).
        biases: (..., taps, runs, c_out). A weight is scale * code + bias.
        bias: (..., c_out).
        group_size: 32, 64 or 128.
        bits: 4 or 8.
        groups: As in `relation_matmul`.
        stream: Where to compute; by default, on the default device.

    Returns:
        (..., outputs, c_out).

    Example:
        >>> relation = kernels.map_neighbors(mx.array([[0]]), 1)
        >>> packed = [a.T[None] for a in mx.quantize(mx.full((2, 64), 0.5))]
        >>> y = kernels.quantized_relation_matmul(relation, mx.ones((1, 64)), *packed)
        >>> mx.round(y, 3).tolist()
        [[32.0, 32.0]]
    """
    name = "quantized_relation_matmul"
    operands = {"x": x, "codes": codes, "scales": scales, "biases": biases, "bias": bias}
    sparsity = _sparsity(name, Relation, relation, **operands)
    groups = as_size(groups, name, "groups", least=1)
    packing = as_size(group_size, name, "group_size"), as_size(bits, name, "bits")
    depth = x.shape[-1] // groups if x.ndim else 0
    return relation.guard(
        _ext.quantized_relation_matmul(
            sparsity, x, codes, scales, biases, bias, groups, *packing, False, depth, stream
        )
    )
