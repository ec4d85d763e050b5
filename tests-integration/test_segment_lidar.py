import re
import runpy

import laspy
import matplotlib.image
import mlx.core as mx
import numpy as np
import pytest
from manual import ROOT
from matplotlib.figure import Figure
from test_examples import run_example

import mlx_lattice as ml

TINY = ["--widths", "4", "8", "--crop", "16", "--batch", "2", "--steps", "4"]


def segment(*arguments):
    return run_example("segment_lidar.py", *arguments)


def test_it_learns_the_generated_town(tmp_path):
    run = segment("--out", tmp_path, "--quantize", "4")
    assert run.returncode == 0, run.stderr
    assert "40/40" in run.stderr
    ious = dict(re.findall(r"IoU (\w+): ([\d.]+)", run.stdout))
    assert list(ious) == ["ground", "vegetation", "building"]
    assert min(map(float, ious.values())) > 0.85
    assert float(re.search(r"At 4 bits.* mean ([\d.]+)", run.stdout)[1]) > 0.85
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
        ([*scans, "--classes", "ground=2,300"], "[check_writable]"),
    ]:
        run = segment(*arguments, "--out", tmp_path)
        assert run.returncode == 1
        assert cause in run.stderr
        assert "Traceback" not in run.stderr
        assert "Training" not in run.stderr


def test_it_scores_each_held_out_scan(tmp_path, scans):
    flat, bare = tmp_path / "flat.ply", tmp_path / "bare.ply"
    points = ml.io.read_points(scans[1]).points
    ml.io.write_points(flat, points, {"classification": np.full(len(points), 2)})
    ml.io.write_points(bare, points)
    run = segment(scans[0], "--test", scans[1], flat, bare, *TINY, "--out", tmp_path)
    truth = ml.io.read_points(scans[1]).fields["classification"] == 2
    found = ml.io.read_points(tmp_path / "b_labelled.laz").fields["classification"] == 2
    share = np.mean(ml.io.read_points(tmp_path / "flat_labelled.ply").fields["label"] == 2)
    hits, union = (truth & found).sum(), (truth | found).sum()
    assert f"IoU of b: ground {hits / union:.3f}, building" in run.stdout
    assert f"IoU of flat: ground {share:.3f}; mean {share:.3f}" in run.stdout
    assert "IoU of bare: no labelled points" in run.stdout
    assert f"IoU ground: {(hits + 500 * share) / (union + 500):.3f}" in run.stdout


@pytest.mark.parametrize(("unit", "side"), [('"metre",1', 20), ('"foot",0.3048', 6.096)])
def test_its_pictures_are_in_metres(unit, side, tmp_path, monkeypatch):
    example = runpy.run_path(str(ROOT / "docs/examples/segment_lidar.py"))
    header, axes = laspy.LasHeader(), []
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(f'PROJCS["a",UNIT[{unit}]]'))
    cloud = ml.io.PointCloud(np.array([[0, 0, 0], [19.9, 9.9, 0]]), {}, las_header=header)
    scan = example["prepare"]("a", cloud, {"ground": [2]}, [], 0.5)
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: axes.extend(figure.axes))
    example["save_picture"](tmp_path / "a.png", scan, np.zeros(2), {"ground": [2]}, 0.5)
    for ax in axes[0], axes[1]:
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("x (m)", "y (m)")
        assert (*ax.get_xlim(), *ax.get_ylim()) == pytest.approx((0, side, 0, side / 2))
