"""The patterns of multigrid's products, against SciPy's."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.sparse as sp
from systems import as_mlx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, multigrid


@pytest.mark.large
@pytest.mark.parametrize("flaws", [0, 50])
def test_the_patterns_between_two_grids(rng, flaws):
    def convert(matrix):
        return Pattern.csr(matrix.indices, matrix.indptr, matrix.shape)

    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(90, 90))
    a = sp.csr_array(sp.kronsum(line, line))
    a.data[rng.integers(a.nnz, size=flaws)] = 0
    a.eliminate_zeros()
    _, p = multigrid.split_points(convert(a), as_mlx(a.data, mx.float64))
    assert abs(p.shape[1] - 4050) <= 20 * flaws
    p = sp.csr_array((np.ones(p.nnz), np.array(p.indices), np.array(p.indptr)), p.shape)
    for left, right in ((abs(a), p), (p.T.tocsr(), (abs(a) @ p).sorted_indices())):
        found = kernels.product_pattern(convert(left), convert(right))
        expected = (left @ right).sorted_indices()
        np.testing.assert_array_equal(found.indptr, expected.indptr)
        np.testing.assert_array_equal(found.indices, expected.indices)
