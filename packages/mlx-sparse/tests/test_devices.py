import mlx.core as mx
import pytest

import mlx_sparse as ms


def test_devices(monkeypatch):
    # The CPU is the default already, so only the calls show that it was chosen.
    chosen = []
    monkeypatch.setattr(mx, "set_default_device", chosen.append)
    assert [ms.use_device("CPU"), ms.use_cpu()] == chosen == [mx.Device(mx.cpu)] * 2
    assert ms.use_gpu(99, require_available=False) == chosen[-1] == mx.Device(mx.gpu, 99)
    with pytest.raises(RuntimeError, match="not available"):
        ms.use_gpu(99)
    with pytest.raises(ValueError, match="tpu"):
        ms.use_device("tpu")
