"""Communication, all of it through `mx.distributed`.

Messages carry no tags, and ranks have different graphs, which MLX would evaluate in different
orders. So every message here is evaluated at once, in the order of the program.
"""

import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels.arguments import as_values
from mlx_sparse_kernels.tracing import evaluate, is_traced

Group: TypeAlias = mx.distributed.Group


def group_or_world(group: Group | None) -> Group:
    return mx.distributed.init() if group is None else group


def evaluated(x: mx.array) -> mx.array:
    if is_traced(x):
        raise ValueError(
            "[distributed] ranks cannot exchange values inside mx.compile or mx.vmap. Compile the "
            "steps between the exchanges, and put a batch in the columns of the dense operand."
        )
    evaluate(x)
    return x


def all_gather_ints(numbers: Sequence[int] | NDArray[Any], group: Group) -> NDArray[np.int64]:
    """Gather each rank's integers, as an array of shape (ranks, len(numbers))."""
    mine = mx.array(np.asarray(numbers, np.int64)[None])
    return np.array(evaluated(mx.distributed.all_gather(mine, group=group)))


def _require_same_row_type(x: mx.array, group: Group) -> None:
    """A message of another size than its receiver expects would hang or be misread."""
    evaluated(x)
    kind = f"{x.dtype} rows of shape {x.shape[1:]}"
    kinds = all_gather_ints([zlib.crc32(kind.encode())], group)[:, 0]
    others = np.flatnonzero(kinds != kinds[group.rank()])
    if others.size:
        raise ValueError(
            f"[distributed] all ranks must pass one type and one number of columns, but rank "
            f"{group.rank()} has {kind} and rank {others[0]} has not."
        )


def _ring_shift(packet: mx.array, incoming: int, step: int, group: Group) -> mx.array:
    """Send to the neighbor at `step`, and receive so many rows from the one on the other side."""
    rank, size = group.rank(), group.size()

    def send() -> None:
        if packet.size:
            evaluated(mx.distributed.send(packet, (rank + step) % size, group=group))

    # A large send waits for its receiver, so not everyone may send first.
    if rank % 2 == 0:
        send()
    received = mx.zeros((incoming, *packet.shape[1:]), packet.dtype)
    if received.size:
        received = evaluated(mx.distributed.recv_like(received, (rank - step) % size, group=group))
    if rank % 2 == 1:
        send()
    return received


def _route(x: mx.array, counts: NDArray[np.int64], group: Group) -> mx.array:
    """The ring backend links only neighbors, so rows are relayed the shorter way round."""
    rank, size = group.rank(), group.size()
    _require_same_row_type(x, group)
    starts = [0, *np.cumsum(counts[rank]).tolist()]
    outgoing = [x[starts[target] : starts[target + 1]] for target in range(size)]
    arrived = {rank: outgoing[rank]}
    for step, reach in (1, size // 2), (-1, (size - 1) // 2):
        hops = range(1, reach + 1)
        packet = mx.concatenate([x[:0], *(outgoing[(rank + step * hop) % size] for hop in hops)])
        for hop in hops:
            # A packet holds the rows of one source for this rank, then for those beyond it.
            source = (rank - step * hop) % size
            sizes = counts[source, (rank + step * np.arange(reach - hop + 1)) % size].tolist()
            packet = _ring_shift(packet, sum(sizes), step, group)
            arrived[source], packet = packet[: sizes[0]], packet[sizes[0] :]
    return mx.concatenate([arrived[source] for source in range(size)])


def all_to_all(x: mx.array, counts: NDArray[np.int64], group: Group) -> mx.array:
    """Rank s sends counts[s, t] rows to rank t. `x` is ordered by target, the result by source."""

    @mx.custom_function
    def exchange(x: mx.array) -> mx.array:
        return _route(x, counts, group)

    # Over all ranks this is a permutation, so its adjoint sends every row back.
    exchange.vjp(lambda _, cotangent, __: all_to_all(cotangent, counts.T, group))
    exchange.jvp(lambda _, tangent: all_to_all(tangent, counts, group))
    return cast(mx.array, exchange(evaluated(x)))


def gather(x: Any, *, group: Group | None = None) -> mx.array:
    """Join the rows of all ranks, on every rank.

    As with `mx.distributed.all_gather`, the gradient assumes that all ranks compute one and the
    same loss from the result.

    Args:
        x: This rank's rows, of shape ``(rows, ...)``. Ranks may hold different numbers of rows, but
            must agree in the other axes and the type.
        group: By default that of `mx.distributed.init()`.

    Returns:
        The rows of all ranks, in rank order.

    Example:
        >>> ms.distributed.gather(mx.arange(4.0)[ms.distributed.even_share(4)]).tolist()
        [0.0, 1.0, 2.0, 3.0]
    """
    group, x = group_or_world(group), as_values(x, "gather", "x")
    if x.ndim == 0:
        raise ValueError("[gather] x must have rows but is a scalar.")
    _require_same_row_type(x, group)
    counts = all_gather_ints([len(x)], group)[:, 0].tolist()
    longest = max(1, *counts)
    padded = mx.concatenate([x, mx.zeros((longest - len(x), *x.shape[1:]), x.dtype)])
    whole = evaluated(mx.distributed.all_gather(padded, group=group))
    return mx.concatenate([whole[r * longest : r * longest + n] for r, n in enumerate(counts)])
