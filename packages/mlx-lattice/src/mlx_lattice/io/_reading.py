"""Choosing the reader of a point cloud."""

import re
from collections.abc import Sequence
from pathlib import Path

from mlx_sparse_kernels import files
from mlx_sparse_kernels.arguments import require_choice
from mlx_sparse_kernels.files import FilePath

from . import _sweeps
from ._cloud import PointCloud, from_columns
from ._las import read_las
from ._npy import read_npy
from ._pcd import read_pcd
from ._ply import read_ply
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


def _format_of(path: Path, given: str | None) -> str:
    with path.open("rb") as file:
        start = file.read(16384)
    if not start:
        raise ValueError("it is empty.")
    both = start, files.decode_text(start).encode()
    held = next((name for name, sign in _SIGNATURES.items() if any(map(sign.search, both))), None)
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
        path: The file. Its extension, in any case, gives the format.
        format: "las", "laz", "ply", "pcd", "kitti", "nuscenes", "npy" or "text".
        columns: The name of every column of text, .npy or .bin, with "x", "y" and "z" among them.
        decimal: "." or ",", for text.
        labels: For a sweep, its SemanticKITTI or nuScenes-lidarseg file. True looks for a .label
            file of the same name beside the sweep or in ../labels, and False reads none.

    Returns:
        A `PointCloud`. A column of text is int64 if all its numbers are whole, and otherwise
        float64. It stays text if it has words.

    Example:
        >>> import pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "yard.csv"
        >>> _ = path.write_text("X;Y;Z;Code\\n1,5;2;3;TREE")
        >>> ml.io.read_points(path).points.tolist()
        [[1.5, 2.0, 3.0]]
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
            return (read_ply if format == "ply" else read_pcd)(data)
        if columns is None:
            layout = _sweeps.sweep_layout(path, data) if format == "bin" else format
            columns = _sweeps.SWEEP_COLUMNS[layout]
        found = _sweeps.read_sweep(data, columns)
        label_file = _sweeps.find_labels(path) if labels is True else labels
        if label_file:
            found += _sweeps.read_labels(Path(label_file), len(found[0][1]))
        return from_columns(found)
