"""What the reader knows that the values do not show."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.typing import NDArray

from umapcli.types import Column


class ReadingFacts(NamedTuple):
    holds_distances: bool = False  # infinity then means that two rows are not neighbours
    wanted_rows: NDArray | None = None  # those that meet --where
    faults: dict[int, str] | None = None  # why a row holds NaN, by its number in the input
    read_leading_column: Callable[[], tuple[str, Column]] | None = None  # of a wide table, if it is not embedded
