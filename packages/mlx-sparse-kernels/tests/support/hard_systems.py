"""Seeded dense arrays, mostly zero, that make a direct solver pivot, scale or give up."""

import numpy as np


def _scattered(rng, shape, complex_, per_row=3):
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if complex_ else 0)
    return values * (rng.random(shape) < per_row / max(1, shape[1]))


def _full(rng, n, complex_):
    return _scattered(rng, (n, n), complex_, n)


def general(rng, n, complex_):
    """No diagonal to speak of, and an unsymmetric pattern."""
    hidden = np.diag(rng.uniform(0.5, 2, n))[rng.permutation(n)]
    return _scattered(rng, (n, n), complex_) + hidden


def hollow(rng, n, complex_):
    """A symmetric pattern with unsymmetric values and no diagonal, so pivots are delayed."""
    links = general(rng, n, False) != 0
    return _full(rng, n, complex_) * ((links | links.T) & ~np.eye(n, dtype=bool))


def indefinite(rng, n, complex_):
    dense = general(rng, n, complex_)
    return dense + dense.conj().T


def symmetric(rng, n, complex_):
    """Equal to its transpose, and so not Hermitian if it is complex."""
    dense = general(rng, n, complex_)
    return dense + dense.T


def definite(rng, n, complex_):
    dense = _scattered(rng, (n, n), complex_, 2)
    dense = dense @ dense.conj().T + 0.01 * np.eye(n)
    return dense + dense.conj().T


def saddle(rng, n, complex_):
    m = n // 3
    rules = _scattered(rng, (m, n - m), complex_) + np.eye(m, n - m)
    return np.block([[definite(rng, n - m, complex_), rules.conj().T], [rules, np.zeros((m, m))]])


def dense_indefinite(rng, n, complex_):
    dense = np.triu(_full(rng, n, complex_), 1)
    return dense + dense.conj().T


def bordered(rng, n, complex_):
    """A few dense rows and columns."""
    dense, lines = general(rng, n, complex_), rng.integers(0, n, 4)
    dense[lines[:2]] = _full(rng, n, complex_)[lines[:2]]
    dense[:, lines[1:]] = _full(rng, n, complex_)[:, lines[1:]]
    return dense


def scrambled_triangle(rng, n, complex_):
    dense = np.tril(_scattered(rng, (n, n), complex_), -1) + np.diag(rng.uniform(1, 2, n))
    return dense[rng.permutation(n)][:, rng.permutation(n)]


SYMMETRIC = [indefinite, symmetric, definite, saddle, dense_indefinite]
FAMILIES = [general, hollow, bordered, scrambled_triangle, *SYMMETRIC]


def badly_scaled(rng, dense, both_alike, octaves=20):
    rows, columns = 2.0 ** rng.integers(-octaves, octaves, (2, len(dense)))
    return rows[:, None] * dense * (rows if both_alike else columns)


def made_singular(rng, dense):
    """Repeats one row and the same column, which keeps any symmetry."""
    lines = np.arange(len(dense))
    first, second = rng.choice(len(dense), 2, replace=False)
    lines[first] = second
    return dense[lines][:, lines]


def backward_error(matrix, x, b):
    """Normwise, for the worst column."""
    bound = abs(matrix).sum(1).max() * abs(x).max(0) + abs(b).max(0)
    return (abs(matrix @ x - b).max(0) / bound).max()
