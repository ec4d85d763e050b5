import re
import subprocess
import sys

from manual import ROOT


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "docs/examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def percentages(run, label):
    assert run.returncode == 0, run.stderr
    return [float(found) for found in re.findall(rf"{label}:? ([\d.]+)%", run.stdout)]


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


def test_the_learned_coder_is_lossless_and_beats_a_plain_octree(tmp_path):
    output = tmp_path / "sphere.octree"
    run = run_example("compress_cloud.py", "--depth", "7", "--steps", "100", "--output", output)
    assert run.returncode == 0, run.stderr
    voxels = int(re.search(r"Decoded ([\d,]+) voxels exactly", run.stdout)[1].replace(",", ""))
    plain, entropy, learned = map(float, re.findall(r"([\d.]+) bits per point", run.stdout))
    assert abs(learned - 8 * output.stat().st_size / voxels) < 0.01
    assert learned < 0.7 * entropy < 0.7 * plain
