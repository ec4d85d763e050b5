import ast
import graphlib
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import mlx_sparse

ROOT = Path(mlx_sparse.__file__).parent


def imports(node, package):
    """The full names that it imports from this package at run time."""
    if isinstance(node, ast.ImportFrom) and node.level:
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}".split(".") for alias in node.names)
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from imports(child, package)


def test_the_files_and_folders_of_each_folder_import_one_another_without_cycles():
    needs = defaultdict(set)
    for path in ROOT.rglob("*.py"):
        source = path.relative_to(ROOT.parent).with_suffix("").parts
        for target in imports(ast.parse(path.read_text()), ".".join(source[:-1])):
            depth = next(i for i, part in enumerate(source) if part != target[i]) + 1
            needs[".".join(source[:depth])].add(".".join(target[:depth]))
    order = list(graphlib.TopologicalSorter(needs).static_order())
    layers = [f"mlx_sparse.{name}" for name in ("_base", "_ops", "_array", "_creation", "linalg")]
    assert [name for name in order if name in layers] == layers
