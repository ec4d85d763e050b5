"""The version check of MLX, the settings of the CPU kernels and the check of the GPU's."""

from . import mlx_version  # noqa: F401  (must run before the extension loads)

# isort: split
from . import gpu_self_check  # noqa: F401  (gives the extension its verifier)
from .cpu_settings import *  # noqa: F403  (stored pickles name these here)
