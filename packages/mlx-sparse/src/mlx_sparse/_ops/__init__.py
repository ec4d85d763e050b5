"""The operations that `SparseArray` binds as methods. They import it only for annotations."""
