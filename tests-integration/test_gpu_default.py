"""What users meet when the GPU is MLX's default device. `nox -s gpu_default` simulates that."""

import os
import pickle
import sys

import mlx.core as mx
import numpy as np
import pytest
from manual import PAGES, ROOT, blocks, page_id
from operation_table import CASES, example
from twins import assert_close

import mlx_sparse as ms
import mlx_sparse_kernels as kernels
from mlx_lattice import SparseTensor, nn
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners

pytestmark = pytest.mark.skipif(not mx.metal.is_available(), reason="needs a GPU")
simulated = pytest.mark.skipif("gpu_default" not in sys.modules, reason="reads the simulator")

DENSE = np.diag(np.arange(3.0, 11) + 0.1) - np.eye(8, k=1) - np.eye(8, k=-1)
RIGHT = np.arange(8.0) / 3


@pytest.fixture(autouse=True)
def _never_on_the_cpu_instead(request):
    yield
    assert ("default_device", "cpu") not in request.node.user_properties


def double(values):
    return mx.array(np.asarray(values), mx.float64)


# The table's forms of these apply MLX's own operations to float64, outside our functions.
OWN_FLOAT64 = {"blocks", "dense-add", "diags", "kronsum", "sampled", "times-dense", "times-row"}
PLAIN_FORMS = {
    "argmax": lambda A, B, X: A[:, A.argmax(1)],
    "at-add": lambda A, B, X: A.at[::-1, :].add(B).at[[3, 3], [0, 1]].set(0.1),
    "laplacian": lambda A, B, X: ms.csgraph.laplacian(A[:4, :4]),
    "laplacian-normed": lambda A, B, X: ms.csgraph.laplacian((A * A)[:4, :4], True),
    "masks": lambda A, B, X: ((A > 0.3) ^ (A != B)) * B,
    "matrix-power": lambda A, B, X: linalg.matrix_power(A[:4, :4], 3),
    "nanmean": lambda A, B, X: A.nanmean(0),
    "nanmin": lambda A, B, X: A.nanmin(0),
    "norms": lambda A, B, X: linalg.norm(B, 3, axis=1),
    "select": lambda A, B, X: A[B > 0],
}


@pytest.mark.parametrize("name", sorted(CASES.keys() - OWN_FLOAT64))
def test_operations_in_double_precision(name, rng):
    (a, _), (b, _) = example("csr"), example("coo", 1)
    a, b = (each.with_data(double(rng.standard_normal(each.nnz))) for each in (a, b))
    x = double(rng.standard_normal((4, 5)))

    def compute():
        result = PLAIN_FORMS.get(name, CASES[name].sparse)(a, b, x)
        return result.todense() if ms.issparse(result) else result

    actual = compute()
    with mx.stream(mx.cpu):
        assert_close(actual, compute(), mx.float64)


SOLVES = {
    "spsolve": linalg.spsolve,
    "qr": lambda A, b: linalg.spsolve(A, b, method="qr"),
    "cholesky": lambda A, b: linalg.cholesky(ms.tril(A))(b),
    **{
        name: lambda A, b, name=name: getattr(linalg, name)(A, b, rtol=1e-13)[0]
        for name in ("cg", "bicgstab", "minres", "gmres", "lsmr")
    },
    **{
        name: lambda A, b, name=name: linalg.cg(
            A, b, rtol=1e-13, M=getattr(preconditioners, name)(A)
        )[0]
        for name in ("jacobi", "ilu0", "ichol0", "chebyshev")
    },
    "operator": lambda A, b: linalg.cg(linalg.aslinearoperator(A), b, rtol=1e-13)[0],
}


@pytest.mark.parametrize("name", SOLVES)
def test_solves_in_double_precision(name):
    x = SOLVES[name](ms.fromdense(DENSE, dtype=np.float64), double(RIGHT))
    np.testing.assert_allclose(np.array(x), np.linalg.solve(DENSE, RIGHT), rtol=1e-10)
    assert mx.default_device() == mx.gpu


def test_a_program_whose_default_type_is_double():
    ms.set_default_dtype(mx.float64)
    try:
        A = ms.csr_array(DENSE) + 0.1 * ms.eye(8)
        x, values = linalg.spsolve(A, RIGHT), linalg.eigsh(A, k=2)[0]
        again = pickle.loads(pickle.dumps(A))[1:, :].astype(mx.float32)
    finally:
        ms.set_default_dtype(mx.float32)
    dense = DENSE + 0.1 * np.eye(8)
    np.testing.assert_allclose(np.array(x), np.linalg.solve(dense, RIGHT), rtol=1e-13)
    np.testing.assert_allclose(np.sort(np.array(values)), np.linalg.eigvalsh(dense)[-2:], 1e-9)
    assert_close(again.todense(), dense[1:])


def test_a_layer_in_double_precision():
    x = SparseTensor([[0, 0, 0, 0], [0, 0, 0, 1]], mx.ones((2, 3))).astype(mx.float64)
    layer = nn.SubmConv3d(3, 2, kernel_size=3)
    single = layer(x.astype(mx.float32)).feats
    wide = layer(x).feats
    assert wide.dtype == mx.float64
    assert_close(single, wide)


@simulated
def test_the_simulator_refuses_what_metal_does():
    with pytest.raises(ValueError, match="float64 is not supported"):
        double(RIGHT) + 1
    with pytest.raises(ValueError, match="Metal has no ArgReduce"):
        mx.eval(mx.argmax(mx.array([1j, 2])))


@simulated
def test_running_out_of_gpu_memory_is_a_memory_error():
    tall = ms.csr_array(([2.0], ([0], [0])), shape=(2**20, 1))
    with pytest.raises(MemoryError, match=r"\[spmm\] the GPU is out of memory"):
        mx.eval(tall @ mx.ones((1, 2**12)))
    assert (tall.T @ mx.ones(2**20)).tolist() == [2]


@simulated
def test_single_precision_stays_on_the_gpu():
    from census import Census

    A, x = ms.csr_array(DENSE), mx.ones(8)
    mx.eval(A @ x)
    with Census() as census:
        mx.eval(2 * (A @ x))
    assert census.launches() == {"spmm": 1, "Multiply": 1}
    assert census.waits().total() == 1


@pytest.fixture
def run_simulated(run_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = os.pathsep.join(
        str(ROOT / name) for name in ("shared-metal/simulator", "docs/examples")
    )
    faults = "import virtual_gpu; assert not (faults := virtual_gpu.take_faults()), faults"

    def run(*lines):
        finished = run_python("\n".join(["import gpu_default", *lines, faults]), PYTHONPATH=folders)
        assert finished.returncode == 0, finished.stderr
        assert "failed its check" not in finished.stderr

    return run


@simulated
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=page_id)
def test_the_code_in_the_manual_runs(page, run_simulated):
    run_simulated(*blocks(page, "python"))


@simulated
def test_the_quickstart_runs_for_a_few_steps(run_simulated):
    run_simulated(
        "import quickstart",
        "assert quickstart.find_communities(steps=10) > 0.5",
        "shapes = quickstart.shapes",
        "quickstart.shapes = lambda count: shapes(2)",
        "quickstart.classify_shapes(steps=2)",
    )


def _solution(A):
    return linalg.spsolve(A, mx.array(RIGHT)).sum()


def _second_solution(A):
    solve = linalg.factorized(A)
    return solve(solve(mx.array(RIGHT))).sum()


INVERSE = np.linalg.inv(DENSE)
ONES, X = INVERSE.sum(0), INVERSE @ RIGHT
# Each function, with its value and its gradient in the dense matrix.
DIRECT = {
    "spsolve": (_solution, X.sum(), -np.outer(ONES, X)),
    "factorized": (
        _second_solution,
        ONES @ X,
        -np.outer(ONES, INVERSE @ X) - np.outer(INVERSE @ ONES, X),
    ),
    "slogdet": (lambda A: linalg.slogdet(A)[1], np.linalg.slogdet(DENSE)[1], INVERSE),
}


@simulated
@pytest.mark.parametrize("name", DIRECT)
def test_the_gpu_waits_for_no_direct_solver(name):
    from census import Census

    function, value, gradient = DIRECT[name]
    A, gradient = ms.csr_array(DENSE), gradient[DENSE != 0]

    def f(values):
        return 2 * function(A.with_data(2 * values))

    half = A.data / 2
    with Census() as census:
        assert_close(f(half), 2 * value)
        assert_close(mx.grad(f)(half), 4 * gradient)
        assert_close(mx.jvp(f, [half], [mx.ones_like(half)])[1][0], 4 * gradient.sum())
        mx.eval(mx.grad(lambda values: mx.grad(f)(values).square().sum())(half))
    slow = {"factor", "solve", "determinant", "sampled_inverse", "rounding_error"}
    assert not census.awaited_by_gpu() & slow
    # Nothing can be evaluated during a trace, and the census must see the wait that remains.
    with Census() as census:
        assert_close(mx.compile(f)(half), 2 * value)
    assert "factor" in census.awaited_by_gpu()


SQUARE = kernels.Pattern.csr([0, 1, 0, 1], [0, 2, 4], (2, 2))
LONG_ON_THE_CPU = {
    "nearest_points": lambda x: kernels.neighbors.knn(x[:, None], k=2)[1],
    "farthest_points": lambda x: x[kernels.neighbors.farthest_point_sample(x[:, None], 2)],
    "incomplete_lu": lambda x: kernels.incomplete_lu(SQUARE, x),
}


@simulated
@pytest.mark.parametrize("name", LONG_ON_THE_CPU)
def test_the_gpu_waits_for_no_search_or_incomplete_factorization(name):
    from census import Census

    def f(x):
        return 2 * LONG_ON_THE_CPU[name](2 * x).sum()

    with Census() as census:
        mx.eval(f(x := mx.array([4.0, 1.0, 2.0, 7.0])))
        if name != "incomplete_lu":
            mx.eval(mx.grad(f)(x))
    assert name in {p.name for each in census.evaluations for p in each.primitives.values()}
    assert name not in census.awaited_by_gpu()


@simulated
@pytest.mark.parametrize("traced", [False, True])
def test_the_gradient_of_a_maximum_over_a_hub_stays_on_the_gpu(traced):
    from census import Census

    rows = 40_000
    columns, indptr = mx.ones(rows, mx.int32), mx.arange(rows + 1)

    def gradient(x, columns):
        pattern = kernels.Pattern.csr(columns, indptr, (rows, 2))
        return mx.grad(lambda x: 0.1 * kernels.segment_max(pattern, None, x).sum())(x)

    with Census() as census:
        found = (mx.compile(gradient) if traced else gradient)(mx.ones((2, 1)), columns)
        mx.eval(found)
    # One float32 sum of all the terms is further off.
    np.testing.assert_allclose(np.array(found), [[0], [rows / 10]], rtol=2e-4)
    assert not {name for name in census.awaited_by_gpu() if "Axis" in name}
