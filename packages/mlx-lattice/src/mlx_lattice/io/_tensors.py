"""Sparse tensors in safetensors files."""

import io
import json
import math
from pathlib import Path
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels import files
from mlx_sparse_kernels.files import FilePath

from ..core import CoordinateManager, SparseTensor, SparseTensorComponents
from ..core._tensor import features_of
from ._cloud import require_bytes

_FORMAT = "mlx_lattice.SparseTensor"
_VERSION = 1


def save(path: FilePath, x: SparseTensor) -> None:
    """Save a sparse tensor to a safetensors file.

    Args:
        path: The file. One that exists is replaced atomically.
        x: The tensor. Its coordinates, features, padding, stride, batch counts and spatial shape
            are stored, but not its coordinate key.

    Example:
        >>> ml.io.save("voxels.safetensors", ml.SparseTensor([[0, 1, 2, 3]], [[5.0]]))
        >>> ml.io.load("voxels.safetensors").feats.tolist()
        [[5.0]]
    """
    features_of(x, "save")
    parts = x.export_components()
    arrays = {"coords": parts.coords, "feats": parts.feats, "active_rows": parts.active_rows}
    metadata = {
        "format": _FORMAT,
        "version": str(_VERSION),
        "stride": json.dumps(parts.stride),
        "batch_counts": json.dumps(parts.batch_counts),
        "spatial_shape": json.dumps(parts.spatial_shape),
    }
    if x.dtype == mx.float64:  # which MLX does not write
        arrays["feats"] = mx.view(parts.feats, mx.uint64, stream=mx.cpu)
        metadata["feats_bits"] = "float64"
    mx.eval(arrays)
    contents = io.BytesIO()
    mx.save_safetensors(contents, arrays, metadata)
    with files.replacing(path) as file:
        file.write(contents.getbuffer())


def _checked_metadata(data: bytes) -> dict[str, str]:
    """Check the header against the file's length, because MLX trusts it and reads lazily."""
    if data[8:9] != b"{":
        raise ValueError(f"it is not a safetensors file: it begins {data[:16]!r}.")
    start = 8 + int.from_bytes(data[:8], "little")
    require_bytes(start, len(data), "its own contents")
    header = json.loads(data[8:start])
    metadata: dict[str, str] = header.pop("__metadata__", None) or {}
    if metadata.get("format") != _FORMAT:
        raise ValueError(f"it was not written by mlx_lattice.io.save. It holds {list(header)[:8]}.")
    if metadata["version"] != str(_VERSION):
        raise ValueError(
            f"it has format version {metadata['version']}, and this release reads {_VERSION}. "
            "Upgrade mlx-lattice."
        )
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        needed = max(end, begin + math.prod(entry["shape"]))
        require_bytes(needed, len(data) - start, f"{name} of shape {entry['shape']}")
    return metadata


def load(path: FilePath, *, coord_manager: CoordinateManager | None = None) -> SparseTensor:
    """Load a sparse tensor that `save` wrote, in this or any earlier release.

    Args:
        path: The file. One that is damaged, or has invalid coordinates, raises `ValueError`.
        coord_manager: The manager of the result; by default a new one.

    Returns:
        The tensor, with a new coordinate key.

    Example:
        >>> ml.io.save("voxels.safetensors", ml.SparseTensor([[0, 1, 2, 3]], [[5.0]], stride=2))
        >>> ml.io.load("voxels.safetensors").stride
        (2, 2, 2)
    """
    data = Path(path).read_bytes()
    with files.naming(path, "load"):
        try:
            metadata = _checked_metadata(data)
            arrays: Any = mx.load(io.BytesIO(data), format="safetensors")
            mx.eval(arrays)
            feats = arrays["feats"]
            if metadata.get("feats_bits") == "float64":
                feats = mx.view(feats, mx.float64, stream=mx.cpu)
            stride = json.loads(metadata["stride"])
            parts = SparseTensorComponents(
                arrays["coords"],
                feats,
                arrays["active_rows"],
                stride,
                json.loads(metadata["batch_counts"]),
                json.loads(metadata.get("spatial_shape", "null")),
                len(stride) if isinstance(stride, list) else 3,
            )
            return SparseTensor.from_components(parts, coord_manager=coord_manager)
        except (json.JSONDecodeError, AttributeError, KeyError, RuntimeError, TypeError) as error:
            raise ValueError(f"it is damaged: {error!r}.") from error
