"""Writing LAS and LAZ: each field as a standard dimension or as extra bytes."""

import itertools
import struct
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files

from ._cloud import unused_name
from ._colors import sixteen_bit_colors
from ._las import field_names, reserved_names
from ._las_header import header_for
from ._output import Output, exactly_as, records
from ._plain_names import LAS_NOTE, split, with_first_letter

# In the order of their numbers in a descriptor of extra bytes.
_EXTRA_TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_NAME_BYTES, _DESCRIPTOR_BYTES = 32, 192
_MOST_EXTRAS = (2**16 - 1) // _DESCRIPTOR_BYTES
_HAS_RANGE = 0b110
_LEGACY_COUNTS = 107  # their place in the header
_DEGREES_A_STEP = 0.006


class _Extra(NamedTuple):
    descriptor: bytes  # empty for bytes that the source did not describe either
    values: NDArray[Any]


def _as_dimension(values: NDArray[Any], dimension: Any) -> NDArray[Any] | None:
    """What a dimension stores for these values, if it holds them exactly."""
    dtype = dimension.dtype or np.dtype(np.uint8)  # a few bits have no type
    if values.shape[1:] != dtype.shape:
        return None
    if dimension.is_scaled:
        with np.errstate(all="ignore"):
            steps = (values - dimension.offsets) / dimension.scales
            values = steps.astype(dtype.base) if dtype.base.kind == "f" else np.rint(steps)
            if not np.allclose(steps, values, rtol=1e-15, atol=1e-4, equal_nan=True):
                return None
    if dtype.base.kind != "f" and dimension.num_bits < 8 and np.any(values > dimension.max):
        return None
    return exactly_as(values, [dtype.base.str])


def _implied(output: Output) -> dict[str, NDArray[Any]]:
    """Standard dimensions as the specification wants them, where the cloud has them otherwise."""
    fields, ones = output.fields, np.ones(len(output.points), np.uint8)
    implied: dict[str, NDArray[Any]] = {"return_number": ones, "number_of_returns": ones}
    if "return_number" in fields:
        implied["number_of_returns"] = ones * np.nanmax(fields["return_number"], initial=1)
    if "scan_angle_rank" in fields:
        implied["scan_angle"] = np.rint(fields["scan_angle_rank"] / _DEGREES_A_STEP)
    return implied


def _fill_standard(record: Any, output: Output, fields: dict[str, NDArray[Any]]) -> None:
    """Moves the fields that fit a standard dimension into the record."""
    colors = sixteen_bit_colors(fields)
    if output.las_header is not None and colors and np.asarray(fields.get("red")).dtype == "u2":
        colors = {}  # as the source had them
    implied = _implied(output) | colors  # r, g and b are also kept under those names
    for dimension in list(record.point_format.dimensions)[3:]:
        name = dimension.name
        given = colors.get(name, fields[name]) if name in fields else None
        stored = None if given is None else _as_dimension(given, dimension)
        if stored is None and name == "classification" and name in output.required:
            raise ValueError("LAS classes must be whole numbers from 0 to 255.")
        if stored is None and name in implied:
            stored = _as_dimension(implied[name], dimension)
        elif stored is not None:
            original = fields[name]
            # Colours from 0 to 1 are rounded, and so are also kept as they are.
            if name not in colors or np.all((stored == original) | (stored / 256 == original)):
                del fields[name]
        if stored is not None and len(stored):
            record[name] = stored


def _source_extras(source: Any, fields: dict[str, NDArray[Any]], taken: set[str]) -> list[_Extra]:
    """Takes the fields that still fit the extra dimensions that they were read from."""
    described = [s for vlr in source.vlrs.get("ExtraBytesVlr")[:1] for s in vlr.extra_bytes_structs]
    dimensions = list(source.point_format.extra_dimensions)
    names = field_names(source.point_format)[-len(dimensions) :] if dimensions else []
    extras = []
    for index, (name, dimension) in enumerate(zip(names, dimensions, strict=True)):
        is_free = name in fields and name not in taken
        if not is_free or (stored := _as_dimension(fields[name], dimension)) is None:
            continue
        descriptor = bytearray(described[index] if index < len(described) else b"")
        if descriptor:
            descriptor[4:36] = struct.pack("32s", dimension.name.encode())
            if descriptor[2]:  # the values may have changed
                descriptor[3] &= ~_HAS_RANGE
        extras.append(_Extra(bytes(descriptor), stored))
        del fields[name]
    return extras


def _extra_name(name: str, taken: set[str], fields: Collection[str]) -> str:
    """The field's name, changed if other programs would mistake or refuse it."""
    # PDAL would show such a field in the place of the standard dimension, even of the labels.
    is_alias = name in {"class", "scanangle", *(n.replace("_", "") for n in taken)} - taken
    plain = f"field_{name}" if is_alias else with_first_letter(name)
    return unused_name(plain, {*taken, *fields}) if plain in taken else plain


def _fitting_label(name: str, in_use: set[str]) -> str:
    """The name, or if that is too long or in use, its start with a number."""
    start = name.encode()[: _NAME_BYTES - 4].decode(errors="ignore")
    labels = itertools.chain([name], (f"{start}_{number}" for number in itertools.count(1)))
    return next(n for n in labels if len(n.encode()) <= _NAME_BYTES and n not in in_use)


def _new_extras(output: Output, name: str, values: Any, taken: set[str]) -> Iterator[_Extra]:
    """The dimensions for a field. One with another name is described by a note of the field's."""
    first = _extra_name(name, taken, output.fields)
    parts = [(first, values)] if values.shape[1:] in ((2,), (3,)) else split(first, values)
    # A field that yields its name to a standard dimension does not get it back.
    note = (LAS_NOTE + (first if name in taken else name)).encode()
    for whole, part in parts:
        label = _fitting_label(whole, taken | (output.fields.keys() - {name}))
        is_noted = (LAS_NOTE + label).encode() != note
        if is_noted and len(note) > _NAME_BYTES:
            if name in output.required and label != whole:
                output.omit(name, f"LAS takes names of {_NAME_BYTES} bytes")
            output.losses.append(f"the field {name} is written as {label}, to fit LAS.")
            is_noted = False
        taken.add(label)
        kind = _EXTRA_TYPES.index(part.dtype.str[1:]) + 1 + 10 * sum(n - 1 for n in part.shape[1:])
        yield _Extra(struct.pack("<2xBx32s124x32s", kind, label.encode(), note * is_noted), part)


def write_las(file: IO[bytes], output: Output, compressed: bool = False) -> None:
    laspy = files.import_extra("laspy", "write_points")
    if compressed:
        files.import_extra("lazrs", "write_points")
    header, fields = header_for(laspy, output), dict(output.fields)
    record = laspy.PackedPointRecord.zeros(len(output.points), header.point_format)
    steps = np.rint((output.points - header.offsets) / header.scales)
    record.array["X"], record.array["Y"], record.array["Z"] = steps.T
    _fill_standard(record, output, fields)
    standard = record.array.view(np.uint8).reshape(-1, header.point_format.size)

    taken, source = reserved_names(header.point_format), output.las_header
    extras = [] if source is None else _source_extras(source, fields, taken)
    for name, values in fields.items():
        added = list(_new_extras(output, name, values, taken))
        if len(extras) + len(added) > _MOST_EXTRAS:
            output.omit(name, f"LAS takes {_MOST_EXTRAS} extra dimensions")
        else:
            extras += added
    extras.sort(key=lambda extra: not extra.descriptor)
    if extras:
        # Described here, since laspy gives wrong ranges and forgets the values that mean no data.
        size = sum(e.values.itemsize * int(np.prod(e.values.shape[1:])) for e in extras)
        header.point_format.add_extra_dimension(
            laspy.ExtraBytesParams("extra", np.dtype((np.uint8, (size,) if size > 1 else ())))
        )
    if descriptors := b"".join(extra.descriptor for extra in extras):
        header.vlrs.append(laspy.VLR("LASF_Spec", 4, "Extra Bytes Record", descriptors))
    rows = records([standard, *(extra.values for extra in extras)])

    # Text in the source's header that is not ASCII is copied as it is.
    options = {"closefd": False, "encoding_errors": "ignore"}
    with laspy.LasWriter(file, header, do_compress=compressed, **options) as writer:
        format = header.point_format
        writer.write_points(laspy.PackedPointRecord(rows.view(format.dtype()), format))
        if header.evlrs:
            writer.write_evlrs(header.evlrs)
    if header.version.minor == 4 and header.point_format.id < 6 and len(record) < 2**32:
        # laspy leaves the counts at 0 that readers of the older versions go by.
        by_return = np.bincount(record["return_number"], minlength=6)[1:6]
        file.seek(_LEGACY_COUNTS)
        file.write(struct.pack("<6I", len(record), *by_return))
