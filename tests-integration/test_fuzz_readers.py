"""Each reader, on damaged files, gives what the file holds or a ValueError that names it."""

import contextlib
import gzip
import io
import re
import struct
import zipfile

import laspy
import lzf
import mlx.core as mx
import numpy as np
import pytest
import scipy.sparse
from fuzzing import damage, generators, pick

import mlx_lattice as ml
import mlx_sparse as ms

POINTS = np.float32([[10.25, -3.5, 0.125], [7, 2.75, -19], [0.5, 641, 3], [-8, 1.5, 12.5]])
RECORDS = np.c_[POINTS, np.float32([0.5, 0.25, 1, 0])]
MATRIX = np.float32([[1.5, 0, 0, -2], [0, 0, 0, 0], [0, 4, 0.25, 0], [-2, 0, 0, 8]])
PLY = (
    b"ply\nformat %s 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    b"property float intensity\nelement face 1\nproperty list uchar int vertex_indices\n"
    b"end_header\n"
)
PCD = (
    b"VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 4\n"
    b"HEIGHT 1\nPOINTS 4\nDATA %s\n"
)
BANNER = b"%%MatrixMarket matrix "


def table(separator):
    return b"".join(separator.join(b"%g" % v for v in row) + b"\n" for row in RECORDS)


def written(write, *arguments):
    write(stream := io.BytesIO(), *arguments)
    return stream.getvalue()


def compressed_pcd():
    packed = lzf.compress(RECORDS.T.tobytes(), 1000)
    return PCD % b"binary_compressed" + struct.pack("<II", len(packed), RECORDS.nbytes) + packed


def las(version, point_format, compress):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.creation_date, header.scales = header.creation_date.replace(2020, 1, 1), [2**-3] * 3
    header.add_extra_dim(laspy.ExtraBytesParams("score", "f4"))
    data = laspy.LasData(header)
    data.x, data.y, data.z, data.score = RECORDS.T
    return written(data.write, compress)


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return stream.getvalue()


def npz_members(format):
    matrix = scipy.sparse.coo_array(MATRIX).asformat(format)
    with zipfile.ZipFile(io.BytesIO(written(scipy.sparse.save_npz, matrix))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def spelled(data):
    """Every number that the text could be read to hold, with either decimal mark."""
    found = set()
    for word in re.findall(rb"[-+\d.,eE]+", data):
        grouped = word.replace(b".", b"").replace(b",", b".")
        for spelling in (*word.split(b","), word.replace(b",", b""), grouped):
            with contextlib.suppress(ValueError):
                found.add(float(spelling))
    return found


def as_in_text(cloud, data):
    assert set(cloud.points.flat) <= spelled(data)


def as_in_bytes(cloud, data):
    codes = ["<f4", ">f4", "<f8", "<i4", "<u4", "<i2", "<u2"]
    with np.errstate(all="ignore"):
        for value in cloud.points.flat:
            assert any(value.astype(code).tobytes() in data for code in codes)


def as_lzf_unpacks(cloud, data):
    body = re.split(rb"(?i)binary_compressed[ \t]*[\r\n]", data)[1]
    packed, unpacked = struct.unpack_from("<II", body)
    as_in_bytes(cloud, lzf.decompress(body[8 : 8 + packed], unpacked))


def as_numpy_reads(cloud, data):
    with np.errstate(all="ignore"):
        points = np.load(io.BytesIO(data))[:, :3].astype(np.float64)
    np.testing.assert_array_equal(cloud.points, points[np.isfinite(points).all(1)])


def as_laspy_reads(cloud, data):
    with np.errstate(all="ignore"):
        points = laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs).xyz
    np.testing.assert_array_equal(cloud.points, points[np.isfinite(points).all(1)])


CLOUDS = {
    "text.ply": (PLY % b"ascii" + table(b" ") + b"3 0 1 2\n", as_in_text),
    "little.ply": (
        PLY % b"binary_little_endian" + RECORDS.tobytes() + struct.pack("<B3i", 3, 0, 1, 2),
        as_in_bytes,
    ),
    "text.pcd": (PCD % b"ascii" + table(b" "), as_in_text),
    "binary.pcd": (PCD % b"binary" + RECORDS.tobytes(), as_in_bytes),
    "compressed.pcd": (compressed_pcd(), as_lzf_unpacks),
    "bare.xyz": (table(b" "), as_in_text),
    "named.csv": (b"x,y,z,intensity\n" + table(b","), as_in_text),
    "european.csv": (b'"X";"Y";"Z";"I"\r\n' + table(b";").replace(b".", b","), as_in_text),
    "counted.pts": (b"4\n" + table(b"\t"), as_in_text),
    "sweep.bin": (RECORDS.tobytes(), as_in_bytes),
    "array.npy": (written(np.save, RECORDS), as_numpy_reads),
    "old.las": (las("1.2", 1, False), as_laspy_reads),
    "new.las": (las("1.4", 6, False), as_laspy_reads),
    "old.laz": (las("1.2", 1, True), as_laspy_reads),
    "new.laz": (las("1.4", 6, True), as_laspy_reads),
}


def fuzz(path, read, spoil, check, rounds=150):
    outcomes = set()
    for number, rng in generators(path.name, rounds):
        try:
            path.write_bytes(data := spoil(rng))
            try:
                result = read(path)
            except ValueError as error:
                if not str(error).startswith(f"[{read.__name__}] {path}: "):
                    raise
                outcomes.add("refused")
            else:
                check(result, data)
                outcomes.add("read")
        except BaseException as error:
            error.add_note(f"in round {number}")
            raise
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("name", CLOUDS)
def test_point_clouds(name, tmp_path):
    data, check = CLOUDS[name]
    (tmp_path / name).write_bytes(data)
    np.testing.assert_array_equal(ml.io.read_points(tmp_path / name).points, POINTS)
    fuzz(tmp_path / name, ml.io.read_points, lambda rng: damage(rng, data), check)


def test_a_laz_layer_longer_than_the_file(tmp_path):
    data = bytearray(CLOUDS["new.laz"][0])
    header = laspy.LasHeader.read_from(io.BytesIO(data))
    first_length = header.offset_to_point_data + 8 + header.point_format.size + 4
    struct.pack_into("<I", data, first_length, 2**32 - 1)
    (tmp_path / "a.laz").write_bytes(data)
    with pytest.raises(ValueError, match="compressed layers"):
        ml.io.read_points(tmp_path / "a.laz")


def entries_of(matrix):
    """By position, since damage can make the shape far too large for a dense matrix."""
    coo = scipy.sparse.coo_array(matrix)
    sums = {}
    for position, value in zip(zip(coo.row, coo.col, strict=True), coo.data, strict=True):
        sums[position] = sums.get(position, 0) + np.complex64(value)
    return coo.shape, {position: str(value) for position, value in sums.items() if value != 0}


def as_matrix_market_says(matrix, data):
    banner, *lines = (
        data[data.lower().index(b"matrixmarket") :].decode("cp1252", "replace").split("\n")
    )
    _, _, layout, field, symmetry = banner.lower().split()[:5]
    text = " ".join(line.partition("%")[0] for line in lines)
    m, n, *numbers = map(float, text.lower().replace("d", "e").split())
    if layout == "array":
        np.testing.assert_array_equal(matrix, np.float32(numbers).reshape(int(n), int(m)).T)
        return
    row, col, *parts = np.reshape(numbers[1:], (-1, {"pattern": 2, "complex": 4}.get(field, 3))).T
    values = np.ones(len(row), complex)
    for part, given in zip([values.real, values.imag], parts, strict=False):
        part[:] = given
    off = (row != col) & (symmetry != "general")
    positions = np.r_[row, col[off]].astype(int) - 1, np.r_[col, row[off]].astype(int) - 1
    values = np.r_[values, values[off].conj()]
    expected = scipy.sparse.coo_array((values, positions), (int(m), int(n)))
    assert entries_of(matrix.to_scipy()) == entries_of(expected)


MATRICES = {
    "real.mtx": b"coordinate real general\n% note\n4 5 3\n1 1 1.5\n3 2 -4e2\n4 5 0.25\n",
    "hermitian.mtx": b"coordinate complex hermitian\n3 3 2\n2 2 7 0\n3 1 0.5 -2\n",
    "pattern.mtx": b"coordinate pattern symmetric\n3 3 3\n1 1\n2 1\n3 2\n",
    "dense.mtx": b"array real general\n2 2\n1\n2.5\n-3\n4\n",
}


@pytest.mark.parametrize("name", MATRICES)
def test_matrix_market(name, tmp_path):
    data = BANNER + MATRICES[name]
    fuzz(tmp_path / name, ms.mmread, lambda rng: damage(rng, data), as_matrix_market_says)


def test_compressed_matrix_market(tmp_path):
    text = BANNER + MATRICES["real.mtx"]
    data = gzip.compress(text, mtime=0)
    fuzz(
        tmp_path / "real.mtx.gz",
        ms.mmread,
        lambda rng: damage(rng, data),
        lambda matrix, _: as_matrix_market_says(matrix, text),
    )


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia"])
def test_npz(format, tmp_path):
    members = npz_members(format)
    # Any shape is valid for DIA, and as CSR it can take gigabytes.
    targets = [name for name in members if (format, name) != ("dia", "shape.npy")]

    def spoil(rng):
        # The archive's checksums would catch nearly all damage before any array was read.
        name = pick(rng, [None, *targets])
        if name is None:
            return damage(rng, zipped(members))
        whole = members[name]
        start = pick(rng, [0, whole.index(b"\n") + 1])
        return zipped(members | {name: whole[:start] + damage(rng, whole[start:])})

    def as_scipy_reads(matrix, data):
        expected = scipy.sparse.load_npz(io.BytesIO(data))
        assert entries_of(matrix.to_scipy()) == entries_of(expected)

    fuzz(tmp_path / f"{format}.npz", ms.load_npz, spoil, as_scipy_reads)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
def test_saved_tensors(dtype, tmp_path):
    path = tmp_path / "tensor.safetensors"
    coords = [[0, 1, 2, 3], [0, 5, 0, 7], [1, 4, 4, 4], [1, 0, 0, 1]]
    options = {"stride": 2, "batch_counts": (2, 2), "spatial_shape": (9, 9, 9)}
    ml.io.save(path, ml.SparseTensor(coords, mx.array(RECORDS).astype(dtype), **options))
    saved = path.read_bytes()
    start = 8 + int.from_bytes(saved[:8], "little")

    def spoil(rng):
        if rng.random() < 0.4:
            return damage(rng, saved)
        header = damage(rng, saved[8:start])
        return struct.pack("<Q", len(header)) + header + saved[start:]

    def as_stored(x, data):
        assert np.array(x.coords).tobytes() in data
        assert np.array(x.feats).tobytes() in data

    fuzz(path, ml.io.load, spoil, as_stored, rounds=300)
