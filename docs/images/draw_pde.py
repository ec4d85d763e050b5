"""Runs the program of docs/start-pde.md, and draws its plate."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

page = (Path(__file__).parents[1] / "start-pde.md").read_text()
exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
plain, slopes, copper, cooled = (
    np.array(names[name]).reshape(names["contact"].shape)
    for name in ("plain", "slopes", "copper", "cooled")
)
rows = np.flatnonzero(names["contact"][:, 0])

pictures = {
    "Temperature without copper": (plain, {"cmap": "inferno", "vmin": 0}),
    "Cooling by more copper (-gradient)": (-slopes, {"norm": LogNorm(1e-6, clip=True)}),
    f"Optimized copper: {copper.mean():.0%} of the plate": (copper, {"cmap": "Oranges"}),
    "Temperature with it": (cooled, {"cmap": "inferno", "vmin": 0}),
}
figure, panels = plt.subplots(1, 4, figsize=(12, 3.7), layout="constrained")
for axes, (title, (field, style)) in zip(panels, pictures.items(), strict=True):
    figure.colorbar(axes.imshow(field, **style), location="bottom", shrink=0.9, pad=0.02)
    axes.plot([-1.5, -1.5], rows[[0, -1]], color="#2a6fbb", lw=4, clip_on=False)
    axes.set(xlim=(-0.5, len(field) - 0.5), xticks=[], yticks=[])
    axes.set_title(title, fontsize=11)
panels[0].set_ylabel("cooler", color="#2a6fbb", labelpad=8)
figure.savefig(Path(__file__).with_name("heat-sink.png"), dpi=80)
