"""Fields as every program reads them: one number each, under a plain name.

PDAL refuses a name like temp(c) and misreads PCD's vectors. A note in the file tells our readers
which field each such column came from.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cloud import Column, unused_name

LAS_NOTE = "stands for "
_NOTE = re.compile(r"(?:comment|#) field (\S+) stands for (\S+)")


def note_for(plain: str, name: str) -> str:
    return f"field {plain} stands for {name}"


def with_first_letter(name: str) -> str:
    return name if re.match("[a-z]", name) else f"field_{name}"


def split(name: str, values: NDArray[Any]) -> list[Column]:
    if values.ndim == 1:
        return [(name, values)]
    return [(f"{name}_{index}", part) for index, part in enumerate(values.T)]


def plain_columns(
    fields: Mapping[str, NDArray[Any]], reserved: Collection[str]
) -> tuple[list[Column], list[str]]:
    """The columns of a PLY or PCD file, and the comments from which the fields come back."""
    taken, columns, notes = {*fields, *reserved}, [], []
    for name, values in fields.items():
        for plain, part in split(with_first_letter(re.sub(r"(?a)\W", "_", name)), values):
            if plain != name or name in reserved:
                plain = unused_name(plain, taken)
                taken.add(plain)
                notes.append(note_for(plain, name))
            columns.append((plain, part))
    return columns, notes


def noted_names(header: list[str]) -> dict[str, str]:
    return {note[1]: note[2] for note in map(_NOTE.fullmatch, header) if note}


def restored(columns: Iterable[Column], own_names: Mapping[str, str]) -> Iterator[Column]:
    """The fields that these columns stand for."""
    for own, group in groupby(columns, lambda column: own_names.get(column[0])):
        if own is None:
            yield from group
        else:
            parts = [values for _, values in group]
            yield own, parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
