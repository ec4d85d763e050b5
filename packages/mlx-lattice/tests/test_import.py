import ast
from importlib.util import resolve_name
from pathlib import Path

import mlx_lattice


def test_the_unrelated_mlx_sparse_is_refused(run_python, tmp_path):
    (tmp_path / "mlx_sparse.py").write_text("class CSRArray: pass")
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import mlx_lattice"
    assert "another project" in run_python(program).stderr


# A folder may import those before it. The package's own files come last.
FOLDERS = ["core", "io", "ops", "nn", "models", ""]


def folder_of(module):
    name = module.partition(".")[2].partition(".")[0]
    return name if name in FOLDERS else ""


def test_imports_go_one_way_between_folders_even_inside_functions():
    root, edges = Path(mlx_lattice.__file__).parent, set()
    for path in root.rglob("*.py"):
        package = ".".join(path.parent.relative_to(root.parent).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            edges |= {(folder_of(package), folder_of(n)) for n in names if "mlx_lattice" in n}
    assert ("nn", "ops") in edges
    assert [edge for edge in edges if FOLDERS.index(edge[0]) < FOLDERS.index(edge[1])] == []
