"""What readers and writers of files share: atomic writes, text decoding and size checks."""

from ._file_access import FilePath, check_npy_size, import_extra, naming, replacing
from ._text_files import decode_text, parse_rows, parse_table, text_blocks, text_lines

__all__ = [
    "FilePath",
    "check_npy_size",
    "decode_text",
    "import_extra",
    "naming",
    "parse_rows",
    "parse_table",
    "replacing",
    "text_blocks",
    "text_lines",
]
