"""What is installed. It refuses the unrelated PyPI package that is also imported as mlx_sparse."""

from importlib.metadata import version
from typing import Any

import mlx.core as mx

import mlx_sparse
from mlx_sparse_kernels import Container

if not issubclass(getattr(mlx_sparse, "CSRArray", object), Container):
    raise ImportError(
        f"[mlx_lattice] needs the mlx-sparse of its own repository, but {mlx_sparse.__file__} is "
        "another project of the same name. Uninstall that, and install packages/mlx-sparse by "
        "path or git URL."
    )


def backend_info() -> dict[str, Any]:
    """The package's version, and the devices on which its operations can be called."""
    capabilities = {"cpu": True, "metal": mx.metal.is_available(), "mlir": False}
    return {"version": version("mlx-lattice"), "capabilities": capabilities}
