"""Writing binary PCD."""

from typing import IO

import numpy as np

from ._colors import PACKED_COLORS, RGB, with_eight_bit_colors
from ._output import Output, exactly_as, records
from ._plain_names import plain_columns

# PCL's point types find these fields only if they have these types.
_USUAL_TYPES = {"label": "u4", "intensity": "f4"}


def write_pcd(file: IO[bytes], output: Output) -> None:
    output.omit_coordinate_system("PCD")
    columns = output.axes()
    fields, color_notes = with_eight_bit_colors(output.fields)
    channels = {n: v for n, v in fields.items() if v.dtype == np.uint8 and v.ndim == 1}
    if all(name in channels for name in RGB):
        # The reader's order of bytes. Without alpha, a last byte of 0 keeps the float from NaN.
        names = [*RGB[::-1], *(["alpha"] if "alpha" in channels else [])]
        packed = np.zeros((len(output.points), 4), np.uint8)
        packed[:, : len(names)] = np.transpose([fields.pop(name) for name in names])
        name, code = ("rgba", "<u4") if "alpha" in channels else ("rgb", "<f4")
        columns.append((name, packed.view(code)[:, 0]))
    for name, values in fields.items():
        usual = exactly_as(values, [_USUAL_TYPES[name]]) if name in _USUAL_TYPES else None
        fields[name] = values if usual is None else usual
    others, notes = plain_columns(fields, PACKED_COLORS)
    columns += others
    arrays, count = [values for _, values in columns], len(output.points)
    header: dict[str, list[object]] = {
        "VERSION": [0.7],
        "FIELDS": [name for name, _ in columns],
        "SIZE": [values.itemsize for values in arrays],
        "TYPE": [values.dtype.kind.upper() for values in arrays],
        "COUNT": [1] * len(arrays),
        "WIDTH": [count],
        "HEIGHT": [1],
        "VIEWPOINT": [0, 0, 0, 1, 0, 0, 0],
        "POINTS": [count],
        "DATA": ["binary"],
    }
    file.writelines(f"# {note}\n".encode() for note in color_notes + notes)
    file.writelines(f"{key} {' '.join(map(str, v))}\n".encode() for key, v in header.items())
    file.write(records(arrays).data)
