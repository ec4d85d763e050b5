import re

import matplotlib.image
import mlx.core as mx
import numpy as np
import pytest
from test_examples import run_example

import mlx_lattice as ml

TINY = ["--widths", "4", "8", "--crop", "16", "--batch", "2", "--steps", "4"]


def segment(*arguments):
    return run_example("segment_lidar.py", *arguments)


def test_it_learns_the_generated_town(tmp_path):
    run = segment("--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "40/40" in run.stderr
    ious = dict(re.findall(r"IoU (\w+): ([\d.]+)", run.stdout))
    assert list(ious) == ["ground", "vegetation", "building"]
    assert min(map(float, ious.values())) > 0.85
    copy = ml.io.read_points(tmp_path / "town_3_labelled.ply").fields
    truth, predicted = copy["classification"] == 6, copy["label"] == 6
    assert (truth & predicted).sum() / (truth | predicted).sum() == pytest.approx(
        float(ious["building"]), abs=5e-4
    )
    assert matplotlib.image.imread(tmp_path / "town_3.png").std() > 0.1


@pytest.fixture
def scans(tmp_path, rng):
    paths = [tmp_path / name for name in ("a.laz", "b.LAS")]
    for path in paths:
        points = rng.uniform(0, 10, (500, 3))
        labels = np.where(points[:, 2] > 5, 6, 2)
        ml.io.write_points(path, points + 6e6, {"intensity": np.arange(500)}, labels=labels)
    return paths


@pytest.mark.parametrize("model", ["minkunet", "ptv3"])
def test_resuming_gives_the_same_weights(model, tmp_path, scans):
    scans = [*scans, "--model", model]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    segment(*scans, *TINY, "--out", whole)
    segment(*scans, *TINY, "--out", parts, "--stop-after", "2")
    assert "Resuming after step 2" in segment(*scans, *TINY, "--out", parts, "--resume").stdout
    expected, actual = (mx.load(str(out / "checkpoint.safetensors")) for out in (whole, parts))
    assert actual.keys() == expected.keys()
    assert all(mx.array_equal(actual[name], expected[name]) for name in expected)
    assert len(ml.io.read_points(parts / "b_labelled.laz")) == 500
    changed = segment(*scans, *TINY, "--out", parts, "--resume", "--voxel", "1")
    assert "checkpoint.safetensors was trained with" in changed.stderr


def test_it_explains_scans_that_it_cannot_use(tmp_path, scans):
    bare = tmp_path / "bare.xyz"
    bare.write_text("1 2 3\n")
    for arguments, cause in [
        ([scans[0]], "one to hold out"),
        ([bare, scans[0]], "bare.xyz has no field"),
        ([*scans, "--test", scans[0]], "both trained on and held out"),
        ([*scans, "--classes", "water=9"], "no training point"),
    ]:
        run = segment(*arguments, "--out", tmp_path)
        assert run.returncode == 1
        assert cause in run.stderr
        assert "Traceback" not in run.stderr
