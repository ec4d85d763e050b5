"""Whatever `read_points` reads, `write_points` writes, and that file reads back the same."""

import sys
import warnings

import laspy
import numpy as np
import point_files
import pytest
from point_files import las_data, with_geotiff_keys

from mlx_lattice import io

SUFFIXES = [".las", ".laz", ".ply", ".pcd"]
RGB = ("red", "green", "blue")


def losses_of(write, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        write(*arguments, **options)
    return [str(warning.message).split(": ", 1)[1] for warning in caught]


def forms_of(name, fields, is_las):
    """The field under its own name, or under the one that it gets beside a dimension of LAS."""
    others = [f"{name}_value", f"{name}_value_value"] if is_las else []
    return [fields[other].tolist() for other in [name, *others] if other in fields]


@pytest.mark.parametrize("seed", range(60))
def test_a_round_trip_keeps_everything_or_names_the_loss(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cloud = io.read_points(point_files.random_file(rng, tmp_path))
    labels = rng.integers(0, rng.choice([32, 256]), len(cloud))
    for suffix in SUFFIXES:
        path, is_las = tmp_path / f"copy{suffix}", suffix.startswith(".la")
        foreseen = losses_of(io.check_writable, path, cloud, labels=labels)
        assert not path.exists()
        losses = losses_of(io.write_points, path, cloud, labels=labels)
        assert set(foreseen) == set(losses)
        back = io.read_points(path)
        is_gridded = is_las and cloud.las_header is None
        np.testing.assert_allclose(back.points, cloud.points, rtol=0, atol=1e-7 * is_gridded)
        expected = cloud.fields | {"classification" if is_las else "label": labels}
        for name, values in expected.items():
            if any(f"the field {name} " in loss for loss in losses):
                # Only words, 64-bit integers in PLY and long names in LAS have no place.
                is_wide = suffix == ".ply" and values.dtype.str[1:] in ("i8", "u8")
                assert values.dtype.kind == "U" or is_wide or (is_las and len(name) > 32)
                continue
            kept = forms_of(name, back.fields, is_las)
            if suffix == ".ply" and values.ndim == 2:
                kept = [
                    np.transpose(
                        [back.fields[f"{name}_{i}"] for i in range(values.shape[1])]
                    ).tolist()
                ]
            widened = name in RGB and is_las and (values * 256.0).tolist() in kept
            assert values.tolist() in kept or widened, (suffix, name)
        if is_las and cloud.las_header is not None:
            assert back.las_header.parse_crs() == cloud.las_header.parse_crs()
            assert back.las_header.vlrs.get_by_id("survey office")[0].record_data == b"flown in May"


@pytest.mark.parametrize("kind", ["COPC", "1.0", "undescribed bytes"])
def test_las_that_laspy_reads_but_would_not_write(tmp_path, rng, kind):
    las = las_data(rng, *(("1.1", 1) if kind == "1.0" else ("1.4", 6)))
    las.add_extra_dim(laspy.ExtraBytesParams("amplitude", "u2"))
    las.amplitude = np.arange(40) * 257
    (point_files.as_copc(las) if kind == "COPC" else las).write(source := tmp_path / "in.las")
    if kind == "1.0":
        point_files.make_version_1_0(source)
    elif kind != "COPC":
        point_files.patch(source, b"LASF_Spec\0", b"undeclared")
    io.write_points(tmp_path / "out.laz", io.read_points(source), labels=np.arange(40) % 9)
    las.classification = np.arange(40) % 9
    back = laspy.read(tmp_path / "out.laz")
    assert back.points.array.tobytes() == las.points.array.tobytes()
    assert not back.vlrs.get_by_id("copc")


def test_a_raised_format_keeps_the_system_and_the_scan_angle(tmp_path, rng):
    las = with_geotiff_keys(las_data(rng, "1.2", 3))
    las.write(tmp_path / "in.las")
    io.write_points(tmp_path / "out.las", io.read_points(tmp_path / "in.las"), labels=[40] * 40)
    back = laspy.read(tmp_path / "out.las")
    assert (back.point_format.id, back.header.global_encoding.wkt) == (7, True)
    assert [r.record_id for r in back.vlrs.get_by_id("LASF_Projection")] == [2112]
    assert back.header.parse_crs().to_epsg() == point_files.LAMBERT_93
    np.testing.assert_allclose(back.scan_angle * 0.006, las.scan_angle_rank, atol=0.003)


@pytest.mark.parametrize(("code", "cause"), [(32767, "no EPSG system"), (2154, "pyproj")])
def test_a_system_that_cannot_be_converted_is_named(tmp_path, rng, monkeypatch, code, cause):
    with_geotiff_keys(las_data(rng, "1.2", 1), code).write(tmp_path / "in.las")
    cloud = io.read_points(tmp_path / "in.las")
    if cause == "pyproj":
        monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.warns(UserWarning, match=f"coordinate system is left out.*{cause}"):
        io.write_points(tmp_path / "out.las", cloud, labels=[40] * 40)


@pytest.mark.parametrize("color", [np.uint8([255, 128, 0]), np.float32([1, 128.4 / 256, 0])])
def test_las_has_sixteen_bit_colors_and_counts_returns_from_one(tmp_path, color):
    io.write_points(tmp_path / "out.las", [[1, 2, 3]], dict(zip(RGB, color[:, None], strict=True)))
    las = laspy.read(tmp_path / "out.las")
    assert [las[name][0] >> 8 for name in RGB] == [255, 128, 0]
    assert (las.return_number[0], las.number_of_returns[0]) == (1, 1)
    assert las.header.number_of_points_by_return[0] == 1
    assert las.header.global_encoding.wkt


def test_ply_has_the_types_that_viewers_expect(tmp_path):
    colors = {name: np.uint16([65535, 300]) for name in RGB}
    io.write_points(tmp_path / "out.ply", np.float32([[0.1, 2, 3], [4, 5, 6]]), colors)
    header = (tmp_path / "out.ply").read_bytes().split(b"end_header")[0].decode().splitlines()
    expected = [f"float {axis}" for axis in "xyz"] + [f"uchar {name}" for name in RGB]
    assert header[3:9] == [f"property {entry}" for entry in expected]


def test_an_extra_dimension_named_like_a_standard_one(tmp_path, rng):
    las = las_data(rng, "1.4", 6)
    las.add_extra_dim(laspy.ExtraBytesParams("Intensity", "f4"))
    las["Intensity"] = np.arange(40) / 2
    las.write(tmp_path / "in.las")
    fields = io.read_points(tmp_path / "in.las").fields
    assert fields["intensity"].tolist() == las.intensity.tolist()
    assert fields["intensity_value"].tolist() == las["Intensity"].tolist()


@pytest.mark.parametrize("suffix", [".laz", ".pcd"])
def test_a_field_of_many_columns_comes_back_as_one(tmp_path, rng, suffix):
    fields = {"fpfh": rng.random((2, 33)), "fpfh_0": rng.random(2), "normal": rng.random((2, 3))}
    io.write_points(tmp_path / f"a{suffix}", np.eye(2, 3), fields)
    io.write_points(tmp_path / f"b{suffix}", io.read_points(tmp_path / f"a{suffix}"))
    back = io.read_points(tmp_path / f"b{suffix}").fields
    assert all(np.array_equal(back[name], values) for name, values in fields.items())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_that_would_collide(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    with pytest.raises(ValueError, match="'R' and 'r' would both be r"):
        io.write_points(path, [[1, 2, 3]], {"R": [1], "r": [2]})
    io.write_points(path, [[1, 2, 3]], {"pos_x": [9.5]})
    back = io.read_points(path)
    assert (back.points.tolist(), back.fields["pos_x"].tolist()) == ([[1, 2, 3]], [9.5])


@pytest.mark.parametrize(
    ("name", "options", "error", "cause"),
    [
        ("out.las", {"labels": range(300)}, ValueError, "0 to 255"),
        ("out.laz", {"labels": [-1, 3, 4]}, ValueError, "0 to 255"),
        ("out.ply", {"fields": {"code": ["TREE"]}}, ValueError, "the field code"),
        ("out.e57", {}, ValueError, "must end in"),
        ("nowhere/out.ply", {}, FileNotFoundError, "folder does not exist"),
    ],
)
def test_a_job_can_learn_early_that_it_could_not_write(tmp_path, name, options, error, cause):
    with pytest.raises(error, match=cause):
        io.check_writable(tmp_path / name, [[1, 2, 3]], **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("names", ["rgb", [f"diffuse_{name}" for name in RGB], RGB])
@pytest.mark.parametrize("values", [[255, 128], [65535, 128 * 256], [np.nan, 128]])
def test_colors_under_any_usual_name_show_and_come_back(tmp_path, names, values):
    fields = dict.fromkeys(names, np.array(values))
    for suffix, declared in (".ply", b"property uchar red"), (".pcd", b"FIELDS x y z rgb"):
        io.write_points(path := tmp_path / f"out{suffix}", np.eye(2, 3), fields)
        assert declared in path.read_bytes()
        np.testing.assert_equal(io.read_points(path).fields, fields)
    io.write_points(tmp_path / "out.las", np.eye(2, 3), fields)
    assert laspy.read(tmp_path / "out.las").green[1] == 128 * 256


@pytest.mark.parametrize(("version", "old", "new"), [("1.1", 1, 3), ("1.4", 6, 7)])
def test_added_colors_raise_the_point_format(tmp_path, rng, version, old, new):
    las_data(rng, version, old).write(tmp_path / "in.las")
    colors = dict.fromkeys(RGB, np.full(40, 200, np.uint8))
    io.write_points(tmp_path / "out.las", io.read_points(tmp_path / "in.las"), colors)
    back = laspy.read(tmp_path / "out.las")
    assert (back.point_format.id, back.red[0]) == (new, 200 * 256)


@pytest.mark.parametrize(
    ("fields", "bits"),
    [
        ({"gps_time": [5e5]}, 0b11000),
        ({"gps_time": [3e8]}, 0b11001),
        ({"return_number": [2]}, 0b10000),
    ],
)
def test_the_global_encoding_tells_of_times_and_made_up_returns(tmp_path, fields, bits):
    io.write_points(tmp_path / "out.las", [[1, 2, 3]], fields)
    assert laspy.read(tmp_path / "out.las").header.global_encoding.value == bits


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_an_older_point_format_in_las_1_4_has_the_older_counts(tmp_path, rng, suffix):
    (las := las_data(rng, "1.4", 1)).write(tmp_path / "in.las")
    io.write_points(path := tmp_path / f"out{suffix}", io.read_points(tmp_path / "in.las"))
    expected = [40, *(np.sum(las.return_number == number) for number in range(1, 6))]
    assert np.frombuffer(path.read_bytes(), "<u4", 6, 107).tolist() == expected


@pytest.mark.parametrize("name", ["class", "returnnumber"])
def test_a_field_does_not_pose_as_a_standard_dimension(tmp_path, name):
    io.write_points(path := tmp_path / "out.las", [[1, 2, 3]], {name: [9]}, labels=[2])
    assert list(laspy.read(path).point_format.extra_dimension_names) == [f"field_{name}"]
    assert io.read_points(path).fields[name].tolist() == [9]
