"""What library code needs to work inside `mx.grad`, `mx.vmap` and `mx.compile`."""

from ._tracing import FrozenArray, all_of, array_id, detach, evaluate, in_transform, is_traced

__all__ = ["FrozenArray", "all_of", "array_id", "detach", "evaluate", "in_transform", "is_traced"]
