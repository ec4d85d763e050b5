"""What the sdists and wheels hold."""

import email
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest
from distributions import sdist, wheel
from manual import PACKAGES, ROOT
from packaging.requirements import Requirement

KERNELS = PACKAGES[0]
METAL = sorted([*ROOT.glob("shared-metal/*.h"), *ROOT.glob("shared-metal/*.metal")])
each_package = pytest.mark.parametrize("package", PACKAGES)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


def only(files, pattern):
    (found,) = (data for name, data in files.items() if PurePosixPath(name).match(pattern))
    return found


def metadata(package):
    return email.message_from_bytes(only(contents(wheel(package)), "*.dist-info/METADATA"))


def sources(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)) for path in files}


def assert_complete(path, package):
    files, module = contents(path), package.replace("-", "_")
    code = {name for name in files if ".dist-info/" not in name}
    assert f"{module}/py.typed" in code
    assert only(files, "*.dist-info/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
    if package == KERNELS:
        assert {f"{module}/_ext.pyi", f"{module}/_build_info.pyi"} <= code
        # Nothing else is compiled or bundled: above all no second copy of MLX's library.
        (extension,) = (name for name in code if name.endswith(".so"))
        code -= {extension, f"{module}/_build_info.py"}
        assert [file.name for file in METAL if file.read_bytes() not in files[extension]] == []
        assert b"Mozilla Public License Version 2.0" in only(files, "licenses/Eigen.txt")
        for name in ("MLX", "nanobind", "robin-map"):
            assert b"Copyright" in only(files, f"licenses/{name}.txt")
    assert code == sources(ROOT / "packages" / package / "src")


@each_package
def test_the_wheel_is_complete(package):
    assert_complete(wheel(package), package)


@pytest.mark.parametrize(
    "package", [pytest.param(KERNELS, marks=pytest.mark.compiles), *PACKAGES[1:]]
)
def test_the_wheel_builds_from_the_sdist_alone(package, tmp_path):
    build = ["uv", "build", "--wheel", "--python", sys.executable, "--out-dir", "."]
    subprocess.run([*build, sdist(package)], cwd=tmp_path, check=True)
    assert_complete(*tmp_path.glob("*.whl"), package)


def test_the_kernel_sdist_holds_what_is_compiled_and_no_more():
    with tarfile.open(sdist(KERNELS)) as archive:
        names = {member.name.split("/", 1)[1] for member in archive if member.isfile()}
    folder = ROOT / "packages" / KERNELS
    assert names == {
        *("PKG-INFO", *(path.name for path in folder.iterdir() if path.is_file())),
        *(f"{sub}/{name}" for sub in ("csrc", "licenses", "src") for name in sources(folder / sub)),
        *(f"shared-metal/{path.name}" for path in METAL),
    }


@each_package
def test_the_metadata_is_full(package):
    found = metadata(package)
    for field in ("Summary", "Author", "Keywords", "License-Expression", "Requires-Python"):
        assert found[field]
    assert "Typing :: Typed" in found.get_all("Classifier")
    assert not re.findall(r"\]\((?!https://)", found.get_payload()), "PyPI has no relative links"


@each_package
def test_each_package_needs_only_a_few_libraries_and_those_below(package):
    requirements = map(Requirement, metadata(package).get_all("Requires-Dist"))
    needed = {r.name: r.specifier for r in requirements if "extra" not in str(r.marker)}
    below = PACKAGES[: PACKAGES.index(package)]
    assert needed.keys() - {"mlx-cpu"} == {
        "mlx",
        "numpy",
        *(below or ["beautifulsoup4", "cmeel-metis"]),
    }
    for name in below:
        assert metadata(name)["Version"] in needed[name]
