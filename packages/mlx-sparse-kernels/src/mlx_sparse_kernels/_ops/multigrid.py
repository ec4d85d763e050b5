"""Coarsening, interpolation and smoothing for algebraic multigrid."""

from collections.abc import Callable
from numbers import Real

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, as_size, on_cpu, require_type
from .._structure.pattern import CANONICAL, Pattern, unchecked_pattern
from .._structure.pattern_algebra import product_pattern
from .products import _sparsity, spmm


def _require_real(operation: str, **operands: mx.array | None) -> None:
    for name, array in operands.items():
        if array is not None and array.dtype not in (mx.float32, mx.float64):
            raise TypeError(
                f"[{operation}] {name} must be float32 or float64 but is {array.dtype}."
            )


def _square_rows(operation: str, pattern: Pattern, values: mx.array) -> _ext.PatternView:
    sparsity: _ext.PatternView = _sparsity(operation, Pattern, pattern, data=values)
    if pattern.format != "csr" or not pattern.canonical or pattern.shape[0] != pattern.shape[1]:
        raise ValueError(f"[{operation}] needs square, canonical CSR but got {pattern!r}.")
    _require_real(operation, values=values)
    return sparsity


def _readable_rows(operation: str, pattern: Pattern, values: mx.array) -> _ext.PatternView:
    sparsity = _square_rows(operation, pattern, values)
    if values.shape != (pattern.nnz,):
        raise ValueError(
            f"[{operation}] values must have shape ({pattern.nnz},) but has shape {values.shape}."
        )
    if _ext.is_traced([values]):
        raise ValueError(f"[{operation}] the result depends on values that are traced.")
    return sparsity


def row_norms(
    pattern: Pattern, values: mx.array, *, balanced: bool = False
) -> tuple[mx.array, mx.array]:
    """Find the diagonal, and the sum of magnitudes in each row.

    Dividing each row by its sum leaves no eigenvalue outside the unit circle. There is no
    derivative: reverse mode raises, and forward mode gives NaN.

    Args:
        pattern: Of shape (n, n).
        values: (..., nnz).
        balanced: Weight entry (i, j) by the square root of `|A[i, i] / A[j, j]|`, with one for a
            zero. The bound still holds, and no longer depends on the units of the unknowns.

    Returns:
        The diagonal and the sums, each (..., n). A sum is negative where the diagonal is.

    Example:
        >>> pattern = kernels.Pattern.csr([0, 1, 1], [0, 2, 3], (2, 2))
        >>> [a.tolist() for a in kernels.multigrid.row_norms(pattern, mx.array([2.0, -1, -4]))]
        [[2.0, -4.0], [3.0, -4.0]]
    """
    sparsity = _square_rows("row_norms", pattern, values)
    diagonal, sums = _ext.row_norms(sparsity, values, bool(balanced))
    return diagonal, sums


def split_points(pattern: Pattern, values: mx.array, most: int = 6) -> tuple[Pattern, Pattern]:
    """Choose coarse points as Ruge and Stüben do, and those that each point interpolates from.

    On a regular stencil, where their measures tie, one sweep in the order of the rows chooses them.

    Args:
        pattern: Of shape (n, n).
        values: (nnz,), which must not be traced.
        most: The largest number of coarse points for one point.

    Returns:
        Two CSR patterns with the same entries. The first is (n, n), for `interpolation_weights`.
        The second has a column for each coarse point, and is that of the interpolation.

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5), format="csr")
        >>> sources, interpolation = kernels.multigrid.split_points(A.pattern, A.data)
        >>> sources.col.tolist(), interpolation.col.tolist()
        ([1, 1, 1, 3, 3, 3], [0, 0, 0, 1, 1, 1])
    """
    sparsity = _readable_rows("split_points", pattern, values)
    most = as_size(most, "split_points", "most", least=1)
    (indptr, points, columns), count = _ext.split_points(sparsity, values, most)
    sources = unchecked_pattern("csr", indptr, points, pattern.shape, entry_order=CANONICAL)
    shape = pattern.shape[0], count
    return sources, unchecked_pattern("csr", indptr, columns, shape, entry_order=CANONICAL)


def interpolation_weights(pattern: Pattern, values: mx.array, sources: Pattern) -> mx.array:
    """Compute the weights of classical interpolation, which reaches two steps far.

    There is no derivative: reverse mode raises, and forward mode gives NaN.

    Args:
        pattern: Of shape (n, n).
        values: (..., nnz).
        sources: (n, n), from `split_points` for these or for similar values.

    Returns:
        (..., sources.nnz).

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5), format="csr")
        >>> sources, _ = kernels.multigrid.split_points(A.pattern, A.data)
        >>> kernels.multigrid.interpolation_weights(A.pattern, A.data, sources).tolist()
        [0.5, 1.0, 0.5, 0.5, 1.0, 0.5]
    """
    sparsity = _square_rows("interpolation_weights", pattern, values)
    require_type(sources, Pattern, "interpolation_weights", "sources")
    if sources.shape != pattern.shape:
        raise ValueError(
            f"[interpolation_weights] sources must have shape {pattern.shape} but is {sources!r}."
        )
    chosen = _square_rows("interpolation_weights", sources, values)
    return _ext.interpolation_weights(sparsity, values, chosen)


def aggregate_nodes(
    pattern: Pattern, values: mx.array, block_size: int = 1
) -> tuple[mx.array, int]:
    """Group the nodes of a matrix with the neighbours to which they are strongly coupled.

    Args:
        pattern: Of shape (n, n).
        values: (nnz,), which must not be traced.
        block_size: The number of consecutive rows that belong to one node.

    Returns:
        The aggregate of each node, or -1 for one without neighbours, and the number of aggregates.

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5), format="csr")
        >>> labels, count = kernels.multigrid.aggregate_nodes(A.pattern, A.data)
        >>> labels.tolist(), count
        ([0, 0, 1, 1, 1], 2)
    """
    sparsity = _readable_rows("aggregate_nodes", pattern, values)
    block_size = as_size(block_size, "aggregate_nodes", "block_size", least=1)
    if pattern.shape[0] % block_size:
        raise ValueError(
            f"[aggregate_nodes] block_size must divide {pattern.shape[0]} but is {block_size}."
        )
    return _ext.aggregate_nodes(sparsity, values, block_size)


def repeated_product(
    left: Pattern, right: Pattern
) -> tuple[Pattern, Callable[[mx.array, mx.array], mx.array]]:
    """Prepare a product of two sparse matrices whose values will change.

    On a CPU with AVX-512, the first product keeps where its terms fall, in a few bytes for each
    entry of `left`, and later ones are faster. Otherwise this is `masked_spgemm`.

    Args:
        left: Canonical CSR of shape (m, k).
        right: Canonical CSR of shape (k, n).

    Returns:
        The `product_pattern`, and a differentiable function from the values of the factors,
        (..., left.nnz) and (..., right.nnz), to those of the product.

    Example:
        >>> A = ms.csr_array([[1.0, 2.0], [0.0, 3.0]])
        >>> pattern, multiply = kernels.multigrid.repeated_product(A.pattern, A.pattern)
        >>> pattern.col.tolist(), multiply(A.data, A.data).tolist()
        ([0, 1, 1], [1.0, 8.0, 9.0])
    """
    for name, factor in {"left": left, "right": right}.items():
        require_type(factor, Pattern, "repeated_product", name)
        if factor.format != "csr" or not factor.canonical:
            raise ValueError(f"[repeated_product] {name} must be canonical CSR but is {factor!r}.")
        factor.require_readable("repeated_product")
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"[repeated_product] right must have {left.shape[1]} rows but has shape {right.shape}."
        )
    product = product_pattern(left, right)
    views = (_sparsity("repeated_product", Pattern, p) for p in (product, left, right))
    multiply = _ext.repeated_product(*views)

    def checked(a: mx.array, b: mx.array) -> mx.array:
        _sparsity("repeated_product", Pattern, product, a=a, b=b)
        return left.guard(right.guard(multiply(a, b)))

    return product, checked


def relax(
    pattern: Pattern,
    values: mx.array,
    x: mx.array,
    b: mx.array | None = None,
    *,
    scale: mx.array | None = None,
    weight: float = 1.0,
    base: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Compute `base + weight * scale * (b - A @ x)`: a residual, or one step of a smoother.

    Args:
        pattern: Of shape (m, n), in any format.
        values: (..., nnz).
        x: (..., n, k).
        b: (..., m, k), or None for zeros.
        scale: (..., m), a number for each row, or None for ones.
        weight: A number for all rows.
        base: (..., m, k), or None for zeros.
        stream: The stream or device to run on.

    Returns:
        (..., m, k).

    Example:
        >>> A, x = ms.csr_array([[2.0, -1.0], [-1.0, 2.0]]), mx.ones((2, 1))
        >>> kernels.multigrid.relax(A.pattern, A.data, x, 3 * x, weight=0.5, base=x).tolist()
        [[2.0], [2.0]]
    """
    given = {name: a for name, a in {"b": b, "scale": scale, "base": base}.items() if a is not None}
    sparsity = _sparsity("relax", Pattern, pattern, data=values, x=x, **given)
    _require_real("relax", values=values, x=x, **given)
    if not isinstance(weight, Real):
        raise TypeError(f"[relax] weight must be a real number but is {weight!r}.")
    # On a GPU this only checks the shapes, and is never evaluated.
    fused = _ext.relax(sparsity, values, x, b, scale, base, float(weight), stream)
    if on_cpu(stream) or fused.dtype == mx.float64:
        return pattern.guard(fused)
    with mx.stream(stream or mx.default_device()):
        step = spmm(pattern, values, x)
        step, weight = (step, -weight) if b is None else (b - step, weight)
        step = step if scale is None else scale[..., None] * step
        step = step if weight == 1 else weight * step
        return step if base is None else base + step
