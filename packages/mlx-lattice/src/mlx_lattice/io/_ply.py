"""Reading PLY files: the vertices of a cloud or a mesh."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import Column, PointCloud, from_columns, require_bytes
from ._colors import with_exact_colors
from ._headers import as_declared, count_in, split_header
from ._plain_names import noted_names, restored

CLASSIC_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "float": "f4", "double": "f8",
}  # fmt: skip
_TYPES = CLASSIC_TYPES | {np.dtype(c).name: c for c in [*CLASSIC_TYPES.values(), "i8", "u8"]}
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


def _walk_row(element: _Element, body: bytes, position: int) -> tuple[int, list[tuple[int, int]]]:
    """Where a binary row ends, and the place and number of each property's items."""
    what, places = f"{element.count} {element.name} elements", []
    for _, dtype, length in element.properties:
        items = 1
        if length is not None:
            require_bytes(position + length.itemsize, len(body), what)
            items = int(np.frombuffer(body, length, 1, position)[0])
            if items < 0:
                raise ValueError(f"a list among the {what} has length {items}.")
            position += length.itemsize
        places.append((position, items))
        position += items * dtype.itemsize
    require_bytes(position, len(body), what)
    return position, places


def _lists(items: NDArray[Any], lengths: NDArray[Any]) -> NDArray[Any]:
    """A row for each list if they are all as long, and otherwise an array of arrays."""
    if len(set(lengths.tolist())) <= 1:
        return items.reshape(len(lengths), lengths.max(initial=0))
    return np.fromiter(np.split(items, np.cumsum(lengths)[:-1]), object, len(lengths))


def _binary_element(element: _Element, body: bytes, start: int) -> tuple[int, list[NDArray[Any]]]:
    """Where an element's rows end and, for vertices, the values of each property."""
    count, properties = element.count, element.properties
    least = sum((p.dtype if p.length is None else p.length).itemsize for p in properties)
    require_bytes(count * least, len(body) - start, f"{count} {element.name} elements")
    if not count or not properties:
        return start, [np.empty(0, p.dtype) for p in properties]

    # Nearly always every row is as long as the first, which can be checked without a loop.
    end, places = _walk_row(element, body, start)
    step, arrays = end - start, list[NDArray[Any]]()
    for (_, dtype, length), (at, items) in zip(properties, places, strict=True):
        if start + count * step > len(body):
            break
        if length is None:
            arrays.append(np.ndarray(count, dtype, body, at, step))
        elif np.all(np.ndarray(count, length, body, at - length.itemsize, step) == items):
            arrays.append(np.ndarray((count, items), dtype, body, at, (step, dtype.itemsize)))
    if len(arrays) == len(properties):
        return start + count * step, arrays

    rows, arrays = [places], []
    for _ in range(count - 1):
        end, places = _walk_row(element, body, end)
        rows += [places] if element.name == "vertex" else []
    for (_, dtype, length), column in zip(properties, zip(*rows, strict=True), strict=True):
        data = b"".join(body[at : at + items * dtype.itemsize] for at, items in column)
        values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        arrays.append(values if length is None else _lists(values, np.array(column)[:, 1]))
    return end, arrays


def _binary_vertices(body: bytes, elements: list[_Element], vertex: _Element) -> list[NDArray[Any]]:
    end, found = 0, []
    for element in elements:
        end, arrays = _binary_element(element, body, end)
        found.append(arrays)
    if body[end:].strip(b"\0 \r\n"):
        raise ValueError(f"it holds {len(body) - end} more bytes than its header describes.")
    return found[elements.index(vertex)]


def _text_with_lists(lines: list[str], first_line: int, vertex: _Element) -> list[NDArray[Any]]:
    rows = []
    for number, line in enumerate(lines, first_line):
        if not (cells := line.split()):
            continue
        row, at = [], 0
        for _, _, length in vertex.properties:
            items = 1
            if length is not None:
                spelled = "".join(cells[at : at + 1])
                items, at = int(spelled) if spelled.isdecimal() else len(cells), at + 1
            row.append(" ".join(cells[at : at + items]))
            at += items
        if at != len(cells):
            raise ValueError(f"the lists of line {number} do not have the lengths that it states.")
        files.parse_table(line, at, number)  # names a cell that is no number
        rows.append(row)
    arrays = []
    for index, (name, dtype, length) in enumerate(vertex.properties):
        column = [row[index].split() for row in rows]
        flat = [cell for cells in column for cell in cells]
        values = as_declared(name, files.parse_table("\n".join(flat), 1)[:, 0], dtype, flat.copy)
        lengths = np.array(list(map(len, column)), int)
        arrays.append(values if length is None else _lists(values, lengths))
    return arrays


def _text_vertices(
    lines: list[str], first_line: int, elements: list[_Element], vertex: _Element
) -> list[NDArray[Any]]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    promised = sum(element.count for element in elements if element.properties)
    if promised != len(filled):
        cause = " It may be truncated." if promised > len(filled) else ""
        raise ValueError(f"the header promises {promised} rows but there are {len(filled)}.{cause}")
    before = sum(e.count for e in elements[: elements.index(vertex)] if e.properties)
    filled.append(len(lines))
    start, end = filled[before], filled[before + vertex.count]
    rows = lines[start:end]
    if any(p.length is not None for p in vertex.properties):
        return _text_with_lists(rows, first_line + start, vertex)
    table = files.parse_rows(rows, vertex.count, len(vertex.properties), first_line + start)

    def cells(index: int) -> list[str]:
        return [row.split()[index] for row in rows if row.strip()]

    return [
        as_declared(p.name, table[:, index], p.dtype, partial(cells, index))
        for index, p in enumerate(vertex.properties)
    ]


def read_ply(data: bytes) -> PointCloud:
    header, body = split_header(data, b"end_header")
    encoding, elements = _parse_header(header)
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.properties:
        raise ValueError("its header describes no vertex element.")
    if encoding == "ascii":
        arrays = _text_vertices(files.text_lines(body), len(header) + 1, elements, vertex)
    else:
        arrays = _binary_vertices(body, elements, vertex)
    columns: list[Column] = [(p.name, a) for p, a in zip(vertex.properties, arrays, strict=True)]
    return with_exact_colors(from_columns(restored(columns, noted_names(header))))
