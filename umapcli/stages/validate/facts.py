"""What the reader knows that the values do not show, and the doubts that bear on other doubts."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.typing import NDArray

from umapcli.types import Column


class ReadingFacts(NamedTuple):
    holds_distances: bool = False  # infinity then means that two rows are not neighbours
    wanted_rows: NDArray | None = None  # those that meet --where
    faults: dict[int, str] | None = None  # why a row holds NaN, by its number in the input
    read_leading_column: Callable[[], tuple[str, Column]] | None = None  # of a wide table, if it is not embedded


class ColumnDoubt(str):
    """A doubt whether some columns of a table are features. It lapses if the table is transposed."""


class HalfFilledDoubt(str):
    """A doubt about a matrix with an empty triangle. Its gaps are no fault of any row."""
