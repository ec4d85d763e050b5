"""MKL's product with a vector, from the library that pypardiso installs."""

import ctypes
import weakref
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from timing import THREADS

NON_TRANSPOSE, GENERAL, ZERO_BASED = 10, 20, 0
EXPECTED_CALLS = 100_000


class Description(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diag")]


def address(array: np.ndarray) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"MKL returned status {status}.")


def optimized_product(matrix: sp.csr_array, x: np.ndarray) -> Callable[[], np.ndarray] | None:
    """`mkl_sparse_s_mv` after `mkl_sparse_optimize`, into a kept result. None without MKL."""
    try:
        import pypardiso
    except ImportError:
        return None
    mkl = pypardiso.ps.libmkl
    mkl.MKL_Set_Num_Threads(THREADS)
    handle, general = ctypes.c_void_p(), Description(GENERAL)
    buffers = map(address, (matrix.indptr[:-1], matrix.indptr[1:], matrix.indices, matrix.data))
    check(mkl.mkl_sparse_s_create_csr(ctypes.byref(handle), ZERO_BASED, *matrix.shape, *buffers))
    check(mkl.mkl_sparse_set_mv_hint(handle, NON_TRANSPOSE, general, EXPECTED_CALLS))
    check(mkl.mkl_sparse_optimize(handle))
    y = np.zeros(matrix.shape[0], np.float32)
    arguments = ctypes.c_float(1), handle, general, address(x), ctypes.c_float(0), address(y)

    def product() -> np.ndarray:
        check(mkl.mkl_sparse_s_mv(NON_TRANSPOSE, *arguments))
        return y

    # MKL may still read the matrix's own arrays.
    weakref.finalize(product, lambda _: mkl.mkl_sparse_destroy(handle), matrix)
    return product
