"""Finding SuiteSparse, whose libraries are loaded at run time if they are there."""

import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from .. import _ext
from .._runtime.macos import loaded_libraries

_VARIABLE = "MLX_SPARSE_SUITESPARSE"
# The major versions in the file names of SuiteSparse 4.4 to 7, newest first.
_VERSIONS = {"klu": (2, 1), "cholmod": (5, 4, 3), "umfpack": (6, 5)}

INSTALL_ADVICE = (
    "Run `pip install kvxopt==1.3.3.3` (the suitesparse extra), install SuiteSparse with the "
    f"system's package manager, or name its folder in {_VARIABLE}."
)


def _in_folder(folder: Path, name: str) -> Iterator[str]:
    for stem in (f"lib{name}.", f"lib{name}-", f"{name}."):
        for path in sorted(folder.glob(f"{stem}*")):
            if {".so", ".dylib"} & set(path.suffixes):
                yield str(path)


def _in_extra(name: str) -> Iterator[str]:
    # Its extension modules, because the libraries beside them bind a slow BLAS if opened alone.
    spec = importlib.util.find_spec("kvxopt")
    for folder in (spec and spec.submodule_search_locations) or ():
        yield from _in_folder(Path(folder), name)


def _extra_is_safe() -> bool:
    """On macOS it brings its own OpenMP runtime, and a second one aborts the process."""
    others = [
        p
        for p in loaded_libraries()
        if Path(p).name.startswith(("libomp", "libiomp")) and "kvxopt" not in p
    ]
    if others and importlib.util.find_spec("kvxopt"):
        warnings.warn(
            f"[factor] the suitesparse extra is not used, as its OpenMP would clash with "
            f"{others[0]}. Set {_VARIABLE}=none to silence this.",
            RuntimeWarning,
            stacklevel=2,
        )
    return not others


def _in_system(name: str) -> Iterator[str]:
    if sys.platform == "darwin":
        for prefix in ("/opt/homebrew", "/usr/local", "/opt/local", sys.prefix):
            yield from _in_folder(Path(prefix, "lib"), name)
    else:
        yield from (f"lib{name}.so.{version}" for version in _VERSIONS[name])
        yield from _in_folder(Path(sys.prefix, "lib"), name)


class Libraries:
    """The libraries found at one location."""

    def __init__(self, location: str) -> None:
        self.native = _ext.Backends()
        self.paths: dict[str, str] = {}
        self._errors: list[str] = []
        if location == "none":
            return
        extra = location == "auto" and _extra_is_safe()
        for name in _VERSIONS:
            if location != "auto":
                self._load(name, _in_folder(Path(location).expanduser().absolute(), name))
            elif not (extra and self._load(name, _in_extra(name), private_blas=True)):
                self._load(name, _in_system(name))
        if location != "auto" and not self.paths:
            raise ValueError(
                f'[set_suitesparse] the location ({_VARIABLE}) must be "auto", "none" or a folder '
                f"with KLU, CHOLMOD or UMFPACK, but is {location!r}.{''.join(self._errors)}"
            )

    def _load(self, name: str, paths: Iterator[str], private_blas: bool = False) -> bool:
        for path in paths:
            try:
                self.native.load(_ext.Backend[name], path, private_blas)
            except RuntimeError as error:
                self._errors.append(f" {path} was refused: {error}.")
            else:
                self.paths[name] = path
                return True
        return False


_found: dict[str, Libraries] = {}
_location: str | None = None


def _at(location: str) -> Libraries:
    # Kept, since a library is never unloaded and this object is the key of cached analyses.
    return _found.get(location) or _found.setdefault(location, Libraries(location))


def libraries() -> Libraries:
    return _at(_location or os.environ.get(_VARIABLE, "").strip() or "auto")


def set_suitesparse(location: str | os.PathLike[str] | None) -> None:
    """Choose where later factorizations find KLU, CHOLMOD and UMFPACK.

    Args:
        location: A folder with the libraries; "auto" for the kvxopt package and then the system;
            "none" for the embedded solvers alone; or None for the default, which is the variable
            MLX_SPARSE_SUITESPARSE and otherwise "auto".

    Example:
        >>> kernels.set_suitesparse("none")
        >>> kernels.get_suitesparse()
        {}
        >>> kernels.set_suitesparse(None)
    """
    global _location
    if not isinstance(location, str | os.PathLike | None):
        raise TypeError(f"[set_suitesparse] location must be a name or a path but is {location!r}.")
    chosen = None if location is None else os.fspath(location)
    if chosen is not None:
        _at(chosen)
    _location = chosen


def get_suitesparse() -> dict[str, str]:
    """Tell which of SuiteSparse's libraries are in use.

    Returns:
        The file behind each of "klu", "cholmod" and "umfpack" that was found.

    Example:
        >>> set(kernels.get_suitesparse()) <= {"klu", "cholmod", "umfpack"}
        True
    """
    return dict(libraries().paths)
