"""Draws the chart of docs/performance.md from that page's tables."""

import re
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

BAR, DOT = "#2a6fbb", "#1b1b1b"
RACE_COLUMNS = 6


def read_ratios() -> dict[str, list[float]]:
    """Each operation's ratios, over all inputs and widths."""
    ratios: dict[str, list[float]] = {}
    for line in (Path(__file__).parents[1] / "performance.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == RACE_COLUMNS and re.fullmatch(r"\d+\.\d\d", cells[4]):
            operation = re.sub(r", \d+ channels", "", re.sub(r"\d+ columns", "columns", cells[0]))
            ratios.setdefault(operation, []).append(float(cells[4]))
    return ratios


def draw(ratios: dict[str, list[float]]) -> None:
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(ratios) + 1), layout="constrained")
    for row, found in enumerate(ratios.values()):
        mean = statistics.geometric_mean(found)
        axes.barh(row, mean - 1, left=1, color=BAR, alpha=0.6)
        axes.scatter(found, [row] * len(found), color=DOT, s=8, zorder=3)
        axes.text(1.01, row, f"{mean:.1f}", va="center", transform=axes.get_yaxis_transform())
    ticks = [1, 1.5, 2, 3, 5, 10]
    axes.set_xscale("log")
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(ratios)), ratios)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Fastest peer's time over ours: geometric mean, and a dot for each case")
    figure.savefig(Path(__file__).with_name("speed.png"), dpi=110)


if __name__ == "__main__":
    draw(read_ratios())
