"""Whole numbers that may class the rows, or name groups of them, rather than measure them."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from umapcli.io.tables import whole_numbers
from umapcli.io.tables.table import Head, Table, are_whole
from umapcli.io.tables.whole_numbers import MAX_EXCEPTIONS

# A code has a few values, or more that count from 0 or 1, and repeats them.
MAX_FEW_CODES = 12
MAX_COUNTED_CODES = 100
MIN_REPEATS = 4
MIN_FAMILY_SIZE = 3
# A column is outsized if it is this many times as large as the rest.
OUTSIZED_FACTOR = 100
# Scattered values typically lie more than this many of their smallest steps apart.
MIN_SCATTERED_GAP = 20
# More columns of counts than this are not standardised, so an outsized one would decide the picture.
MAX_STANDARDISED_COUNTS = 50


def find(table: Table, features: list[str]) -> list[str]:
    """Those that may be codes, or ids with repeats, because they are so unlike the other features."""
    features = [name for name in features if name in table.head().numbers]
    family = _largest_family(features)
    return list(dict.fromkeys(_codes_among_fractions(table, features, family) + _outsized_ids(table, features, family)))


def _codes_among_fractions(table: Table, features: list[str], family: set[str]) -> list[str]:
    head = table.head()
    whole = [name for name in features if name not in head.fractional]
    if family and family <= head.fractional:
        return [name for name in whole if _is_code(table.numbers(name))]
    if len(whole) == len(features) or len(whole) > MAX_EXCEPTIONS:
        return []
    codes = [name for name in whole if _is_code(table.numbers(name))]
    # Beside a whole number that is plainly a measurement, others are taken for measurements too.
    if any(_are_whole_and_vary(table.numbers(name)) for name in whole if name not in codes):
        return []
    return [name for name in codes if name not in head.floats]


def _outsized_ids(table: Table, features: list[str], family: set[str]) -> list[str]:
    """Among other named columns, a large one is a measurement in another unit, and will be standardised."""
    head = table.head()
    is_whole_family = bool(family) and not family & head.fractional

    def may_be_ids(name: str) -> bool:
        values = table.numbers(name)
        if name in family:  # which, without a header, includes the ids
            return name == whole_numbers.first_name(table) or not is_whole_family
        if is_whole_family:
            return len(features) > MAX_STANDARDISED_COUNTS or not whole_numbers.is_heaped(values)
        return whole_numbers.look_issued(values) or _are_scattered_repeats(values)

    whole = [
        name for name in _outsized(head, features) if name not in head.floats and whole_numbers.is_whole(table, name)
    ]
    return list(filter(may_be_ids, whole))


def _are_scattered_repeats(values: NDArray) -> bool:
    """Like the ids of subjects with several rows each. A measurement repeats only if it is narrow or rounded."""
    distinct = np.unique(values[np.isfinite(values)])
    if not 1 < len(distinct) <= len(values) / 2:
        return False
    gaps = np.diff(distinct)
    return bool(np.median(gaps) > MIN_SCATTERED_GAP * np.gcd.reduce(gaps.astype(np.int64)))


def _is_code(values: NDArray) -> bool:
    distinct = np.unique(values[np.isfinite(values)])
    if not are_whole(distinct) or not 1 < len(distinct) <= max(2, len(values) // MIN_REPEATS):
        return False
    is_counted = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return len(distinct) <= (MAX_COUNTED_CODES if is_counted else MAX_FEW_CODES)


def _are_whole_and_vary(values: NDArray) -> bool:
    return bool(are_whole(values)) and len(np.unique(values)) > 1


def _largest_family(names: list[str]) -> set[str]:
    """The names that differ only in their digits, if most do."""
    stems = [re.sub(r"\d+", "0", name) for name in names]
    for stem, count in Counter(stems).most_common(1):
        if count >= MIN_FAMILY_SIZE and 2 * count > len(names):
            return {name for name, own in zip(names, stems, strict=True) if own == stem}
    return set()


def _outsized(head: Head, names: list[str]) -> list[str]:
    """The few columns whose first values are far larger than those of all the rest."""
    largest = dict(zip(head.numbers, np.nan_to_num(np.abs(head.values)).max(axis=0, initial=0).tolist(), strict=True))
    ranked = sorted(names, key=largest.__getitem__, reverse=True)[: MAX_EXCEPTIONS + 1]
    for count in range(len(ranked) - 1, 0, -1):
        if largest[ranked[count - 1]] > OUTSIZED_FACTOR * largest[ranked[count]] > 0:
            return ranked[:count]
    return []
