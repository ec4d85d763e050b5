import contextlib
import dataclasses
import json
import pickle
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

from mlx_lattice import SparseTensor, io

VERSION_1 = Path(__file__).parents[1] / "stored" / "tensor_version_1.safetensors"


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16, mx.float64, mx.complex64])
@pytest.mark.parametrize(("rows", "active"), [(0, 0), (5, 5), (5, 3)])
def test_a_tensor_comes_back_bit_for_bit(tmp_path, rng, dtype, rows, active):
    feats = mx.array(rng.standard_normal((3, rows)), dtype=mx.float64).astype(dtype).T
    coords = np.arange(4 * rows).reshape(rows, 4)
    x = SparseTensor(coords, feats, 2, active_rows=mx.array([active]))
    path = tmp_path / "no extension"
    io.save(path, x)
    y = io.load(path)
    io.save(path, y)  # over the file that it came from
    for copy in y, io.load(path):
        assert (copy.dtype, copy.stride, copy.batch_counts) == (dtype, (2, 2, 2), None)
        assert copy.active_rows.item() == active
        assert mx.array_equal(copy.feats, feats)
        assert mx.array_equal(copy.coords[:active], x.coords[:active])


def test_every_component_is_stored(tmp_path):
    x = SparseTensor([[1, 0, 1, 2]], [[1.0]], (1, 2, 4), batch_size=3, spatial_shape=(4, 5, 6))
    io.save(tmp_path / "x", x)
    before, after = x.export_components(), io.load(tmp_path / "x").export_components()
    for field in dataclasses.fields(before):
        np.testing.assert_array_equal(getattr(after, field.name), getattr(before, field.name))
    assert (after.batch_counts, after.spatial_shape) == ((0, 1, 0), (4, 5, 6))


def with_header(change):
    data = VERSION_1.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    change(header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda: pickle.dumps([1]), "not a safetensors file"),
        (lambda: VERSION_1.read_bytes()[:-1], "truncated"),
        (lambda: (2**60).to_bytes(8, "little") + b"{}", "truncated"),
        (lambda: with_header(lambda h: h.pop("__metadata__")), "not written by"),
        (lambda: with_header(lambda h: h["__metadata__"].update(version="2")), "version 2"),
        (lambda: with_header(lambda h: h["__metadata__"].update(stride="[0,1,1]")), "stride"),
        (lambda: with_header(lambda h: h["feats"].update(shape=[2**30, 2**20])), "promises feats"),
        (lambda: with_header(lambda h: h["feats"].update(shape=[1, 4])), "feats must have shape"),
        (lambda: with_header(lambda h: h.pop("coords")), "damaged.*coords"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, contents, cause):
    (tmp_path / "bad").write_bytes(contents())
    with pytest.raises(ValueError, match=f"bad: .*{cause}"):
        io.load(tmp_path / "bad")


def test_damage_gives_a_tensor_or_a_value_error(tmp_path):
    data, loaded = VERSION_1.read_bytes(), set()
    for place in range(len(data)):
        for byte in b"9", b"-":
            (tmp_path / "bad").write_bytes(data[:place] + byte + data[place + 1 :])
            with contextlib.suppress(ValueError):
                assert io.load(tmp_path / "bad").shape == (2, 2)
                loaded.add(place)
    # Any bits are valid features, but the header must begin with a brace.
    start = data.index(np.float32([1.5, -2, 0.25, 8]).tobytes())
    assert loaded >= set(range(start, start + 16))
    assert 8 not in loaded


def test_a_stack_of_features_is_refused_before_it_replaces_a_file(tmp_path):
    x = SparseTensor([[0, 0, 0, 0]], [[1.0]])
    io.save(tmp_path / "x", x)
    with pytest.raises(ValueError, match="stack of features"):
        io.save(tmp_path / "x", mx.vmap(lambda feats: x.replace(feats=feats))(mx.ones((3, 1, 1))))
    assert io.load(tmp_path / "x").feats.tolist() == [[1]]
