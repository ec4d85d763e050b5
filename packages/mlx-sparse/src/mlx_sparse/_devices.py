"""Choosing MLX's default device."""

import mlx.core as mx


def _use(kind: mx.DeviceType, index: int, require_available: bool) -> mx.Device:
    device = mx.Device(kind, index)
    if require_available and not 0 <= index < mx.device_count(kind):
        raise RuntimeError(f"{device} is not available on this machine.")
    mx.set_default_device(device)
    return device


def use_cpu(index: int = 0, *, require_available: bool = True) -> mx.Device:
    """Make the CPU MLX's default device, and return it."""
    return _use(mx.cpu, index, require_available)


def use_gpu(index: int = 0, *, require_available: bool = True) -> mx.Device:
    """Make a GPU MLX's default device, and return it."""
    return _use(mx.gpu, index, require_available)


def use_device(name: str, index: int = 0) -> mx.Device:
    """`use_cpu` or `use_gpu`, by name."""
    if str(name).lower() not in ("cpu", "gpu"):
        raise ValueError(f'[use_device] name must be "cpu" or "gpu" but is {name!r}.')
    return (use_cpu if name.lower() == "cpu" else use_gpu)(index)


def is_available() -> bool:
    """Whether the compiled kernels are loaded. Importing this package fails if they cannot be."""
    return True
