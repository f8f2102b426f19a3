"""The leading ' that keeps a spreadsheet from running text in our CSV and TSV files, and its removal."""

import re
from pathlib import Path

from umapcli.io.delimited import FORMULA
from umapcli.io.formats import suffix_of
from umapcli.types import Column

# These start like a formula, but a spreadsheet runs nothing for them.
PLAIN_NUMBER = r"^[+-]([0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?)?$"
MARK = "'"
DEFUSED_SUFFIXES = (".csv", ".tsv")


def may_be_defused(path: Path | None) -> bool:
    return path is not None and suffix_of(path) in DEFUSED_SUFFIXES


def defuse(texts: Column) -> Column:
    """The very same column if it holds no formula."""
    import pyarrow.compute as pc

    is_formula = _is_formula(texts)
    if not pc.any(is_formula).as_py():
        return texts
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, MARK), texts)


def restore(column: Column) -> Column:
    """The inverse of `defuse`, for a column of any type."""
    import pyarrow.compute as pc

    from umapcli.columns import arrow

    if not arrow.is_text(column.type):
        return column
    texts = arrow.as_text(column)
    is_marked = pc.starts_with(texts, MARK)
    if not pc.any(is_marked).as_py():
        return column
    unmarked = pc.utf8_replace_slice(texts, 0, len(MARK), "")
    return pc.if_else(pc.and_(is_marked, _is_formula(unmarked)), unmarked, texts)


def restore_name(name: str) -> str:
    unmarked = name.removeprefix(MARK)
    return unmarked if re.match(FORMULA, unmarked) and not re.match(PLAIN_NUMBER, unmarked) else name


def _is_formula(texts: Column) -> Column:
    import pyarrow.compute as pc

    return pc.and_not(pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, PLAIN_NUMBER))
