"""Fused steps for iterative methods."""

from ._recurrence.recurrence import Recurrence
from ._recurrence.state import State
from ._recurrence.values import Scalar, Vector

__all__ = ["Recurrence", "Scalar", "State", "Vector"]
