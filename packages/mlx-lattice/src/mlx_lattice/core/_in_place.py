"""Support for in-place edits, such as `x.feats += 1`, that change one object only."""

from typing import Any, TypeVar

import mlx.core as mx

_Class = TypeVar("_Class", bound=type[Any])


def alias(array: mx.array) -> mx.array:
    """A new handle on the same data, without a copy. An in-place edit changes only one handle."""
    return array.astype(array.dtype)


def allow_in_place(cls: _Class) -> _Class:
    """Let an immutable class accept the assignment with which `record.field += 1` ends."""
    refuse: Any = cls.__setattr__

    def __setattr__(self: object, name: str, value: object) -> None:
        if value is None or getattr(self, name, None) is not value:
            refuse(self, name, value)

    cls.__setattr__ = __setattr__  # type: ignore[assignment]
    return cls
