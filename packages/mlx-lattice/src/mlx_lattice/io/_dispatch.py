"""Choosing the reader or the writer of a point cloud."""

import codecs
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import require_choice
from mlx_sparse_kernels.files import FilePath

from . import _sweeps
from ._cloud import PointCloud, field_name, from_columns
from ._las import read_las, write_las
from ._npy import read_npy
from ._pcd import read_pcd
from ._ply import read_ply, write_ply
from ._text import read_text

_SUFFIXES = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd", ".npy": "npy"}
_SUFFIXES |= {".bin": "bin"} | dict.fromkeys(
    [".xyz", ".csv", ".tsv", ".txt", ".pts", ".asc"], "text"
)
_SIGNATURES = {
    "las": re.compile(rb"\ALASF"),
    "npy": re.compile(rb"\A\x93NUMPY"),
    "ply": re.compile(rb"(\A|[\r\n])\s*ply\s*[\r\n](?s:.*)format\s", re.I),
    "pcd": re.compile(rb"(\A|[\r\n])\s*(FIELDS|COLUMNS)\s(?s:.*)[\r\n]\s*(SIZE|POINTS)\s", re.I),
}
_FORMATS = ("las", "laz", "ply", "pcd", "kitti", "nuscenes", "npy", "text")


def _as_utf8(data: bytes) -> bytes:
    """Editors on Windows save text, PLY and PCD included, as UTF-16 or with a byte-order mark."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _format_of(path: Path, given: str | None) -> str:
    with path.open("rb") as file:
        start = _as_utf8(file.read(16384))
    if not start:
        raise ValueError("it is empty.")
    held = next((name for name, pattern in _SIGNATURES.items() if pattern.search(start)), None)
    named = "las" if given == "laz" else given or _SUFFIXES.get(path.suffix.lower(), held)
    if named is None:
        raise ValueError(f"its format is unknown. Pass format= as one of {', '.join(_FORMATS)}.")
    if held not in (None, named):
        raise ValueError(
            f'it holds {held.upper()}, not {named}. Rename it or pass format="{held}".'
        )
    if held is None and named in _SIGNATURES:
        raise ValueError(
            f"it is truncated or not a {named.upper()} file: it begins {start[:16]!r}."
        )
    return named


def read_points(
    path: FilePath,
    *,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    labels: FilePath | bool = True,
) -> PointCloud:
    """Read LAS, LAZ, PLY, PCD, a KITTI or nuScenes sweep, .npy, or XYZ or CSV text.

    Rows without finite coordinates are dropped and counted. The keywords settle what a file leaves
    ambiguous; an error says when one is needed.

    Args:
        format: "las", "laz", "ply", "pcd", "kitti", "nuscenes", "npy" or "text".
        columns: The name of every column of text, .npy or .bin, with "x", "y" and "z" among them.
        decimal: "." or ",", for text.
        labels: For a sweep, its SemanticKITTI or nuScenes-lidarseg file. True looks for a .label
            file of the same name beside the sweep or in ../labels, and False reads none.
    """
    if format is not None:
        require_choice(str(format).lower(), _FORMATS, "read_points", "format")
    if decimal is not None:
        require_choice(decimal, (".", ","), "read_points", "decimal")
    if columns is not None and (len(columns) < 3 or not all(isinstance(c, str) for c in columns)):
        raise ValueError(f"[read_points] columns must be three or more names but is {columns!r}.")
    path = Path(path)
    with files.naming(path, "read_points"):
        format = _format_of(path, format and format.lower())
        is_sweep = format in ("bin", *_sweeps.SWEEP_COLUMNS)
        if columns is not None and format in ("las", "ply", "pcd"):
            raise ValueError(f"{format.upper()} names its own columns, so columns= does not apply.")
        if not isinstance(labels, bool) and not is_sweep:
            raise ValueError("labels= applies only to KITTI and nuScenes sweeps.")
        if format == "las":
            return read_las(path)
        if format == "npy":
            return from_columns(read_npy(path, columns))
        data = path.read_bytes()
        if format == "text":
            return from_columns(read_text(data, columns, decimal))
        if not is_sweep:
            return (read_ply if format == "ply" else read_pcd)(_as_utf8(data))
        if columns is None:
            layout = _sweeps.sweep_layout(path, data) if format == "bin" else format
            columns = _sweeps.SWEEP_COLUMNS[layout]
        found = _sweeps.read_sweep(data, columns)
        label_file = _sweeps.find_labels(path) if labels is True else labels
        if label_file:
            found += _sweeps.read_labels(Path(label_file), len(found[0][1]))
        return from_columns(found)


def _to_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, mx.array) and values.dtype == mx.bfloat16:
        values = values.astype(mx.float32)
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _checked(cloud: PointCloud, added: Mapping[str, Any]) -> PointCloud:
    points = _to_numpy(cloud.points)
    if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "iuf":
        raise ValueError(
            f"points must be real with shape (N, 3), not {points.dtype} {points.shape}."
        )
    if not np.isfinite(points).all():
        raise ValueError(f"point {np.isfinite(points).all(axis=1).argmin()} is not finite.")
    fields = {field_name(k): _to_numpy(v) for k, v in [*cloud.fields.items(), *added.items()]}
    for name, values in fields.items():
        if name in ("", "x", "y", "z"):
            raise ValueError(f"a field cannot be called {name!r}.")
        if values.ndim > 2 or values.shape[:1] != (len(points),) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must hold real numbers for {len(points)} points but holds {values.dtype} "
                f"{values.shape}."
            )
    return dataclasses.replace(cloud, points=points.astype(np.float64), fields=fields)


def write_points(
    path: FilePath,
    points: PointCloud | Any,
    fields: Mapping[str, Any] | None = None,
    *,
    labels: Any = None,
) -> None:
    """Write binary PLY, LAS or LAZ, as the name says. An existing file is replaced atomically.

    Args:
        points: An (N, 3) array, or a cloud, whose fields are written too. A cloud from LAS keeps
            its coordinate system and resolution.
        fields: Further arrays of N rows. They replace the cloud's fields of the same names.
        labels: N integers, written as `classification` in LAS and as `label` in PLY.
    """
    suffix = Path(path).suffix.lower()
    with files.naming(path, "write_points"):
        if suffix not in (".ply", ".las", ".laz"):
            raise ValueError("the name must end in .ply, .las or .laz.")
        added = dict(fields or {})
        if labels is not None:
            labels = _to_numpy(labels)
            if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "biu"):
                raise ValueError(
                    f"labels must be N integers but are {labels.dtype} {labels.shape}."
                )
            added["label" if suffix == ".ply" else "classification"] = labels
        cloud = _checked(points if isinstance(points, PointCloud) else PointCloud(points), added)
        with files.replacing(path) as file:
            if suffix == ".ply":
                write_ply(file, cloud)
            else:
                write_las(file, cloud, compressed=suffix == ".laz")
