"""Differentiable operations on the values of a structure."""
