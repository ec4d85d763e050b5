"""A linear layer with a sparse weight."""

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_sparse_kernels.arguments import as_integer

from .._array import SparseArray
from .._base.dtypes import as_operand
from .._base.plans import broadcast_rows, sum_rows
from .._base.stored import require_single, require_sparse
from .._creation.random import random_array
from .._ops.matmul import matmul
from ._parameter import SparseParameter


class SparseLinear(Module):
    """`x @ W.T + b`, with a sparse W of shape (output_dims, input_dims) on a fixed pattern.

    Args:
        density: The fraction of W to store, at random positions. Each row's values start uniform in
            ±1/sqrt(its stored entries), and the bias at zero.
    """

    def __init__(
        self, input_dims: int, output_dims: int, bias: bool = True, *, density: float = 0.1
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        shape = (as_integer(output_dims, "SparseLinear", "output_dims"), input_dims)
        uniform = random_array(shape, density=density, format="csr", dtype=mx.float32)
        pattern = uniform.pattern
        fan_in = broadcast_rows(pattern, sum_rows(pattern, mx.ones(pattern.nnz)))
        self.weight = SparseParameter(uniform.with_data((2 * uniform.data - 1) * mx.rsqrt(fan_in)))
        if bias:
            self.bias = mx.zeros(output_dims)

    @classmethod
    def from_array(cls, weight: SparseArray, bias: mx.array | bool = True) -> "SparseLinear":
        """Build a layer from an (output_dims, input_dims) weight, and a bias or zeros."""
        require_single(require_sparse(weight, "SparseLinear"), "SparseLinear")
        outputs, inputs = weight.shape
        layer = cls(inputs, outputs, bias=False, density=0)
        layer.weight = SparseParameter(weight)
        if bias is not None and not isinstance(bias, int):
            bias = as_operand(bias, weight.dtype, "SparseLinear", "bias")
            if bias.shape != (outputs,):
                raise ValueError(
                    f"[SparseLinear] bias must have shape ({outputs},) but has {bias.shape}."
                )
            layer.bias = mx.array(bias)
        elif bias:
            layer.bias = mx.zeros(outputs, weight.dtype)
        return layer

    def __call__(self, x: mx.array) -> mx.array:
        # One wide product, where the leading axes would otherwise be a batch of narrow ones.
        y: mx.array = matmul(x.flatten(0, -2) if x.ndim > 2 else x, self.weight().T)
        y = y.reshape(*x.shape[:-1], y.shape[-1])
        return y + self.bias if "bias" in self else y
