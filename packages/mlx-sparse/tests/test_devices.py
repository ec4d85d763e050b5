import mlx.core as mx
import pytest

import mlx_sparse as ms


def test_devices():
    before = mx.default_device()
    assert ms.use_device("CPU") == ms.use_cpu() == mx.default_device() == mx.cpu
    mx.set_default_device(before)
    with pytest.raises(RuntimeError, match="not available"):
        ms.use_gpu(99)
    with pytest.raises(ValueError, match="tpu"):
        ms.use_device("tpu")
