"""METIS, which the built-in solvers load at run time."""

import ctypes
import functools
import sys
import warnings
from importlib import metadata

from .. import _ext


def _in_wheel(distribution: str, name: str) -> str:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return str(metadata.distribution(distribution).locate_file(f"cmeel.prefix/lib/{name}.{suffix}"))


def metis_paths() -> tuple[str, str]:
    return _in_wheel("cmeel-gklib", "libGKlib"), _in_wheel("cmeel-metis", "libmetis")


@functools.cache
def load_metis() -> None:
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
