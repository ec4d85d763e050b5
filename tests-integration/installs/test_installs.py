"""Installs outside the checkout, as each kind of user would. Clones hold what is committed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from distributions import wheel
from manual import PACKAGES, ROOT, blocks, commands

HERE = Path(__file__).parent
LIST_ORIGINS = """
import importlib.metadata, json
found = importlib.metadata.distributions()
print(json.dumps({each.name: each.read_text("direct_url.json") for each in found}))
"""


class User:
    """A folder and a new virtual environment, which is active."""

    def __init__(self, folder):
        self.folder, venv = folder, folder / "venv"
        self.environment = os.environ | {
            "VIRTUAL_ENV": str(venv),
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }
        # nox points this at the session's own environment.
        self.environment.pop("UV_PYTHON", None)
        self.run("uv", "venv", "--python", sys.executable, venv)

    def run(self, *command, cwd=None, **variables):
        options = {"cwd": cwd or self.folder, "env": self.environment | variables}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def assert_has_only(self, packages):
        """Of ours; and that none came from an index, where the names are other people's."""
        origins = json.loads(self.run("python", "-c", LIST_ORIGINS))
        assert origins.keys() & PACKAGES == set(packages)
        for name in packages:
            assert not json.loads(origins[name]).get("dir_info", {}).get("editable")
        return origins.keys()


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


@pytest.fixture(params=["wheels", pytest.param("git", marks=pytest.mark.compiles)])
def install(request, user):
    def source(package):
        if request.param == "wheels":
            return wheel(package)
        url = request.getfixturevalue("clone").as_uri()
        return f"git+{url}#subdirectory=packages/{package}"

    def install(packages, *others):
        user.run("uv", "pip", "install", *map(source, packages), *others)
        return user.assert_has_only(packages)

    return install


def test_mlx_sparse_alone_solves_a_system(user, install):
    assert not install(PACKAGES[:2]) & {"scipy", "kvxopt"}
    user.run("python", HERE / "programs/check_solve.py", MLX_SPARSE_SUITESPARSE="none")


def test_mlx_lattice_runs_the_quickstart(user, install):
    install(PACKAGES)
    output = user.run("python", shutil.copy(ROOT / "docs/examples" / "quickstart.py", user.folder))
    graph, shapes = (part.split("%")[0] for part in output.split("Held-out accuracy:")[1:])
    assert min(float(graph), float(shapes)) > 90


def test_a_library_builds_an_operation_on_the_kernels_alone(user, install):
    install(PACKAGES[:1], shutil.copytree(HERE / "downstream", user.folder / "downstream"))
    user.run("python", HERE / "programs/check_attention.py")


def test_the_manual_shows_that_library():
    (project,), (module, *_) = (blocks("docs/pinning.md", kind) for kind in ("toml", "python"))
    assert project in (HERE / "downstream/pyproject.toml").read_text()
    assert module == (HERE / "downstream/edge_attention.py").read_text()


@pytest.mark.compiles
@pytest.mark.parametrize(
    "command",
    [line for line in commands("README.md") if "pip install" in line]
    + blocks("docs/install.md", "sh"),
    ids=lambda command: "-".join(command.split()[:2]),
)
def test_a_documented_install_works_as_written(user, clone, command):
    user.run("python", "-m", "ensurepip", "--default-pip")
    user.run("bash", "-ec", command, cwd=clone, URL=clone.as_uri())
    user.assert_has_only(PACKAGES)
    user.run("python", "-c", "\n".join(blocks("README.md", "python")))
