"""Point-cloud files of every kind that we read, written without our writers."""

import struct

import laspy
import numpy as np
import pyproj

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
# Among them, names that mean something to one of the formats.
NAMES = [
    *("Intensity", "classification", "label", "gps_time", "return_number", "user_data", "nir"),
    *("pos_x", "height", "rgb", "alpha", "Höhe", "scan angle", "bit_fields", "amplitude"),
    *("temp(c)", "temp_c_", "1st", "_"),
    "a_name_that_is_longer_than_las_allows",
]
LAS_FORMATS = {"1.1": 2, "1.2": 4, "1.3": 6, "1.4": 11}
LAMBERT_93 = 2154
SURVEY_ORIGIN = np.array([770500.0, 6277500.0, 0.0])


def values_of(rng, code, shape):
    dtype = np.dtype(code)
    if dtype.kind == "f":
        return (rng.normal(size=shape) * 100).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if rng.random() < 0.5 else (1, 5)
    return rng.integers(low, high, shape, dtype.type, endpoint=True).astype(dtype)


def las_data(rng, version, point_format, count=40):
    """Valid points, with every standard dimension in use."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.full(3, rng.choice([0.01, 0.001])), SURVEY_ORIGIN
    header.global_encoding.wkt = point_format >= 6
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(count, header=header))
    for dimension in header.point_format.dimensions if count else ():
        is_real = dimension.dtype is not None and dimension.dtype.kind == "f"
        top = 90 if is_real or "scan_angle" in dimension.name else min(dimension.max, 65535)
        las[dimension.name] = rng.random(count) if is_real else rng.integers(0, top + 1, count)
    if count:
        las.number_of_returns, las.return_number = np.full(count, 3), rng.integers(1, 4, count)
    return las


def with_geotiff_keys(las, code=LAMBERT_93):
    keys = [1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, code]
    las.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", struct.pack("<12H", *keys)))
    return las


def as_copc(las):
    """With the two records by which readers know a COPC tile."""
    las.vlrs.insert(0, laspy.VLR("copc", 1, "", bytes(160)))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("copc", 1000, "", bytes(32))])
    return las


def patch(path, old, new):
    assert len(old) == len(new)
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def make_version_1_0(path):
    data = bytearray(path.read_bytes())
    data[25] = 0
    path.write_bytes(data)


def _las(rng, folder):
    version = rng.choice(list(LAS_FORMATS))
    point_format = int(rng.integers(LAS_FORMATS[version]))
    las = las_data(rng, version, point_format, rng.choice([0, 1, 40, 40, 40, 40]))
    taken = {*las.point_format.dimension_names, *las.points.array.dtype.names}
    names = [n for n in rng.permutation(NAMES) if n not in taken and n[0].isalpha() and len(n) < 32]
    for name in names[: rng.integers(4)]:
        code, shape = rng.choice(TYPES), (3,) if rng.random() < 0.2 else ()
        is_scaled = not shape and code in ("i2", "u2") and rng.random() < 0.5
        scaling = {"scales": np.array([0.1]), "offsets": np.array([5.0])} if is_scaled else {}
        las.add_extra_dim(laspy.ExtraBytesParams(name, np.dtype((code, shape)), **scaling))
        las.points.array[name] = values_of(rng, code, (len(las), *shape))
    if rng.random() < 0.6:
        if point_format >= 6:
            wkt = pyproj.CRS.from_epsg(LAMBERT_93).to_wkt("WKT1_GDAL")
            las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
        else:
            with_geotiff_keys(las)
    las.vlrs.append(laspy.VLR("survey office", 7, "notes", b"flown in May"))
    if point_format in (6, 7, 8) and rng.random() < 0.3:
        as_copc(las)
    path = folder / f"source.{rng.choice(['las', 'laz'])}"
    las.write(path)
    if version == "1.1" and rng.random() < 0.5:
        make_version_1_0(path)
    if las.vlrs.get("ExtraBytesVlr") and rng.random() < 0.2:
        patch(path, b"LASF_Spec\0", b"undeclared")
    if rng.random() < 0.2:
        patch(path, b"OTHER\0", "Höhe".encode("latin-1") + b"\0\0")
    return path


def _table(rng, types):
    count = rng.choice([1, 40, 40, 40])
    near = (rng.normal(size=(count, 3)) * 20).astype("f4")
    points = near if rng.random() < 0.5 else (near + SURVEY_ORIGIN).round(3)
    columns = dict(zip("xyz", points.T, strict=True))
    for name in rng.permutation(NAMES)[: rng.integers(5)]:
        columns[name.replace(" ", "_")] = values_of(rng, rng.choice(types), count)
    if rng.random() < 0.6:
        top, code = [(255, "u1"), (65535, "u2"), (255, "i4"), (1, "f4")][rng.integers(4)]
        columns |= {c: (rng.random(count) * top).astype(code) for c in ("red", "green", "blue")}
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def _npy(rng, folder):
    np.save(folder / "source.npy", _table(rng, [*TYPES, "?", "f2", ">i4"]))
    return folder / "source.npy"


def _csv(rng, folder):
    table = _table(rng, TYPES)
    rows = [(*table.dtype.names, "code"), *((*row, "TREE") for row in table.tolist())]
    (folder / "source.csv").write_text("".join(",".join(map(str, r)) + "\n" for r in rows), "utf-8")
    return folder / "source.csv"


def _ply(rng, folder):
    names = {"u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "f4": "float"}
    table = _table(rng, list(names))
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(table)}"]
    for name in table.dtype.names:
        header.append(f"property {names.get(table.dtype[name].str[1:], 'double')} {name}")
    text = "\n".join([*header, "end_header", ""])
    (folder / "source.ply").write_bytes(text.encode() + table.tobytes())
    return folder / "source.ply"


def random_file(rng, folder):
    return rng.choice([_las, _las, _las, _npy, _csv, _ply])(rng, folder)
