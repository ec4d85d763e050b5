"""Questions that only macOS answers, through its C library."""

import ctypes
import sys
from typing import Any


def _system() -> Any:
    return ctypes.CDLL(None) if sys.platform == "darwin" else None


def performance_cores() -> int | None:
    """None on other systems, and on a Mac whose cores are all alike."""
    if (system := _system()) is None:
        return None
    count = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(count))
    name = b"hw.perflevel0.physicalcpu"
    system.sysctlbyname(name, ctypes.pointer(count), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return count.value or None


def loaded_libraries() -> list[str]:
    """The paths of this process's shared libraries; none on other systems."""
    if (system := _system()) is None:
        return []
    system._dyld_get_image_name.restype = ctypes.c_char_p
    names = map(system._dyld_get_image_name, range(system._dyld_image_count()))
    return [name.decode(errors="replace") for name in names if name]
