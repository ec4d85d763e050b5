"""Lets old pickles find functions and classes whose private module has been renamed."""

import sys

from . import core, io, ops

_MOVED = {core: ["_manager", "_map"], io: ["_points"], ops: ["_global", "_points"]}

for package, modules in _MOVED.items():
    sys.modules.update({f"{package.__name__}.{module}": package for module in modules})
