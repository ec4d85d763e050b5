"""Lets stored pickles find the functions and classes that have left a private module."""

import sys

from . import _interop, core, interop, io, ops

for name, package in [("_manager", core), ("_map", core), ("_points", io)]:
    sys.modules[f"{package.__name__}.{name}"] = package
sys.modules[f"{ops.__name__}._global"] = sys.modules[f"{ops.__name__}._points"] = ops
vars(ops._convolution).update(linear=ops.linear, linear_features=ops.linear_features)
for name in "sparse_collate", "sparse_from_coordinates":
    vars(ops._coordinates)[name] = getattr(ops, name)
vars(_interop)["load_weights"] = interop.load_weights
