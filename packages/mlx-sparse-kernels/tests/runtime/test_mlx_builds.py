import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build")
def test_two_builds_of_mlx_warn(run_python, tmp_path):
    program = f"import sys; sys.path.append({str(tmp_path)!r}); import mlx_sparse_kernels"
    assert run_python(program).stderr == ""
    (folder := tmp_path / "mlx_cuda_13-0.32.5.dist-info").mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: mlx-cuda-13\nVersion: 0.32.5\n")
    run = run_python(program)
    assert run.returncode == 0
    assert "mlx-cpu and mlx-cuda-13 are both installed" in run.stderr
