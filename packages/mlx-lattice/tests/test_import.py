def test_the_unrelated_mlx_sparse_is_refused(run_python, tmp_path):
    (tmp_path / "mlx_sparse.py").write_text("class CSRArray: pass")
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import mlx_lattice"
    assert "another project" in run_python(program).stderr
