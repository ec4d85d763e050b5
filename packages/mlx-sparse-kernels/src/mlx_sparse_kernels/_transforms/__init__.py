"""Sparse values under MLX's function transforms."""
