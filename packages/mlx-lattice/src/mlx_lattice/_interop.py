"""Conversion from and to the conventions of other sparse convolution libraries."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten

from mlx_sparse_kernels.arguments import as_indices, as_values, require_choice

from .core._arguments import require_shape
from .core._geometry import IntOrTriple, as_triple
from .core._tensor import SparseTensor, layout_of

_LIBRARIES = ("minkowski", "spconv", "torchsparse", "torchsparse-2.0")
_FINEST_GRID = ("minkowski", "torchsparse-2.0")


def _axis_order(axes: str, operation: str) -> list[int]:
    """For each of x, y and z, its place among the other library's columns."""
    if sorted(axes) != ["x", "y", "z"]:
        raise ValueError(f'[{operation}] axes must be an order such as "zyx" but is {axes!r}.')
    return [axes.index(axis) for axis in "xyz"]


def from_torch(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    # NumPy has no bfloat16.
    if str(value.dtype).endswith("bfloat16"):
        return mx.array(value.float().numpy()).astype(mx.bfloat16)
    return value.numpy()


def convert_weight(
    weight: Any,
    library: str,
    *,
    kernel_size: IntOrTriple | None = None,
    stride: IntOrTriple = 1,
    axes: str = "xyz",
) -> mx.array:
    """Convert another library's convolution weight to (C_out, Kx, Ky, Kz, C_in).

    Args:
        weight: An MLX, NumPy or PyTorch array, of a plain or a transposed convolution.
        library: "minkowski", "spconv" (2.2 and later), "torchsparse" or "torchsparse-2.0".
        kernel_size: Along x, y and z. Needed where the weight does not show it and it is no cube.
        stride: Matters only for spconv, which lays out a pointwise weight of stride 1 differently.
        axes: What the library's three coordinate columns were. Detectors on spconv use "zyx".
    """
    operation = "convert_weight"
    require_choice(library, _LIBRARIES, operation, "library")
    order = _axis_order(axes, operation)
    array = as_values(from_torch(weight), operation, "weight")
    size = None if kernel_size is None else as_triple(kernel_size, operation, "kernel_size")
    if array.ndim not in ((5,) if library == "spconv" else (2, 3)):
        layout = "(C_out, K, K, K, C_in)" if library == "spconv" else "(K, C_in, C_out)"
        raise ValueError(f"[convert_weight] {library} has weights {layout}, not {array.shape}.")

    if library != "spconv":
        array = array if array.ndim == 3 else array[None]
        taps, c_in, c_out = array.shape
        size = size or as_triple(max(1, round(taps ** (1 / 3))), operation, "kernel_size")
        if math.prod(size) != taps:
            raise ValueError(
                f"[convert_weight] a kernel of size {size} does not have the {taps} taps of this "
                "weight. Pass its kernel_size."
            )
        theirs = [size["xyz".index(axis)] for axis in axes]
        # Their first axis runs fastest, except in TorchSparse's kernels of even volume.
        if library == "minkowski" or taps % 2:
            array = array.reshape(*theirs[::-1], c_in, c_out).transpose(4, 2, 1, 0, 3)
        else:
            array = array.reshape(*theirs, c_in, c_out).transpose(4, 0, 1, 2, 3)
    elif array.shape[1:4] == (1, 1, 1) and as_triple(stride, operation, "stride") == (1, 1, 1):
        # spconv multiplies by this weight's memory viewed as (C_in, C_out), whatever its shape.
        array = array.reshape(array.shape[4], array.shape[0]).T.reshape(array.shape)
    array = array.transpose(0, *(1 + axis for axis in order), 4)
    if size not in (None, array.shape[1:4]):
        raise ValueError(f"[convert_weight] the kernel's size is {array.shape[1:4]}, not {size}.")
    return mx.contiguous(array)


def convolution_options(
    library: str,
    kernel_size: IntOrTriple,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    *,
    transposed: bool = False,
) -> dict[str, Any]:
    """The keywords that give a convolution the geometry of another library's.

    They are for `conv3d`, or with `transposed` for `conv_transpose3d`, and for their modules. A
    submanifold convolution needs none but its kernel size and dilation.
    """
    operation = "convolution_options"
    require_choice(library, _LIBRARIES, operation, "library")
    size = as_triple(kernel_size, operation, "kernel_size")
    step = as_triple(dilation, operation, "dilation")
    options: dict[str, Any] = {"kernel_size": size, "stride": stride, "dilation": step}
    if library == "torchsparse" and as_triple(stride, operation, "stride") == (1, 1, 1):
        padding = 0  # it centers the kernel and keeps the input's coordinates
    elif library not in _FINEST_GRID:
        return options | {"padding": padding, "convention": "dense"}
    if np.any(padding):
        raise ValueError(f"[convolution_options] {library} has no padding but got {padding}.")
    # They center odd kernels in both directions; ours are centered only going forward.
    center = tuple(k // 2 * d if k % 2 else 0 for k, d in zip(size, step, strict=True))
    return options | {"padding": center if transposed else 0}


def _columns(library: str, axes: str, operation: str) -> list[int]:
    """The library's columns for the batch, x, y and z."""
    require_choice(library, _LIBRARIES, operation, "library")
    order = _axis_order(axes, operation)
    return [3, *order] if library == "torchsparse-2.0" else [0, *(1 + axis for axis in order)]


def convert_coordinates(
    coords: Any, library: str, *, stride: IntOrTriple = 1, axes: str = "xyz"
) -> mx.array:
    """Convert another library's (N, 4) coordinates, for `SparseTensor(coords, feats, stride)`.

    Args:
        stride: The tensor's stride along x, y and z.
        axes: What the library's three coordinate columns were.
    """
    operation = "convert_coordinates"
    columns = _columns(library, axes, operation)
    theirs = np.array(as_indices(from_torch(coords), operation, "coords"))
    require_shape(theirs, ("N", 4), operation, "coords")
    unit = np.array([1, *as_triple(stride, operation, "stride")]) if library in _FINEST_GRID else 1
    ours, remainder = np.divmod(theirs[:, columns].astype(np.int64), unit)
    if remainder.any():
        raise ValueError(
            f"[convert_coordinates] in {library}, coordinates are multiples of the stride, "
            f"{stride}, unlike {theirs[remainder.any(axis=1)][0].tolist()}."
        )
    return _as_int32(ours, operation)


def export_coordinates(x: SparseTensor, library: str, *, axes: str = "xyz") -> mx.array:
    """The coordinates of a tensor's active rows as another library has them, in int32."""
    columns = _columns(library, axes, "export_coordinates")
    ours = layout_of(x, "export_coordinates").map.host_coords("export_coordinates")
    if library == "spconv" and (ours < 0).any():
        raise ValueError("[export_coordinates] spconv has no negative coordinates. Shift them.")
    theirs = np.empty_like(ours, np.int64)
    theirs[:, columns] = ours * (np.array([1, *x.stride]) if library in _FINEST_GRID else 1)
    return _as_int32(theirs, "export_coordinates")


def _as_int32(coords: Any, operation: str) -> mx.array:
    narrow = coords.astype(np.int32)
    if (narrow != coords).any():
        raise ValueError(f"[{operation}] {coords[narrow != coords][0]} does not fit in int32.")
    return mx.array(narrow)


def _common_name(name: str) -> str:
    """A parameter's name without the parts that only one library adds.

    MLX keeps the members of a Sequential under `layers`, and DataParallel adds `module`.
    """
    parts = name.removeprefix("module.").split(".")
    kept = [p for p, after in itertools.pairwise(parts) if p != "layers" or not after.isdigit()]
    return ".".join([*kept, "weight" if parts[-1] == "kernel" else parts[-1]])


def load_weights(
    model: Module,
    state: Mapping[str, Any],
    library: str,
    *,
    rename: Callable[[str], str | None] | None = None,
    axes: str = "xyz",
) -> None:
    """Fill a model from the `state_dict()` of the same network in another library.

    Parameters are matched by name. If any is missing, left over or of another shape, the error
    lists them and the model stays as it was.

    Args:
        rename: Gives the model's name for each name of `state`, or None to leave it out.
        axes: What the library's three coordinate columns were.
    """
    require_choice(library, _LIBRARIES, "load_weights", "library")
    targets = {_common_name(n): (n, p) for n, p in list[Any](tree_flatten(model.parameters()))}
    modules = dict(model.named_modules())
    loaded: dict[str, mx.array] = {}
    problems = []
    for theirs, value in state.items():
        renamed = theirs if rename is None else rename(theirs)
        if renamed is None or renamed.endswith("num_batches_tracked"):
            continue
        name = _common_name(renamed)
        # MinkowskiEngine wraps PyTorch's layers in attributes called bn and linear.
        *path, last = name.split(".")
        if name not in targets and path[-1:] in (["bn"], ["linear"]):
            name = ".".join([*path[:-1], last])
        if name not in targets or targets[name][0] in loaded:
            problems.append(f"{theirs} matches no unused parameter of the model")
            continue
        ours, current = targets[name]
        array = as_values(from_torch(value), "load_weights", theirs)
        try:
            if current.ndim == 5:
                stride = modules[ours.rpartition(".")[0]].spec.stride
                size = current.shape[1:4]
                array = convert_weight(array, library, kernel_size=size, stride=stride, axes=axes)
            elif current.ndim == 1 and array.shape == (1, current.size):
                array = array[0]
            elif renamed.endswith("kernel") or array.ndim == 5:  # a pointwise one, held as Linear
                array = convert_weight(array, library, kernel_size=1)[:, 0, 0, 0]
            if array.shape != current.shape:
                raise ValueError(f"it gives shape {array.shape} but {ours} has {current.shape}")
        except ValueError as error:
            problems.append(f"{theirs}: {error}")
        loaded[ours] = array.astype(current.dtype)
    for name, (ours, _) in targets.items():
        if ours not in loaded:
            problems.append(f"{name} is missing" + ("" if name == ours else f", for {ours}"))
    if problems:
        raise ValueError("[load_weights] the weights do not fit:\n  " + "\n  ".join(problems))
    model.load_weights(list(loaded.items()))
