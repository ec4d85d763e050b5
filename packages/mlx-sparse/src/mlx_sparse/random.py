"""Random sparse arrays. The module can be called as its `random` function, as in SciPy."""

import sys as _sys
import types as _types

from ._creation.random import rand, random, random_array

__all__ = ["rand", "random", "random_array"]


class _CallableModule(_types.ModuleType):
    __call__ = staticmethod(random)


_sys.modules[__name__].__class__ = _CallableModule
