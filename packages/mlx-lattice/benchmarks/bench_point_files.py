"""Reading a CSV of 500,000 points with missing cells, against the same file without them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Case, race

from mlx_lattice import io


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    rows = [f"{x:.3f},{y:.3f},{z:.3f}," for x, y, z in (rng.random((500_000, 3)) * 1e3).tolist()]
    intensity = rng.integers(0, 4096, len(rows)).astype(str)
    with tempfile.TemporaryDirectory() as folder:
        clean, gaps = Path(folder) / "clean.csv", Path(folder) / "gaps.csv"
        for path, share in (clean, 0), (gaps, 0.01):
            cells = np.where(rng.random(len(rows)) < share, "NA", intensity).tolist()
            path.write_text("\n".join(["x,y,z,intensity", *map(str.__add__, rows, cells)]))
        yield Case(
            "read_points",
            "CSV of 500,000 points, 1% of intensities NA",
            lambda: io.read_points(gaps).points,
            {"ours without NA": lambda: io.read_points(clean).points},
        )


if __name__ == "__main__":
    race(cases)
