"""METIS and a BLAS, which the built-in solvers load at run time."""

import ctypes
import functools
import os
import sys
import warnings
from importlib import metadata

from .. import _ext

_BLAS_VARIABLE = "MLX_SPARSE_BLAS"
_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


def _in_wheel(distribution: str, name: str) -> str:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return str(metadata.distribution(distribution).locate_file(f"cmeel.prefix/lib/{name}.{suffix}"))


def metis_paths() -> tuple[str, str]:
    return _in_wheel("cmeel-gklib", "libGKlib"), _in_wheel("cmeel-metis", "libmetis")


def _load_metis() -> None:
    try:
        gklib, metis = metis_paths()
        # First, because the search path that METIS's wheel has for it is misspelled.
        ctypes.CDLL(gklib)
        _ext.load_metis(metis)
    except (metadata.PackageNotFoundError, OSError, RuntimeError) as error:
        warnings.warn(
            f"[factor] METIS could not be loaded ({error}), so large meshes will take more time "
            "and memory. Run `pip install cmeel-metis`.",
            RuntimeWarning,
            stacklevel=2,
        )


def load_blas() -> None:
    """Accelerate on a Mac and our own tiles elsewhere, unless the variable says otherwise."""
    default = _ACCELERATE if sys.platform == "darwin" else "none"
    chosen = os.environ.get(_BLAS_VARIABLE, "").strip() or default
    try:
        _ext.load_blas("" if chosen == "none" else chosen)
    except RuntimeError as error:
        raise ValueError(
            f'[factor] {_BLAS_VARIABLE} must be "none" or a library with cblas_dgemm, but '
            f"{chosen!r} was refused: {error}."
        ) from None


@functools.cache
def load_solver_libraries() -> None:
    load_blas()
    _load_metis()
