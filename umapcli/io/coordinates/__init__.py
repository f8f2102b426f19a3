"""Files of coordinates. `writing` makes ours; `axes` finds a layout in any tool's file, and `reading` loads it."""

from umapcli.io.coordinates.writing import (
    SCORE_COLUMNS,
    TABLE_SUFFIXES,
    as_table,
    check_names_rows,
    check_suffix,
    check_writable,
    write,
    write_table,
)

__all__ = [
    "SCORE_COLUMNS",
    "TABLE_SUFFIXES",
    "as_table",
    "check_names_rows",
    "check_suffix",
    "check_writable",
    "write",
    "write_table",
]
