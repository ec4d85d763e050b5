"""Checking a point cloud and choosing its writer."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import IO, Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_sparse_kernels import files
from mlx_sparse_kernels.files import FilePath

from ._cloud import PointCloud, field_name
from ._las_writer import write_las
from ._output import Output, exactly_as
from ._pcd_writer import write_pcd
from ._ply_writer import write_ply

# Each format's writer, and the field in which it keeps labels.
_WRITERS: dict[str, tuple[Callable[[IO[bytes], Output], None], str]] = {
    ".ply": (write_ply, "label"),
    ".pcd": (write_pcd, "label"),
    ".las": (write_las, "classification"),
    ".laz": (partial(write_las, compressed=True), "classification"),
}
# The types that no format has.
_STORED_AS = {"b1": "u1", "f2": "f4", "f16": "f8"}


def _to_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, mx.array) and values.dtype == mx.bfloat16:
        values = values.astype(mx.float32)
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _labels(given: Any) -> NDArray[Any]:
    labels = _to_numpy(given)
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "biu"):
        raise ValueError(f"labels must be N integers but are {labels.dtype} {labels.shape}.")
    return labels


def _named(fields: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    spellings: dict[str, str] = {}
    for given in fields:
        name = field_name(given)
        if name in ("x", "y", "z"):
            raise ValueError(f"a field cannot be called {name!r}.")
        if spellings.setdefault(name, given) != given:
            raise ValueError(f"the fields {spellings[name]!r} and {given!r} would both be {name}.")
    return {name: _to_numpy(fields[given]) for name, given in spellings.items()}


def _output(cloud: PointCloud, added: dict[str, NDArray[Any]]) -> Output:
    points = _to_numpy(cloud.points)
    if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "iuf":
        raise ValueError(
            f"points must be real with shape (N, 3), not {points.dtype} {points.shape}."
        )
    if not np.isfinite(points).all():
        raise ValueError(f"point {np.isfinite(points).all(axis=1).argmin()} is not finite.")
    output = Output(points.astype(np.float64), {}, cloud.las_header, added.keys())
    for name, values in (_named(cloud.fields) | added).items():
        held = f"for {len(points)} points but holds {values.dtype} {values.shape}"
        if values.shape[:1] != (len(points),):
            raise ValueError(f"{name} must hold real numbers {held}.")
        code, stored = values.dtype.str[1:], None
        if values.dtype.kind in "biuf" and values.ndim <= 2 and 0 not in values.shape[1:]:
            stored = exactly_as(values, [_STORED_AS[code]]) if code in _STORED_AS else values
        if not name or not name.isprintable():
            output.omit(name, f"a field cannot be called {name!r}")
        elif stored is None:
            output.omit(name, f"it must hold real numbers {held}")
        else:
            output.fields[name] = stored
    return output


def _prepared(
    path: FilePath, points: Any, fields: Mapping[str, Any] | None, labels: NDArray[Any] | None
) -> Callable[[IO[bytes], str], None]:
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError("the name must end in .ply, .pcd, .las or .laz.")
    writer, label_field = _WRITERS[suffix]
    added = _named(fields or {}) | ({} if labels is None else {label_field: labels})
    output = _output(points if isinstance(points, PointCloud) else PointCloud(points), added)

    def write(file: IO[bytes], operation: str) -> None:
        writer(file, output)
        for loss in output.losses:
            warnings.warn(f"[{operation}] {path}: {loss}", stacklevel=3)

    return write


def write_points(
    path: FilePath,
    points: PointCloud | Any,
    fields: Mapping[str, Any] | None = None,
    *,
    labels: Any = None,
) -> None:
    """Write binary PLY, binary PCD, LAS or LAZ, as the name says.

    Whatever of a cloud the format cannot hold, such as a field of words, is left out with a warning
    that names it. For `fields` and `labels` that is an error instead.

    Args:
        path: The file. One that exists is replaced atomically.
        points: An ``(N, 3)`` array, or a cloud, whose fields are written too. A cloud from LAS
            keeps its coordinate system, resolution and other records in LAS.
        fields: Further arrays of shape ``(N,)`` or ``(N, k)``. They replace the cloud's fields of
            the same names.
        labels: ``N`` integers, written as `classification` in LAS and as `label` otherwise.

    Example:
        >>> import tempfile
        >>> path = tempfile.mkdtemp() + "/scan.pcd"
        >>> ml.io.write_points(path, [[0.5, 1, 2]], labels=[7])
        >>> ml.io.read_points(path).fields["label"].tolist()
        [7]
    """
    with files.naming(path, "write_points"):
        write = _prepared(path, points, fields, None if labels is None else _labels(labels))
        with files.replacing(path) as file:
            write(file, "write_points")


def check_writable(
    path: FilePath,
    points: PointCloud | Any,
    fields: Mapping[str, Any] | None = None,
    *,
    labels: Any = None,
) -> None:
    """Raise and warn as `write_points` would, but leave no file. Call it before a long job.

    Args:
        path: The file to be written. Its folder must exist.
        points: As for `write_points`.
        fields: As for `write_points`.
        labels: The labels that may occur, in any number.

    Example:
        >>> ml.io.check_writable("scan.ply", [[0.5, 1, 2]], labels=range(300))
    """
    with files.naming(path, "check_writable"):
        trials: list[NDArray[Any] | None] = [None]
        if labels is not None and len(possible := _labels(labels)):
            # Only the extremes can fail, and a single point takes one at a time.
            count = len(points) if isinstance(points, Sized) else 0
            extremes = np.array([possible.min(), possible.max()])
            trials = [np.resize(extremes, count)] if count != 1 else list(extremes[:, None])
        target = Path(path).resolve()
        if target.is_dir():
            raise IsADirectoryError(f"[check_writable] {path} is a folder.")
        if not target.parent.is_dir():
            raise FileNotFoundError(f"[check_writable] {path}: its folder does not exist.")
        for trial in trials:
            with tempfile.TemporaryFile(dir=target.parent) as file:
                _prepared(path, points, fields, trial)(file, "check_writable")
