"""What attention asks of the GPU."""

import census

# isort: split
import mlx.core as mx

import mlx_sparse_kernels as kernels

ROWS, PATCH, HEADS, DIM = 100_000, 1024, 4, 16


def table() -> census.Table:
    census.skip_first_use_checks()
    offsets = mx.array([*range(0, ROWS, PATCH), ROWS])
    q, k, v, g = (mx.zeros((ROWS, HEADS, DIM), stream=mx.cpu) for _ in range(4))
    mx.eval(q, k, v, g)

    def attend(*operands: mx.array) -> mx.array:
        return kernels.attention(*operands, offsets)

    def gradients(*operands: mx.array) -> list[mx.array]:
        return mx.vjp(attend, operands, [g])[1]

    with census.Census() as forward:
        forward.count_without_running(attend(q, k, v))
    with census.Census() as backward:
        backward.count_without_running(gradients(q, k, v))
    with census.Census() as second:
        second.count_without_running(mx.jvp(gradients, [q, k, v], [g, g, g]))
    passes = [each for part in (forward, backward, second) for each in part.evaluations]
    primitives = [primitive for each in passes for primitive in each.primitives.values()]
    on_cpu = sum(not primitive.on_gpu for primitive in primitives)
    largest = max(primitive.size for primitive in primitives)
    rows = [
        ("Blocking evaluations, with the result's own", backward.waits().total(), 1),
        ("Primitives launched, forward", forward.launches().total(), 1),
        ("Primitives launched, with gradients", backward.launches().total(), 2),
        ("Primitives on the CPU, up to second derivatives", on_cpu, 0),
        ("Largest array over q, up to second derivatives", largest / q.size, 1),
    ]
    title = f"Attention over {ROWS:,} rows in groups of {PATCH:,}"
    return census.Table(title, [census.Count(*row) for row in rows])
