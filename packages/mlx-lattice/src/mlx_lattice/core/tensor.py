"""The sparse tensor and its portable components."""

from ._tensor import SparseTensor, SparseTensorComponents

__all__ = ["SparseTensor", "SparseTensorComponents"]
