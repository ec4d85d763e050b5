"""Runs the first program of docs/graphs.md, and draws its graph."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

COLORS = np.array(["#2a6fbb", "#e08a1e", "#3a9a68"])

page = (Path(__file__).parents[1] / "graphs.md").read_text()
exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
places = np.column_stack([names["points"].real, names["points"].imag])
labels, known = np.array(names["labels"]), np.array(names["known"])
guesses = {
    "A node's own features": np.array(names["features"]).argmax(axis=1),
    f"The network, from {len(known)} ringed nodes": np.array(names["predicted"]),
}

figure, panels = plt.subplots(1, 2, figsize=(9, 4.6), layout="constrained")
for axes, (title, guess) in zip(panels, guesses.items(), strict=True):
    axes.add_collection(LineCollection(places[names["edge_index"].T], colors="0.85", lw=0.4))
    axes.scatter(*places.T, c=COLORS[guess], s=14, zorder=2)
    axes.set_title(f"{title}: {np.delete(guess == labels, known).mean():.0%} right")
    axes.set_aspect("equal")
    axes.set_axis_off()
panels[1].scatter(*places[known].T, facecolors="none", edgecolors="#1b1b1b", s=60, zorder=3)
figure.savefig(Path(__file__).with_name("graph-network.png"), dpi=90)
