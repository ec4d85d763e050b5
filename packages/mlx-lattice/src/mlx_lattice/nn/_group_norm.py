"""Group normalization as a layer."""

from typing import Any

from mlx.nn.layers import normalization

from .. import ops
from ..core._tensor import SparseTensor
from ..ops._group_norm import group_width


class GroupNorm(normalization.GroupNorm):
    """`ops.group_norm` with a weight and a bias. It takes dense (batches, ..., dims) arrays too.

    Args:
        num_groups: The number of runs of adjacent channels, as in PyTorch.
        dims: The number of channels.
        eps: Is added to the variance.
        affine: Whether there are a weight and a bias.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [1, 0, 0, 0]], [[1.0, 3.0], [10.0, 50.0]])
        >>> ml.nn.GroupNorm(1, 2)(x).feats.round(3).tolist()
        [[-1.0, 1.0], [-1.0, 1.0]]
    """

    def __init__(self, num_groups: int, dims: int, eps: float = 1e-5, affine: bool = True) -> None:
        group_width("GroupNorm", dims, num_groups)
        super().__init__(num_groups, dims, eps, affine, pytorch_compatible=True)

    def __call__(self, x: Any) -> Any:
        """Normalize each group of channels over each batch element.

        Args:
            x: A tensor with `dims` channels, or an array of shape ``(batch_size, ..., dims)``.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if not isinstance(x, SparseTensor):
            return super().__call__(x)  # type: ignore[no-untyped-call]
        weight, bias = self.get("weight"), self.get("bias")
        return ops.group_norm(x, self.num_groups, weight=weight, bias=bias, eps=self.eps)
