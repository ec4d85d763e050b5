"""Point-cloud files, held against other readers and against published counts."""

import contextlib
import struct

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh

from mlx_lattice import io

assert_equal = np.testing.assert_array_equal


@pytest.mark.parametrize(
    ("name", "points", "dropped", "extent"),
    [
        ("semantickitti_000000.bin", 123_389, 0, (158.6, 158.3, 30.6)),
        ("nuscenes_lidar_top.pcd.bin", 34_688, 0, (154.8, 194.9, 22.44)),
        ("ign_lidarhd_77050_627755.laz", 73_355, 0, (41.68, 50, 23.24)),
        ("ign_lidarhd_77055_627760.las", 60_653, 0, (50, 50, 18.9)),
        ("mosd_test55.pcd", 175_178, 132_022, (0.9634, 0.5797, 0.805)),
        ("office1.pcd", 254_456, 52_744, (4.15, 3.778, 3.531)),
        ("bunny_ascii.ply", 35_947, 0, (0.1557, 0.1543, 0.1207)),
    ],
)
def test_counts_and_extents(data_folder, name, points, dropped, extent):
    cloud = io.read_points(data_folder / "clouds" / name)
    assert (len(cloud), cloud.dropped) == (points, dropped)
    np.testing.assert_allclose(np.ptp(cloud.points, axis=0), extent, rtol=2e-3)


@pytest.mark.parametrize(
    ("first", "second", "rtol"),
    [
        ("autzen_simple.las", "autzen_simple.laz", 0),
        ("autzen_simple.las", "autzen_simple.csv", 1e-15),
        ("lamppost.pcd", "lamppost.xyz", 0),
        ("bunny_binary_le.ply", "bunny_binary_be.ply", 0),
        ("bunny_binary_le.ply", "bunny_ascii.ply", 1e-7),
    ],
)
def test_one_cloud_in_two_forms(data_folder, first, second, rtol):
    a, b = (io.read_points(data_folder / "clouds" / name) for name in (first, second))
    np.testing.assert_allclose(a.points, b.points, rtol=rtol)
    for name, values in b.fields.items():
        assert_equal(a.fields[name], values)


def test_semantickitti_labels(data_folder):
    fields = io.read_points(data_folder / "clouds/semantickitti_000000.bin").fields
    assert np.bincount(fields["label"])[[10, 40, 252]].tolist() == [544, 20_975, 990]


def test_a_renamed_nuscenes_sweep(data_folder, tmp_path):
    (tmp_path / "a.bin").symlink_to(data_folder / "clouds/nuscenes_lidar_top.pcd.bin")
    assert io.read_points(tmp_path / "a.bin").fields["ring"].max() == 31


@pytest.mark.parametrize("name", ["colored_cloud.pcd", "office1.pcd", "room_scan1.pcd"])
def test_real_pcd_against_pypcd4(data_folder, name):
    path = data_folder / "clouds" / name
    cloud, theirs = io.read_points(path), pypcd4.PointCloud.from_path(path)
    assert_equal(cloud.points, theirs.numpy(("x", "y", "z"))[cloud.rows])
    if "red" in cloud.fields:
        packed = theirs.pc_data["rgb"][cloud.rows].view(np.uint32)
        assert_equal(cloud.fields["red"], packed >> 16 & 255)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_written_by_pypcd4(tmp_path, rng, encoding):
    table = rng.integers(-50, 50, (200, 4)).astype(np.float32) / 4
    pypcd4.PointCloud.from_xyzi_points(table).save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    assert f"DATA {encoding}\n".encode() in (tmp_path / "a.pcd").read_bytes()
    cloud = io.read_points(tmp_path / "a.pcd")
    assert_equal(np.c_[cloud.points, cloud.fields["intensity"]], table)


def test_trimesh_reads_our_ply(tmp_path, rng):
    points, labels = rng.normal(6e6, 10, (50, 3)), rng.integers(0, 9, 50)
    io.write_points(tmp_path / "a.ply", points, labels=labels)
    theirs = trimesh.load(tmp_path / "a.ply")
    assert_equal(theirs.vertices, points)
    assert_equal(theirs.metadata["_ply_raw"]["vertex"]["data"]["label"], labels)


@pytest.mark.parametrize("name", ["ign_lidarhd_77055_627760.laz", "autzen_simple.las"])
@pytest.mark.parametrize("classes", [7, 200])
def test_a_labelled_copy_changes_only_the_classes(data_folder, tmp_path, rng, name, classes):
    source = data_folder / "clouds" / name
    cloud = io.read_points(source)
    labels = rng.integers(0, classes, len(cloud))
    io.write_points(tmp_path / "COPY.LAZ", cloud, labels=labels)
    before, after = laspy.read(source), laspy.read(tmp_path / "COPY.LAZ")
    assert after.header.are_points_compressed
    assert_equal(after.classification, labels)
    assert_equal(after.xyz, before.xyz)
    for dimension in set(before.point_format.dimension_names) - {"classification"}:
        assert_equal(after[dimension], before[dimension])
    systems = [
        [r.record_data_bytes() for r in las.header.vlrs if r.user_id == "LASF_Projection"]
        for las in (before, after)
    ]
    assert systems[0] == systems[1]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("count", [0, 100])
def test_las_from_plain_arrays(tmp_path, rng, name, count):
    points = rng.uniform(-100, 100, (count, 3)) + np.array([7e5, 6.2e6, 0])
    fields = {
        "intensity": rng.random(count, np.float32),  # no uint16, so it needs a field of its own
        "return_number": rng.integers(1, 5, count),
        "normal": rng.random((count, 3)),
    }
    io.write_points(tmp_path / name, points, fields, labels=np.arange(count))
    cloud = io.read_points(tmp_path / name)
    np.testing.assert_allclose(cloud.points, points, rtol=0, atol=1e-7)
    assert_equal(cloud.fields["classification"], np.arange(count))
    fields["intensity_value" if count else "intensity"] = fields.pop("intensity")
    for field, values in fields.items():
        assert_equal(cloud.fields[field], values)


def test_las_whose_writer_never_counted_its_points(tmp_path):
    path = tmp_path / "a.las"
    io.write_points(path, [[1, 2, 3]])
    data = path.read_bytes()
    path.write_bytes(data[:247] + bytes(8) + data[255:])
    with pytest.raises(ValueError, match="counts no points"):
        io.read_points(path)


def test_las_refuses_classes_that_would_wrap(tmp_path):
    with pytest.raises(ValueError, match=r"a\.las: LAS classes"):
        io.write_points(tmp_path / "a.las", [[0, 0, 0]], labels=[256])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_that_promises_too_much(tmp_path, rng, name):
    path = tmp_path / name
    io.write_points(path, rng.random((500, 3)))
    data = path.read_bytes()

    def patched(place, layout, value):
        return data[:place] + struct.pack(layout, value) + data[place + struct.calcsize(layout) :]

    cuts = [data[:length] for length in (10, 200, 380, len(data) // 2, len(data) - 30)]
    counts = [patched(247, "<Q", 2**50), patched(247, "<Q", 600)]
    records = [patched(place, "<I", 2**32 - 1) for place in (96, 100, 243)]
    for damaged in [*cuts, *counts, *records]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name}: .*(promises|truncated)"):
            io.read_points(path)
    whole = set()
    for place in range(4, 375):
        path.write_bytes(patched(place, "B", 255))
        with contextlib.suppress(ValueError):
            count = len(io.read_points(path))
            assert count <= 500
            whole |= {place} if count == 500 else set()
    assert whole >= set(range(8, 24))  # the project's identifier, which may hold anything


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [3, 6])
@pytest.mark.parametrize("count", [0, 1, 2, 1000, 50_000, 50_001])
def test_las_that_counts_too_few(tmp_path, rng, name, point_format, count):
    path = tmp_path / name
    las = laspy.create(point_format=point_format)
    las.x, las.y, las.z = rng.uniform(0, 1e6, (3, count))
    las.write(path)
    assert len(io.read_points(path)) == count
    data = bytearray(path.read_bytes())
    for claimed in {0, count // 2, count - 1} if count else ():
        struct.pack_into("<I", data, 247 if point_format == 6 else 107, claimed)
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"{name}: .*but more follow"):
            io.read_points(path)
