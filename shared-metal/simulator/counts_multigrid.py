"""What one multigrid cycle asks of the GPU."""

import census

# isort: split
import mlx.core as mx

import mlx_sparse as ms

SIDE = 100


def table() -> census.Table:
    census.skip_first_use_checks()
    with mx.stream(mx.cpu):
        line, unit = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE)), ms.eye(SIDE)
        M = ms.linalg.preconditioners.amg(ms.kron(line, unit) + ms.kron(unit, line))
        b = mx.ones((SIDE**2, 1))
        mx.eval(b)
    with census.Census() as cycle:
        cycle.count_without_running(M._map(b))
    primitives = [p for each in cycle.evaluations for p in each.primitives.values()]
    rows = [
        ("Blocking evaluations, with the result's own", cycle.waits().total(), 1),
        (
            "Primitives launched for a level",
            cycle.launches().total() / (len(M.level_sizes) - 1),
            21,
        ),
        ("Primitives on the CPU", sum(not primitive.on_gpu for primitive in primitives), 0),
    ]
    title = f"A multigrid cycle on Poisson {SIDE}²"
    return census.Table(title, [census.Count(*row) for row in rows])
