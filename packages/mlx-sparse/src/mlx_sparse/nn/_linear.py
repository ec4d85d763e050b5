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
    """A linear layer whose weight is a sparse array on a fixed pattern.

    Each new layer draws a new pattern. To load saved weights, build it under the same seed, or
    first replace its `weight` with the result of `SparseParameter.from_weights`.

    Args:
        input_dims: The number of columns of the input.
        output_dims: The number of columns of the result.
        bias: Whether to add a bias, which starts at zero.
        density: The fraction of the weight to store, at random positions. Each row's values start
            uniform in ±1/sqrt(its stored entries).

    Example:
        >>> layer = ms.nn.SparseLinear(20, 10, density=0.1)
        >>> layer.weight().nnz, layer(mx.ones((4, 20))).shape
        (20, (4, 10))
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
        """Build a layer from a given sparse weight, such as a pruned one.

        Args:
            weight: A sparse array of shape ``(output_dims, input_dims)``.
            bias: A vector of shape ``(output_dims,)``, True for zeros, or False for no bias.

        Returns:
            A layer that trains the stored values of the weight.

        Example:
            >>> ms.nn.SparseLinear.from_array(ms.diags([2.0, 3.0]))(mx.ones(2)).tolist()
            [2.0, 3.0]
        """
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
        """Compute `x @ weight.T + bias`.

        Args:
            x: Dense, of shape ``(..., input_dims)``.

        Returns:
            A dense array of shape ``(..., output_dims)``.
        """
        # One wide product, where the leading axes would otherwise be a batch of narrow ones.
        y: mx.array = matmul(x.flatten(0, -2) if x.ndim > 2 else x, self.weight().T)
        y = y.reshape(*x.shape[:-1], y.shape[-1])
        return y + self.bias if "bias" in self else y
