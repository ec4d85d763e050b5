"""Prints what whole jobs ask of the GPU, and fails if a count is beyond its limit.

Each `counts_NAME.py` here has a function `table() -> census.Table`. Arguments select names.
"""

import importlib
import sys
from pathlib import Path

import census


def report(table: census.Table) -> bool:
    """Print a table, and tell whether all its counts are within their limits."""
    print(f"{table.title:66} {'Count':>7}  Limit")
    passed = True
    for name, count, limit, at_least in table.rows:
        bound, holds = ("least", count >= limit) if at_least else ("most", count <= limit)
        print(f"{name:66} {count:7.4g}  at {bound} {limit}{'' if holds else '  FAILED'}")
        passed &= holds
    print()
    return passed


def main(names: list[str]) -> int:
    modules = [f"counts_{name}" for name in names] or sorted(
        path.stem for path in Path(__file__).parent.glob("counts_*.py")
    )
    passed = [report(importlib.import_module(module).table()) for module in modules]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
