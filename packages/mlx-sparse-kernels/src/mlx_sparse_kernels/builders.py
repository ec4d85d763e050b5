"""Builders of patterns from patterns, with the plans that carry the values along.

They run at once, on the CPU's threads, and refuse traced structure.
"""

from ._structure.conversion import as_coo, sort_entries, spread_rows, with_index_dtype
from ._structure.pattern import same_entries
from ._structure.pattern_algebra import align, stack
from ._structure.plan import Plan
from ._structure.selection import (
    filter_diagonals,
    filter_entries,
    find_entries,
    largest_entries,
    select,
)

__all__ = [
    "Plan",
    "align",
    "as_coo",
    "filter_diagonals",
    "filter_entries",
    "find_entries",
    "largest_entries",
    "same_entries",
    "select",
    "sort_entries",
    "spread_rows",
    "stack",
    "with_index_dtype",
]
