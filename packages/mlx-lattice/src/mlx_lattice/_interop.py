"""Conversion from and to the conventions of other sparse convolution libraries."""

import math
import warnings
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_indices, as_values, require_choice

from .core._arguments import require_shape
from .core._geometry import IntOrSizes, KernelSpec, Sizes, Window, as_ndim, as_sizes, kernel_spec
from .core._tensor import SparseTensor, layout_of

LIBRARIES = ("minkowski", "spconv", "spconv-1", "torchsparse", "torchsparse-2.0")
SPCONV = ("spconv", "spconv-1")
_FINEST_GRID = ("minkowski", "torchsparse-2.0")
_AXES = "xyzt"


def axis_order(axes: str, ndim: int | None, operation: str) -> list[int]:
    """For each of our axes, its place among the library's columns. Unnamed axes come last."""
    letters = [*axes] if isinstance(axes, str | list | tuple) else []
    if not letters or sorted(letters, key=str) != sorted(_AXES[: len(letters)]):
        raise ValueError(f'[{operation}] axes must be an order such as "zyx" but is {axes!r}.')
    ours = _AXES[: len(axes) if ndim is None else as_ndim(ndim, operation)]
    theirs = sorted(ours, key=[*letters, *_AXES].index)
    return [theirs.index(axis) for axis in ours]


def _count_axes(*sizes: Any) -> int | None:
    """The number of axes, if one of the sizes is given for each axis."""
    return next((len(size) for size in sizes if hasattr(size, "__len__")), None)


def from_torch(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    # NumPy has no bfloat16.
    if str(value.dtype).endswith("bfloat16"):
        return mx.array(value.float().numpy()).astype(mx.bfloat16)
    return value.numpy()


def _from_spconv(
    array: mx.array, library: str, kernel_size: Any, stride: Any, axes: str, ndim: int | None
) -> mx.array:
    operation = "convert_weight"
    # Three axes are more often another library's weight than a 1D one, which must be asked for.
    if array.ndim not in ((4, 5, 6) if ndim is None else (ndim + 2,)):
        layout = "(C_out, *kernel, C_in)" if library == "spconv" else "(*kernel, C_in, C_out)"
        raise ValueError(
            f"[{operation}] {library} has weights {layout} with {ndim or len(axes)} kernel axes, "
            f"not {array.shape}."
        )
    ndim, leading = array.ndim - 2, array.shape[:-2]
    if library == "spconv-1":
        array = mx.moveaxis(array, -1, 0)
    elif math.prod(array.shape[1:-1]) == max(as_sizes(stride, ndim, operation, "stride")) == 1:
        # spconv multiplies by this weight's memory viewed as (C_in, C_out), whatever its shape.
        array = array.reshape(array.shape[-1], array.shape[0]).T.reshape(array.shape)
    elif kernel_size is None and len({*leading}) == 1 < len({*array.shape[1:-1]}):
        warnings.warn(
            f"[{operation}] {array.shape} is read as (C_out, *kernel, C_in) but looks like a "
            'weight of spconv 1.x. If it is, pass "spconv-1"; if not, pass its kernel_size.',
            stacklevel=3,
        )
    array = array.transpose(0, *(1 + axis for axis in axis_order(axes, ndim, operation)), ndim + 1)
    found = array.shape[1:-1]
    size = found if kernel_size is None else as_sizes(kernel_size, ndim, operation, "kernel_size")
    if size != found:
        is_old = library == "spconv" and sorted(size) == sorted(leading)
        hint = ' For weights of spconv 1.x, pass "spconv-1".' if is_old else ""
        raise ValueError(f"[{operation}] the kernel's size is {found}, not {size}.{hint}")
    return array


def _from_taps(
    array: mx.array, library: str, kernel_size: Any, axes: str, ndim: int | None
) -> mx.array:
    operation = "convert_weight"
    if array.ndim not in (2, 3):
        raise ValueError(
            f"[{operation}] {library} has weights (taps, C_in, C_out), not {array.shape}."
        )
    taps = len(array)
    if ndim is None and isinstance(kernel_size, int | np.integer):
        ndim = next((n for n in (len(axes), 1, 2, 3, 4) if int(kernel_size) ** n == taps), None)
    order = axis_order(axes, ndim, operation)
    ndim = len(order)
    side = max(1, round(taps ** (1 / ndim)))
    if array.ndim == 2 and kernel_size is None:
        # Both pointwise and channelwise weights are matrices. Few layers have 27 or 125 inputs.
        is_odd_cube = library == "minkowski" and ndim > 2 and side % 2 and side**ndim == taps
        side = side if is_odd_cube else 1
    size = as_sizes(side if kernel_size is None else kernel_size, ndim, operation, "kernel_size")
    if array.ndim == 2:
        array = array[:, None] if library == "minkowski" and max(size) > 1 else array[None]
    taps, c_in, c_out = array.shape
    if math.prod(size) != taps:
        raise ValueError(
            f"[{operation}] a kernel of size {size} does not have the {taps} taps of this "
            "weight. Pass its kernel_size."
        )
    # Their first axis runs fastest, except in TorchSparse's kernels of even volume.
    if library == "minkowski" or taps % 2:
        order = [ndim - 1 - axis for axis in order]
    stored = [size[order.index(axis)] for axis in range(ndim)]
    return array.reshape(*stored, c_in, c_out).transpose(ndim + 1, *order, ndim)


def convert_weight(
    weight: Any,
    library: str,
    *,
    kernel_size: IntOrSizes | None = None,
    stride: IntOrSizes = 1,
    axes: str = "xyz",
    ndim: int | None = None,
) -> mx.array:
    """Convert another library's sparse convolution weight to ``(C_out, *kernel, C_in)``.

    MinkowskiEngine's channelwise weight, (taps, C), becomes the depthwise ``(C, *kernel, 1)``.
    Without `kernel_size`, its matrices are read as pointwise unless they have the rows of an odd
    cube, such as 27 or 125. Pass ``kernel_size=1`` for a pointwise layer with that many inputs.

    Args:
        weight: An MLX, NumPy or PyTorch array, of a plain or a transposed convolution.
        library: "minkowski", "spconv" (2.2 and later), "spconv-1", "torchsparse" (2.1 and later)
            or "torchsparse-2.0".
        kernel_size: Along x, y and so on. Needed where the weight does not show it and it is no
            cube.
        stride: Matters only for spconv, which lays out a pointwise weight of stride 1 differently.
        axes: What the library's coordinate columns were, in the letters x, y, z and t. Detectors
            on spconv use "zyx". A weight with fewer axes keeps the order of those that it has.
        ndim: The number of axes, where neither the weight nor `kernel_size` shows it; by default
            that of `axes`.

    Returns:
        The weight for `ops.conv`, its kin and their layers.

    Example:
        >>> ml.interop.convert_weight(np.ones((81, 2, 8)), "minkowski", kernel_size=3).shape
        (8, 3, 3, 3, 3, 2)
    """
    operation = "convert_weight"
    require_choice(library, LIBRARIES, operation, "library")
    ndim = _count_axes(kernel_size) if ndim is None else ndim
    axis_order(axes, ndim, operation)
    array = as_values(from_torch(weight), operation, "weight")
    if library in SPCONV:
        return mx.contiguous(_from_spconv(array, library, kernel_size, stride, axes, ndim))
    return mx.contiguous(_from_taps(array, library, kernel_size, axes, ndim))


def first_offsets(library: str, spec: KernelSpec) -> list[int | None]:
    """Where the library's kernel starts along each axis, or None where its padding says so."""
    if library == "minkowski":
        return [
            -(k // 2 if k % 2 else 0) * d for k, d in zip(spec.size, spec.dilation, strict=True)
        ]
    if library == "torchsparse-2.0":
        return [-((k - 1) // 2) for k in spec.size]
    if library in SPCONV:
        return [None] * spec.ndim
    if max(spec.stride) == 1:
        return [-(k // 2) if spec.volume % 2 else 0 for k in spec.size]
    return [
        -(k // 2) if k % 2 and s == 1 else None for k, s in zip(spec.size, spec.stride, strict=True)
    ]


def dilation_in(library: str, spec: KernelSpec) -> Sizes:
    """TorchSparse takes a dilation and ignores it."""
    return (1,) * spec.ndim if library.startswith("torchsparse") else spec.dilation


def other_rows(library: str, spec: KernelSpec) -> str | None:
    """Why no keywords give the output rows of this forward layer, if none do."""
    tiles = all(s in (1, k) for k, s in zip(spec.size, spec.stride, strict=True))
    if library != "torchsparse-2.0" or tiles:
        return None
    return (
        f"with kernel_size {spec.size} and stride {spec.stride}, {library} gives output rows that "
        "no layer here does. Only strides of 1 or of the kernel's size match"
    )


def convolution_options(
    library: str,
    kernel_size: IntOrSizes,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    *,
    transposed: bool = False,
    ndim: int | None = None,
) -> dict[str, Any]:
    """Find the keywords that give a convolution the geometry of another library's.

    A submanifold convolution needs none but its kernel size and dilation, and one of TorchSparse,
    which ignores dilation, only its kernel size.

    Args:
        library: As in `convert_weight`.
        kernel_size, stride, padding, dilation: As given to that library's layer, but in the order
            x, y, z.
        transposed: Whether the keywords are for `conv_transpose` rather than for `conv`.
        ndim: The number of axes, if no size shows it; by default 3.

    Returns:
        Keywords for the operation or its layers. There is a warning if they give the library's
        taps but not its output rows.

    Raises:
        ValueError: If no keywords give the library's taps.

    Example:
        >>> ml.interop.convolution_options("torchsparse", 3, stride=(2, 2, 1))["padding"]
        (0, 0, 1)
    """
    operation = "convolution_options"
    require_choice(library, LIBRARIES, operation, "library")
    if ndim is None:
        ndim = _count_axes(kernel_size, stride, padding, dilation) or 3
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation, as_ndim(ndim, operation))
    if library in _FINEST_GRID and any(spec.padding):
        raise ValueError(f"[{operation}] {library} has no padding but got {padding}.")
    step, firsts = dilation_in(library, spec), first_offsets(library, spec)
    options: dict[str, Any] = {"kernel_size": spec.size, "stride": stride, "dilation": step}
    pads = tuple(
        p if first is None else -first for first, p in zip(firsts, spec.padding, strict=True)
    )
    if library in SPCONV or (library == "torchsparse" and max(spec.stride) > 1):
        return options | {
            "padding": padding if pads == spec.padding else pads,
            "convention": "dense",
        }
    if transposed:
        return options | {"padding": pads}

    # Going forward, ours center odd kernels by themselves.
    starts = Window.centered(KernelSpec(spec.size, dilation=step, ndim=ndim)).start
    pads = tuple(p + start for p, start in zip(pads, starts, strict=True))
    if min(pads) < 0:
        raise ValueError(
            f"[{operation}] at stride 1, {library} starts every axis of the kernel {spec.size} at "
            'offset 0, which no keywords alone give. Pass convention="dense", and the input as '
            "`coordinates`."
        )
    if reason := other_rows(library, spec):
        warnings.warn(f"[{operation}] {reason}. Pass its rows as `coordinates`.", stacklevel=2)
    return options | {"padding": pads if any(pads) else 0}


def _columns(library: str, axes: str, ndim: int | None, operation: str) -> list[int]:
    """The library's columns for the batch and for each of our axes."""
    require_choice(library, LIBRARIES, operation, "library")
    order = axis_order(axes, ndim, operation)
    if library == "torchsparse-2.0":
        return [len(order), *order]
    return [0, *(1 + axis for axis in order)]


def _check_signs(ours: Any, library: str, operation: str) -> None:
    if library == "torchsparse-2.0" and (ours[:, 1:] < 0).any():
        warnings.warn(
            f"[{operation}] {library} rounds negative coordinates toward zero in strided layers, "
            "and layers here round them down, so the results will differ. Shift the coordinates "
            "by a multiple of the coarsest stride.",
            stacklevel=3,
        )


def convert_coordinates(
    coords: Any,
    library: str,
    *,
    stride: IntOrSizes = 1,
    axes: str = "xyz",
    ndim: int | None = None,
) -> mx.array:
    """Convert another library's coordinates, for `SparseTensor(coords, feats, stride)`.

    Args:
        coords: ``(N, 1 + ndim)`` integers. Negative ones of "torchsparse-2.0" give a warning, as
            its strided layers round them otherwise.
        library, axes: As in `convert_weight`.
        stride: The tensor's stride along x, y and so on.
        ndim: The number of axes; by default that of `axes`.

    Returns:
        int32 (N, 1 + ndim), with the batch first and in units of the stride.

    Example:
        >>> ml.interop.convert_coordinates([[0, 4, 2]], "minkowski", stride=2, axes="yx").tolist()
        [[0, 1, 2]]
    """
    operation = "convert_coordinates"
    columns = _columns(library, axes, ndim, operation)
    theirs = np.array(as_indices(from_torch(coords), operation, "coords"))
    require_shape(theirs, ("N", len(columns)), operation, "coords")
    steps = as_sizes(stride, len(columns) - 1, operation, "stride")
    unit = np.array([1, *steps]) if library in _FINEST_GRID else 1
    ours, remainder = np.divmod(theirs[:, columns].astype(np.int64), unit)
    if remainder.any():
        raise ValueError(
            f"[convert_coordinates] in {library}, coordinates are multiples of the stride, "
            f"{stride}, unlike {theirs[remainder.any(axis=1)][0].tolist()}."
        )
    _check_signs(ours, library, operation)
    return _as_int32(ours, operation)


def export_coordinates(x: SparseTensor, library: str, *, axes: str = "xyz") -> mx.array:
    """Give the coordinates of a tensor's active rows as another library has them.

    Args:
        x: A tensor with any number of axes.
        library, axes: As in `convert_weight`.

    Returns:
        int32 (active rows, 1 + x.ndim).

    Example:
        >>> x = ml.SparseTensor([[0, 1, 2, 3]], [[1.0]], stride=2)
        >>> ml.interop.export_coordinates(x, "torchsparse-2.0").tolist()
        [[2, 4, 6, 0]]
    """
    operation = "export_coordinates"
    map = layout_of(x, operation).map
    columns, ours = _columns(library, axes, map.axes, operation), map.host_coords(operation)
    if library in SPCONV and (ours < 0).any():
        raise ValueError(f"[{operation}] spconv has no negative coordinates. Shift them.")
    _check_signs(ours, library, operation)
    theirs = np.empty_like(ours, np.int64)
    theirs[:, columns] = ours * (np.array([1, *x.stride]) if library in _FINEST_GRID else 1)
    return _as_int32(theirs, operation)


def _as_int32(coords: Any, operation: str) -> mx.array:
    narrow = coords.astype(np.int32)
    if (narrow != coords).any():
        raise ValueError(f"[{operation}] {coords[narrow != coords][0]} does not fit in int32.")
    return mx.array(narrow)
