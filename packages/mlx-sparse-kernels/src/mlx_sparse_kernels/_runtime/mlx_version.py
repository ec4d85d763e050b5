"""Refuses an MLX other than the one that the extension was compiled against.

MLX changes its C++ ABI in patch releases. A mismatch may fail to load, or load and misbehave.
"""

import sys

import mlx.core as mx

from .._build_info import MLX_VERSION

_installed: str = getattr(mx, "__version__", "unknown")

if _installed != MLX_VERSION:
    _package = "mlx[cpu]" if sys.platform == "linux" else "mlx"
    raise ImportError(
        f"mlx-sparse-kernels was built for MLX {MLX_VERSION}, but MLX {_installed} is installed. "
        f'Run: pip install "{_package}=={MLX_VERSION}"'
    )
