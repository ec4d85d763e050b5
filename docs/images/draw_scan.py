"""Runs the program of docs/start-scans.md, and draws the scan that it labels."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

CLASSES = {"ground": "#d8c39a", "tree": "#3a9a68", "building": "#b2452f"}

page = (Path(__file__).parents[1] / "start-scans.md").read_text()
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
scan, class_of = names["test"], names["class_of_code"]
by_class = {"cmap": ListedColormap(list(CLASSES.values())), "vmin": 0, "vmax": 2}
views = {
    "Height": (scan.points[:, 2], {"cmap": "cividis"}),
    "True classes": (class_of[scan.fields["label"]], by_class),
    f"Predicted: {names['accuracy']:.1%} right": (class_of[names["predicted"]], by_class),
}

figure, panels = plt.subplots(1, 3, figsize=(9.6, 3.8), layout="constrained")
for axes, (title, (values, style)) in zip(panels, views.items(), strict=True):
    axes.scatter(*scan.points[:, :2].T, c=values, s=9, linewidths=0, **style)
    axes.set(title=title, aspect="equal")
    axes.margins(0.01)
    axes.set_axis_off()
keys = [Patch(color=color, label=name) for name, color in CLASSES.items()]
figure.legend(handles=keys, loc="outside lower right", ncols=3, frameon=False)
figure.savefig(Path(__file__).with_name("scan-segmentation.png"), dpi=80)
