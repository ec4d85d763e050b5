"""Reading LAS and LAZ files, through laspy."""

import struct
from pathlib import Path
from typing import IO, Any

import numpy as np

from mlx_sparse_kernels import files

from ._cloud import Column, PointCloud, field_name, from_columns, require_bytes, unused_name
from ._plain_names import LAS_NOTE, restored

_POINTS_AT_ONCE = 1_000_000
_VARIABLE_CHUNKS = 2**32 - 1
_LONGEST_PADDING = 4096
_CODER_SLACK = 8  # bytes that may end a compressed chunk unread
# The layers of each type of item in formats 6 to 10. Extra bytes have one for each byte.
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1, 14: None}


def _unpack(file: IO[bytes], layout: str, position: int) -> tuple[Any, ...]:
    size = file.seek(0, 2)
    require_bytes(position + struct.calcsize(layout), size, "records")
    if position < 0:
        raise ValueError("its header is damaged.")
    file.seek(position)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _check_records(file: IO[bytes], size: int) -> None:
    """laspy allocates and loops by the header's counts, so they are held against the size first."""
    (minor,) = _unpack(file, "B", 25)
    points_start, records = _unpack(file, "<II", 96)
    require_bytes(max(points_start, records * 54), size, f"{records} records before the points")
    if minor >= 4:
        position, extended = _unpack(file, "<QI", 235)
        for _ in range(extended):
            position += 60 + _unpack(file, "<Q", position + 20)[0]
            require_bytes(position, size, f"{extended} records after the points")


def _undercounted(count: int) -> ValueError:
    return ValueError(
        f"its header counts {count or 'no'} points but more follow. Its writer may not have "
        "finished."
    )


def _holds_more_compressed(file: IO[bytes], size: int, header: Any, settings: bytes) -> bool:
    lazrs = files.import_extra("lazrs", "read_points")
    vlr, record_size = lazrs.LazVlr(settings), header.point_format.size
    file.seek(header.offset_to_point_data)
    table = lazrs.read_chunk_table(file, vlr)
    if vlr.uses_variable_size_chunks():
        return bool(sum(count for count, _ in table) > header.point_count)
    *full, last = [length for _, length in table if length >= record_size]
    left = header.point_count - len(full) * vlr.chunk_size()
    start = header.offset_to_point_data + 8 + sum(full)
    require_bytes(start + last, size, "compressed chunks")
    if left <= 0:
        return True
    if header.point_format.id >= 6:  # these chunks hold their count, after the first point
        return bool(_unpack(file, "<I", start + record_size)[0] > left)
    # Older chunks do not. If the count is right, decoding needs the chunk up to its end.
    file.seek(start)
    short = file.read(last - _CODER_SLACK)
    try:
        lazrs.decompress_points_with_chunk_table(
            short, settings, bytearray(left * record_size), [(left, len(short))]
        )
    except lazrs.LazrsError:
        return False
    return True


def _check_layers(file: IO[bytes], size: int, header: Any, settings: bytes) -> None:
    """lazrs allocates each layer of a chunk by its stated length, and aborts if that fails."""
    (count,) = struct.unpack_from("<H", settings, 32)
    items = list(struct.iter_unpack("<HH2x", settings[34 : 34 + 6 * count]))
    if not (layers := sum(_LAYERS[kind] or length for kind, length in items if kind in _LAYERS)):
        return
    (chunk_size,) = struct.unpack_from("<I", settings, 12)
    # A chunk begins with one whole point, its number of points and the lengths of its layers.
    head = f"<{sum(length for _, length in items)}x{1 + layers}I"
    position, left = header.offset_to_point_data + 8, header.point_count
    while left > 0:
        points, *lengths = _unpack(file, head, position)
        position += struct.calcsize(head) + sum(lengths)
        require_bytes(position, size, "compressed layers")
        left -= points if chunk_size == _VARIABLE_CHUNKS else chunk_size


def _check_points(file: IO[bytes], size: int, header: Any) -> None:
    count, start = header.point_count, header.offset_to_point_data
    end = header.start_of_first_evlr if header.number_of_evlrs else size
    if not header.are_points_compressed:
        require_bytes(count * header.point_format.size, end - start, f"{count} points")
        last = start + count * header.point_format.size
        if last <= header.start_of_waveform_data_packet_record < end:
            end = header.start_of_waveform_data_packet_record
        if end - last >= header.point_format.size:
            file.seek(last)
            if not count or end - last > _LONGEST_PADDING or any(file.read(end - last)):
                raise _undercounted(count)
    elif not count:
        # A chunk begins with one whole point. Without any there is only a table of 16 bytes.
        if end - start >= 16 + header.point_format.size:
            (table,) = _unpack(file, "<q", start)
            if not start < table < start + 8 + header.point_format.size:
                raise _undercounted(count)
    else:
        files.import_extra("lazrs", "read_points")
        (table,) = _unpack(file, "<q", start)
        if table == -1:  # written to a stream
            (table,) = _unpack(file, "<q", size - 8)
        require_bytes(table + 8, size, f"{count} compressed points")
        (chunks,) = _unpack(file, "<I", table + 4)
        require_bytes(chunks, size, f"{chunks} compressed chunks")
        for record in header.vlrs.get("LasZipVlr"):
            (chunk_size,) = struct.unpack_from("<I", record.record_data, 12)
            if chunk_size != _VARIABLE_CHUNKS and count > chunks * chunk_size:
                raise ValueError(
                    f"the header promises {count} points, but the compressed data holds at most "
                    f"{chunks * chunk_size}."
                )
            _check_layers(file, size, header, record.record_data)


def reserved_names(point_format: Any) -> set[str]:
    """The names that laspy gives the standard dimensions, and the bytes that they share."""
    standard = type(point_format)(point_format.id)
    return {"x", "y", "z", *standard.dimension_names, *standard.dtype().names}


def field_names(point_format: Any) -> list[str]:
    """A different name for each dimension, though an extra one may be called Intensity."""
    names: list[str] = []
    for name in point_format.dimension_names:
        names.append(unused_name(field_name(name) or "unnamed", names))
    return names


def _rename_repeated_dimensions(point_format: Any) -> None:
    """laspy cannot decode records in which two dimensions have the very same name."""
    taken = reserved_names(point_format) | {""}
    for index, dimension in enumerate(point_format.dimensions):
        if not dimension.is_standard:
            name = unused_name(dimension.name, taken)
            point_format.dimensions[index] = dimension._replace(name=name)
            taken.add(name)


def _read_records(laspy: Any, file: IO[bytes], size: int) -> tuple[Any, list[Any]]:
    file.seek(0)
    # The parallel decoder allocates by sizes that it takes from the file.
    reader = laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs)
    _rename_repeated_dimensions(reader.header.point_format)
    position = file.tell()
    _check_points(file, size, reader.header)
    file.seek(position)
    # laspy removes this record when it starts to decode.
    settings = [record.record_data for record in reader.header.vlrs.get("LasZipVlr")]
    chunks = list(reader.chunk_iterator(_POINTS_AT_ONCE))
    is_compressed = chunks and reader.header.are_points_compressed
    if is_compressed and _holds_more_compressed(file, size, reader.header, settings[0]):
        raise _undercounted(reader.header.point_count)
    return reader.header, chunks or [laspy.ScaleAwarePointRecord.zeros(0, header=reader.header)]


def read_las(path: Path) -> PointCloud:
    laspy = files.import_extra("laspy", "read_points")
    size = path.stat().st_size
    with path.open("rb") as file:
        _check_records(file, size)
        try:
            header, chunks = _read_records(laspy, file, size)
        except (ValueError, ImportError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in lazrs is no Exception
            raise ValueError(f"it is truncated or damaged: {error!r}.") from error
    names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
    with np.errstate(all="ignore"):
        columns: list[Column] = [
            (label, np.concatenate([np.asarray(chunk[name]) for chunk in chunks]))
            for name, label in zip(names, field_names(header.point_format), strict=True)
        ]
    own_names = {
        dimension.name: dimension.description.removeprefix(LAS_NOTE)
        for dimension in header.point_format.extra_dimensions
        if dimension.description.startswith(LAS_NOTE)
    }
    return from_columns(restored(columns, own_names), header)
