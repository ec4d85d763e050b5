"""Random sparse arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_shape

from .._array import SparseArray
from .._base.dtypes import (
    as_dtype,
    as_floating,
    as_format,
    as_index_dtype,
    require_count_fits,
    to_numpy,
)
from .._base.plans import coo_pattern
from .._base.precision import get_default_dtype
from .._base.stored import from_pattern
from .._ops.convert import canonical as make_canonical


def _generator(rng: Any, random_state: Any) -> np.random.Generator:
    if rng is not None and random_state is not None:
        raise TypeError("[random] give rng or random_state, not both.")
    source = random_state if rng is None else rng
    if isinstance(source, np.random.Generator):
        return source
    if isinstance(source, np.random.RandomState):
        return np.random.default_rng(source.randint(2**31, size=4))
    if isinstance(source, int | np.integer) and not isinstance(source, bool):
        if not 0 <= source < 2**64:
            raise ValueError(f"[random] a seed must be from 0 to 2**64 - 1 but is {source}.")
        source = mx.random.key(int(source))
    is_key = isinstance(source, mx.array) and (source.shape, source.dtype) == ((2,), mx.uint32)
    if source is not None and not is_key:
        raise TypeError(
            f"[random] rng must be a seed, an MLX key or a NumPy generator but is {source!r}."
        )
    return np.random.default_rng(to_numpy(mx.random.randint(0, 2**31 - 1, (4,), key=source)))


def _uniform(generator: np.random.Generator, count: int, dtype: mx.Dtype) -> Any:
    """On a grid that the type holds exactly, so that nothing rounds up to 1."""
    if dtype == mx.complex64:
        return _uniform(generator, count, mx.float32) + 1j * _uniform(generator, count, mx.float32)
    steps = round(2 / mx.finfo(dtype).eps)
    return generator.integers(steps, size=count) / steps


def random_array(
    shape: Sequence[int],
    *,
    density: float = 0.01,
    format: str = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_sampler: Callable[..., Any] | None = None,
    random_state: Any = None,
    index_dtype: mx.Dtype = mx.int32,
    canonical: bool = True,
) -> SparseArray:
    """Draw a sparse array with random values at random positions.

    Args:
        shape: ``(m, n)``.
        density: The fraction to store. There are exactly `round(m * n * density)` entries.
        format: "coo", "csr" or "csc".
        dtype: By default `get_default_dtype()`, or the type of what `data_sampler` gives.
        rng: None for MLX's global state, a seed, an MLX key or a NumPy generator.
        data_sampler: Called once as `data_sampler(size=nnz)`. By default values are uniform on [0,
            1), both parts if complex.
        random_state: Another name for `rng`.
        index_dtype: `mx.int32` or `mx.int64`.
        canonical: Ignored, as the result is always canonical.

    Returns:
        A sparse array of shape ``(m, n)``, sorted and without duplicates.

    Example:
        >>> ms.random_array((10, 20), density=0.1, rng=0)
        COOArray(shape=(10, 20), nnz=20, dtype=float32)
    """
    return _draw(shape, density, format, dtype, (rng, random_state), data_sampler, index_dtype)


def _draw(
    shape: Any, density: float, format: str, dtype: Any, seeds: Any, sampler: Any, index_dtype: Any
) -> SparseArray:
    rows, columns = as_shape(shape, "random")
    wanted = as_format(format, "coo", "random", ValueError)
    index_dtype = as_index_dtype(index_dtype, "random")
    if not 0 <= density <= 1:
        raise ValueError(f"[random] density must be from 0 to 1 but is {density}.")
    count = round(rows * columns * density)
    require_count_fits(count, "random")
    generator = _generator(*seeds)
    cells = np.sort(generator.choice(rows * columns, count, replace=False, shuffle=False))
    row, col = np.divmod(cells, max(columns, 1))
    if sampler is None:
        dtype = as_dtype(get_default_dtype() if dtype is None else dtype, "random")
        data = _uniform(generator, count, dtype)
    else:
        data = sampler(size=count)
    pattern = coo_pattern(row, col, (rows, columns), index_dtype)
    values = as_floating(data, "random", "the sampled data", dtype)
    return make_canonical(from_pattern(pattern, values), wanted)


def random(
    m: int,
    n: int,
    density: float = 0.01,
    format: str = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_rvs: Callable[..., Any] | None = None,
    *,
    random_state: Any = None,
    index_dtype: mx.Dtype = mx.int32,
    canonical: bool = True,
) -> SparseArray:
    """Draw a random sparse array, with SciPy's older signature.

    Args:
        m: The number of rows.
        n: The number of columns.
        density, format, dtype, rng, random_state, index_dtype, canonical: As in `random_array`.
        data_rvs: Gives nnz values when called with that size, by the name `size` or by position.

    Returns:
        A sparse array of shape ``(m, n)``, sorted and without duplicates.

    Example:
        >>> ms.random(10, 10, density=0.03, rng=0, data_rvs=np.ones).data.tolist()
        [1.0, 1.0, 1.0]
    """

    def sample(size: int) -> Any:
        assert data_rvs is not None
        try:
            return data_rvs(size=size)
        except TypeError:
            return data_rvs(size)

    sampler = None if data_rvs is None else sample
    return _draw((m, n), density, format, dtype, (rng, random_state), sampler, index_dtype)


def rand(
    m: int,
    n: int,
    density: float = 0.01,
    format: str = "coo",
    dtype: Any = None,
    rng: Any = None,
    *,
    random_state: Any = None,
    index_dtype: mx.Dtype = mx.int32,
    canonical: bool = True,
) -> SparseArray:
    """Draw a sparse array with values that are uniform on [0, 1).

    Args:
        m: The number of rows.
        n: The number of columns.
        density, format, dtype, rng, random_state, index_dtype, canonical: As in `random_array`.

    Returns:
        A sparse array of shape ``(m, n)``, sorted and without duplicates.

    Example:
        >>> ms.rand(10, 10, density=0.5, format="csr", rng=0)
        CSRArray(shape=(10, 10), nnz=50, dtype=float32)
    """
    return _draw((m, n), density, format, dtype, (rng, random_state), None, index_dtype)
