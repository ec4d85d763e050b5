"""The operations that `SparseArray` binds as methods."""
