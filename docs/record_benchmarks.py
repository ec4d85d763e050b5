"""Writes one run of all benchmarks into performance.md, its chart and the README.

`nox -s bench` calls it with the folder that holds each benchmark's output.
"""

import re
import runpy
import statistics
import sys
from pathlib import Path

DOCS = Path(__file__).parent
# A whole job in the README: the operation's name in the benchmarks, and its peer.
HEADLINES = {
    "Direct solve of a mesh": ("Direct solve of a mesh", "PARDISO"),
    "Multigrid solve, set-up included": ("Multigrid CG to 1e-8", "PyAMG"),
    "Circuit sweep with gradients": ("64 solves with gradients, analysis included", "klujax"),
    "Single-cell analysis": ("Single-cell job", "SciPy"),
    "GAT training step": ("GAT training step", "PyTorch"),
    "MinkUNet training step": ("MinkUNet training step", "PyTorch"),
    "PTv3 inference": ("PTv3 inference", "PyTorch with spconv"),
}
_MACHINE = re.compile(r"^\d+ threads, .*\n", re.MULTILINE)


def fill(page: Path, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and the next `<!-- end -->`."""
    before, marker, rest = page.read_text().partition(f"<!-- {name} -->\n")
    if not marker:
        raise LookupError(f"{page} has no place for {name}.")
    page.write_text(f"{before}{marker}\n{text.strip()}\n\n{rest[rest.index('<!-- end -->') :]}")


def processor() -> str:
    """The whole run needs PARDISO, and so Linux."""
    return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]


def headlines(outputs: str) -> str:
    lines = ["| Job | Against | Speed-up | Lowest |", "| --- | --- | --- | --- |"]
    for job, (operation, peer) in HEADLINES.items():
        row = rf"^\| {re.escape(operation)}(?:[^|]*\|){{4}} (\d+\.\d\d) \|"
        ratios = [float(ratio) for ratio in re.findall(row, outputs, re.MULTILINE)]
        lowest = f"{min(ratios):.1f}" if len(ratios) > 1 else ""
        lines.append(f"| {job} | {peer} | {statistics.geometric_mean(ratios):.1f} | {lowest} |")
    return "\n".join(lines)


def record(folder: Path) -> None:
    outputs = {path.stem: path.read_text() for path in sorted(folder.glob("bench_*.md"))}
    everything, page = "".join(outputs.values()), DOCS / "performance.md"
    if "Skipping" in everything:
        raise SystemExit("Some inputs or peers were missing, so the manual is left as it is.")
    fill(DOCS.parent / "README.md", "headlines", headlines(everything))
    fill(page, "machine", f"{processor()}, {_MACHINE.findall(everything)[0]}")
    for name, output in outputs.items():
        parts = [part.strip() for part in _MACHINE.sub("", output).split("\n\n")]
        fill(page, name, "\n\n".join(part for part in parts if "Geometric mean" not in part))
    runpy.run_path(str(DOCS / "images" / "draw_speed.py"), run_name="__main__")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
