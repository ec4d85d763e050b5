"""PLY files: the vertices of a cloud or a mesh."""

from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from mlx_sparse_kernels import files

from ._cloud import (
    Column,
    PointCloud,
    as_declared,
    count_in,
    from_columns,
    require_bytes,
    split_header,
)

_CLASSIC_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "float": "f4", "double": "f8",
}  # fmt: skip
_TYPES = _CLASSIC_TYPES | {np.dtype(c).name: c for c in [*_CLASSIC_TYPES.values(), "i8", "u8"]}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    length: np.dtype[Any] | None  # of a list


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)


def _parse_header(lines: list[str]) -> tuple[str, list[_Element]]:
    encoding, elements = "", list[_Element]()

    def dtype(name: str) -> np.dtype[Any]:
        if name not in _TYPES:
            raise ValueError(f"line {number} has the unknown type {name!r}.")
        return np.dtype(_BYTE_ORDERS[encoding] + _TYPES[name])

    for number, line in enumerate(lines, 1):
        match line.lower().split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if encoding:
                elements.append(_Element(name, count_in(count, f"number of {name} elements")))
            case ["property", "list", length, item, name] if elements and dtype(length).kind != "f":
                elements[-1].properties.append(_Property(name, dtype(item), dtype(length)))
            case ["property", item, name] if elements:
                elements[-1].properties.append(_Property(name, dtype(item), None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"line {number} of the header is not valid PLY: {line[:60]!r}.")
    return encoding, elements


def _end_of(element: _Element, body: bytes, start: int) -> int:
    """Where a binary element's rows end."""
    what = f"{element.count} {element.name} elements"
    least = sum((p.dtype if p.length is None else p.length).itemsize for p in element.properties)
    require_bytes(element.count * least, len(body) - start, what)
    if not element.count or all(p.length is None for p in element.properties):
        return start + element.count * least

    def walk_row(position: int) -> tuple[int, list[tuple[int, np.dtype[Any]]]]:
        lengths = []
        for _, dtype, length in element.properties:
            items = 1
            if length is not None:
                require_bytes(position + length.itemsize - start, len(body) - start, what)
                items = int(np.frombuffer(body, length, 1, position)[0])
                if items < 0:
                    raise ValueError(f"a list among the {what} has length {items}.")
                lengths.append((position, length))
                position += length.itemsize
            position += items * dtype.itemsize
        return position, lengths

    # Nearly always every row is as long as the first, which can be checked without a loop.
    end, lengths = walk_row(start)
    step = end - start
    if start + element.count * step <= len(body):
        columns = (np.ndarray(element.count, dtype, body, at, step) for at, dtype in lengths)
        if all((column == column[0]).all() for column in columns):
            return start + element.count * step
    for _ in range(element.count - 1):
        end, _ = walk_row(end)
    require_bytes(end - start, len(body) - start, what)
    return end


def _binary_vertices(body: bytes, elements: list[_Element], vertex: _Element) -> list[Column]:
    starts = [0]
    for element in elements:
        starts.append(_end_of(element, body, starts[-1]))
    if body[starts[-1] :].strip(b"\0 \r\n"):
        raise ValueError(f"it holds {len(body) - starts[-1]} more bytes than its header describes.")
    record = np.dtype([("", p.dtype) for p in vertex.properties])
    rows = np.frombuffer(body, record, vertex.count, starts[elements.index(vertex)])
    return [(p.name, rows[f"f{index}"]) for index, p in enumerate(vertex.properties)]


def _text_vertices(
    lines: list[str], first_line: int, elements: list[_Element], vertex: _Element
) -> list[Column]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    promised = sum(element.count for element in elements if element.properties)
    if promised != len(filled):
        cause = " It may be truncated." if promised > len(filled) else ""
        raise ValueError(f"the header promises {promised} rows but there are {len(filled)}.{cause}")
    before = sum(e.count for e in elements[: elements.index(vertex)] if e.properties)
    filled.append(len(lines))
    start, end = filled[before], filled[before + vertex.count]
    width = len(vertex.properties)
    table = files.parse_rows(lines[start:end], vertex.count, width, first_line + start)
    return [
        (p.name, as_declared(p.name, values, p.dtype))
        for p, values in zip(vertex.properties, table.T, strict=True)
    ]


def read_ply(data: bytes) -> PointCloud:
    header, body = split_header(data, b"end_header")
    header_lines = files.text_lines(header)
    encoding, elements = _parse_header(header_lines)
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.properties:
        raise ValueError("its header describes no vertex element.")
    for name, _, length in vertex.properties:
        if length is not None:
            raise ValueError(f"its vertices hold a list, {name}, which is not supported.")
    if encoding != "ascii":
        return from_columns(_binary_vertices(body, elements, vertex))
    lines = files.text_lines(body)
    return from_columns(_text_vertices(lines, len(header_lines) + 1, elements, vertex))


def _storable(name: str, values: Any) -> Any:
    """The values in one of the eight types that every PLY reader knows."""
    if values.dtype.str[1:] in _CLASSIC_TYPES.values():
        return values
    choices = {"b": ["u1"], "f": ["f4"]}.get(values.dtype.kind, ["i4", "u4", "f8"])
    for code in choices:
        with np.errstate(invalid="ignore"):
            cast = values.astype(code)
            exact = np.array_equal(cast.astype(values.dtype), values, equal_nan=True)
        if exact and np.array_equal(cast, values, equal_nan=True):
            return cast
    raise ValueError(f"no type of PLY holds the {values.dtype} values of {name} exactly.")


def write_ply(file: IO[bytes], cloud: PointCloud) -> None:
    columns: list[Column] = list(zip("xyz", cloud.points.T, strict=True))
    for name, values in cloud.fields.items():
        parts = {name: values} if values.ndim == 1 else {
            f"{name}_{index}": part for index, part in enumerate(values.T)
        }  # fmt: skip
        columns += [(label, _storable(label, part)) for label, part in parts.items()]
    type_names = {code: name for name, code in _CLASSIC_TYPES.items()}
    codes = [(name, values.dtype.str[1:]) for name, values in columns]
    rows = np.empty(len(cloud), [(name, "<" + code) for name, code in codes])
    for name, values in columns:
        rows[name] = values
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
    header += [f"property {type_names[code]} {name}" for name, code in codes]
    file.write("\n".join([*header, "end_header", ""]).encode())
    file.write(rows.tobytes())
