"""Reading PCD files of the Point Cloud Library."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import PointCloud, from_columns, require_bytes
from ._colors import PACKED_COLORS, with_exact_colors
from ._headers import as_declared, count_in, split_header
from ._plain_names import noted_names, restored

_TYPES = {"f4", "f8", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))}
# LZF's longest reference turns 3 bytes into 264.
_BEST_LZF_RATIO = 88


class _Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    width: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width


def _parse_fields(header: dict[str, list[str]]) -> list[_Field]:
    names = header.get("fields") or header.get("columns")
    if not names:
        raise ValueError("its header has no FIELDS line.")
    defaults = {"type": "f", "size": "4", "count": "1"}
    entries = {key: header.get(key, [value] * len(names)) for key, value in defaults.items()}
    for key, words in entries.items():
        if len(words) != len(names):
            raise ValueError(f"the header has {len(names)} FIELDS but {len(words)} {key.upper()}.")
    fields = []
    for name, kind, size, count in zip(names, *entries.values(), strict=True):
        if not count_in(count, "COUNT"):  # padding of no length
            continue
        if kind + size not in _TYPES:
            raise ValueError(f"{name} has TYPE {kind.upper()}, SIZE {size} and COUNT {count}.")
        fields.append(_Field(name, np.dtype(f"<{kind}{size}"), int(count)))
    if not fields:
        raise ValueError("every COUNT of its header is 0.")
    return fields


def _point_count(header: dict[str, list[str]]) -> int:
    counts = {
        key: count_in(" ".join(header[key]), key.upper())
        for key in ("points", "width", "height")
        if key in header
    }
    if "width" not in counts and "points" not in counts:
        raise ValueError("its header has neither POINTS nor WIDTH.")
    grid = counts["width"] * counts.get("height", 1) if "width" in counts else counts["points"]
    if counts.get("points", grid) != grid:
        raise ValueError(f"the header promises {counts['points']} POINTS on a grid of {grid}.")
    return grid


def _text(body: bytes, fields: list[_Field], count: int, line: int) -> Iterator[NDArray[Any]]:
    lines, widths = files.text_lines(body), [f.width for f in fields]
    table = files.parse_rows(lines, count, sum(widths), line)
    if count:  # without a row, nothing bounds the widths
        is_axis = np.repeat([f.name in ("x", "y", "z") for f in fields], widths)
        # A missing point may be nan throughout, even in its integers.
        missing = np.isnan(table[:, is_axis]).any(axis=1)
        table[np.ix_(missing, ~is_axis)] = 0

    def cells(start: int, stop: int) -> list[str]:
        return [cell for text in lines for cell in text.split()[start:stop]]

    stop = 0
    for name, dtype, width in fields:
        start, stop = stop, stop + width
        values, spelled = table[:, start:stop], partial(cells, start, stop)
        # A packed colour is the bits of a float, but some files spell its integer.
        is_packed = name in PACKED_COLORS and dtype == "<f4" and not np.any(values >= 2**32)
        if is_packed and all(c.isdecimal() or "nan" in c.lower() for c in spelled()):
            values, dtype = np.nan_to_num(values), np.dtype("<u4")
        yield as_declared(name, values, dtype, spelled)


def _binary(body: bytes, fields: list[_Field], count: int) -> Iterator[NDArray[Any]]:
    record = sum(f.size for f in fields)
    require_bytes(count * record, len(body), f"{count} points")
    if body[count * record :].strip(b"\0 \r\n"):  # PCL pads its files with zeros
        raise ValueError(f"it holds more than the {count} points that its header describes.")
    rows = np.frombuffer(body, np.uint8, count * record).reshape(count, record)
    for field in fields:
        yield np.ascontiguousarray(rows[:, : field.size]).view(field.dtype)
        rows = rows[:, field.size :]


def _compressed(body: bytes, fields: list[_Field], count: int) -> Iterator[NDArray[Any]]:
    size, data = count * sum(f.size for f in fields), b""
    if count:
        require_bytes(8, len(body), "compressed points")
        packed, unpacked = struct.unpack_from("<II", body)
        require_bytes(packed, len(body) - 8, f"{count} compressed points")
        if size != unpacked or size > packed * _BEST_LZF_RATIO:
            raise ValueError(
                f"the header promises {count} points, which need {size} bytes, but {packed} "
                f"compressed bytes are said to give {unpacked}."
            )
        lzf = files.import_extra("lzf", "read_points", "python-neo-lzf")
        data = lzf.decompress(body[8 : 8 + packed], size) or b""
        if len(data) != size:
            raise ValueError("its compressed data is damaged.")
    start = 0
    for field in fields:  # one after the other, unlike the records of plain binary
        yield np.frombuffer(data, field.dtype, count * field.width, start).reshape(-1, field.width)
        start += count * field.size


def read_pcd(data: bytes) -> PointCloud:
    lines, body = split_header(data, rb"DATA[ \t]+\w+")
    header = {words[0]: words[1:] for line in lines if (words := line.lower().split())}
    fields, count = _parse_fields(header), _point_count(header)
    match header["data"]:
        case ["ascii"]:
            arrays = _text(body, fields, count, len(lines) + 1)
        case ["binary"]:
            arrays = _binary(body, fields, count)
        case ["binary_compressed"]:
            fields = [f for f in fields if f.name != "_"]
            arrays = _compressed(body, fields, count)
        case other:
            raise ValueError(f"DATA must be ascii, binary or binary_compressed but is {other[0]}.")
    columns = []
    for field, values in zip(fields, arrays, strict=True):
        if field.name in PACKED_COLORS and field.size == 4:
            blue, green, red, alpha = np.ascontiguousarray(values).view(np.uint8).T
            colours = [("red", red), ("green", green), ("blue", blue), ("alpha", alpha)]
            columns += colours[: len(field.name)]
        elif field.name != "_":  # padding
            columns.append((field.name, values[:, 0] if field.width == 1 else values))
    return with_exact_colors(from_columns(restored(columns, noted_names(lines))))
