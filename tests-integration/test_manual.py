"""The code and the commands in the manual. installs/ runs the commands that install."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from manual import PACKAGES, PAGES, ROOT, blocks, commands, page_id


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=page_id)
def test_the_code_in_the_manual_runs(page, run_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_python("\n".join(blocks(page, "python")))
    assert run.returncode == 0, run.stderr


def test_the_pictures_can_be_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    for page in ROOT.glob("docs/*.md"):
        shutil.copy(page, tmp_path)
    (images := tmp_path / "images").mkdir()
    for script in ROOT.glob("docs/images/draw_*.py"):
        subprocess.run([sys.executable, shutil.copy(script, images)], check=True)
    drawn = {path.name for path in images.glob("*.png")}
    assert drawn == {path.name for path in ROOT.glob("docs/images/*.png")}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_no_code_escapes_these_tests(page):
    openings = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)[::2]
    assert set(openings) <= {"python", "cpp", "sh", "toml", "text", "{include} ../README.md"}


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests-integration/**/test_*.py"))
    assert [p.name for p in ROOT.glob("docs/examples/*.py") if f'"{p.name}"' not in tests] == []


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_commands_name_sessions_and_programs_that_exist(page):
    sessions = re.findall(r"@nox.session.*\ndef (\w+)", (ROOT / "noxfile.py").read_text())
    assert set(re.findall(r"nox -s (\w+)", page.read_text())) <= set(sessions)
    for program in re.findall(r"uv run (\S+\.py)", page.read_text()):
        assert (ROOT / program).is_file()


def takes_a_namesake(command):
    """Whether an install would look for one of our names on an index."""
    ours = re.compile(rf"({'|'.join(PACKAGES)})(?![\w-])")
    words = [word for word in shlex.split(command, comments=True) if ours.search(word)]
    given = {ours.findall(word)[-1] for word in words}
    return any("/" not in word for word in words) or given != set(PACKAGES[: len(given)])


def test_no_install_command_or_hint_takes_a_namesake_from_pypi():
    assert takes_a_namesake("mlx-sparse-kernels")
    assert takes_a_namesake('./packages/mlx-sparse-kernels "./packages/mlx-lattice[io]"')
    install = r"(?:pip install|uv add) "
    found = [line for page in PAGES for line in commands(page) if re.search(install, line)]
    for page in PAGES:
        found += re.findall(rf"{install}([^`\n]*)`", page.read_text())
    assert found
    assert list(filter(takes_a_namesake, found)) == []
    for path in [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("docs/examples/*.py")]:
        assert not re.search(rf"{install}.*mlx[-_](sparse|lattice)", path.read_text()), path


def test_the_architecture_page_lists_every_primitive():
    sources = (ROOT / "packages" / "mlx-sparse-kernels" / "csrc").rglob("*.h")
    names = {n for s in sources for n in re.findall(r'kSignature\{\s*"(\w+)"', s.read_text())}
    listed = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs" / "architecture.md").read_text(), re.M)
    assert names == set(re.findall(r"\w+", " ".join(listed)))
