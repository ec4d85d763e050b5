"""What readers and writers of files share: atomic writes, text decoding and size checks."""

from ._files import (
    FilePath,
    check_npy_size,
    import_extra,
    naming,
    parse_rows,
    replacing,
    text_lines,
)

__all__ = [
    "FilePath",
    "check_npy_size",
    "import_extra",
    "naming",
    "parse_rows",
    "replacing",
    "text_lines",
]
