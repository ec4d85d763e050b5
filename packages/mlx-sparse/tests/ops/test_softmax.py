import numpy as np

import mlx_sparse as ms


def test_softmax_is_stable_and_keeps_the_order_of_entries():
    scores = ms.coo_array(([1000.0, 5.0, 1000.0, -np.inf], ([1, 0, 1, 1], [2, 0, 0, 1])))
    weights = ms.softmax(scores, axis=1)
    assert weights.pattern is scores.pattern
    assert weights.data.tolist() == [0.5, 1, 0.5, 0]
