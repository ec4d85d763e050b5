"""Writing binary PLY."""

from typing import IO

from ._cloud import unused_name
from ._colors import PACKED_COLORS, with_eight_bit_colors
from ._output import Output, exactly_as, records
from ._plain_names import plain_columns, split
from ._ply import CLASSIC_TYPES

# Other readers know only these eight.
_TYPE_NAMES = {code: name for name, code in CLASSIC_TYPES.items()}


def write_ply(file: IO[bytes], output: Output) -> None:
    output.omit_coordinate_system("PLY")
    fields = dict(output.axes())
    shown, color_notes = with_eight_bit_colors(output.fields)
    for name, values in shown.items():
        is_classic = values.dtype.str[1:] in _TYPE_NAMES
        stored = values if is_classic else exactly_as(values, ["i4", "u4", "f8"])
        if stored is None:
            output.omit(name, f"no type of PLY holds its {values.dtype} values exactly")
        elif stored.ndim == 1:
            fields[name] = stored
        else:
            for label, part in split(name, stored):
                fields[unused_name(label, {*fields, *output.fields})] = part
    columns, notes = plain_columns(fields, PACKED_COLORS)
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment {note}" for note in color_notes + notes]
    header += [f"element vertex {len(output.points)}"]
    header += [f"property {_TYPE_NAMES[values.dtype.str[1:]]} {name}" for name, values in columns]
    file.write("\n".join([*header, "end_header", ""]).encode())
    file.write(records([values for _, values in columns]).data)
