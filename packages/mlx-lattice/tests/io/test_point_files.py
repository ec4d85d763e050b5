import contextlib
import struct
import sys

import mlx.core as mx
import numpy as np
import pytest

from mlx_lattice import io

POINTS = [[637012.24, 6277500.31, -0.5], [1.5, -2.25, 1234.0], [0.001, 7.0, 3.0]]
ROWS = "637012.24,6277500.31,-0.5,143\n1.5,-2.25,1234,18\n0.001,7,3,1200\n"
CSV = "x,y,z,intensity\n" + ROWS
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
PLY = (
    "ply\nformat {} 1.0\ncomment made up\nelement vertex 3\nproperty ushort intensity\n"
    "property double x\nproperty double y\nproperty double z\n"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
PCD = (
    "# .PCD v0.7\nVERSION 0.7\nFIELDS intensity x y z\nSIZE 2 8 8 8\nTYPE U F F F\n"
    "COUNT 1 1 1 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA {}\n"
)
BODY = "143 637012.24 6277500.31 -0.5\n18 1.5 -2.25 1234\n1200 0.001 7 3\n"
TEXT_PLY = PLY.format("ascii") + BODY + "3 0 1 2\n4 0 1 2 0\n"
TEXT_PCD = PCD.format("ascii") + BODY


def records(order):
    rows = zip([143, 18, 1200], POINTS, strict=True)
    return b"".join(struct.pack(order + "H3d", value, *point) for value, point in rows)


def binary_ply(order, last_face=(0, 1, 2)):
    name = "binary_little_endian" if order == "<" else "binary_big_endian"
    faces = [struct.pack(f"{order}B{len(f)}i", len(f), *f) for f in [(0, 1, 2), last_face]]
    return PLY.format(name).encode() + records(order) + b"".join(faces)


BINARY_PCD = PCD.format("binary").encode() + records("<")


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, contents, **options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return io.read_points(tmp_path / name, **options)

    return write_and_read


def assert_is_the_sample(cloud):
    assert cloud.points.dtype == np.float64
    assert cloud.points.tolist() == POINTS
    assert {name: v.tolist() for name, v in cloud.fields.items()} == {"intensity": [143, 18, 1200]}
    assert cloud.dropped == 0


SAVED_AS = {
    "clean": str,
    "upper case": str.upper,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last newline": str.strip,
    "tabs": lambda text: text.replace(" ", "\t"),
    "title": lambda text: ("Relevé du 3 mai 2024\n\n" + text).encode("cp1252"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(
    ("name", "text"),
    [("A.CSV", CSV), ("b.csv", EUROPEAN), ("c.Ply", TEXT_PLY), ("d.PCD", TEXT_PCD)],
    ids=["csv", "european", "ply", "pcd"],
)
def test_text_as_editors_save_it(read, name, text, saved_as):
    assert_is_the_sample(read(name, SAVED_AS[saved_as](text)))


TABLES = {
    "tabs": CSV.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "blanks and decimal commas": EUROPEAN.replace(";", "  "),
    "semicolons": CSV.replace(",", ";"),
    "spaces after commas": CSV.replace(",", ", "),
    "another order": "Intensity X Y Z\n" + BODY,
    "quoted": "".join('"' + row.replace(";", '","') + '"\n' for row in EUROPEAN.split()),
    "trailing separator": CSV.replace("\n", ",\n"),
    "empty margin": "".join(f",{row}\n" for row in CSV.split()),
    "empty cells as a row": CSV.replace("\n", "\n,,,\n"),
    "padded title": "sep=;\nSurvey 12;;;\nDate;2024-05-03;;\n" + EUROPEAN,
    "title like a header": "Plot of 3 x 4 x 5 m\n" + CSV,
    "units": "Easting (m),Northing (m),Elevation [m],Intensity\n" + ROWS,
    "units row": CSV.replace("intensity\n", "intensity\nm,m,m,-\n"),
    "units with a digit": CSV.replace("intensity\n", "intensity\nm,m,m,W/m2\n"),
    "other units": CSV.replace("intensity\n", "intensity\n[US survey ft],usft,m a.s.l.,\n"),
    "rule": CSV.replace("intensity\n", "intensity\n---,---,---,---\n==========\n"),
    "units under savetxt's header": "# x y z intensity\nm,m,m,-\n" + ROWS,
    "elev": "# Easting,Northing,Elev,Intensity,\n" + ROWS,
    "CloudCompare": "//X,Y,Z,Intensity\n3\n" + ROWS,
    "savetxt": "# x y z intensity\n" + ROWS.replace(",", " "),
    "savetxt with commas": "# x y z intensity\n" + ROWS,
    "joined files": CSV.replace("18\n", "18\nx,y,z,intensity\n"),
    "thousands": EUROPEAN.replace("6277500", "6.277.500").replace("1200", "1.200"),
    "spaced thousands": EUROPEAN.replace("637012", "637\xa0012").replace("1200", "1 200"),
}


@pytest.mark.parametrize("table", TABLES)
def test_tables_as_spreadsheets_save_them(read, table):
    assert_is_the_sample(read("table.csv", TABLES[table]))


@pytest.mark.parametrize("rows", [ROWS, ROWS.replace(",", " "), EUROPEAN.partition("\n")[2]])
@pytest.mark.parametrize(
    "above", ["", "Scan of the yard\n", "The north yard\n", "3\n", "# 1 2 3\n"]
)
def test_a_table_without_a_header(read, rows, above):
    cloud = read("yard.xyz", above + rows)
    assert (cloud.points.tolist(), list(cloud.fields)) == (POINTS, ["column_3"])
    assert_is_the_sample(read("yard.xyz", above + rows, columns=["x", "y", "z", "intensity"]))


@pytest.mark.parametrize("missing", ["nan", "-inf", "", "NA", "#DIV/0!"])
def test_rows_without_coordinates_are_dropped_and_counted(read, missing):
    cloud = read("gaps.csv", CSV.replace("1.5", missing))
    assert (cloud.points.tolist(), cloud.dropped) == (POINTS[::2], 1)
    assert (cloud.rows.tolist(), cloud.fields["intensity"].tolist()) == ([0, 2], [143, 1200])


def test_words_and_long_integers_survive(read):
    cloud = read("a.csv", 'x,y,z,Kind,time ns\n1,2,3,"oak, old",1700000000000000001\n')
    assert cloud.fields["kind"].tolist() == ["oak, old"]
    assert cloud.fields["time_ns"].tolist() == [1700000000000000001]


def test_a_first_row_with_a_name_alone_is_dropped_and_counted(read):
    cloud = read("a.csv", "tree,x,y,z\noak,,,\nash,1,2,3\n")
    assert (cloud.dropped, cloud.rows.tolist()) == (1, [1])


def test_six_whole_numbers_are_read_once_they_cannot_be_three_fractions(read):
    rows = "7,5,2,255,0,0\n7,6,2,0,255,0\n"
    for text, options in [
        (rows, {"decimal": "."}),
        (rows, {"columns": list("xyzrgb")}),
        ("x,y,z,r,g,b\n" + rows, {}),
        (rows + "7,-1,2,0,0,0\n", {}),
    ]:
        assert read("a.csv", text, **options).points[:2].tolist() == [[7, 5, 2], [7, 6, 2]]
    with pytest.raises(ValueError, match="semicolons"):
        read("a.csv", rows, decimal=",")


def test_the_caller_settles_an_ambiguous_mark(read):
    text = "x\ty\tz\n1,234\t5\t6\n"
    assert read("a.tsv", text, decimal=",").points[0, 0] == 1.234
    assert read("a.tsv", text, decimal=".").points[0, 0] == 1234


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.ply", binary_ply("<")),
        ("a.ply", binary_ply(">", last_face=(0, 1, 2, 0))),
        ("a.ply", binary_ply("<").replace(b"\n", b"\r\n", 11)),
        ("a.pcd", BINARY_PCD + bytes(100)),
        ("no extension", BINARY_PCD),
    ],
    ids=range(5),
)
def test_binary_encodings(read, name, contents):
    assert_is_the_sample(read(name, contents))


def test_pcd_colours_padding_and_vectors(read):
    header = "FIELDS x y z _ rgb moment\nSIZE 4 4 4 1 4 2\nTYPE F F F U F I\nCOUNT 1 1 1 4 1 2\n"
    record = struct.pack("<3f4xI2h", 1, 2, 3, 0xFF010203, -4, 5)
    cloud = read("a.pcd", f"{header}POINTS 1\nDATA binary\n".encode() + record)
    fields = {name: values.tolist() for name, values in cloud.fields.items()}
    assert fields == {"red": [1], "green": [2], "blue": [3], "moment": [[-4, 5]]}


def sweep(rng, width, count=20):
    rows = rng.normal(0, 20, (count, width)).astype("<f4")
    rows[:, 3:] = rng.integers(0, 32, (count, width - 3))
    return rows


@pytest.mark.parametrize(("width", "fields"), [(4, ["intensity"]), (5, ["intensity", "ring"])])
def test_sweeps_whose_size_fits_both_layouts(read, rng, width, fields):
    rows = sweep(rng, width)
    cloud = read("000000.BIN", rows.tobytes())
    np.testing.assert_array_equal(cloud.points, rows[:, :3])
    assert list(cloud.fields) == fields


def test_semantickitti_labels_follow_their_points(tmp_path, rng):
    rows = sweep(rng, 4, 3)
    rows[1, 0] = np.nan
    scan, labels = tmp_path / "velodyne/7.bin", tmp_path / "labels/7.label"
    for path, array in [(scan, rows), (labels, np.array([40, 50, 10 + (3 << 16)], "<u4"))]:
        path.parent.mkdir()
        array.tofile(path)
    fields = io.read_points(scan).fields
    assert (fields["label"].tolist(), fields["instance"].tolist()) == ([40, 10], [0, 3])
    assert "label" not in io.read_points(scan, labels=False).fields
    labels.write_bytes(bytes(8))
    with pytest.raises(ValueError, match=r"3 points need 12 bytes .*7\.label has 8"):
        io.read_points(scan)


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    table = np.c_[POINTS, [143, 18, 1200]]
    np.save(path, np.asfortranarray(table.astype(">f8")))
    assert_is_the_sample(io.read_points(path, columns=["x", "y", "z", "intensity"]))
    np.save(path, np.rec.fromarrays(table.T[::-1], names="Intensity,Z,Y,X"))
    assert_is_the_sample(io.read_points(path))
    for array, cause in [
        (np.zeros((3, 100)), "Transpose"),
        (np.zeros(9), r"shape \(N, 3 or more\)"),
        (np.array([{}]), "pickled"),
    ]:
        np.save(path, array)
        with pytest.raises(ValueError, match=cause):
            io.read_points(path)


HUGE = b"900000000000000"
BAD = [
    ("a.csv", "", "empty"),
    ("a.csv", "Dear Sir,\nplease find attached\n", "no line of it holds three numbers"),
    ("a.csv", b"PK\x03\x04\x00\x00", "binary data"),
    ("a.csv", CSV[:-8], "line 4 has 2 values instead of 4. It may be truncated"),
    ("a.csv", CSV.replace("1.5", "1,5"), "line 3 has 5 values"),
    ("a.csv", CSV.replace("1.5", "about 1.5"), "line 3 holds 'about 1.5' as x"),
    ("a.csv", CSV.replace(",18", ",l8"), "line 3 holds 'l8' as intensity"),
    ("a.csv", CSV.replace("intensity", "X"), "more than one column is called x"),
    ("a.csv", "lat,lon,alt,i\n" + ROWS, "line 1 names the columns .* columns="),
    ("a.csv", "x,y,i,j\n" + ROWS, "do not include x, y and z"),
    ("a.csv", "x\ty\tz\n1,234\t5\t6\n", "line 2 holds 1,234, .* decimal="),
    ("a.csv", EUROPEAN.replace("1,5", "1.5"), "mixes decimal points and commas"),
    ("a.xyz", "1 2 oops\n4 5 6\n", "line 1 holds 'oops' as z"),
    ("a.xyz", "1.5 2.5\n4 5 6\n", "line 1 has 2 values"),
    ("a.xyz", "".join(f"{i} 5 6 7\n" for i in range(5)), "x or the number of the row"),
    ("a.xyz", "1\t\t2\t\t3\n", "column y is empty"),
    ("a.asc", "ncols 3\nnrows 1\ncellsize 1\n5.1 5.2 5.3\n", "ESRI grid"),
    ("a.csv", "0,1,2,3\n" + ROWS, "a point or the numbers of the columns"),
    ("a.csv", "id,x,y,z\n#1,1,2,3\n2,4,5,6\n", "line 2 could be a comment or a point"),
    ("a.csv", "1,5,2,5,3,5\n-0,25,4,05,6,75\n", "whole numbers or fractions with decimal commas"),
    ("a.csv", "x,y,z\nnot,yet,surveyed\n1,2,3\n", "line 2 holds 'not' as x"),
    ("a.pcd.bin", (CSV * 20).encode(), "looks like text"),
    ("a.bin", b"1.5 2.5 3.5 4.5\n", "looks like text"),
    ("a.pcd.bin", np.full(5, 1e31, "<f4").tobytes(), "neither KITTI"),
    ("a.pts", "4\n" + ROWS, "promises 4 points but holds 3"),
    ("a.xyz", TEXT_PLY, 'holds PLY, not text. .*format="ply"'),
    ("a.las", CSV, "not a LAS file"),
    ("a.dat", CSV, "format is unknown"),
    ("a.ply", TEXT_PLY[:60], "header does not end"),
    ("a.ply", TEXT_PLY[:-10], "promises 5 rows but there are 4"),
    ("a.ply", TEXT_PLY.replace("143", "70000"), "declared as uint16 but holds 70000"),
    ("a.ply", TEXT_PLY.replace("double z", "double w"), "needs columns x, y and z"),
    ("a.ply", TEXT_PLY.replace("ushort", "word"), "unknown type 'word'"),
    ("a.ply", TEXT_PLY.replace("vertex 3", "vertex -3"), "must be a count"),
    ("a.ply", binary_ply("<")[:-1], "promises 2 face elements"),
    ("a.ply", binary_ply("<") + b"more", "4 more bytes"),
    ("a.ply", binary_ply("<").replace(b"vertex 3", b"vertex " + HUGE), "promises 9000"),
    ("a.pcd", BINARY_PCD[:-1], "promises 3 points"),
    ("a.pcd", BINARY_PCD.replace(b" 3\n", b" 2\n"), "more than the 2 points"),
    ("a.pcd", BINARY_PCD.replace(b" 3\n", b" " + HUGE + b"\n"), "promises 9000"),
    ("a.pcd", TEXT_PCD.replace("COUNT 1", "COUNT 900000000000000"), "4 values instead of 9000"),
    ("a.pcd", TEXT_PCD.replace("POINTS 3", "POINTS 4"), "4 POINTS on a grid of 3"),
    ("a.pcd", TEXT_PCD.replace("SIZE 2 ", "SIZE "), "4 FIELDS but 3 SIZE"),
    (
        "a.pcd",
        PCD.format("binary_compressed").replace(" 3\n", " 100000000\n").encode()
        + struct.pack("<II4x", 4, 2_600_000_000),
        "4 compressed bytes",
    ),
    ("a.bin", bytes(80), "could be either"),
    ("a.bin", bytes(30), "truncated"),
    ("a.bin", b"not a sweep but sixteen letters ", "neither KITTI"),
    ("a.pcd.bin", bytes(30), "20-byte records"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_file_is_named_with_the_cause(read, name, contents, cause):
    with pytest.raises(ValueError, match=rf"\[read_points\] .*{name}: .*{cause}"):
        read(name, contents)


@pytest.mark.parametrize(
    ("name", "contents"),
    [("a.csv", EUROPEAN), ("a.ply", TEXT_PLY), ("a.ply", binary_ply(">")), ("a.pcd", BINARY_PCD)],
    ids=range(4),
)
def test_damage_gives_points_or_a_value_error(read, rng, name, contents):
    data = contents.encode() if isinstance(contents, str) else contents
    accepted = 0
    for place in range(len(data)):
        for damaged in data[:place], data[:place] + bytes([rng.integers(128)]) + data[place + 1 :]:
            with contextlib.suppress(ValueError):
                assert np.isfinite(read(name, damaged).points).all()
                accepted += 1
    assert 0 < accepted < 2 * len(data)


def test_ply_keeps_points_fields_and_labels(tmp_path):
    path = tmp_path / "out.PLY"
    fields = {"Seen": [True, False, True], "normal": mx.ones((3, 2), mx.bfloat16)}
    io.write_points(path, POINTS, fields, labels=mx.array([7, -1, 300]))
    cloud = io.read_points(path)
    assert cloud.points.tolist() == POINTS
    assert {name: values.tolist() for name, values in cloud.fields.items()} == {
        "seen": [1, 0, 1], "normal_0": [1, 1, 1], "normal_1": [1, 1, 1], "label": [7, -1, 300],
    }  # fmt: skip
    io.write_points(path, np.empty((0, 3)), labels=[])
    assert len(io.read_points(path)) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": np.zeros((3, 2))}, r"shape \(N, 3\)"),
        ({"points": [[0, 0, np.nan]]}, "point 0 is not finite"),
        ({"points": POINTS, "labels": [1, 2]}, "for 3 points"),
        ({"points": POINTS, "labels": [0.5] * 3}, "integers"),
        ({"points": POINTS, "fields": {"X": [1, 2, 3]}}, "cannot be called"),
        ({"points": POINTS, "fields": {"id": [2**60 + 1] * 3}}, "exactly"),
    ],
)
def test_a_refused_write_keeps_the_old_file(tmp_path, arguments, cause):
    path = tmp_path / "out.ply"
    path.write_text("old")
    with pytest.raises(ValueError, match=f"out.ply: .*{cause}"):
        io.write_points(path, **arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_missing_extra_is_named(read, tmp_path, monkeypatch):
    for module in ("laspy", "lzf"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install laspy"):
        read("a.laz", b"LASF" + bytes(400))
    with pytest.raises(ImportError, match="pip install laspy"):
        io.write_points(tmp_path / "b.las", POINTS)
    with pytest.raises(ImportError, match="pip install python-neo-lzf"):
        read("a.pcd", PCD.format("binary_compressed").encode() + struct.pack("<II4x", 4, 78))


@pytest.mark.parametrize(
    "header", ["N E H", "# N,E,H", "Northing Easting Depth", "Y,X,Level,", "Y,X,Elev,Code"]
)
@pytest.mark.parametrize("delimiter", [" ", ","])
def test_an_unresolved_header_is_no_title(read, header, delimiter):
    text = header + "\n" + "2.5 1.5 3.5\n".replace(" ", delimiter)
    with pytest.raises(ValueError, match=r"a\.txt: .*columns="):
        read("a.txt", text)
    assert read("a.txt", text, columns=["y", "x", "z"]).points.tolist() == [[1.5, 2.5, 3.5]]


@pytest.mark.parametrize("ids", [[1001, 1002], [7, 9, 20, 21, 50], [30, 4, 18]])
def test_point_numbers_are_not_taken_for_x(read, ids):
    text = "".join(f"{number},1.5,2.5,3.5\n" for number in ids)
    with pytest.raises(ValueError, match=r"a\.csv: .*number of the row.*columns="):
        read("a.csv", text)
    assert read("a.csv", text, columns=["id", "x", "y", "z"]).fields["id"].tolist() == ids


def test_names_that_begin_like_comments(read):
    cloud = read("a.csv", "id,x,y,z\n#1,1,2,3\n# a note\nP2,4,5,6\n#3,7,8,9\n")
    assert cloud.fields["id"].tolist() == ["#1", "P2", "#3"]
    assert len(read("a.csv", "x,y,z\n#1,2,3\n4,5,6\n")) == 1


@pytest.mark.parametrize("above", ["x,y,z\nNA,NA,NA", "NA,NA,NA", "1.5,,"])
def test_a_first_row_without_coordinates_is_counted(read, above):
    cloud = read("a.csv", above + "\n1,2,3\n")
    assert (cloud.points.tolist(), cloud.dropped) == ([[1, 2, 3]], 1)


@pytest.mark.parametrize("names", ["xyz", "xyzrgb"])
def test_rows_of_another_width_are_no_sweep(read, rng, names):
    rows = rng.uniform(0, 50, (400, len(names))).astype("<f4")
    rows[:, 3:] = rng.integers(0, 256, (400, len(names) - 3))
    with pytest.raises(ValueError, match=r"a\.bin: .*another width.*columns="):
        read("a.bin", rows.tobytes())
    assert (
        read("a.bin", rows.tobytes(), columns=list(names)).points.tolist() == rows[:, :3].tolist()
    )


def test_a_sweep_without_negative_coordinates(read, rng):
    rows = (rng.random((600, 4)) * [50, 50, 3, 1]).astype("<f4")
    assert read("a.bin", rows.tobytes()).points.tolist() == rows[:, :3].tolist()


@pytest.mark.parametrize("colour", ["16744449", repr(float(np.uint32(16744449).view(np.float32)))])
def test_a_packed_colour_in_text_as_an_integer_or_a_float(colour, tmp_path):
    path = tmp_path / "colour.pcd"
    path.write_text(f"FIELDS x y z rgb\nPOINTS 1\nDATA ascii\n1 2 3 {colour}\n")
    fields = io.read_points(path).fields
    assert [fields[name].item() for name in ("red", "green", "blue")] == [255, 128, 1]


def text_pcd(names, sizes, types, rows, counts=None):
    header = f"FIELDS x y z {names}\nSIZE 4 4 4 {sizes}\nTYPE F F F {types}\n"
    header += f"COUNT 1 1 1 {counts}\n" if counts else ""
    return f"{header}WIDTH {len(rows)}\nPOINTS {len(rows)}\nDATA ascii\n" + "\n".join(rows)


@pytest.mark.parametrize(
    ("rows", "colour"),
    [
        (["1 2 3 4.2108e+06"] * 2, [128, 128, 224]),
        (["1 2 3 16711680", "nan nan nan nan"], [255, 0, 0]),
    ],
)
def test_the_spelling_of_a_packed_colour_decides(read, rows, colour):
    fields = read("a.pcd", text_pcd("rgb", 4, "F", rows)).fields
    assert [fields[name][0] for name in ("red", "green", "blue")] == colour


@pytest.mark.parametrize("time", [1700000000123456789, 2**64 - 1])
def test_wide_integers_in_text_are_exact(read, time):
    ply = "ply\nformat ascii 1.0\nelement vertex 1\n"
    ply += "".join(f"property float {axis}\n" for axis in "xyz") + "property uint64 t\nend_header\n"
    row = f"1 2 3 {time}"
    files = {"a.pcd": text_pcd("t", 8, "U", [row]), "a.ply": ply + row, "a.txt": f"x y z t\n{row}"}
    for name, contents in files.items():
        assert read(name, contents).fields["t"].tolist() == [time]


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_a_list_among_the_properties_of_vertices(read, encoding):
    header = f"ply\nformat {encoding} 1.0\nelement vertex 2\nproperty float x\n"
    header += "property list uchar int views\nproperty float y\nproperty float z\nend_header\n"
    binary = struct.pack("<fB2i2f", 1, 2, 7, 8, 2, 3) + struct.pack("<fB2f", 4, 0, 5, 6)
    body = b"1 2 7 8 2 3\n4 0 5 6\n" if encoding == "ascii" else binary
    assert read("a.ply", header.encode() + body).points.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_padding_of_no_length(read):
    cloud = read("a.pcd", text_pcd("_ ring", "1 2", "U U", ["1 2 3 9"], counts="0 1"))
    assert (cloud.points.tolist(), cloud.fields["ring"].tolist()) == ([[1, 2, 3]], [9])


def test_several_scans_in_one_pts_file(read):
    scans = "2\n1.5 2 3\n4.5 5 6\n1\n7.5 8 9\n"
    assert read("a.pts", scans).points[:, 0].tolist() == [1.5, 4.5, 7.5]
    with pytest.raises(ValueError, match="promises 4 points but holds 3"):
        read("a.pts", scans.replace("\n1\n", "\n2\n"))


def test_codes_that_are_mostly_numbers_stay_words(read):
    cloud = read("a.csv", "x,y,z,code\n1,2,3,101\n4,5,6,102\n7,8,9,TREE\n")
    assert cloud.fields["code"].tolist() == ["101", "102", "TREE"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "note", ["moved from\n7,8,9,old", "a\n\n# b\nx,y,z,note\nc", 'a "b"\n1,2,3']
)
def test_a_quoted_line_break_makes_no_point(read, note, ending):
    quoted = note.replace('"', '""')
    cloud = read("a.csv", f'x,y,z,note\n1,2,3,"{quoted}"\n4,5,6,ok\n'.replace("\n", ending))
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert cloud.fields["note"].tolist() == [note, "ok"]


def test_a_quote_that_never_closes_swallows_no_rows(read):
    with pytest.raises(ValueError, match="quotes"):
        read("a.csv", 'x,y,z,note\n1,2,3,"open\n4,5,6,ok\n')


def test_a_header_whose_cells_wrap(read):
    header = '"Northing\n(m)","Easting\n(m)","Elevation\n(m)","Tree\nheight"\n'
    cloud = read("a.csv", header + "2.5,1.5,3.5,20\n")
    assert (cloud.points.tolist(), list(cloud.fields)) == ([[1.5, 2.5, 3.5]], ["tree_height"])
    with pytest.raises(ValueError, match="line 6 holds 'oops'"):
        read("a.csv", header + "2.5,1.5,oops,20\n2.5,1.5,3.5,20\n")
    with pytest.raises(ValueError, match="do not include x, y and z"):
        read("a.csv", header.replace("Elevation", "Level") + "2.5,1.5,3.5,20\n")


def test_quotes_that_open_no_cell(read):
    cloud = read("a.csv", 'x,y,z,note\n1,2,3,"12" pipe"\n4,5,6,8" pipe\n')
    assert cloud.fields["note"].tolist() == ['12 pipe"', '8" pipe']
    with pytest.raises(ValueError, match="ditto mark"):
        read("a.csv", 'x,y,z,note\n1,2,3,oak\n4,5,6,"\n7,8,9,"\n')


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_rows_that_begin_with_a_name(read, delimiter):
    rows = "P1 1.5 2 3\nP2 4.5 5 6\n".replace(" ", delimiter)
    named = read("a.txt", rows, columns=["id", "x", "y", "z"])
    for cloud in named, read("a.txt", "id x y z\n" + rows):
        assert cloud.points.tolist() == [[1.5, 2, 3], [4.5, 5, 6]]
    with pytest.raises(ValueError, match="line 1 holds 'P1' as x"):
        read("a.txt", rows)


def test_a_first_row_with_many_words_is_no_title(read):
    rows = "CP1,1.5,2,3,oak,old\n2,4.5,5,6,ash,new\n"
    assert len(read("a.csv", rows, columns=["id", "x", "y", "z", "kind", "age"])) == 2


def test_a_title_of_numbers_is_no_point_with_a_code(read):
    with pytest.raises(ValueError, match="line 1 holds 'survey'"):
        read("a.xyz", "2024 05 03 survey\n1.5 2 3 7\n4.5 5 6 8\n")


def test_a_comment_with_a_number_is_no_named_point(read):
    assert len(read("a.txt", "id x y z\nP1 1 2 3\n#scan 2\nP2 4 5 6\n")) == 2


def test_exponents_settle_the_mark(read):
    cloud = read("a.csv", "x;y;z;w\n1;2;3;4,793E+02\n")
    assert cloud.fields["w"].tolist() == [479.3]


def test_wide_integers_with_gaps_are_rounded_with_a_warning(read):
    with pytest.warns(UserWarning, match="time is rounded to float64"):
        cloud = read("a.csv", "x,y,z,time\n1,2,3,1700000000123456789\n4,5,6,NA\n")
    np.testing.assert_array_equal(cloud.fields["time"], [1700000000123456789.0, np.nan])
