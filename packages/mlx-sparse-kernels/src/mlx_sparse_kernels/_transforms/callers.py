"""Telling MLX's tree functions from a user's code when a container is used as a tuple.

Those written in Python are known by their module. Those in C++ have no frame, and are known by what
they do: they use up an iterator within the call that made it, and go on into its item. Whatever
might be one of them is treated as one, so that no transform ever sees anything but the tree.
"""

import dis
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_Site = tuple[int, int] | None

# Calls that were seen to walk a container as a tree.
_walking: set[_Site] = set()
_state = threading.local()


def caller() -> FrameType | None:
    """The frame that called the caller, from beyond any overrides of the same method."""
    frame: FrameType | None = sys._getframe(1)
    name = frame and frame.f_code.co_name
    while frame and frame.f_code.co_name == name:
        frame = frame.f_back
    return frame


def is_mlx(frame: FrameType | None) -> bool:
    return frame is None or frame.f_globals.get("__name__", "").startswith("mlx.")


def note_use() -> None:
    """Called when a container is measured, or its item is iterated."""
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
        # MLX also copies tuples into lists, which measures them, but mostly after a walk.
        for_mlx = _site(consumer) == site and not (
            _state.used and site not in _walking and consumer and _builds_list(consumer)
        )
        del consumer  # it may hold this generator
        if not for_mlx:
            yield from for_user()
            return
        if len(_walking) > 10_000:
            _walking.clear()
        _walking.add(site)
        yield item
        if not _state.used:
            _walking.discard(site)
            item._refuse("unpacking")

    return items()
