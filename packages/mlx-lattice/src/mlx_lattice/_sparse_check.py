"""Refuses the unrelated PyPI package that is also imported as mlx_sparse."""

import mlx_sparse
from mlx_sparse_kernels import Container

if not issubclass(getattr(mlx_sparse, "CSRArray", object), Container):
    raise ImportError(
        f"[mlx_lattice] needs the mlx-sparse of its own repository, but {mlx_sparse.__file__} is "
        "another project of the same name. Uninstall that, and install packages/mlx-sparse by "
        "path or git URL."
    )
