"""A membrane clamped at its rim: its deflection under a load, and its lowest modes of vibration.

Linear triangles on an uneven mesh. This is the SciPy twin of finite_elements.py.
"""

import argparse

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import eigsh, norm, spsolve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=300, help="nodes along an edge of the square")
side = parser.parse_args().side

# The mesh: a grid whose inner nodes are shaken, with each cell cut in two.
nodes, rng = side * side, np.random.default_rng(0)
points = np.indices((side, side)).reshape(2, -1).T / (side - 1)
rim = ((points == 0) | (points == 1)).any(axis=1)
points[~rim] += rng.uniform(-0.2, 0.2, points[~rim].shape) / side
first = np.arange(nodes, dtype=np.int32).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
triangles = (first + np.int32([[0, side, side + 1], [0, side + 1, 1]])).reshape(-1, 3)

# Assembly: each triangle adds a 3 x 3 block, and duplicates are summed.
x, y = points[:, 0][triangles], points[:, 1][triangles]
dx, dy = (z[:, [2, 0, 1]] - z[:, [1, 2, 0]] for z in (x, y))
area = abs(dx[:, :1] * dy[:, 1:2] - dx[:, 1:2] * dy[:, :1]) / 2
tension = 1 + x.mean(axis=1, keepdims=True)
i, j = np.indices((3, 3)).reshape(2, -1)
positions = triangles[:, i].ravel(), triangles[:, j].ravel()
stiffness = (dx[:, i] * dx[:, j] + dy[:, i] * dy[:, j]) * (tension / (4 * area))
K = sp.csr_array((stiffness.ravel(), positions), shape=(nodes, nodes))
M = sp.csr_array(((area * (1 + (i == j)) / 12).ravel(), positions), shape=(nodes, nodes))

# The rim's rows become those of the identity. Clearing its columns too keeps the symmetry.
inner = sp.diags_array(1.0 * ~rim)
clamped = inner @ K @ inner + sp.diags_array(1.0 * rim)
load = np.asarray(M @ np.ones(nodes)) * ~rim
deflection = np.asarray(spsolve(clamped, load))

free = ~rim
values, _ = eigsh(K[free, :][:, free], k=6, M=M[free, :][:, free], sigma=0)

print(f"Norm of the stiffness: {float(norm(K)):.9g}")
print(f"Largest deflection: {deflection.max():.9g} at node {deflection.argmax()}")
print(f"Work of the load: {load @ deflection:.9g}")
print("Frequencies:", *(f"{value:.9g}" for value in np.sqrt(np.sort(values))))
