"""The check that a Metal kernel must pass before its first use in a process."""

import platform
import warnings
from importlib.metadata import version

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice
from .gpu_samples import find_fault

# Why an operation runs on the CPU for a type.
faults: dict[tuple[str, mx.Dtype], str] = {}


def gpu_stream() -> StreamOrDevice:
    # A simulator answers for the default stream.
    return mx.gpu if mx.metal.is_available() else None


def describe_machine() -> str:
    system = f"macOS {platform.mac_ver()[0]}" if platform.mac_ver()[0] else platform.system()
    chip = mx.device_info(mx.gpu)["device_name"] if mx.metal.is_available() else platform.machine()
    return (
        f"mlx-sparse-kernels {version('mlx-sparse-kernels')}, MLX {version('mlx')}, "
        f"Python {platform.python_version()}, {system}, {chip}"
    )


def type_name(dtype: mx.Dtype) -> str:
    return str(dtype).removeprefix("mlx.core.")


def verify(operation: str, dtype: mx.Dtype) -> bool:
    """Called by the extension before it first puts an operation of this type on the GPU."""
    if (operation, dtype) in faults:
        return False
    fault = find_fault(operation, dtype, gpu_stream())
    if fault is None:
        return True
    # Another thread may have got here first.
    if faults.setdefault((operation, dtype), fault) is fault:
        warnings.warn(
            f"[{operation}] the Metal kernel for {type_name(dtype)} failed its check, so this "
            "operation runs on the CPU for that type. Please report this to the project, with the "
            f"output of `python -m mlx_sparse_kernels.doctor`.\n{describe_machine()}\n{fault}",
            RuntimeWarning,
            stacklevel=2,
        )
    return False


_ext.set_verifier(verify)
