"""Filling a model from the state dict of a PyTorch network."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
from .core._geometry import KernelSpec, Window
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


class _Match(NamedTuple):
    """An array of the state, and the parameter that it fills."""

    array: mx.array
    theirs: str
    renamed: str
    ours: str
    like: mx.array
    layer: Any

    @property
    def is_kernel(self) -> bool:
        """Only sparse layers call their weight a kernel."""
        return self.theirs.rpartition(".")[2] == "kernel" or self.renamed.endswith("kernel")

    @property
    def is_weight(self) -> bool:
        return self.ours.rpartition(".")[2] == "weight"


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


def _from_dense(match: _Match) -> mx.array | None:
    """The weight of a dense layer that PyTorch lays out otherwise than MLX, if it is one."""
    if match.is_weight and match.array.ndim == match.like.ndim and not match.is_kernel:
        if isinstance(match.layer, _DENSE_TRANSPOSED):
            return mx.moveaxis(match.array, 0, -1)
        if isinstance(match.layer, (*_DENSE, linear.Bilinear)):
            return mx.moveaxis(match.array, 1, -1)
    return None


def _dense_are_converted(matches: list[_Match]) -> bool:
    """Whether the dense weights fit only in MLX's layout. One that fits both follows the rest."""
    dense = [(m, moved) for m in matches if (moved := _from_dense(m)) is not None]
    fit = all(m.array.shape == m.like.shape for m, _ in dense)
    return fit and any(moved.shape != m.like.shape for m, moved in dense)


def _is_of_linear(match: _Match, library: str) -> bool:
    """Whether the matrix for a pointwise convolution is (C_out, C_in), not a kernel renamed."""
    c_out, c_in = len(match.like), match.like.shape[-1]
    if match.is_kernel or match.array.shape != (c_out, c_in):
        return False
    if library in SPCONV or c_in != c_out or c_in == 1:
        return True
    if library == "minkowski" and match.theirs.split(".")[-2:] == ["linear", "weight"]:
        return True
    warnings.warn(
        f"[load_weights] {match.theirs} is square, and is read as a kernel, (C_in, C_out). If it "
        'is one, name it "kernel"; if it is the weight of a linear layer, load it into nn.Linear.',
        stacklevel=4,
    )
    return False


def _convert(match: _Match, library: str, axes: str) -> mx.array:
    """The array in the layout of its parameter."""
    array, like, layer, is_kernel = match.array, match.like, match.layer, match.is_kernel
    if like.ndim == 1:
        return array[0] if array.shape == (1, like.size) else array
    # Not by its class, since a layer of the user's own may hold a spec and call `ops`.
    spec = getattr(layer, "spec", None)
    if isinstance(spec, KernelSpec) and like.shape[1:-1] == spec.size:
        if spec.volume == 1 and _is_of_linear(match, library):
            return array.reshape(like.shape)
        return convert_weight(array, library, kernel_size=spec.size, stride=spec.stride, axes=axes)
    if (moved := _from_dense(match)) is not None:
        return moved
    if like.ndim == 2 and (is_kernel or array.ndim > 2):  # a pointwise convolution, held as Linear
        if not is_kernel and array.shape[:2] == like.shape and array.size == like.size:
            return array.reshape(like.shape)  # a dense one
        ndim = array.ndim - 2 if library in SPCONV else None
        return convert_weight(array, library, kernel_size=1, ndim=ndim).flatten(1)
    is_dense = isinstance(layer, (*_DENSE, *_DENSE_TRANSPOSED))
    if is_kernel or (match.is_weight and like.ndim > 3 and not is_dense):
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
    and the dense convolutions of `mlx.nn` from PyTorch's, unless they fit only as they are.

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
    if not hasattr(state, "items"):
        raise TypeError(
            f"[load_weights] state must map names to arrays but is {type(state).__name__}. "
            "interop.load_model reads a checkpoint file."
        )
    targets = {_common_name(n): (n, p) for n, p in list[Any](tree_flatten(model.parameters()))}
    layers = dict(model.named_modules())
    matches: dict[str, _Match] = {}
    faults: dict[str, str] = {}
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
        if name not in targets or targets[name][0] in matches:
            faults[theirs] = f"{theirs} matches no unused parameter of the model"
            continue
        ours, current = targets[name]
        array = as_values(from_torch(value), "load_weights", theirs)
        owner = layers.get(ours.rpartition(".")[0])
        matches[ours] = _Match(array, theirs, renamed, ours, current, owner)

    loaded: dict[str, mx.array] = {}
    keep_dense = _dense_are_converted(list(matches.values()))
    for ours, match in matches.items():
        array, current = match.array, match.like
        try:
            if current.dtype == mx.uint32 and "scales" in (match.layer or ()):
                raise ValueError("the layer is quantized. Load the weights first")
            if not keep_dense or _from_dense(match) is None:
                array = _convert(match, library, axes)
            if array.shape != current.shape:
                raise ValueError(f"it gives shape {array.shape} but {ours} has {current.shape}")
        except ValueError as error:
            faults[match.theirs] = f"{match.theirs}: {error}"
        loaded[ours] = mx.contiguous(array.astype(current.dtype))
    problems += [faults[theirs] for theirs in state if theirs in faults]
    for name, (ours, _) in targets.items():
        if ours not in loaded:
            problems.append(f"{name} is missing" + ("" if name == ours else f", for {ours}"))
    if problems:
        raise ValueError("[load_weights] the weights do not fit:\n  " + "\n  ".join(problems))
    model.load_weights(list(loaded.items()))
