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
    """Make the CPU MLX's default device.

    Args:
        index: The number of the device.
        require_available: Raise `RuntimeError` if there is no such device.

    Returns:
        The device.

    Example:
        >>> before = mx.default_device()
        >>> ms.use_cpu()
        Device(cpu, 0)
        >>> mx.set_default_device(before)
    """
    return _use(mx.cpu, index, require_available)


def use_gpu(index: int = 0, *, require_available: bool = True) -> mx.Device:
    """Make a GPU MLX's default device.

    Args:
        index: The number of the GPU.
        require_available: Raise `RuntimeError` if there is no such device.

    Returns:
        The device.

    Example:
        >>> before = mx.default_device()
        >>> device = ms.use_gpu() if mx.device_count(mx.gpu) else ms.use_cpu()
        >>> device == mx.default_device()
        True
        >>> mx.set_default_device(before)
    """
    return _use(mx.gpu, index, require_available)


def use_device(name: str, index: int = 0) -> mx.Device:
    """Set MLX's default device by name, as from a command-line option.

    Args:
        name: "cpu" or "gpu", in either case.
        index: The number of the device. `RuntimeError` is raised if there is none.

    Returns:
        The device.

    Example:
        >>> before = mx.default_device()
        >>> ms.use_device("CPU")
        Device(cpu, 0)
        >>> mx.set_default_device(before)
    """
    require_choice(str(name).lower(), ("cpu", "gpu"), "use_device", "name")
    return (use_cpu if name.lower() == "cpu" else use_gpu)(index)


def is_available() -> bool:
    """Tell whether the compiled kernels are loaded.

    Returns:
        Always True, since importing this package fails if they cannot be loaded.

    Example:
        >>> ms.is_available()
        True
    """
    return True
