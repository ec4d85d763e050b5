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
    """Report the package's version and the devices on which its operations can run.

    Returns:
        A dictionary with "version", and with "capabilities", which has a boolean for each of "cpu",
        "metal" and "mlir". The last is always false.

    Example:
        >>> ml.backend_info()["capabilities"]["cpu"]
        True
    """
    capabilities = {"cpu": True, "metal": mx.metal.is_available(), "mlir": False}
    return {"version": version("mlx-lattice"), "capabilities": capabilities}
