"""Every differentiable operation beside its dense twin.

Both sides take two (5, 4) matrices A and B on different patterns, and a dense (4, 5) matrix X. The
dense side also gets the mask of A's stored positions. Any of the three may have batch axes.
"""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse as ms

FORMATS = ["coo", "csr", "csc"]
SHAPE = (5, 4)
# Unsorted, with duplicates. A has an empty row, a full row and an empty column beside it.
POSITIONS = [
    ([3, 0, 1, 0, 3, 0, 4, 4, 4, 4, 1], [1, 3, 0, 2, 3, 3, 2, 0, 1, 3, 1]),
    ([2, 0, 4, 1, 2, 3, 0], [0, 3, 1, 1, 0, 0, 1]),
]


def stored(row, col, shape, format, data):
    """An array that keeps the duplicates, and the row and column of each of its values."""
    row, col = np.array(row, np.int32), np.array(col, np.int32)
    if format == "coo":
        return ms.coo_array((data, (row, col)), shape), row, col
    axis = FORMATS.index(format) - 1
    order = np.argsort((row, col)[axis], kind="stable")
    row, col = row[order], col[order]
    indptr = np.searchsorted((row, col)[axis], np.arange(shape[axis] + 1)).astype(np.int32)
    return getattr(ms, f"{format}_array")((data, (col, row)[axis], indptr), shape), row, col


def example(format, which=0):
    """An array, and the function from values on its pattern to a dense matrix."""
    count = len(POSITIONS[which][0])
    array, row, col = stored(*POSITIONS[which], SHAPE, format, mx.arange(1.0, count + 1))
    cells = mx.array(np.eye(20)[row * 4 + col])
    return (
        array,
        lambda v: (v[..., None] * cells.astype(v.dtype)).sum(-2).reshape(*v.shape[:-1], *SHAPE),
    )


def T(x):
    return x.swapaxes(-1, -2)


def rows(*blocks):
    return mx.concatenate(blocks, -2)


def columns(*blocks):
    return mx.concatenate(blocks, -1)


def window(x, shape, top=0, left=0):
    """A slice of the last two axes. MLX's own has no rule for shapeless compilation."""
    before, after = np.eye(shape[0], x.shape[-2], top), np.eye(x.shape[-1], shape[1], -left)
    return mx.array(before).astype(x.dtype) @ x @ mx.array(after).astype(x.dtype)


def kron(a, b):
    product = a[..., None, :][..., None] * b[..., None, :, :][..., None, :]
    return product.reshape(*product.shape[:-4], a.shape[-2] * b.shape[-2], -1)


def first_largest(values, axis):
    winners = mx.stop_gradient(mx.argmax(values, axis, keepdims=True))
    return mx.take_along_axis(values, winners, axis).squeeze(axis)


def largest_term(a, x, mask):
    terms = mx.where(mask[:, :, None], a[..., None] * x[..., None, :, :], -mx.inf)
    return mx.where(mask.any(1, keepdims=True), first_largest(terms, -2), 0)


def softmax(a, mask, axis):
    weights = mx.exp(a) * mask
    return weights / mx.where(mask.any(axis, keepdims=True), weights.sum(axis, keepdims=True), 1)


def norms(a, mask, axis):
    present = mask.any(axis)
    return mx.sqrt(mx.where(present, (a * mx.conj(a)).real.sum(axis), 1)) * present


def size(a):
    """The second derivative of mx.abs is wrong for complex values."""
    return mx.sqrt((a * mx.conj(a)).real)


def on_stored(function):
    return lambda A, B, X, M: mx.where(M, function(mx.where(M, A, 1)), 0)


def pick(a, chosen_rows, chosen_columns):
    left, right = (
        mx.eye(n)[mx.array(c)].astype(a.dtype)
        for n, c in zip(SHAPE, (chosen_rows, chosen_columns), strict=True)
    )
    return left @ a @ right.T


def position_of_largest(a, axis):
    return mx.stop_gradient(mx.argmax(a, axis)).astype(a.dtype)


def holes(a):
    """NaN in place of the elements below -1/2."""
    return a.with_data(mx.where(a.data < -0.5, mx.nan, a.data))


def positive(a):
    """One matrix of positive values, which are traced if a's are."""
    return a.with_data(mx.stop_gradient(abs(a.data).reshape(-1, a.nnz)[0]) + 1)


def marked(chosen_rows, chosen_columns):
    marks = np.zeros(SHAPE, bool)
    marks[chosen_rows, chosen_columns] = True
    return mx.array(marks)


def laplacian(a, normed):
    edges = a * (1 - mx.eye(4))
    degrees = edges.sum(-2, keepdims=True)
    if not normed:
        return mx.eye(4) * degrees - edges
    return mx.eye(4) - edges / mx.sqrt(degrees) / T(mx.sqrt(degrees))


def square_part(a):
    """Rows 1 to 4, by a route that takes traced indices."""
    row, col = a.tocoo().coords
    values = mx.where(row > 0, a.data, 0)
    return ms.coo_array((values, (mx.maximum(row - 1, 0), col)), (4, 4))


@dataclass
class Case:
    label: str  # its row in docs/operations.md
    sparse: Any
    dense: Any


def same(label, function):
    return Case(label, function, lambda A, B, X, M: function(A, B, X))


def unchanged(label, function):
    return Case(label, lambda A, B, X: function(A), lambda A, B, X, M: A)


CASES = {
    "todense": unchanged("`todense`, `toarray`", ms.todense),
    **{
        f"to{format}-{merge}": unchanged(
            "`tocoo`, `tocsr`, `tocsc`, `asformat`",
            lambda A, f=format, m=merge: getattr(A, f"to{f}")(canonical=m),
        )
        for format in FORMATS
        for merge in (False, True)
    },
    "sort": unchanged(
        "`sort_indices`, `sum_duplicates`, `copy`", lambda A: A.sort_indices().copy()
    ),
    "merge": unchanged("`sort_indices`, `sum_duplicates`, `copy`", lambda A: A.sum_duplicates()),
    "H": Case(
        "`T`, `H`, `conj`, `real`, `imag`", lambda A, B, X: A.H, lambda A, B, X, M: mx.conj(T(A))
    ),
    "parts": same("`T`, `H`, `conj`, `real`, `imag`", lambda A, B, X: A.real + B.imag),
    "reshape": Case(
        "`reshape`",
        lambda A, B, X: A.reshape(2, -1),
        lambda A, B, X, M: A.reshape(*A.shape[:-2], 2, 10),
    ),
    "fromdense": Case(
        "`fromdense`, `eliminate_zeros`", lambda A, B, X: ms.fromdense(X), lambda A, B, X, M: X
    ),
    "eliminate": unchanged("`fromdense`, `eliminate_zeros`", lambda A: A.eliminate_zeros()),
    "A@X": same("`A @ X`, `matmul(X, A)`", lambda A, B, X: A @ X),
    "X@A": Case(
        "`A @ X`, `matmul(X, A)`", lambda A, B, X: ms.matmul(X, A), lambda A, B, X, M: X @ A
    ),
    "mean": Case(
        '`matmul(..., reduce="mean")`',
        lambda A, B, X: ms.matmul(A, X, reduce="mean"),
        lambda A, B, X, M: A @ X / mx.maximum(M.sum(1, keepdims=True), 1),
    ),
    "max": Case(
        '`matmul(..., reduce="max")`, `"min"`',
        lambda A, B, X: ms.matmul(A, X, reduce="max"),
        lambda A, B, X, M: largest_term(A, X, M),
    ),
    "min": Case(
        '`matmul(..., reduce="max")`, `"min"`',
        lambda A, B, X: ms.matmul(X, A, reduce="min"),
        lambda A, B, X, M: -T(largest_term(-T(A), T(X), M.T)),
    ),
    "A@B": Case("`A @ B`", lambda A, B, X: A @ B.T, lambda A, B, X, M: A @ T(B)),
    "sampled": Case(
        "`sampled_matmul`",
        lambda A, B, X: ms.sampled_matmul(A, T(X), window(X, (4, 4))),
        lambda A, B, X, M: T(X) @ X[..., :4] * M,
    ),
    "softmax-rows": Case(
        "`softmax`", lambda A, B, X: ms.softmax(A), lambda A, B, X, M: softmax(A, M, -1)
    ),
    "softmax-columns": Case(
        "`softmax`", lambda A, B, X: ms.softmax(A, 0), lambda A, B, X, M: softmax(A, M, -2)
    ),
    "add": same("`A + B`, `A - B`", lambda A, B, X: A + B),
    "subtract": same("`A + B`, `A - B`", lambda A, B, X: (-A) - B - A),
    "dense-add": same("`A + X`", lambda A, B, X: A - T(X)),
    "scale": same("`s * A`, `A / s`", lambda A, B, X: 3 * A / 4),
    "times-dense": same("`A * X`, `A / X`", lambda A, B, X: A * T(X)),
    "times-row": same(
        "`A * X`, `A / X`", lambda A, B, X: A * window(T(X), (1, 4)) / (9 + window(T(X), (5, 1)))
    ),
    "times-sparse": same("`A * B`, `vdot`", lambda A, B, X: A * B + A * A),
    "vdot": Case(
        "`A * B`, `vdot`",
        lambda A, B, X: A.vdot(B),
        lambda A, B, X, M: (mx.conj(A) * B).sum((-2, -1)),
    ),
    "maximum": Case(
        "`maximum`, `minimum`",
        lambda A, B, X: A.maximum(B),
        lambda A, B, X, M: mx.where(B > A, B, A),
    ),
    "minimum": Case(
        "`maximum`, `minimum`",
        lambda A, B, X: A.minimum(0),
        lambda A, B, X, M: mx.where(A > 0, 0, A),
    ),
    "abs": Case("`abs`, `power`, `sqrt`, `tanh`, ...", lambda A, B, X: abs(A), on_stored(size)),
    "cube": Case(
        "`abs`, `power`, `sqrt`, `tanh`, ...", lambda A, B, X: A**3, lambda A, B, X, M: A * A * A
    ),
    "root": Case(
        "`abs`, `power`, `sqrt`, `tanh`, ...",
        lambda A, B, X: abs(A).sqrt() ** 3,
        on_stored(lambda a: size(a) ** 1.5),
    ),
    **{
        f"{name}-{axis}": Case(
            "`sum`, `mean`",
            lambda A, B, X, n=name, a=axis: getattr(A, n)(a),
            lambda A, B, X, M, n=name, a=axis: getattr(A, n)(a or (-2, -1)),
        )
        for name, axis in [("sum", None), ("sum", -2), ("mean", None), ("mean", -1)]
    },
    "max-rows": Case(
        "`max`, `min`", lambda A, B, X: A.max(1), lambda A, B, X, M: first_largest(A, -1)
    ),
    "min-all": Case(
        "`max`, `min`",
        lambda A, B, X: A.min(),
        lambda A, B, X, M: -first_largest(-A.flatten(-2), -1),
    ),
    "row-norms": Case(
        "`row_norms`, `col_norms`",
        lambda A, B, X: A.row_norms(),
        lambda A, B, X, M: norms(A, M, -1),
    ),
    "col-norms": Case(
        "`row_norms`, `col_norms`",
        lambda A, B, X: A.col_norms(),
        lambda A, B, X, M: norms(A, M, -2),
    ),
    "diagonal": Case(
        "`diagonal`, `trace`",
        lambda A, B, X: A.diagonal(-1),
        lambda A, B, X, M: (A * mx.eye(5, 4, -1)).sum(-2),
    ),
    "trace": Case(
        "`diagonal`, `trace`",
        lambda A, B, X: A.trace(),
        lambda A, B, X, M: (A * mx.eye(5, 4)).sum((-2, -1)),
    ),
    "element": Case(
        "`A[i, j]`, slices, index arrays, masks",
        lambda A, B, X: A[0, -1],
        lambda A, B, X, M: pick(A, [0], [3]).squeeze((-2, -1)),
    ),
    "submatrix": Case(
        "`A[i, j]`, slices, index arrays, masks",
        lambda A, B, X: A[[4, 0, 4], ::-2],
        lambda A, B, X, M: pick(A, [4, 0, 4], [3, 1]),
    ),
    "tril": Case(
        "`tril`, `triu`", lambda A, B, X: ms.tril(A, -1), lambda A, B, X, M: A * mx.tri(5, 4, -1)
    ),
    "triu": Case(
        "`tril`, `triu`",
        lambda A, B, X: ms.triu(A, 1, "csc"),
        lambda A, B, X, M: A * (1 - mx.tri(5, 4, 0)),
    ),
    "blocks": Case(
        "`block_array`, `vstack`, `hstack`, `block_diag`",
        lambda A, B, X: ms.block_array([[A, None], [B, T(X)]], format="csr"),
        lambda A, B, X, M: rows(columns(A, 0 * A), columns(B, T(X))),
    ),
    "stacks": Case(
        "`block_array`, `vstack`, `hstack`, `block_diag`",
        lambda A, B, X: ms.vstack([ms.hstack([A, B]), ms.block_diag([B, A])]),
        lambda A, B, X, M: rows(columns(A, B), columns(B, 0 * A), columns(0 * A, A)),
    ),
    "kron": Case(
        "`kron`, `kronsum`", lambda A, B, X: ms.kron(A, B.T), lambda A, B, X, M: kron(A, T(B))
    ),
    "kronsum": Case(
        "`kron`, `kronsum`",
        lambda A, B, X: ms.kronsum(window(X, (2, 2)), window(X, (3, 3), 1, 2)),
        lambda A, B, X, M: kron(mx.eye(3), X[..., :2, :2]) + kron(X[..., 1:, 2:], mx.eye(2)),
    ),
    "diags": Case(
        "`diags`",
        lambda A, B, X: ms.diags([X[..., 0, :], X[..., 1, 0]], [0, 2], shape=(5, 5)),
        lambda A, B, X, M: mx.eye(5) * X[..., :1, :] + mx.eye(5, k=2) * X[..., 1:2, :1],
    ),
    "masks": Case(
        "`A > s`, `A != B`, ...; `&`, `^`, ... of masks",
        lambda A, B, X: (((A > 0.3) | (B < -0.3)) ^ ((A > B) & (A != B))) * T(X),
        lambda A, B, X, M: mx.where(mx.logical_or(A > 0.3, B < -0.3) == (A > B), 0, T(X)),
    ),
    "select": Case(
        "`A[mask]`",
        lambda A, B, X: A[positive(B) > 0],
        lambda A, B, X, M: A.flatten(-2) @ mx.eye(20)[mx.array([1, 3, 5, 8, 12, 17])].T,
    ),
    "argmax": Case(
        "`argmax`, `argmin`",
        lambda A, B, X: (A.argmax(1).astype(A.dtype) + A.argmin()[..., None]) * B.sum(1),
        lambda A, B, X, M: (
            (position_of_largest(A, -1) + position_of_largest(-A.flatten(-2), -1)[..., None])
            * B.sum(-1)
        ),
    ),
    "nanmin": Case(
        "`nanmax`, `nanmin`",
        lambda A, B, X: holes(A.sum_duplicates()).nanmin(0),
        lambda A, B, X, M: -first_largest(mx.where(A < -0.5, -mx.inf, -A), -2),
    ),
    "nanmean": Case(
        "`nansum`, `nanmean`",
        lambda A, B, X: holes(A.sum_duplicates()).nanmean(0),
        lambda A, B, X, M: mx.where(A < -0.5, 0, A).sum(-2) / (A >= -0.5).sum(-2).astype(A.dtype),
    ),
    "ufuncs": Case(
        "`np.log1p(A)` and other ufuncs",
        lambda A, B, X: np.arcsinh(np.square(A) / 8),
        lambda A, B, X, M: mx.arcsinh(A * A / 8),
    ),
    "at-set": Case(
        "`A.at[i, j].set(v)`, `.add(v)`",
        lambda A, B, X: A.at[[0, 2], :].set(0).at[range(5), [0, 1, 2, 3, 3]].set(A.sum(1)),
        lambda A, B, X, M: mx.where(
            marked(range(5), [0, 1, 2, 3, 3]),
            A.sum(-1, keepdims=True),
            mx.where(marked([0, 2], slice(None)), 0, A),
        ),
    ),
    "at-add": Case(
        "`A.at[i, j].set(v)`, `.add(v)`",
        lambda A, B, X: A.at[::-1, :].add(A).at[[3, 3], :].add(A.sum(0)[..., None, :]),
        lambda A, B, X, M: (
            A
            + pick(A, [4, 3, 2, 1, 0], [0, 1, 2, 3])
            + 2 * marked(3, slice(None)) * A.sum(-2, keepdims=True)
        ),
    ),
    "at-mask": Case(
        "`A.at[mask].set(s)`, `A.at[i, :].set(0)`",
        lambda A, B, X: A.at[B > 0].set(2).at[1:4:2, :].set(0),
        lambda A, B, X, M: mx.where(marked([1, 3], slice(None)), 0, mx.where(B > 0, 2, A)),
    ),
    "norms": Case(
        "`linalg.norm`",
        lambda A, B, X: ms.linalg.norm(B, 3, axis=1) * ms.linalg.norm(A)[..., None],
        lambda A, B, X, M: (
            mx.where(B == 0, 0, size(mx.where(B == 0, 1, B)) ** 3).sum(-1) ** (1 / 3)
            * mx.sqrt((A * mx.conj(A)).real.sum((-2, -1)))[..., None]
        ),
    ),
    "matrix-power": Case(
        "`linalg.matrix_power`",
        lambda A, B, X: ms.linalg.matrix_power(square_part(A), 3),
        lambda A, B, X, M: (lambda a: a @ a @ a)(A[..., 1:, :]),
    ),
    "laplacian": Case(
        "`csgraph.laplacian`",
        lambda A, B, X: ms.csgraph.laplacian(square_part(A)),
        lambda A, B, X, M: laplacian(A[..., 1:, :], False),
    ),
    "laplacian-normed": Case(
        "`csgraph.laplacian`",
        lambda A, B, X: ms.csgraph.laplacian(square_part(A**2), True, symmetrized=True),
        lambda A, B, X, M: (lambda a: laplacian(a + mx.conj(T(a)), True))((A * A)[..., 1:, :]),
    ),
}
