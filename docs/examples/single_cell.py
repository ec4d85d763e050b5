"""A single-cell analysis: filter, normalize, take logs, choose variable genes, and run a PCA.

The counts are drawn at random. single_cell_scipy.py is the same program in SciPy.
"""

import argparse

import numpy as np

import mlx_sparse as sp
from mlx_sparse.linalg import aslinearoperator, svds

GENES, KINDS, VARIABLE_GENES, COMPONENTS = 20_000, 12, 2_000, 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=int, default=20_000)
cells = parser.parse_args().cells

# Each kind of cell has a pool of transcripts, and each read of a cell draws one from its pool.
rng = np.random.default_rng(0)
levels = rng.lognormal(0, 2, GENES) * rng.lognormal(0, 0.5, (KINDS, GENES))
pools = np.int32([rng.choice(GENES, 2**16, p=level / level.sum()) for level in levels])
reads = rng.lognormal(6.4, 0.6, cells).astype(int)
cell = np.repeat(np.arange(cells, dtype=np.int32), reads)
starts = np.repeat(rng.integers(KINDS, size=cells, dtype=np.int32) * 2**16, reads)
gene = pools.ravel()[starts + rng.integers(2**16, size=len(cell), dtype=np.uint16)]
X = sp.csr_array((np.ones(len(cell), np.float32), (cell, gene)), shape=(cells, GENES))

# Keep the cells that express enough genes, and the genes that enough cells express.
X = X[(X > 0).sum(axis=1) >= 200, :]
X = X[:, (X > 0).sum(axis=0) >= 10]
print(f"Kept {X.shape[0]} cells, {X.shape[1]} genes and {X.nnz} counts")

X = np.log1p(X * (1e4 / X.sum(axis=1))[:, None])

mean = np.asarray(X.mean(axis=0))
variance = np.asarray((X * X).mean(axis=0)) - mean**2
chosen = np.sort(np.argsort(-variance)[:VARIABLE_GENES])
X, mean = X[:, chosen], mean[chosen]
print(f"Variance of the chosen genes: {variance[chosen].sum():.6g}")

# The centered matrix is dense, so it stays an operator.
ones = np.ones((X.shape[0], 1), np.float32)
centered = aslinearoperator(X) - aslinearoperator(ones) @ aslinearoperator(mean[None])
U, sizes, _ = map(np.asarray, svds(centered, k=COMPONENTS))
order = np.argsort(-sizes)
scores = U[:, order] * sizes[order]
print("Deviations of the components:", *(f"{value:.6g}" for value in scores.std(axis=0)))
print(f"Mean length of the first five scores: {np.linalg.norm(scores[:, :5], axis=1).mean():.6g}")
