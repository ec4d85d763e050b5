"""Batch normalization over the ranks of `mx.distributed`."""

from typing import Any, cast

import mlx.core as mx

from mlx_sparse_kernels.tracing import evaluate, is_traced

from ..core._tensor import SparseTensor
from ._features import BatchNorm


def _sum_over_ranks(x: mx.array, group: mx.distributed.Group) -> mx.array:
    @mx.custom_function
    def total(x: mx.array) -> mx.array:
        result = mx.distributed.all_sum(x, group=group)
        # Ranks have different graphs, which MLX could evaluate in different orders.
        if not is_traced(result):
            evaluate(result)
        return result

    # Every rank's loss depends on the sum. MLX's own rule would pass back only this rank's share.
    total.vjp(lambda _, cotangent, __: _sum_over_ranks(cotangent, group))
    total.jvp(lambda _, tangent: _sum_over_ranks(tangent, group))
    return cast(mx.array, total(x))


class SyncBatchNorm(BatchNorm):
    """Apply batch normalization with the statistics of the rows of all processes.

    In a single process it is the same as `BatchNorm`. In training, all ranks must call it in the
    same order, even with no rows. Gradients averaged over the ranks are then those of the mean of
    their losses.

    Args:
        num_features: The number of channels.
        eps, momentum, affine, track_running_stats: As in `BatchNorm`.
        group: The ranks; by default those of `mx.distributed.init()`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.nn.SyncBatchNorm(1)(x).feats.round(3).tolist()
        [[-1.0], [1.0]]
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        group: mx.distributed.Group | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self._group = group

    def _ranks(self) -> mx.distributed.Group:
        return mx.distributed.init() if self._group is None else self._group

    def _is_local(self) -> bool:
        return self._ranks().size() == 1

    def _total(self, sums: mx.array) -> mx.array:
        group = self._ranks()
        return sums if group.size() == 1 else _sum_over_ranks(sums, group)

    def __call__(self, x: Any, **options: Any) -> Any:
        """Normalize this rank's rows.

        Args:
            x: A tensor with features of shape ``(N, C)``, or an array of shape ``(..., C)``.
            **options: `residual` and `relu`, as in `BatchNorm`.

        Returns:
            A tensor with the coordinates and the shape of `x`, or for an array, an array.
        """
        if not isinstance(x, mx.array):
            return super().__call__(x, **options)
        # The stock layer, which BatchNorm uses for plain arrays, would see this rank alone.
        rows = x.flatten(end_axis=-2)
        coords = mx.arange(len(rows))[:, None] * mx.array([0, 1, 0, 0])
        return super().__call__(SparseTensor(coords, rows), **options).feats.reshape(x.shape)
