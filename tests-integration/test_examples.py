import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("packages/*/README.md"), *ROOT.glob("docs/*.md")])


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "docs/examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def percentages(run, label):
    assert run.returncode == 0, run.stderr
    return [float(found) for found in re.findall(rf"{label}:? ([\d.]+)%", run.stdout)]


def test_the_quickstart_learns_both_tasks():
    graph, shapes = percentages(run_example("quickstart.py"), "Held-out accuracy")
    assert min(graph, shapes) > 90


def test_gcn_reaches_the_published_accuracy_on_cora(data_folder):
    (mean,) = percentages(
        run_example("gcn.py", data_folder / "graphs/cora.npz"), "Mean test accuracy"
    )
    assert mean >= 80.5


def test_the_attention_network_learns():
    assert percentages(run_example("gat.py", "--epochs", "40"), "Test accuracy")[0] > 90


def test_gcn_names_a_file_that_it_cannot_use(tmp_path):
    (tmp_path / "notes.npz").write_text("not an archive")
    for name in ("notes.npz", "missing.npz"):
        run = run_example("gcn.py", tmp_path / name)
        assert run.returncode == 2
        assert name in run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_in_the_manual_runs(page, run_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_python("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert run.returncode == 0, run.stderr
