"""What is installed."""

from importlib.metadata import version
from typing import Any

import mlx.core as mx


def backend_info() -> dict[str, Any]:
    """The package's version, and the devices on which its operations can be called."""
    capabilities = {"cpu": True, "metal": mx.metal.is_available(), "mlir": False}
    return {"version": version("mlx-lattice"), "capabilities": capabilities}
