"""How a column is drawn: as classes, or on a scale."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import categories
from umapcli.columns.categories import Categories
from umapcli.numerics.grouping import evenly_spaced
from umapcli.types import Column

# The names of whole numbers that are no classes, however few they are; and then of those that are, however many.
COUNT_NAME = re.compile(r"(?i:^n[_.]|^num[_.]|(^|[_. ])(counts?|total|size|length|age|year)([_. ]|$))|^n[A-Z]")
CLASS_NAME = re.compile(r"cluster|topic|leiden|louvain|communit|island|label|class|group|snn_res", re.IGNORECASE)
# Other whole numbers are ids if they count up from here without a gap, and each has this many rows on average.
FIRST_IDS = (-1, 0, 1)
MIN_ROWS_PER_ID = 10
MAX_CLASSES = 1000
SAMPLE_ROWS = 5000


class Colouring(NamedTuple):
    name: str
    values: Categories | NDArray[np.float64]
    missing: str = "(missing)"  # what the rows without a class are called
    has_high_on_top: bool = False  # as for a gene, whose few expressing cells would be buried


def colouring_of(name: str, column: Column, kind: str = "auto") -> Colouring:
    """`kind` is auto, categorical or continuous."""
    if kind == "auto":
        kind = _kind_of(name, column)
    return Colouring(name, categories.interpret(column, name, kind))


def is_free_text(column: Column) -> bool:
    """Whether it is no numbers, and most rows have a value of their own."""
    from umapcli.columns import arrow

    if column.type.num_fields:
        return True
    sample = column.take(arrow.from_numpy(evenly_spaced(len(column), SAMPLE_ROWS)))
    if arrow.as_numbers(sample) is not None:
        return False
    return len(arrow.as_text(sample).unique()) > min(MAX_CLASSES, max(len(sample) / 2, 2))


def _kind_of(name: str, column: Column) -> str:
    from umapcli.columns import arrow

    is_boolean = column.type == "bool"
    numbers = arrow.as_numbers(column) if arrow.is_number(column.type) and not is_boolean else None
    if numbers is None:
        return "auto"
    numbers = numbers[np.isfinite(numbers)]
    if COUNT_NAME.search(name) or len(numbers) == 0 or (numbers != np.rint(numbers)).any():
        return "continuous"
    distinct = np.unique(numbers)
    counts_up = distinct[0] in FIRST_IDS and distinct[-1] - distinct[0] + 1 == len(distinct)
    are_ids = counts_up and len(distinct) <= min(MAX_CLASSES, len(numbers) / MIN_ROWS_PER_ID)
    return "categorical" if are_ids or CLASS_NAME.search(name) else "auto"
