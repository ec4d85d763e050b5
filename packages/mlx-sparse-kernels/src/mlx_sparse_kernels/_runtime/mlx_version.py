"""Refuses an MLX other than the one that the extension was compiled against.

MLX changes its C++ ABI in patch releases. A mismatch may fail to load, or load and misbehave. Also
warns if two builds of MLX have overwritten each other.
"""

import sys
import warnings
from importlib.metadata import distributions

import mlx.core as mx

from .._build_info import MLX_VERSION

_installed: str = getattr(mx, "__version__", "unknown")

if _installed != MLX_VERSION:
    _package = "mlx[cpu]" if sys.platform == "linux" else "mlx"
    raise ImportError(
        f"mlx-sparse-kernels was built for MLX {MLX_VERSION}, but MLX {_installed} is installed. "
        f'Run: pip install "{_package}=={MLX_VERSION}"'
    )

for _cuda in ("mlx-cuda-12", "mlx-cuda-13") if sys.platform == "linux" else ():
    if all(any(distributions(name=name)) for name in (_cuda, "mlx-cpu")):
        warnings.warn(
            f"mlx-cpu and {_cuda} are both installed. They hold the same file, so MLX may have "
            "lost its GPU. To keep CUDA, run: pip uninstall mlx-cpu && "
            f"pip install --force-reinstall --no-deps {_cuda}=={MLX_VERSION}",
            RuntimeWarning,
            stacklevel=1,
        )
