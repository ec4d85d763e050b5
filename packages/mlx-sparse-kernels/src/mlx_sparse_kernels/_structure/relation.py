"""Pairs of rows, each with the tap whose weights connect them."""

from typing import Any

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, as_indices, as_size, require_type, require_vector
from .._tracing import FrozenArray
from .base import Structure
from .index_checks import check_range
from .pattern import Pattern


class Relation(Structure):
    """A pattern of (output row, input row) pairs, with a tap for each.

    `map_kernel` builds the relation of a convolution. Any labelled graph is one too.

    Args:
        pattern: Of shape (outputs, inputs), in any format.
        taps: For each stored entry, a number below `tap_count`.
        tap_count: The number of weight matrices.
        stream: The stream or device to run on.

    Example:
        >>> relation = kernels.Relation(kernels.Pattern.coo([0, 0], [0, 1], (1, 2)), [1, 0], 2)
        >>> relation.T.shape, relation.taps.tolist()
        ((2, 1), [1, 0])
    """

    def __init__(
        self, pattern: Pattern, taps: Any, tap_count: int, *, stream: StreamOrDevice = None
    ) -> None:
        require_type(pattern, Pattern, "Relation", "pattern")
        tap_count = as_size(tap_count, "Relation", "tap_count", least=1)
        taps = as_indices(taps, "Relation", "taps")
        require_vector(taps, "Relation", "taps", pattern.nnz)
        checked = check_range(taps, 0, tap_count - 1, "Relation", "taps", stream)
        self._setup(pattern, checked.array, tap_count, checked.valid)

    def _setup(
        self, pattern: Pattern, taps: mx.array, tap_count: int, valid: mx.array | None = None
    ) -> "Relation":
        super().__init__([taps], parents=[pattern], valid=valid)
        self._pattern, self._taps, self._tap_count = pattern, taps, tap_count
        self._sparsity: _ext.RelationView = pattern._sparsity.with_taps(taps, tap_count)
        return self

    @property
    def pattern(self) -> Pattern:
        """The pairs, as the entries of an (outputs, inputs) matrix."""
        return self._pattern

    @property
    def shape(self) -> tuple[int, int]:
        """(outputs, inputs)."""
        return self._pattern.shape

    @property
    def taps(self) -> mx.array:
        """The tap of each stored entry."""
        # A copy, since a NumPy view could write to it and the kernels do not check theirs.
        return self.derived("taps", lambda: FrozenArray(self._taps + 0)).array

    @property
    def tap_count(self) -> int:
        """The number of weight matrices."""
        return self._tap_count

    @property
    def T(self) -> "Relation":
        """The same pairs and taps, from outputs to inputs."""
        return self.derived(
            "T",
            lambda: unchecked_relation(self._pattern.T, self._taps, self._tap_count, self._valid),
        )

    def __repr__(self) -> str:
        return f"Relation(shape={self.shape}, pairs={self._pattern.nnz}, taps={self._tap_count})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Relation, (self._pattern, self.taps, self._tap_count)


def unchecked_relation(
    pattern: Pattern, taps: mx.array, tap_count: int, valid: mx.array | None = None
) -> Relation:
    """Build a relation without validation, on private taps that are known to be in range."""
    return object.__new__(Relation)._setup(pattern, taps, tap_count, valid)
