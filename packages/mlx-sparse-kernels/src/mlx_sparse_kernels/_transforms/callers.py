"""Distinguishes MLX's tree functions from user code when a container is used as a tuple.

Those in Python are recognized by their module. Those in C++ have no frame, so they are recognized
by their behavior: they exhaust an iterator in the call that created it, and recurse into its item.
An ambiguous caller is treated as MLX, so that transforms always see the tree.
"""

import dis
import sys
import threading
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

# Call sites that have traversed a container as a tree. Each keeps its code, so no id is reused.
_tree_sites: dict[tuple[int, int], CodeType] = {}
# `used` is set when a container's length is taken, or when its item is iterated.
state = threading.local()


def caller_of(method: str) -> FrameType | None:
    """The frame that called the running method, or that called an override of it."""
    frame = sys._getframe(1).f_back
    while frame and frame.f_code.co_name == method:
        frame = frame.f_back
    return frame


def walks_trees(frame: FrameType | None) -> bool:
    """Whether the frame is MLX's, or that of `dataclasses.asdict`, which rebuilds tuples too."""
    module = frame.f_globals.get("__name__", "") if frame else "mlx."
    return module.startswith("mlx.") or module == "dataclasses"


def _copies_for_user(frame: FrameType) -> bool:
    """Whether the frame is running `[*x]`, `+=`, `extend`, or a global function not from MLX."""
    *before, now = (i for i in dis.get_instructions(frame.f_code) if i.offset <= frame.f_lasti)
    if "CALL" not in now.opname:
        return now.opname in ("LIST_EXTEND", "BINARY_OP")
    # The callee is made of the shorter expressions that start where the call does.
    start, name, callee = (now.positions or ())[::2], None, None
    for step in before:
        if (step.positions or ())[::2] == start and step.positions != now.positions:
            names = vars(callee) if isinstance(callee, ModuleType) else {}
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names = frame.f_builtins | frame.f_globals
            name, callee = step.argval, names.get(step.argval)
    # Not isinstance: a function that MLX has transformed reports the class of the original.
    return name == "extend" or issubclass(type(callee), type | FunctionType | BuiltinFunctionType)


def iterate(container: Any) -> Iterator[Any]:
    """`Container.__iter__`, which gives MLX the one item, and others what `_iterate` gives."""
    frame = caller_of("__iter__")
    if (
        frame is None
        or (site := (id(frame.f_code), frame.f_lasti)) in _tree_sites
        or walks_trees(frame)
    ):
        return tuple.__iter__(container)
    state.used = False
    return _decide(site, frame.f_code, container)


def _decide(site: tuple[int, int], code: CodeType, container: Any) -> Iterator[Any]:
    consumer = sys._getframe().f_back
    same_call = consumer and (id(consumer.f_code), consumer.f_lasti) == site
    # MLX also copies tuples into lists, which calls len, but mostly after a traversal.
    for_mlx = consumer and same_call and not (state.used and _copies_for_user(consumer))
    del consumer  # it may hold this generator
    if not for_mlx:
        yield from container._iterate()
        return
    yield (item := tuple.__getitem__(container, 0))
    if not state.used:
        item._refuse("unpacking")
    if len(_tree_sites) > 10_000:
        _tree_sites.clear()
    _tree_sites[site] = code
