"""The first-use check, with kernels that are broken on purpose. Each needs a fresh process."""

import textwrap

import pytest
from checker import HERE

PROGRAM = """
    import warnings
    import mlx.core as mx
    import virtual_gpu
    import mlx_sparse_kernels as kernels
    from mlx_sparse_kernels.doctor import main

    def edit(source):
        return source.replace({old!r}, {new!r})

    def launches(kernel):
        return sum(n for name, n in virtual_gpu.launches().items() if kernel in name)

    virtual_gpu.install(edit)
    pattern = kernels.Pattern.coo([0, 0, 1], [0, 2, 1], (2, 3))
    x = mx.array([[1.0], [2.0], [3.0]])
    gradient = mx.grad(lambda values, x: kernels.spmm(pattern, values, x).sum())
"""
# sddmm is first used in the middle of the derivative of spmm.
WRONG = "if (turn == place) result = sum;", "if (turn == place) result = -sum;"
INVALID = "if (turn == place) result = sum;", "const float* p = parameters;"


@pytest.fixture
def run_with(run_python):
    def run(edit, rest):
        start = PROGRAM.format(old=edit[0], new=edit[1])
        return run_python(textwrap.dedent(start) + textwrap.dedent(rest), PYTHONPATH=str(HERE))

    return run


@pytest.mark.parametrize("transform", ["", "mx.compile"])
@pytest.mark.parametrize(("edit", "reason"), [(WRONG, "are wrong"), (INVALID, "does not compile")])
def test_a_broken_kernel_warns_once_and_runs_on_the_cpu(edit, reason, transform, run_with):
    done = run_with(
        edit,
        f"""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for dtype in (mx.float32, mx.float32):
                result = {transform}(gradient)(mx.ones(3, dtype), x.astype(dtype))
                assert result.tolist() == [1, 3, 2]
        (warning,) = caught
        print(warning.message)

        broken, sound = launches("sddmm"), launches("spmm")
        assert kernels.sddmm(pattern, x[:2], x).tolist() == [1, 3, 4]
        assert kernels.spmm(pattern, None, x).tolist() == [[4], [2]]
        assert (launches("sddmm"), launches("spmm")) == (broken, sound + 1)
        """,
    )
    assert done.returncode == 0, done.stderr
    for part in ("[sddmm]", "runs on the CPU", "mlx_sparse_kernels.doctor", "MLX 0.", reason):
        assert part in done.stdout


def test_a_failed_check_moves_only_that_type(run_with):
    done = run_with(
        (WRONG[0], "if (turn == place) result = sizeof(T) == 2 ? -sum : sum;"),
        """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for dtype, on_gpu in [(mx.float16, 0), (mx.float32, 1)]:
                a, b = x[:2].astype(dtype), x.astype(dtype)
                mx.eval(kernels.sddmm(pattern, a, b))
                before = launches("sddmm")
                assert kernels.sddmm(pattern, a, b).tolist() == [1, 3, 4]
                assert launches("sddmm") == before + on_gpu
        (warning,) = caught
        print(warning.message)
        """,
    )
    assert "[sddmm] the Metal kernel for float16" in done.stdout, done.stderr


def test_the_fallback_holds_when_warnings_are_errors(run_with):
    done = run_with(
        WRONG,
        """
        warnings.simplefilter("error")
        try:
            gradient(mx.ones(3), x)
        except RuntimeWarning:
            print(gradient(mx.ones(3), x).tolist())
        """,
    )
    assert done.stdout == "[1.0, 3.0, 2.0]\n", done.stderr


def test_the_check_runs_once_and_the_cpu_can_be_named(run_with):
    done = run_with(
        ("", ""),
        """
        mx.eval(kernels.spmm(pattern, None, x, stream=mx.cpu))
        mx.eval(kernels.spmm(pattern, None, x.astype(mx.float64)))
        assert launches("") == 0
        mx.eval(kernels.spmm(pattern, None, x))
        checked = launches("")
        mx.eval(kernels.spmm(pattern, None, x))
        assert checked > 1 and launches("") == checked + 1
        """,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_the_report_names_a_broken_kernel(run_with):
    done = run_with(WRONG, "raise SystemExit(main(['--rows', '20']))")
    rows = {line.split()[0]: line for line in done.stdout.splitlines() if " ms" in line}
    assert done.returncode == 1
    assert rows.pop("sddmm").endswith("FAILED")
    assert len(rows) > 5
    assert all(row.count("ok") == 2 for row in rows.values())
    assert "sddmm on the GPU in float32" in done.stdout


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_run_fails_if_a_kernel_is_never_launched(workers, run_python):
    test = "packages/mlx-sparse-kernels/tests/ops/test_products.py::test_vector_operand"
    arguments = ["-p", "pytest_metal", "--every-kernel", "-n", workers, str(HERE.parents[1] / test)]
    done = run_python(
        f"import pytest; raise SystemExit(pytest.main({arguments}))", PYTHONPATH=str(HERE)
    )
    assert done.returncode == 1
    assert "1 passed" in done.stdout
    assert "no test launched sddmm" in done.stdout
    assert "no test launched spmm" not in done.stdout
