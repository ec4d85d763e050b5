"""Keeps the module names that stored pickles hold importable."""

import sys

# Where a pickle now finds the functions and classes of each former module.
_FORMER_MODULES = {
    "": "_assemble _construct _core _diagonals _matrix_market _npz _per_format _products _spy",
    ".random": "_random",
    "._ops.convert": "_convert",
    "._ops.elementwise": "_elementwise",
    "._ops.filter": "_select",
    "._ops.reduce": "_reduce",
    "._ops.scipy": "_interop",
    ".linalg": "linalg._implicit linalg._inner linalg._lanczos linalg._problem",
    ".linalg.preconditioners": "linalg._preconditioners",
}


def register_former_modules() -> None:
    for current, former in _FORMER_MODULES.items():
        for name in former.split():
            sys.modules[f"mlx_sparse.{name}"] = sys.modules[f"mlx_sparse{current}"]
