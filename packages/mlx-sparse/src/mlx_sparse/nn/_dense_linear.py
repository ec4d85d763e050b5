"""A dense linear layer for the many rows of a graph."""

import sys

import mlx.core as mx
import numpy as np
from mlx.nn.layers.linear import Linear as StockLinear

import mlx_sparse_kernels as kernels

from .._array import SparseArray
from .._base.stored import issparse

# Below this many multiply-adds, listing the rows costs more than the faster product saves.
_LEAST_WORK = 2**20


def _stock_product_is_slow(work: int) -> bool:
    """MLX's wheels for Linux bring the reference BLAS, which has neither vectors nor threads."""
    return work >= _LEAST_WORK and sys.platform == "linux" and mx.default_device() == mx.cpu


class Linear(StockLinear):
    """`mlx.nn.Linear` that also takes sparse features, and is many times faster on a Linux CPU.

    It has the same parameters, so weights load into either. On that CPU, a function that was
    compiled with `shapeless=True` raises if the number of rows changes.

    Args:
        input_dims: The number of columns of the input, a dense (..., input_dims) or a sparse array.
        output_dims: The number of columns of the dense result.
        bias: Whether to add a bias.

    Example:
        >>> ms.nn.Linear(4, 2)(ms.eye(3, 4)).shape
        (3, 2)
    """

    def __call__(self, x: mx.array | SparseArray) -> mx.array:
        """Compute `x @ weight.T + bias`.

        Args:
            x: Dense of shape ``(..., input_dims)``, or sparse of shape ``(m, input_dims)``.

        Returns:
            A dense array of shape ``(..., output_dims)`` or ``(m, output_dims)``.
        """
        weight, bias = self["weight"], self.get("bias")
        if not (isinstance(x, mx.array) or issparse(x)):
            raise TypeError(f"[Linear] x must be an MLX or sparse array but is {type(x).__name__}.")
        if x.shape[-1:] != weight.shape[1:]:
            raise ValueError(f"[Linear] x must have {weight.shape[1]} columns but has {x.shape}.")
        if not isinstance(x, mx.array) or not _stock_product_is_slow(x.size * len(weight)):
            # The stock layer's `addmm` fails under vmap for a vector.
            y: mx.array = x @ weight.T
            return y if bias is None else y + bias
        # A convolution with one tap, from each row to itself.
        rows = x.size // x.shape[-1]
        steps = np.arange(rows + 1, dtype=np.int32)
        pattern = kernels.Pattern.csr(steps[:-1], steps, (rows, rows))
        identity = kernels.Relation(pattern, np.zeros(rows, np.int32), 1)
        y = kernels.relation_matmul(identity, x.reshape(rows, x.shape[-1]), weight.T[None], bias)
        return y.reshape(*x.shape[:-1], len(weight))
