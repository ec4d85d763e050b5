"""What a public docstring must have. As a program, it lists what is missing."""

import inspect
import re
import sys

from public_names import BUILT_FOR_USERS, exports, is_public

import mlx_lattice
import mlx_sparse
import mlx_sparse_kernels


def _is_ours(value):
    return getattr(value, "__module__", "").startswith(("mlx_sparse", "mlx_lattice"))


def _members(path, cls):
    for base in filter(_is_ours, cls.__mro__):
        for name, member in vars(base).items():
            is_described = callable(member) or isinstance(member, property | classmethod)
            is_shown = inspect.getattr_static(cls, name) is member
            if is_described and is_shown and (is_public(name) or name == "__call__"):
                yield f"{path}.{name}", getattr(member, "__func__", member)


def public_objects():
    """Each public function, class, method and property once, and whether it is a member."""
    found = {}
    for package in mlx_sparse_kernels, mlx_sparse, mlx_lattice:
        for path, value in exports(package):
            if callable(value) and not inspect.ismodule(value) and _is_ours(value):
                found.setdefault(id(value), (path, value, False))
                for name, member in _members(path, value) if inspect.isclass(value) else ():
                    found.setdefault(id(member), (name, member, True))
    return list(found.values())


def _section(text, title):
    found = re.search(rf"^{title}:\n((?:(?:    .*)?\n)*)", text + "\n", re.MULTILINE)
    return found[1] if found else ""


def _parameters(value, is_member):
    if inspect.isclass(value):
        is_built = any(base.__name__ in BUILT_FOR_USERS for base in value.__mro__)
        container = mlx_sparse_kernels.Container
        only_mlx_builds = value is not container and value.__new__ is container.__new__
        if is_built or only_mlx_builds or issubclass(value, BaseException):
            return []
        if not any(
            _is_ours(base) and vars(base).keys() & {"__init__", "__new__"} for base in value.__mro__
        ):
            return []
    # A plain function that serves as a method has another name for `self`.
    names = list(inspect.signature(value).parameters)[is_member and "." not in value.__qualname__ :]
    return [name for name in names if is_public(name) and name not in ("self", "cls")]


def faults(value, is_member):
    text = inspect.getdoc(value) or ""
    if not re.match(r"[^\n]+\.(\n\n|$)", text):
        yield "a first sentence on a line of its own"
    if isinstance(value, property) or "Raises `TypeError`" in text.partition(":")[0]:
        return
    listed = _section(text, "Args") + _section(text, "Attributes")
    entries = " ".join(re.findall(r"^    (\S[^:\n]*):", listed, re.MULTILINE))
    named = re.findall(r"\w+", entries)
    if missing := [name for name in _parameters(value, is_member) if name not in named]:
        yield f"Args for {', '.join(missing)}"
    if not inspect.isclass(value):
        result = inspect.signature(value).return_annotation
        gives_nothing = (
            result is None or str(result).endswith(("None'>", "NoReturn")) or result == "None"
        )
        if not gives_nothing and not (_section(text, "Returns") or _section(text, "Yields")):
            yield "Returns"
    if not is_member and ">>>" not in _section(text, "Example"):
        yield "Example"


def report(only=""):
    for path, value, is_member in public_objects():
        home = getattr(getattr(value, "fget", value), "__module__", "")
        if only in f"{path} {home}" and (lacking := list(faults(value, is_member))):
            yield f"{path} ({home}) lacks {'; '.join(lacking)}"


if __name__ == "__main__":
    print("\n".join(report(*sys.argv[1:])))
