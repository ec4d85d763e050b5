"""A sparse array as a module, since `nn.Module` leaves tuples out of its parameters."""

import hashlib
from collections.abc import Mapping
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import is_traced

from .._array import SparseArray
from .._base.stored import from_pattern, require_sparse


def _index_names(format: str) -> tuple[str, str]:
    return ("row", "col") if format == "coo" else ("indices", "indptr")


class _Everything(set[str]):
    def __contains__(self, key: object) -> bool:
        return True


class _SavedPattern(Module):
    """The indices as parameters, so that they are saved. They never train and never change.

    The shape is stored under a name made from the whole pattern. `load_weights` compares names
    before it assigns anything, so it refuses another pattern with the model still intact.
    """

    def __init__(self, pattern: Pattern) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Stays frozen after `unfreeze`, or an optimizer would turn the indices into floats.
        self._no_grad = _Everything()
        arrays = [np.asarray(a, "<i4") for a in (*pattern.decompose().arrays, pattern.shape)]
        digest = hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()[:16]
        names = *_index_names(pattern.format), f"{pattern.format}_{digest}"
        for name, array in zip(names, arrays, strict=True):
            self[name] = mx.array(array)

    def __contains__(self, name: object) -> bool:
        # With strict=False, `load_weights` asks this and would skip the name of another pattern.
        known = super().__contains__(name)
        if not known and str(name).startswith(("coo_", "csr_", "csc_")):
            raise ValueError(f"[load_weights] the file has another sparse pattern, {name}.")
        return known

    def __setitem__(self, name: str, new: mx.array) -> None:
        old = self.get(name)
        # mx.compile swaps placeholders in and out of a model's state.
        if old is None or new is old or is_traced(old, new):
            super().__setitem__(name, new)
        elif mx.issubdtype(new.dtype, mx.integer) and not mx.array_equal(old, new):
            raise ValueError(
                f"[load_weights] the file has another sparse pattern: its {name} differs."
            )


class SparseParameter(Module):
    """A module that holds a sparse array and trains its values.

    `mlx.nn.Module` leaves a bare sparse array out of its parameters, so wrap it in this. The
    parameters are `data` and, under `pattern`, indices that are saved but never trained.

    Loading weights that were saved with another pattern raises `ValueError` before it changes
    anything. With `strict=False` it raises too, but MLX may have assigned other weights by then.

    Args:
        array: A sparse array of shape ``(m, n)``, with the first values.

    Example:
        >>> weight = ms.nn.SparseParameter(ms.diags([2.0, 3.0]))
        >>> weight.trainable_parameters()["data"].tolist(), weight()
        ([2.0, 3.0], CSRArray(shape=(2, 2), nnz=2, dtype=float32))
    """

    def __init__(self, array: SparseArray) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pattern = require_sparse(array, "SparseParameter").pattern
        self._pattern.require_readable("SparseParameter")
        self.data = mx.array(array.data)
        self.pattern = _SavedPattern(self._pattern)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Any], prefix: str = "") -> "SparseParameter":
        """Load a saved parameter together with its pattern.

        Args:
            weights: The arrays of a weights file by name, as from `mx.load`.
            prefix: The parameter's name in the model, such as "layers.0.weight".

        Returns:
            A new `SparseParameter`.

        Raises:
            ValueError: If no sparse parameter was saved under that name.
        """
        stem = f"{prefix}." if prefix else ""
        for format in ("coo", "csr", "csc"):
            for key in weights:
                if key.startswith(f"{stem}pattern.{format}_"):
                    indices = (weights[f"{stem}pattern.{name}"] for name in _index_names(format))
                    pattern = getattr(Pattern, format)(*indices, weights[key].tolist())
                    return cls(from_pattern(pattern, weights[f"{stem}data"]))
        raise ValueError(f"[from_weights] no sparse parameter was saved under {prefix!r}.")

    def __call__(self) -> SparseArray:
        """Get the array.

        Returns:
            A sparse array with the current values.
        """
        return from_pattern(self._pattern, self.data)

    def _extra_repr(self) -> str:
        return repr(self())
