"""Kernel families: the few inner loops that all built-in metrics reduce to.

A row is a run of 32-bit words held as float32: each is a value or 32 bits. A family folds the
words of two rows into two running sums, and turns the sums into a score that rises with distance. The score may
also use two facts about each row alone, such as its count of set bits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.elementary import LN2, MAX_EXPONENT, WIDTH, exp2, log2, rough_exp2, rough_log2
from umapcli.numerics.jit import helper
from umapcli.numerics.jit.lanes import (
    Lanes,
    as_float,
    as_int,
    greatest,
    largest,
    least,
    popcount,
    splat,
    to_float,
    total,
    where,
)
from umapcli.types import Matrix

Sums = tuple[Lanes, Lanes]
Facts = tuple[Lanes, Lanes]

# Keeps a divisor above zero.
TINY = 1e-37
BITS_PER_WORD = 32


class Constants(NamedTuple):
    """The numbers that tell apart the metrics of one family."""

    power: float = 2
    n_features: float = 0
    # A set metric is (differing + neither_above * neither) / (differing + both * shared + neither_below * neither).
    shared: float = 1
    neither_below: float = 0
    neither_above: float = 0


class Contingency(NamedTuple):
    """How many bits are set in which of two rows."""

    both: Lanes
    only_ours: Lanes
    only_theirs: Lanes
    neither: Lanes


@helper
def _add_lanes(sums: Sums) -> Sums:
    return splat(total(sums[0]), WIDTH), splat(total(sums[1]), WIDTH)


@helper
def _largest_lane(sums: Sums) -> Sums:
    return splat(largest(sums[0]), WIDTH), sums[1]


@helper
def _add_counts(sums: Sums) -> Sums:
    return as_float(splat(total(as_int(sums[0])), WIDTH)), sums[1]


@helper
def _first_sum(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Lanes:
    return sums[0]


@helper
def _ratio(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Lanes:
    return sums[0] / greatest(sums[1], TINY)


@helper
def _about_the_mean(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Lanes:
    return sums[0] - sums[1] * sums[1] / constants.n_features


@helper
def _contingency(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Contingency:
    both = to_float(as_int(sums[0]))
    only_theirs = theirs[0] - both
    neither = constants.n_features - ours[0] - only_theirs
    return Contingency(both=both, only_ours=ours[0] - both, only_theirs=only_theirs, neither=neither)


@helper
def _set_distance(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Lanes:
    bits = _contingency(sums, ours, theirs, constants)
    differing = bits.only_ours + bits.only_theirs
    below = differing + constants.shared * bits.both + constants.neither_below * bits.neither
    return (differing + constants.neither_above * bits.neither) / greatest(below, TINY)


@helper
def _yule_distance(sums: Sums, ours: Facts, theirs: Facts, constants: Constants) -> Lanes:
    bits = _contingency(sums, ours, theirs, constants)
    discordant = bits.only_ours * bits.only_theirs
    return 2 * discordant / greatest(bits.both * bits.neither + discordant, TINY)


@helper
def _squares(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + (x - y) * (x - y), sums[1]


@helper
def _squares_and_offsets(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + (x - y) * (x - y), sums[1] + (x - y)


@helper
def _absolutes(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + abs(x - y), sums[1]


@helper
def _maximum(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return greatest(sums[0], abs(x - y)), sums[1]


@helper
def _powers(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + where(x != y, exp2(log2(abs(x - y)) * constants.power), 0), sums[1]


@helper
def rough_powers(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    """Within a twentieth of a percent, times the power."""
    exponent = least(greatest(rough_log2(abs(x - y)) * constants.power, -MAX_EXPONENT), MAX_EXPONENT)
    return sums[0] + where(x != y, rough_exp2(exponent), 0), sums[1]


@helper
def _canberra(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + abs(x - y) / greatest(abs(x) + abs(y), TINY), sums[1]


@helper
def _bray_curtis(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + abs(x - y), sums[1] + abs(x + y)


@helper
def _jensen_shannon(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    per_mean = 2 / greatest(x + y, TINY)
    return sums[0] + (x * log2(x * per_mean) + y * log2(y * per_mean)) * (LN2 / 2), sums[1]


@helper
def rough_jensen_shannon(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    """Within 2.5%, without logarithms. It is exact where x and y are close, and where one is zero."""
    ratio = (x - y) / greatest(x + y, TINY)
    square = ratio * ratio
    return sums[0] + (x - y) * ratio * (1 / 4 + (LN2 / 2 - 1 / 4) * (square * square)), sums[1]


@helper
def _mismatches(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return sums[0] + where(x != y, 1, 0), sums[1]


@helper
def _shared_bits(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    return as_float(as_int(sums[0]) + popcount(as_int(x) & as_int(y))), sums[1]


class Family(NamedTuple):
    step: Callable[..., Sums]  # folds one word of each row into the sums
    score: Callable[..., Lanes] = _first_sum  # of the sums, and of two facts about each row
    merge: Callable[..., Sums] = _add_lanes  # joins sums that were kept lane by lane along one pair of rows


SQUARES = Family(_squares)
CENTRED_SQUARES = Family(_squares_and_offsets, score=_about_the_mean)  # for sparse rows, which centring would fill
ABSOLUTES = Family(_absolutes)
MAXIMUM = Family(_maximum, merge=_largest_lane)
POWERS = Family(_powers)
CANBERRA = Family(_canberra)
BRAY_CURTIS = Family(_bray_curtis, score=_ratio)
JENSEN_SHANNON = Family(_jensen_shannon)
MISMATCHES = Family(_mismatches)
SETS = Family(_shared_bits, score=_set_distance, merge=_add_counts)
YULE = Family(_shared_bits, score=_yule_distance, merge=_add_counts)

BIT_FAMILIES = (SETS, YULE)
FAMILIES = (SQUARES, ABSOLUTES, MAXIMUM, POWERS, CANBERRA, BRAY_CURTIS, JENSEN_SHANNON, MISMATCHES, *BIT_FAMILIES)
SPARSE_FAMILIES = (*FAMILIES, CENTRED_SQUARES)


class Points(NamedTuple):
    """Rows as a family reads them."""

    rows: Matrix  # (n, words) float32; sparse only for wide and mostly empty data
    family: Family = SQUARES
    constants: Constants = Constants()
    function: Callable[..., float] | None = None  # a user's compiled distance, which overrides the family

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.rows, np.ndarray)

    @property
    def is_packed(self) -> bool:
        """Whether each word holds 32 features."""
        return self.family in BIT_FAMILIES and not self.is_sparse

    @property
    def words_per_row(self) -> int:
        return max(1, self.rows.size // max(self.rows.shape[0], 1))
