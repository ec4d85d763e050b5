"""Filling a model from the state dict of a PyTorch network."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx
from mlx.nn.layers import convolution, convolution_transpose, linear, normalization
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten

from mlx_sparse_kernels.arguments import as_values, require_choice

from ._interop import (
    LIBRARIES,
    SPCONV,
    axis_order,
    convert_weight,
    dilation_in,
    first_offsets,
    from_torch,
    other_rows,
)
from .core._geometry import Window
from .nn import _convolution as sparse

_DENSE = convolution.Conv1d, convolution.Conv2d, convolution.Conv3d
_DENSE_TRANSPOSED = (
    convolution_transpose.ConvTranspose1d,
    convolution_transpose.ConvTranspose2d,
    convolution_transpose.ConvTranspose3d,
)
_SPARSE_TRANSPOSED = (
    sparse._ConvTranspose,
    sparse._GenerativeConvTranspose,
    sparse._NormalizedConvTranspose,
    sparse._NormalizedGenerativeConvTranspose,
)


def _common_name(name: str) -> str:
    """A parameter's name without the parts that only one library adds.

    MLX keeps the members of a Sequential under `layers`, and DataParallel adds `module`.
    """
    parts = name.removeprefix("module.").split(".")
    kept = [p for p, after in itertools.pairwise(parts) if p != "layers" or not after.isdigit()]
    return ".".join([*kept, "weight" if parts[-1] == "kernel" else parts[-1]])


def _difference(layer: Module, library: str) -> str | None:
    """Why the layer cannot compute what the library's does, whatever its weights."""
    if isinstance(layer, normalization.GroupNorm):
        if not layer.pytorch_compatible and 1 < layer.num_groups < layer.dims:
            return "it groups other channels than PyTorch. Pass pytorch_compatible=True"
        return None
    if not isinstance(layer, sparse._Convolution):
        return None
    spec, transposed = layer.spec, isinstance(layer, _SPARSE_TRANSPOSED)
    steps = zip(spec.size, spec.dilation, dilation_in(library, spec), strict=True)
    if any(k > 1 and ours != theirs for k, ours, theirs in steps):
        return f"it has dilation {spec.dilation}, which {library} ignores. Pass dilation=1"
    from_corner = transposed or layer._options.get("convention") == "dense"
    ours = (Window.from_corner if from_corner else Window.centered)(spec).start
    firsts = zip(ours, first_offsets(library, spec), strict=True)
    if ours != (theirs := tuple(start if first is None else first for start, first in firsts)):
        return (
            f"its kernel starts at the offsets {ours}, and that of {library} at {theirs}. See "
            "interop.convolution_options"
        )
    return None if transposed else other_rows(library, spec)


def _convert(
    array: mx.array, is_kernel: bool, layer: Any, name: str, like: mx.array, library: str, axes: str
) -> mx.array:
    """The layout of the layer's parameter `name`. Only sparse layers call theirs a kernel."""
    if like.ndim == 1:
        return array[0] if array.shape == (1, like.size) else array
    if name == "weight" and isinstance(layer, sparse._Convolution):
        spec = layer.spec
        if not is_kernel and spec.volume == 1 and array.shape == (len(like), like.shape[-1]):
            return array.reshape(like.shape)  # of a linear layer
        return convert_weight(array, library, kernel_size=spec.size, stride=spec.stride, axes=axes)
    if name == "weight" and array.ndim == like.ndim and not is_kernel:
        if isinstance(layer, _DENSE_TRANSPOSED):
            return mx.moveaxis(array, 0, -1)
        if isinstance(layer, (*_DENSE, linear.Bilinear)):
            return mx.moveaxis(array, 1, -1)
    if like.ndim == 2 and (is_kernel or array.ndim > 2):  # a pointwise convolution, held as Linear
        if not is_kernel and array.shape[:2] == like.shape and array.size == like.size:
            return array.reshape(like.shape)  # a dense one
        ndim = array.ndim - 2 if library in SPCONV else None
        return convert_weight(array, library, kernel_size=1, ndim=ndim).flatten(1)
    is_dense = isinstance(layer, (*_DENSE, *_DENSE_TRANSPOSED))
    if is_kernel or (name == "weight" and like.ndim > 3 and not is_dense):
        raise ValueError(
            f"its layout in a layer of type {type(layer).__name__} is unknown. Use a convolution "
            "of mlx_lattice.nn for a sparse layer, or of mlx.nn for a dense one"
        )
    return array


def load_weights(
    model: Module,
    state: Mapping[str, Any],
    library: str,
    *,
    rename: Callable[[str], str | None] | None = None,
    axes: str = "xyz",
) -> None:
    """Fill a model from the `state_dict()` of the same network in another library.

    Parameters are matched by name. Sparse convolutions are converted from the library's layout,
    and the dense convolutions of `mlx.nn` from PyTorch's.

    Args:
        model: Any MLX module.
        state: MLX, NumPy or PyTorch arrays by their names.
        library: As in `convert_weight`.
        rename: Gives the model's name for each name of `state`, or None to leave it out.
        axes: What the library's coordinate columns were. Dense kernels keep their order of axes.

    Raises:
        ValueError: If a parameter is missing, left over or of another shape, or if a layer has a
            geometry that the library's cannot have. It lists them all, and the model stays as it
            was.

    Example:
        >>> layer = ml.nn.SubmConv3d(1, 8, bias=False)
        >>> ml.interop.load_weights(layer, {"kernel": np.ones((27, 1, 8))}, "minkowski")
        >>> layer.weight.sum().item()
        216.0
    """
    require_choice(library, LIBRARIES, "load_weights", "library")
    axis_order(axes, None, "load_weights")
    targets = {_common_name(n): (n, p) for n, p in list[Any](tree_flatten(model.parameters()))}
    layers = dict(model.named_modules())
    loaded: dict[str, mx.array] = {}
    problems = [
        f"the layer {name or type(layer).__name__}: {reason}."
        for name, layer in sorted(layers.items(), key=lambda pair: pair[0])
        if (reason := _difference(layer, library))
    ]
    for theirs, value in state.items():
        renamed = theirs if rename is None else rename(theirs)
        if renamed is None or renamed.endswith("num_batches_tracked"):
            continue
        name = _common_name(renamed)
        # MinkowskiEngine wraps PyTorch's layers in attributes of these names.
        *path, last = name.split(".")
        if name not in targets and path[-1:] in (["bn"], ["linear"], ["module"]):
            name = ".".join([*path[:-1], last])
        if name not in targets or targets[name][0] in loaded:
            problems.append(f"{theirs} matches no unused parameter of the model")
            continue
        ours, current = targets[name]
        owner, _, last = ours.rpartition(".")
        is_kernel = any(n.endswith("kernel") for n in (theirs, renamed))
        array = as_values(from_torch(value), "load_weights", theirs)
        try:
            if current.dtype == mx.uint32 and "scales" in layers.get(owner, ()):
                raise ValueError("the layer is quantized. Load the weights first")
            array = _convert(array, is_kernel, layers.get(owner), last, current, library, axes)
            if array.shape != current.shape:
                raise ValueError(f"it gives shape {array.shape} but {ours} has {current.shape}")
        except ValueError as error:
            problems.append(f"{theirs}: {error}")
        loaded[ours] = mx.contiguous(array.astype(current.dtype))
    for name, (ours, _) in targets.items():
        if ours not in loaded:
            problems.append(f"{name} is missing" + ("" if name == ours else f", for {ours}"))
    if problems:
        raise ValueError("[load_weights] the weights do not fit:\n  " + "\n  ".join(problems))
    model.load_weights(list(loaded.items()))
