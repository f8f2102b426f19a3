"""What a matrix's values are evidently: counts, their logarithms, or something else. A sample of rows tells."""

import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import row_sums, values_of
from umapcli.types import Matrix

SAMPLE_ROWS = 200
# Cell Ranger's name for the feature type of genes.
GENES = "Gene Expression"
# Fewer features are a panel of markers.
MIN_GENES = 100
# Without a colon, only long numbers tell a peak from any other numbered name.
PEAK_NAME = re.compile(r"\S+:\d+-\d+|[\w.]+[:_-]\d{3,}[-_]\d{3,}")
MIN_PEAK_SHARE = 0.9
# The base-2 logarithm of a count per million is below this.
MAX_LOGGED_COUNT = 20
# No logarithm of any measurement reaches this.
MAX_LOGARITHM = 50
# Most genes go unseen in most cells. Intensities and other measurements are seldom exactly zero.
MIN_ZERO_SHARE = 0.25
# The arcsinh of a cytometer's brightest events lies in this range, under any usual cofactor.
ARCSINH_MAXIMA = (2, 12)


class ValueSample:
    """Missing and infinite values are passed over."""

    def __init__(self, features: Features) -> None:
        self._matrix = features.matrix

    @property
    def has_negatives(self) -> bool:
        return bool(self._nonzero.min(initial=0) < 0)

    @property
    def is_binary(self) -> bool:
        return bool(len(self._nonzero) and (self._nonzero == 1).all())

    @property
    def is_whole_counts(self) -> bool:
        """By value, since counts are usually stored as floats."""
        return not self.has_negatives and self._fractional_share == 0

    @property
    def is_unlogged(self) -> bool:
        return not self.has_negatives and self._largest > MAX_LOGARITHM

    @property
    def has_many_zeros(self) -> bool:
        n_rows, n_columns = self._matrix.shape
        return len(self._nonzero) <= (1 - MIN_ZERO_SHARE) * min(n_rows, SAMPLE_ROWS) * n_columns

    @property
    def is_counts(self) -> bool:
        """Whole, or else estimated, corrected or per million; but without a logarithm."""
        if self.is_whole_counts:
            return True
        is_mostly_whole = not self.has_negatives and not self._is_mostly_fractional
        return self.has_many_zeros and (self.is_unlogged or is_mostly_whole)

    @property
    def is_logged(self) -> bool:
        return not self.has_negatives and self._is_mostly_fractional and self._largest <= MAX_LOGGED_COUNT

    @property
    def is_arcsinh(self) -> bool:
        """Its noise dips below zero, but much less far than its signal rises. Centred data is not like that."""
        low, high = ARCSINH_MAXIMA
        is_lopsided = self._nonzero.min(initial=0) >= -self._largest / 2
        return bool(self._is_mostly_fractional and low <= self._largest <= high and is_lopsided)

    @property
    def _is_mostly_fractional(self) -> bool:
        return self._fractional_share > 1 / 2

    @cached_property
    def _fractional_share(self) -> float:
        """Ones tell nothing: the commonest count is 1, and so is its logarithm, log2(1 + 1)."""
        values = self._nonzero[self._nonzero != 1]
        return np.count_nonzero(values != np.rint(values)) / max(len(values), 1)

    @cached_property
    def _largest(self) -> float:
        return float(self._nonzero.max(initial=0))

    @cached_property
    def _nonzero(self) -> NDArray[np.float32]:
        values = values_of(self._matrix[evenly_spaced(self._matrix.shape[0], SAMPLE_ROWS)])
        with np.errstate(over="ignore"):
            values = values[values != 0].astype(np.float32)
        return values[np.isfinite(values)]


def row_totals(matrix: Matrix) -> NDArray[np.float64]:
    if isinstance(matrix, np.ndarray):
        return storage.map_rows(lambda block: block.sum(axis=1, dtype=np.float64), matrix)
    return row_sums(matrix).values


def are_peaks(names: list[str] | None) -> bool:
    """Whether the columns are named like chr1:1000-1500."""
    if not names:
        return False
    is_peak = [PEAK_NAME.fullmatch(names[place]) is not None for place in evenly_spaced(len(names), SAMPLE_ROWS)]
    return sum(is_peak) > MIN_PEAK_SHARE * len(is_peak)
