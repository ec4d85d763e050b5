"""Builds the manual as a site: `uv run nox -s docs`."""

import importlib
import inspect
import pkgutil
import re
import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from sphinx.application import Sphinx

DOCS = Path(__file__).parent
PACKAGES = ["mlx_sparse", "mlx_lattice", "mlx_sparse_kernels"]
# Members come from private bases too, up to the first of these.
BASES = "SparseArray, Container, Structure, Module, BaseException, dict, tuple, object"
CLASS_OPTIONS = f"""\
   :members:
   :inherited-members: {BASES}
   :undoc-members:
   :special-members: __call__
   :show-inheritance:
"""

project = html_title = "Sparse arrays for MLX"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
smartquotes = False
myst_heading_anchors = 3
# Docstrings mark code as Markdown does.
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
add_module_names = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


def public_modules(name: str) -> Iterator[ModuleType]:
    yield (module := importlib.import_module(name))
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        # The doctor is a command, with no names to import.
        if not child.name.startswith("_") and child.name != "doctor":
            yield from public_modules(f"{name}.{child.name}")


def entry(module: ModuleType, name: str, homes: dict[int, str]) -> str:
    """The documentation of one name, or a link if its object has been shown under another."""
    member, path = getattr(module, name), f"{module.__name__}.{name}"
    if not callable(member):
        return f".. autodata:: {name}\n"
    if (home := homes.setdefault(id(member), path)) != path:
        return f".. py:data:: {name}\n\n   The same as :py:obj:`{home}`.\n"
    if inspect.isclass(member):
        return f".. autoclass:: {name}\n{CLASS_OPTIONS}"
    return f".. autofunction:: {name}\n"


def write_reference(app: Sphinx) -> None:
    """One page for each public module, from its `__all__`."""
    folder, homes = DOCS / "api", {}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    names_by_task = runpy.run_path(str(DOCS / "reference_tasks.py"))["names_by_task"]
    for package in PACKAGES:
        for module in public_modules(package):
            title = module.__name__
            parts = [f"{title}\n{'=' * len(title)}\n", f".. automodule:: {title}\n"]
            for task, names in names_by_task(module).items():
                parts += [f"{task}\n{'-' * len(task)}\n"]
                parts += [entry(module, name, homes) for name in names]
            (folder / f"{title}.rst").write_text("\n".join(parts))


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """The README's tables are the one list of pages, so a page that they lack is a warning."""
    if page == "index":
        readme = (DOCS.parent / "README.md").read_text()
        for table in readme.partition("## Manual")[2].strip().split("\n\n"):
            options = f":hidden:\n:caption: {table.split('|')[1].strip()}"
            pages = "\n".join(re.findall(r"\]\(docs/(.*?)\.md\)", table))
            source[0] += f"\n```{{toctree}}\n{options}\n\n{pages}\n```\n"
    elif page == "reference":
        source[0] += "\n```{toctree}\n:glob:\n:maxdepth: 1\n\napi/*\n```\n"


def escape_bars(
    app: Sphinx, what: str, name: str, obj: object, options: object, lines: list[str]
) -> None:
    """Outside code, |x| is a norm and not a substitution."""
    lines[:] = [re.sub(r"(`.*?`)|\|", lambda found: found[1] or r"\|", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_bars)
