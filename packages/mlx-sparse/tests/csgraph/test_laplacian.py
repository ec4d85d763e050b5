"""The routines that call SciPy are tested in tests-integration."""

import sys

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms

# A path of three nodes with a heavy self-loop, and an isolated node.
WEIGHTS = np.array([[1e9, 1, 0, 0], [1, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]])


def test_self_loops_and_isolated_nodes():
    a = ms.csc_array(WEIGHTS)
    plain, degrees = ms.csgraph.laplacian(a, return_diag=True)
    assert (plain.format, degrees.tolist()) == ("csc", [1, 4, 3, 0])
    assert plain.todense().tolist() == [[1, -1, 0, 0], [-1, 4, -3, 0], [0, -3, 3, 0], [0] * 4]
    normed = ms.csgraph.laplacian(a, normed=True)
    np.testing.assert_allclose(np.linalg.eigvalsh(normed.todense()), [0, 0, 1, 2], atol=1e-6)
    assert mx.isfinite(mx.grad(lambda a: ms.csgraph.laplacian(a, True).sum())(a).data).all()
    assert ms.csgraph.laplacian(a > 2).diagonal().tolist() == [0, 1, 1, 0]
    with pytest.raises(ValueError, match="square"):
        ms.csgraph.laplacian(a[1:, :])


def test_only_the_laplacian_works_without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse.csgraph", None)
    assert ms.csgraph.laplacian(WEIGHTS).trace() == 8
    with pytest.raises(ImportError, match="pip install scipy"):
        ms.csgraph.connected_components(WEIGHTS)


def test_the_laplacian_and_self_loops_of_one_graph():
    """Both cache a result on its pattern."""
    a, dense = ms.csr_array([[0.0, 2.0], [2.0, 0.0]]), np.array([[0, 2], [2, 0]])
    for _ in range(2):
        np.testing.assert_array_equal(ms.csgraph.laplacian(a).todense(), 2 * np.eye(2) - dense)
        np.testing.assert_array_equal(ms.graph.add_self_loops(a).todense(), np.eye(2) + dense)
