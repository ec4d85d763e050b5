"""Choosing MLX's default device."""

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice


def _use(kind: mx.DeviceType, index: int, require_available: bool) -> mx.Device:
    device = mx.Device(kind, index)
    if require_available and not 0 <= index < mx.device_count(kind):
        raise RuntimeError(f"[use_device] {device} is not available on this machine.")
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
    require_choice(str(name).lower(), ("cpu", "gpu"), "use_device", "name")
    return (use_cpu if name.lower() == "cpu" else use_gpu)(index)


def is_available() -> bool:
    """Whether the compiled kernels are loaded. Importing this package fails if they cannot be."""
    return True
