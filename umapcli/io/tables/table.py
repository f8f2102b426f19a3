"""What every kind of table offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.errors import InputError
from umapcli.io.tables import numerals
from umapcli.types import Column

# The first rows only raise suspicions, which are then tested on all rows. A wide table gives fewer.
MAX_HEAD_ROWS = 256
MIN_HEAD_ROWS = 24
HEAD_VALUES = 1 << 15
SHOWN_LENGTH = 40


def head_rows_for(n_columns: int) -> int:
    return min(MAX_HEAD_ROWS, max(MIN_HEAD_ROWS, HEAD_VALUES // max(n_columns, 1)))


def check_distinct(names: list[str], place: Path | str) -> None:
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(f"{place}: several columns are called {repeated!r}. Give each its own name.")


def shortened(text: str) -> str:
    """For a message."""
    return text if len(text) <= SHOWN_LENGTH else text[:SHOWN_LENGTH] + "..."


def are_whole(values: NDArray) -> NDArray[np.bool_]:
    """For each column, whether it has no fractions. Missing values do not count."""
    return ~(np.floor(values) < values).any(axis=0)


class Head:
    """The first rows of the numeric columns and of the text columns."""

    def __init__(
        self, numeric_names: list[str], values: NDArray[np.float64], texts: dict[str, list[str]], floats: set[str]
    ) -> None:
        self.values = np.where(np.isinf(values), np.nan, values)  # (rows, numeric columns); NaN where missing
        self.numbers = dict(zip(numeric_names, self.values.T, strict=True))
        self.texts = texts  # "" for a null
        self.floats = floats  # the columns that have a float type, or in text a decimal mark, even as in 1.0

    def present_texts(self, name: str) -> list[str]:
        """Without marks of missing values."""
        return [text for text in self.texts[name] if not numerals.is_missing(text)]

    def names_where(self, mask: NDArray[np.bool_]) -> list[str]:
        """`mask` has a value for each numeric column."""
        return [name for name, is_meant in zip(self.numbers, mask.tolist(), strict=True) if is_meant]

    @cached_property
    def fractional(self) -> frozenset[str]:
        return frozenset(self.names_where(~are_whole(self.values)))


class Misfit(NamedTuple):
    """A value that is no number, in a column of numbers."""

    row: int
    text: str


class Table(ABC):
    """Named columns, read when they are asked for."""

    names: list[str]
    # The columns that the file itself declares to be its index.
    index_names: list[str]
    # Those that describe a whole shard, such as the keys of folders named KEY=VALUE.
    key_names: frozenset[str] = frozenset()
    # Whether the file says which columns are numbers, or leaves that to their values.
    declares_types = True
    # What was decided in opening it.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def head(self) -> Head: ...

    @abstractmethod
    def type_of(self, name: str) -> pa.DataType: ...

    @abstractmethod
    def column(self, name: str) -> Column:
        """With its values as they were typed."""

    @abstractmethod
    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column of numbers, or of text that spells them. NaN stands for anything else."""

    @abstractmethod
    def sample_texts(self, name: str) -> list[str]:
        """Some values of a text column that are not missing, from past the first rows if those could mislead."""

    @abstractmethod
    def fill(self, matrix: NDArray, names: list[str]) -> None:
        """Write the numbers of those columns into the columns of the matrix."""

    @abstractmethod
    def each_chunk(self, function: Callable[[pa.Array, int], None], name: str, size: int) -> None:
        """Call on all threads with about `size` rows of a column as it is stored, and the first one's number."""

    def first_rows(self, names: list[str], count: int) -> Table | None:
        """At most so many, of those columns. None for a table that has to be read whole in any case."""
        return None

    def sample_lengths(self, name: str) -> list[int]:
        """Those of the first vectors in a column whose type holds vectors."""
        return []

    def read_ahead(self, numeric: Sequence[str] = (), as_typed: Sequence[str] = ()) -> None:
        """Announce the columns that will be asked for, which spares a text file a pass for each."""
        return

    def misfit(self, name: str) -> Misfit | None:
        """The first value that `numbers` could not read."""
        return None

    def describe_row(self, row: int) -> str:
        return f"row {row}"
