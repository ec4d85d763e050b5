"""Finds a clang that can check Metal. It imports nothing of ours, so that nox can ask too."""

import functools
import platform
import re
import shutil
import subprocess
import sys

# The first with bfloat arithmetic on x86-64 that the checker has been run with.
OLDEST_CLANG = 19


@functools.cache
def find_clang() -> str:
    """Raises LookupError, with the reason, where the simulator cannot run."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise LookupError("the Metal simulator runs on Linux x86-64 only")
    for name in (f"clang-{OLDEST_CLANG}", "clang"):
        if path := shutil.which(name):
            version = subprocess.check_output([path, "-dumpversion"], text=True)
            if int(re.split(r"\D", version)[0]) >= OLDEST_CLANG:
                return path
    raise LookupError(f"the Metal checker needs clang {OLDEST_CLANG} or later, and none was found")
