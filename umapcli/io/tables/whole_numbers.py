"""Telling whole numbers that name or number the rows from those that measure them."""

import re
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.arrow import MAX_EXACT_FLOAT
from umapcli.io.tables.table import Head, Table, are_whole

INDEX_NAME = re.compile(
    r"|#|unnamed: [\d.]+|__index_level_\d+__|index|idx|level_0|row[ _.]?(names?|number|num|no|nr)?", re.I
)
ID_NAME = re.compile(r"(?i:(.*[ _.#-])?(id|uuid|barcode)|event[ _]?(number|num|no))|.*[a-z]I[dD]|#?[FI]ID")
LABEL_NAME = re.compile(
    r"(.*[ _.-])?(labels?|class(es)?|targets?|clusters?|category|cell[ _.]?type|leiden|louvain)([ _.-]\d[\d.]*)?", re.I
)
# What PLINK writes between a sample's ids and its genotypes.
PEDIGREE_NAMES = ("PAT", "MAT", "SEX", "PHENOTYPE")

# Columns of a kind are exceptions among the features only while there are at most this many.
MAX_EXCEPTIONS = 3
# With fewer rows, being all different says nothing of a column.
MIN_ROWS_FOR_IDS = 20
MIN_ROWS_FOR_COUNTING = 3
# A column in which this share of the values differ is as varied as ids are.
VARIED_SHARE = 0.8
# A measurement has about one tie for every two pairs of adjacent values, so with this many it would hardly have none.
MIN_ADJACENT_PAIRS = 16
# A count that starts again now and then goes up by one in this share of the rows.
RESTARTING_SHARE = 0.98
# Ids are issued with this many digits each, or are drawn evenly from a range of that many.
MIN_ISSUED_DIGITS = 7
MIN_DRAWN_DIGITS = 4
MIN_ROWS_FOR_EVENNESS = 100
# Kolmogorov's statistic at the level of 1%.
EVENNESS_LIMIT = 1.63
# The middle half of a measurement's values lies within this share of their range. That of ids fills half of it.
MAX_PEAK_WIDTH = 1 / 3


class _Verdict(Enum):
    ID = "id"
    DOUBTFUL = "doubtful"
    MEASUREMENT = "measurement"


class Identifiers(NamedTuple):
    evident: list[str]
    doubtful: list[str]


def excluded_by_name(table: Table) -> set[str]:
    """The columns that are no features if they hold only whole numbers, as they do in the first rows."""
    fractional = table.head().fractional
    pedigree = PEDIGREE_NAMES if "IID" in table.names else ()
    rules = (INDEX_NAME, ID_NAME, LABEL_NAME)
    names = (name for name in table.names if name not in fractional)
    return {name for name in names if name in pedigree or any(rule.fullmatch(name) for rule in rules)}


def is_whole(table: Table, name: str) -> bool:
    return name not in table.head().fractional and bool(are_whole(table.numbers(name)))


def suspected_ids(table: Table, names: list[str]) -> list[str]:
    """Those of the numeric columns whose first rows look like ids or a running number."""
    head = table.head()
    if len(head.values) < MIN_ROWS_FOR_COUNTING:
        return []
    counting = head.names_where((np.diff(head.values, axis=0) == 1).all(axis=0))
    distinct = [name for name in _varied(head, names) if len(np.unique(head.numbers[name])) == len(head.values)]
    if len(distinct) > MAX_EXCEPTIONS:
        distinct = [name for name in distinct if name == first_name(table) and not _are_most_varied(head, names)]
    suspects = {*counting, *distinct, *_too_long(head)} - head.fractional
    return [name for name in names if name in suspects]


def find_ids(table: Table, names: list[str]) -> Identifiers:
    """Those of the numeric columns whose values, on all rows, are ids or a running number."""
    suspects = suspected_ids(table, names)
    table.read_ahead(as_typed=suspects)
    head = table.head()
    too_long = _too_long(head)
    evident = [name for name in suspects if name in too_long or _is_running(table, name)]
    # Twins, such as the ids of a person and of a family of one, count once.
    rivals = {head.numbers[name].tobytes() for name in _varied(head, names) if name not in evident}
    is_typical = _are_most_varied(head, names)
    first = head.numbers.get(first_name(table) or "", np.empty(0))
    verdicts = dict.fromkeys(evident, _Verdict.ID)
    for name in set(suspects).difference(evident):
        is_first = np.array_equal(head.numbers[name], first)
        verdicts[name] = _judge(table.numbers(name), is_first, is_alone=len(rivals) == 1, is_typical=is_typical)
    return Identifiers(
        evident=[name for name in suspects if verdicts[name] is _Verdict.ID],
        doubtful=[name for name in suspects if verdicts[name] is _Verdict.DOUBTFUL],
    )


def _too_long(head: Head) -> set[str]:
    """Nothing is counted so high."""
    return set(head.names_where((head.values >= MAX_EXACT_FLOAT).mean(axis=0) > 1 / 2)) - head.floats


def _are_most_varied(head: Head, names: list[str]) -> bool:
    """As in a table of large counts."""
    n_varied = len(_varied(head, names))
    return n_varied > 1 and 2 * n_varied > len(names)


def _varied(head: Head, names: list[str]) -> list[str]:
    if len(head.values) < MIN_ROWS_FOR_IDS:
        return []
    n_distinct = 1 + (np.diff(np.sort(head.values, axis=0), axis=0) > 0).sum(axis=0)
    varied = set(head.names_where(n_distinct >= VARIED_SHARE * len(head.values))) - head.fractional
    return [name for name in names if name in varied]


def first_name(table: Table) -> str | None:
    """The first column after an unnamed one that only counts the rows."""
    return next((name for name in table.names if name or name not in table.head().numbers), None)


def _is_running(table: Table, name: str) -> bool:
    if table.misfit(name):  # such as 290b among the later ones
        return bool((np.diff(table.head().numbers[name]) == 1).all())
    values = table.numbers(name)
    steps = np.diff(values)
    is_even = bool(are_whole(values) and (steps == steps[0]).all())
    return is_even and (steps[0] == 1 or (steps[0] != 0 and len(values) >= MIN_ROWS_FOR_IDS))


def _judge(values: NDArray, is_first: bool, is_alone: bool, is_typical: bool) -> _Verdict:
    """`is_alone` if no other column of whole numbers is as varied, and `is_typical` if most columns are."""
    if not are_whole(values):
        return _Verdict.MEASUREMENT
    gaps = np.diff(np.sort(values))
    if not (gaps > 0).all():
        return _Verdict.DOUBTFUL if (np.diff(values) == 1).mean() >= RESTARTING_SHARE else _Verdict.MEASUREMENT
    if (gaps == 1).sum() >= MIN_ADJACENT_PAIRS:
        return _Verdict.ID
    if is_typical:
        return _Verdict.MEASUREMENT
    is_even = _is_spread_evenly(values)
    is_drawn = is_even and len(values) >= MIN_ROWS_FOR_EVENNESS and _n_digits(values.max()) >= MIN_DRAWN_DIGITS
    if is_drawn or look_issued(values):
        return _Verdict.ID if is_alone or is_first else _Verdict.DOUBTFUL
    if not is_first:
        return _Verdict.MEASUREMENT
    is_ascending = (np.diff(values) > 0).all()
    return _Verdict.ID if is_alone and (is_even or is_ascending) else _Verdict.DOUBTFUL


def _n_digits(value: float) -> int:
    return len(f"{value:.0f}") if value > 0 else 0


def look_issued(values: NDArray) -> bool:
    """Like account or patient numbers, which are long and equally long."""
    return _n_digits(values.min()) == _n_digits(values.max()) >= MIN_ISSUED_DIGITS and not is_heaped(values)


def is_heaped(values: NDArray) -> bool:
    """Around a typical value, as measurements are."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return len(values) >= MIN_ROWS_FOR_EVENNESS and upper - lower < MAX_PEAK_WIDTH * np.ptp(values)


def _is_spread_evenly(values: NDArray) -> bool:
    if values.min() < 0 or is_heaped(values):
        return False
    shares = (np.sort(values) - values.min()) / np.ptp(values)
    return bool(np.abs(shares - np.linspace(0, 1, len(values))).max() < EVENNESS_LIMIT / np.sqrt(len(values)))
