"""PDAL and PCL open all that we write, without a warning, and find the same cloud in it."""

import csv
import json
import os
import subprocess
import warnings

import numpy as np
import point_files
import pypcd4
import pyproj
import pytest

from mlx_lattice import io

PDAL = os.environ.get("PDAL", "pdal")
PROGRESS = ("Loaded a point cloud", "Saving file")
WAVEFORM_FORMATS = (4, 5, 9, 10)
RGB = ("red", "green", "blue")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    complaints = [line for line in done.stderr.splitlines() if not line.startswith(PROGRESS)]
    assert (done.returncode, complaints) == (0, [])
    return done.stdout


def read_with_pdal(path):
    text = path.with_suffix(".out.csv")
    run(PDAL, "--verbose=warning", "translate", path, text, "--writers.text.precision=9")
    names, *rows = csv.reader(text.read_text().splitlines())
    table = np.array(rows, float).reshape(-1, len(names))
    return {name.lower(): column for name, column in zip(names, table.T, strict=True)}


def read_with_pcl(path):
    copy = path.with_suffix(".out.pcd")
    if path.suffix == ".ply":
        run("pcl_ply2pcd", path, copy)
    else:
        run("pcl_convert_pcd_ascii_binary", path, copy, 1)
    data = pypcd4.PointCloud.from_path(copy).pc_data
    fields = {name: data[name] for name in data.dtype.names}
    for name in {"rgb", "rgba"} & fields.keys():
        packed = np.ascontiguousarray(fields[name]).view(np.uint8).reshape(-1, 4)
        fields |= dict(zip(RGB, packed[:, 2::-1].T, strict=True))
    return fields


def eight_bit(cloud):
    colors = np.array([cloud.fields[name] for name in RGB], float)
    return colors * 255 if colors.max() <= 1 else colors if colors.max() < 256 else colors / 256


def has_shallow_las_colors(cloud):
    """Old LAS files hold 8 bits in their 16, and a copy keeps the source's values."""
    return cloud.las_header is not None and np.max(cloud.fields.get("red", 0)) < 256


def check_copies(cloud, folder, rng):
    labels = rng.integers(0, rng.choice([12, 256]), len(cloud))
    readers = [(s, read) for s in (".ply", ".pcd") for read in (read_with_pdal, read_with_pcl)]
    # PDAL opens no LAS file with waveforms, and a copy keeps its source's point format.
    if cloud.las_header is None or cloud.las_header.point_format.id not in WAVEFORM_FORMATS:
        readers += [(".las", read_with_pdal), (".laz", read_with_pdal)]
    for suffix, read in readers:
        path, is_las = folder / f"copy{suffix}", suffix.startswith(".la")
        with warnings.catch_warnings(action="ignore"):  # test_point_writers.py checks them
            io.write_points(path, cloud, labels=labels)
        seen = read(path)
        np.testing.assert_allclose(np.transpose([seen[a] for a in "xyz"]), cloud.points, 0, 1e-7)
        assert seen["classification" if is_las else "label"].tolist() == labels.tolist()
        is_widened = is_las and not has_shallow_las_colors(cloud)
        # PDAL leaves PCD's colours packed, in PCL's own files too.
        if "red" in cloud.fields and (suffix, read) != (".pcd", read_with_pdal):
            colors = np.array([seen[name] for name in RGB]) / (256 if is_widened else 1)
            np.testing.assert_allclose(colors, eight_bit(cloud), 0, 1)
        if is_las and cloud.las_header is not None and (system := cloud.las_header.parse_crs()):
            wkt = json.loads(run(PDAL, "info", "--metadata", path))["metadata"]["srs"]["wkt"]
            assert pyproj.CRS(wkt).to_epsg() == system.to_epsg()


@pytest.mark.parametrize("seed", range(60))
def test_generated_files(tmp_path, seed):
    rng = np.random.default_rng(seed)
    while not len(cloud := io.read_points(point_files.random_file(rng, tmp_path))):
        pass
    check_copies(cloud, tmp_path, rng)


@pytest.mark.parametrize(
    "name",
    [
        "autzen_simple.las",
        "ign_lidarhd_77055_627760.laz",
        "bunny_binary_be.ply",
        "colored_cloud.pcd",
    ],
)
def test_real_files(data_folder, tmp_path, rng, name):
    check_copies(io.read_points(data_folder / "clouds" / name), tmp_path, rng)


def test_a_column_of_old_classes_does_not_hide_the_labels(tmp_path, rng):
    (path := tmp_path / "in.csv").write_text("x,y,z,class\n1,2,3,300\n4,5,6,301\n")
    check_copies(io.read_points(path), tmp_path, rng)


def test_a_copc_tile_from_pdal(tmp_path, rng):
    point_files.with_geotiff_keys(point_files.las_data(rng, "1.2", 3)).write(tmp_path / "in.las")
    run(PDAL, "translate", tmp_path / "in.las", tile := tmp_path / "tile.copc.laz")
    check_copies(io.read_points(tile), tmp_path, rng)
