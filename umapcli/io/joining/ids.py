"""Comparing two columns of ids, whatever their types. 7, "7" and 7.0 are one id; "007" is another."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io.coordinates import formulas
from umapcli.types import Column

MISSING = -1
# Up to 18 digits, which always fit in 64 bits.
WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$"
DATE = r"\d{4}-\d\d-\d\d"
# What a writer may add to a date or a time: midnight, or a fraction of a second that is zero.
NEEDLESS_TIME = r"[ T]00:00:00(\.0+)?$|\.0+$"


def find(wanted: Column, offered: Column) -> NDArray[np.int64]:
    """Where each wanted id is among those offered, or MISSING. Ids that repeat are found at their first place."""
    if wanted.equals(offered):
        return np.arange(len(wanted))
    ours = _as_keys(wanted)
    theirs = _as_keys(offered)
    if ours.type != theirs.type:
        ours = arrow.as_text(ours)
        theirs = arrow.as_text(theirs)
    if ours.equals(theirs):
        return np.arange(len(wanted))
    places = _index_in(ours, theirs)
    if arrow.is_text(ours.type) and (places == MISSING).any():
        places = np.where(places == MISSING, _index_in(_plainly_spelled(ours), _plainly_spelled(theirs)), places)
    return places


def has_repeats(column: Column) -> bool:
    keys = _as_keys(column)
    if pa.types.is_integer(keys.type):  # sorting them takes a fraction of the time and memory of hashing
        return not np.diff(np.sort(arrow.to_numpy(keys))).all()
    import pyarrow.compute as pc

    return pc.count_distinct(keys, mode="all").as_py() < len(keys)


def are_repeated(column: Column, rows: NDArray[np.int64]) -> bool:
    """Whether the id of one of these rows belongs to another row too."""
    keys = _as_keys(column)
    first_places = _index_in(keys, keys)
    sizes = np.bincount(first_places - MISSING)
    return bool((sizes[first_places[rows] - MISSING] > 1).any())


def could_name_rows(column: Column) -> bool:
    """Text without repeats, which two files can hardly share by chance."""
    is_text = arrow.is_text(column.type) or arrow.is_bytes(column.type)
    return is_text and not has_repeats(column) and arrow.as_numbers(column) is None


def count_the_rows(column: Column) -> bool:
    """In order, from 0 or from 1."""
    numbers = whole_numbers(column)
    return numbers is not None and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def are_fractions(column: Column) -> bool:
    return whole_numbers(column) is None and arrow.as_numbers(column) is not None


def whole_numbers(column: Column) -> NDArray[np.int64] | None:
    """None unless every value is one."""
    if column.null_count or len(column) == 0:
        return None
    if arrow.is_text(column.type):
        return _whole_numbers_in_text(arrow.as_text(column))
    column = arrow.decoded(column)
    if not arrow.is_number(column.type) or pa.types.is_boolean(column.type):
        return None
    values = arrow.to_numpy(column)
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        fits = (values == np.rint(values)) & (np.abs(values) <= arrow.MAX_EXACT_FLOAT)
    else:
        fits = values <= np.iinfo(np.int64).max
    return values.astype(np.int64) if fits.all() else None


def _whole_numbers_in_text(texts: Column) -> NDArray[np.int64] | None:
    if not re.match(WHOLE_NUMBER, texts[0].as_py()):
        return None
    import pyarrow.compute as pc

    if not pc.all(pc.match_substring_regex(texts, WHOLE_NUMBER)).as_py():
        return None
    return arrow.to_numpy(_plainly_spelled(texts).cast(pa.int64()))


def _as_keys(column: Column) -> Column:
    """As int64 or as text. Text keeps its spelling."""
    numbers = None if arrow.is_text(column.type) else whole_numbers(column)
    return arrow.as_text(column) if numbers is None else arrow.from_numpy(numbers)


def _plainly_spelled(texts: Column) -> Column:
    """Without what saving a file adds: the ' before a formula, and zeros after a whole number or a date."""
    import pyarrow.compute as pc

    if re.match(DATE, texts[0].as_py() or ""):
        texts = pc.replace_substring_regex(texts, NEEDLESS_TIME, "")
    return pc.replace_substring_regex(formulas.restore(texts), WHOLE_NUMBER, r"\1")


def _index_in(wanted: Column, offered: Column) -> NDArray[np.int64]:
    import pyarrow.compute as pc

    places = pc.index_in(wanted, offered.combine_chunks(), skip_nulls=True)
    return np.nan_to_num(arrow.to_numpy(places), nan=MISSING).astype(np.int64)
