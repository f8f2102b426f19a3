"""How a scan compares two rows: by their family's own sums, or by quicker and rougher ones.

A rough score is lowered by its error before it meets a list's bound. If it passes, and the error is not small beside
it, the pair is measured exactly. An exact search lowers each score by the worst possible error and trusts none, so
there rough scores only rule out pairs that cannot be near.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.jit import F32, F32x2, helper
from umapcli.numerics.jit.lanes import Lanes, as_int, load_some, popcount, splat, store, total
from umapcli.stages.metrics import families
from umapcli.stages.metrics.families import FAMILIES, Facts, Family, Points, Sums
from umapcli.stages.neighbors import codes

# Narrower rows gain nothing from codes.
MIN_CODED_COLUMNS = 17
# A score from codes is trusted if it is this many times its typical error. It is lowered by this many.
TRUSTED_ERRORS = 50
DOUBTED_ERRORS = 2
# No rough sum of floats exceeds the true one by this share, up to this power.
MAX_RELATIVE_ERROR = 0.03
MAX_ROUGH_POWER = 50


class Doubt(NamedTuple):
    """Both are counted in the unit of a pair's error."""

    trusted_from: float
    lowered_by: float


class Packing(NamedTuple):
    """How a row is laid out for a scan."""

    n_words: int
    chunk_words: int


@helper
def _copy(rows: F32x2, row: int, origins: F32x2, cell: int, chunk_words: int, out: F32, at: int) -> Facts:
    """The row as it is. Its one fact is its count of set bits."""
    n_words = rows.shape[1]
    bits = as_int(splat(0.0, WIDTH))
    for word in range(0, n_words, WIDTH):
        words = load_some(rows, row * n_words + word, n_words - word, WIDTH)
        store(out, at + word, words)
        bits += popcount(as_int(words))
    return np.float32(total(bits)), np.float32(0)


@helper
def _left_open(sums: Sums, x: Lanes, y: Lanes) -> Sums:
    return sums


@helper
def _own_size(score: Lanes, ours: Facts, theirs: Facts) -> Lanes:
    return score


@helper
def _lowered_sum(sums: Sums, ours: Facts, theirs: Facts, share: float) -> Lanes:
    return sums[0] - sums[0] * share


class Comparison(NamedTuple):
    family: Family  # that gives the true score
    step: Callable[..., Sums]
    encode: Callable[..., Facts] = _copy  # writes a row's words and returns its facts
    close_chunk: Callable[..., Sums] = _left_open  # folds in the last word of a chunk of codes
    error_unit: Callable[..., Lanes] = _own_size
    lowered_score: Callable[..., Lanes] = _lowered_sum  # in the place of the family's score, if the step is rough

    @property
    def is_rough(self) -> bool:
        return self.step is not self.family.step

    def packing(self, n_columns: int) -> Packing:
        if self is not CODES:
            return Packing(n_words=n_columns, chunk_words=n_columns)
        n_words = math.ceil(n_columns / codes.VALUES_PER_WORD) + codes.count_chunks(n_columns)
        return Packing(n_words=n_words, chunk_words=codes.chunk_columns(n_columns) // codes.VALUES_PER_WORD + 1)

    def doubt(self, n_columns: int, is_exact: bool) -> Doubt:
        if is_exact:
            return Doubt(math.inf, codes.greatest_error(n_columns) if self is CODES else MAX_RELATIVE_ERROR)
        error = codes.typical_error(n_columns) if self is CODES else 0
        return Doubt(trusted_from=TRUSTED_ERRORS * error, lowered_by=DOUBTED_ERRORS * error)


PLAIN = {family: Comparison(family, family.step) for family in FAMILIES}
CODES = Comparison(families.SQUARES, codes.step, codes.encode, codes.close_chunk, codes.pair_unit, codes.lowered_score)
ROUGH = {
    families.SQUARES: CODES,
    families.POWERS: PLAIN[families.POWERS]._replace(step=families.rough_powers),
    families.JENSEN_SHANNON: PLAIN[families.JENSEN_SHANNON]._replace(step=families.rough_jensen_shannon),
}
COMPARISONS = (*ROUGH.values(), *(PLAIN[family] for family in FAMILIES if family is not families.JENSEN_SHANNON))


def comparison_for(points: Points) -> Comparison:
    """The quickest that suits the points."""
    is_narrow = points.family is families.SQUARES and points.rows.shape[1] < MIN_CODED_COLUMNS
    is_steep = points.family is families.POWERS and points.constants.power > MAX_ROUGH_POWER
    return PLAIN[points.family] if is_narrow or is_steep or points.family not in ROUGH else ROUGH[points.family]
