"""Keeps the names inside pickles independent of the layout of the source."""

import sys

# Private modules that stored pickles name, and the module that has their contents now.
_MOVED = {
    "": "_algebra _channels _columns _compile _container _coordinates _derivatives _operations "
    "_pattern _relation _suitesparse",
    ".arguments": "_arrays _checks",
    ".files": "_files",
    "._ops.factor": "_factor",
}


def stabilize_names(package: str) -> None:
    """Make new pickles name public modules, and let old ones find the modules that moved."""
    for suffix in ("", ".arguments", ".builders", ".files", ".host", ".multigrid", ".tracing"):
        module = sys.modules[package + suffix]
        for value in (getattr(module, name) for name in module.__all__):
            if getattr(value, "__module__", "").startswith(f"{package}._"):
                members = vars(value).values()
                value.__module__ = module.__name__
                for method in (m.__func__ for m in members if isinstance(m, staticmethod)):
                    method.__module__ = module.__name__
    for suffix, names in _MOVED.items():
        for name in names.split():
            sys.modules[f"{package}.{name}"] = sys.modules[package + suffix]
