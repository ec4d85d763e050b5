"""What the iterative solvers ask of the GPU."""

from collections.abc import Callable

import census

# isort: split
import mlx.core as mx
import virtual_gpu

import mlx_sparse as ms
from mlx_sparse import linalg

SIDE, STEPS = 24, 64


def poisson() -> ms.SparseArray:
    with mx.stream(mx.cpu):
        line, eye = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE)), ms.eye(SIDE)
        A = (ms.kron(line, eye) + ms.kron(eye, line)).tocsr()
        mx.eval(A.data)
    return A


def cost(solve: Callable[..., tuple[mx.array, int]], steps: int, **options: object) -> list[int]:
    """The kernels and the waits of a whole solve. Some of our primitives launch two kernels."""
    A, b = poisson(), mx.random.normal((SIDE**2,), key=mx.random.key(0))
    mx.eval(b)
    before = sum(virtual_gpu.launches().values())
    with census.Census() as counted:
        x, status = solve(A, b, rtol=0, maxiter=steps, **options)
        mx.eval(x)
    assert status == steps
    ours = sum(virtual_gpu.launches().values()) - before
    stock = sum(count for name, count in counted.launches().items() if name[0].isupper())
    return [ours + stock, counted.waits().total()]


def launches_between(
    first: int, last: int, solve: Callable[..., tuple], **options: object
) -> float:
    """For each iteration in that range."""
    return (cost(solve, last, **options)[0] - cost(solve, first, **options)[0]) / (last - first)


def table() -> census.Table:
    census.skip_first_use_checks()
    with mx.stream(mx.cpu):
        jacobi = linalg.preconditioners.jacobi(poisson())
    early, late = (launches_between(i, i + 8, linalg.gmres, restart=40) for i in (4, 28))
    rows = [
        ("Launches in a CG iteration", launches_between(8, 16, linalg.cg), 6),
        ("The same with Jacobi", launches_between(8, 16, linalg.cg, M=jacobi), 6),
        (f"Waits in a whole solve of {STEPS} CG iterations", cost(linalg.cg, STEPS)[1], STEPS // 8),
        ("Launches in a BiCGSTAB iteration", launches_between(8, 16, linalg.bicgstab), 10),
        ("Launches in a GMRES iteration, with 5 to 12 basis vectors", early, 9),
        ("The same with 29 to 36", late, 9),
    ]
    return census.Table("Iterative solvers", [census.Count(*row) for row in rows])
