"""Holds a package's public names and signatures against the list in its tests folder.

`python public_names.py PACKAGE` adds new names to that list. It never removes or changes a line.

Annotations are left out, since they print differently from one Python or NumPy to the next. So is
whatever a class inherits from a public base, which its own line names.
"""

import dis
import importlib
import inspect
import operator
import pkgutil
import sys
from pathlib import Path
from types import GenericAlias
from typing import NoReturn

import mlx.core as mx

# Users get these from functions, so their constructors are not part of the promise.
BUILT_FOR_USERS = {
    "AMGPreconditioner",
    "CoordinateTable",
    "Factorization",
    "FactorizedSolve",
    "IncompleteLU",
    "Pattern",
    "Plan",
    "Preconditioner",
    "Scalar",
    "SolverInfo",
    "State",
    "Vector",
}
OPERATORS = {
    f"__{side}{name.strip('_')}__"
    for name in [*operator.__all__, "int", "len"]
    for side in ("", "r")
}

# Run with `python -m`, which warns if the package has imported them.
COMMANDS = ["doctor"]


def is_public(name):
    return not name.startswith("_")


class Default:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        if isinstance(self.value, type):
            return self.value.__name__
        return str(self.value) if isinstance(self.value, mx.Dtype) else repr(self.value)


def signature(function, bound=False):
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    plain = [
        p.replace(
            annotation=p.empty, default=p.empty if p.default is p.empty else Default(p.default)
        )
        for p in parameters
        if is_public(p.name)
    ]
    return str(inspect.Signature(plain))


def own_classes(cls, exported):
    """The class with its private bases, and its nearest public bases."""
    own, public = [cls], []
    for base in cls.__bases__:
        ours = base.__module__.partition(".")[0] == cls.__module__.partition(".")[0]
        if ours and base not in exported:
            more, above = own_classes(base, exported)
            own, public = own + more, public + above
        elif base is not object:
            public.append(base)
    return own, public


def attributes(cls):
    """Those that a class declares, or that its constructor sets."""
    yield from inspect.get_annotations(cls)
    if inspect.isfunction(constructor := vars(cls).get("__init__")):
        steps = dis.get_instructions(inspect.unwrap(constructor))
        yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def describe_class(path, cls, exported):
    own, bases = own_classes(cls, exported)
    yield path, f": class({', '.join(base.__name__ for base in bases)})"
    members = {}
    for part in reversed(own):
        members |= dict.fromkeys(attributes(part)) | dict(vars(part))
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        if not inspect.isfunction(function):
            if is_public(name):
                yield f"{path}.{name}", ": attribute"
        elif function.__annotations__.get("return") in (NoReturn, "NoReturn"):
            continue  # a refusal, which may become a feature
        elif name in ("__init__", "__new__"):
            if cls.__name__ not in BUILT_FOR_USERS:
                yield f"{path}.__init__", signature(function, bound=True)
        elif is_public(name) or name == "__call__":
            kind = "" if member is function else f": {type(member).__name__}"
            yield f"{path}.{name}", signature(function, not isinstance(member, staticmethod)) + kind
        elif name in OPERATORS:
            yield f"{path}.{name}", ": operator"


def exports(module):
    """The path and value of everything that can be imported from a module or from below it."""
    on_disk = [found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []))]
    leaked = set(filter(is_public, [*vars(module), *on_disk])) - {*module.__all__, *COMMANDS}
    assert not leaked, f"{module.__name__} has {sorted(leaked)}, which are not in its __all__."
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from exports(value)


def describe(package):
    """The line of each public name."""
    found, values = {}, dict(exports(package))
    classes = set(filter(inspect.isclass, values.values()))
    for path, value in values.items():
        if inspect.ismodule(value):
            found[path] = f"{signature(value.__call__) if callable(value) else ''}: module"
        elif inspect.isclass(value):
            found.update(describe_class(path, value, classes))
        elif callable(value) and not isinstance(value, GenericAlias):
            found[path] = signature(value)
        else:
            found[path] = ": value"
    return {path: path + rest for path, rest in found.items()}


def undocumented(package):
    """The public modules, classes, functions, methods and properties that have no docstring."""
    for path, value in exports(package):
        if inspect.isclass(value):
            for base in value.__mro__:
                if base.__module__.startswith(package.__name__):
                    for name, member in vars(base).items():
                        described = callable(member) or isinstance(member, property | classmethod)
                        if (
                            is_public(name)
                            and described
                            and not inspect.getdoc(getattr(value, name))
                        ):
                            yield f"{path}.{name}"
        if (callable(value) or inspect.ismodule(value)) and not value.__doc__:
            yield path


def list_of(package):
    packages = Path(__file__).parents[3]
    return packages / package.__name__.replace("_", "-") / "tests" / "public_names.txt"


def read(path):
    lines = path.read_text().splitlines()
    return {line.partition("(")[0].partition(":")[0]: line for line in lines}


def check(package, path=None):
    promised, found = read(path or list_of(package)), describe(package)
    broken = [
        f"  was {line}\n  now {found.get(name, 'missing')}"
        for name, line in promised.items()
        if found.get(name) != line
    ]
    assert not broken, (
        "Public names must keep working. If every old call still does, as after adding a last or "
        "keyword-only argument with a default, edit the line in public_names.txt.\n"
        + "\n".join(broken)
    )
    added = sorted(found.keys() - promised.keys())
    assert not added, (
        f"{added} are new. Make them private, or promise them for good with: "
        f"uv run {__file__} {package.__name__}"
    )


def record(package, path=None):
    path = path or list_of(package)
    lines = describe(package) | (read(path) if path.exists() else {})
    path.write_text("".join(f"{lines[name]}\n" for name in sorted(lines)))


if __name__ == "__main__":
    record(importlib.import_module(sys.argv[1]))
