"""The folders of the source are layers, and those of the tests mirror them."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGES = Path(__file__).parents[1] / "packages"
CSRC = PACKAGES / "mlx-sparse-kernels" / "csrc"
# Tests of the C++ source, which has no Python folder.
NATIVE_TESTS = {"sanitize"}

each_package = pytest.mark.parametrize("name", ["mlx-sparse-kernels", "mlx-sparse", "mlx-lattice"])


def source_of(name):
    return PACKAGES / name / "src" / name.replace("-", "_")


def run_time_imports(node):
    """Import statements at any depth, except those under `if TYPE_CHECKING`."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    typing_only = isinstance(node, ast.If) and re.fullmatch(
        r"(typing\.)?TYPE_CHECKING", ast.unparse(node.test)
    )
    for child in node.orelse if typing_only else ast.iter_child_nodes(node):
        yield from run_time_imports(child)


def module_file(path):
    candidates = path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi")
    return next(filter(Path.is_file, candidates), None)


def imports(package):
    """Pairs of a file and a file of the same package that it imports."""
    for path in sorted(package.rglob("*.py")):
        for node in run_time_imports(ast.parse(path.read_text())):
            level = getattr(node, "level", 0)
            module = path.parents[level - 1] if level else package.parent
            module /= (getattr(node, "module", None) or "").replace(".", "/")
            for alias in node.names:
                target = module_file(module / alias.name.replace(".", "/")) or module_file(module)
                if target and target.is_relative_to(package):
                    yield path, target


def includes(root):
    """Pairs of a C++ file and a file under the same root that it includes."""
    for path in sorted(p for p in root.rglob("*") if p.suffix in (".h", ".cpp")):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
            if target := next(filter(Path.is_file, (path.parent / name, root / name)), None):
                yield path, target.resolve()


def find_cycle(dependencies):
    """A cycle among the files and subfolders of any one folder, or None."""
    graph = defaultdict(set)
    for source, target in dependencies:
        for depth, (first, second) in enumerate(zip(source.parts, target.parts, strict=False), 1):
            if first != second:
                graph[Path(*source.parts[:depth])].add(Path(*target.parts[:depth]))
                break
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return [path.name for path in reversed(error.args[1])]
    return None


@each_package
def test_no_import_cycle(name):
    found = list(imports(source_of(name)))
    assert found
    assert find_cycle(found) is None


@pytest.mark.parametrize(
    ("code", "cyclic"),
    [
        ("from ..high.a import name", True),
        ("from ..high import a", True),
        ("import package.high.a", True),
        ("def f():\n    from package import high", True),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    from .. import high", True),
        ("if TYPE_CHECKING:\n    from .. import high", False),
        ("import high", False),
    ],
)
def test_a_planted_import_cycle_is_found(code, cyclic, tmp_path):
    files = {"high/__init__": "", "high/a": "from ..low import b", "low/b": "", "low/c": code}
    for name, text in files.items():
        path = tmp_path / "package" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert set(find_cycle(imports(tmp_path / "package")) or ()) == (
        {"high", "low"} if cyclic else set()
    )


def folders(root, pattern):
    """Those that hold such files, without the underscores of private names."""
    found = {path.parent.relative_to(root).parts for path in root.rglob(pattern)}
    return {"/".join(part.lstrip("_") for part in parts) for parts in found if parts}


@each_package
def test_the_test_folders_mirror_the_source(name):
    tests = folders(PACKAGES / name / "tests", "test_*.py") - NATIVE_TESTS
    assert tests == folders(source_of(name), "*.py")


def test_operations_include_no_back_end():
    found = [target for source, target in includes(CSRC) if source.is_relative_to(CSRC / "ops")]
    assert found
    assert [target for target in found if target.is_relative_to(CSRC / "backend")] == []


def test_no_include_cycle():
    assert find_cycle(includes(CSRC)) is None
