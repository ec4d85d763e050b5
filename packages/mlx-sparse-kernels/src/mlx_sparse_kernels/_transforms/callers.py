"""Distinguishes MLX's tree functions from user code when a container is used as a tuple.

Those in Python are recognized by their module. Those in C++ have no frame, so they are recognized
by their behavior: they exhaust an iterator in the call that created it, and recurse into its item.
An ambiguous caller is treated as MLX, so that transforms always see the tree.
"""

import dis
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_Site = tuple[int, int] | None

# Call sites that have traversed a container as a tree.
_tree_sites: set[_Site] = set()
_state = threading.local()


def caller() -> FrameType | None:
    """The frame that called the calling method, skipping overrides of that method."""
    frame: FrameType | None = sys._getframe(1)
    name = frame and frame.f_code.co_name
    while frame and frame.f_code.co_name == name:
        frame = frame.f_back
    return frame


def is_mlx(frame: FrameType | None) -> bool:
    return frame is None or frame.f_globals.get("__name__", "").startswith("mlx.")


def note_use() -> None:
    """Record that a container's length was taken, or that its item was iterated."""
    _state.used = True


def _site(frame: FrameType | None) -> _Site:
    return (id(frame.f_code), frame.f_lasti) if frame else None


def _builds_list(frame: FrameType) -> bool:
    """Whether the frame is running `[*x]`, `+=`, or a call of `list` or its like."""
    *before, now = (i for i in dis.get_instructions(frame.f_code) if i.offset <= frame.f_lasti)
    start = (now.positions or ())[::2]
    loads = [i.argval for i in before if "LOAD" in i.opname and (i.positions or ())[::2] == start]
    named = "CALL" in now.opname and loads[-1:] in (["list"], ["tuple"], ["sorted"], ["extend"])
    return named or now.opname in ("LIST_EXTEND", "BINARY_OP")


def iterate(
    frame: FrameType | None, item: Any, for_user: Callable[[], Iterator[Any]]
) -> Iterator[Any]:
    """An iterator that gives `item` to MLX, and what `for_user` gives to others."""
    site, _state.used = _site(frame), False

    def items() -> Iterator[Any]:
        consumer = sys._getframe().f_back
        # MLX also copies tuples into lists, which calls len, but mostly after a traversal.
        for_mlx = _site(consumer) == site and not (
            _state.used and site not in _tree_sites and consumer and _builds_list(consumer)
        )
        del consumer  # it may hold this generator
        if not for_mlx:
            yield from for_user()
            return
        if len(_tree_sites) > 10_000:
            _tree_sites.clear()
        _tree_sites.add(site)
        yield item
        if not _state.used:
            _tree_sites.discard(site)
            item._refuse("unpacking")

    return items()
