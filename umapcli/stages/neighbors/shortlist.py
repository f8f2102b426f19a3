"""Each query's best candidates so far, as sorted 64-bit keys.

A key is a score's bits above a row number that is scrambled by the query's salt. Keys are therefore distinct, the
best few do not depend on the order in which they were offered, and ties do not all go to the first rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.jit import I32, F32x2, I32x2, I64x2, helper, kernel
from umapcli.numerics.jit.lanes import as_int, element, greatest, least, load, shifted, splat, store

KEY_LANES = 8
EMPTY = np.iinfo(np.int64).max
# Multiplying by an odd number spreads row numbers evenly over 31 bits, and can be undone.
ROW_BITS = 2**31 - 1
SCRAMBLE = 0x4F1BBCDD
UNSCRAMBLE = np.int32(pow(SCRAMBLE, -1, 2**31))


class Shortlist(NamedTuple):
    keys: I64x2  # (queries, length rounded up to whole lanes), ascending
    salts: I32  # (queries,), not negative
    length: int

    @classmethod
    def empty(cls, salts: NDArray[np.int32], length: int) -> "Shortlist":
        width = math.ceil(length / KEY_LANES) * KEY_LANES
        return cls(np.full((len(salts), width), EMPTY), salts, length)

    def rows(self) -> NDArray[np.int32]:
        """(queries, length), nearest first; -1 where there were too few."""
        scrambled = self.keys[:, : self.length].astype(np.int32)
        return np.where(scrambled < 0, scrambled, (scrambled ^ self.salts[:, None]) * UNSCRAMBLE & ROW_BITS)

    def scores(self) -> NDArray[np.float32]:
        """Of `rows`; infinite where there were too few."""
        bits = (self.keys[:, : self.length] >> 32).astype(np.int32)
        return np.fmin(bits.view(np.float32), np.float32(np.inf))  # an empty key reads as NaN


@helper
def worst_bits(shortlist: Shortlist, query: int) -> int:
    """The bits of the score that a candidate must not exceed. Floats that are not negative sort as their bits do."""
    return element(shortlist.keys, query * shortlist.keys.shape[1] + shortlist.length - 1) >> 32


@helper
def offer(shortlist: Shortlist, query: int, row: int, score: float) -> None:
    """Insert without a branch: each place takes the median of its key, its predecessor's and the new one."""
    scrambled = (row * SCRAMBLE & ROW_BITS) ^ element(shortlist.salts, query)
    key = (np.int64(as_int(score)) << 32) | scrambled
    width = shortlist.keys.shape[1]
    before = splat(np.int64(0), KEY_LANES)
    for at in range(query * width, (query + 1) * width, KEY_LANES):
        current = load(shortlist.keys, at, KEY_LANES)
        store(shortlist.keys, at, least(greatest(shifted(before, current), key), current))
        before = current


@kernel
def offer_scores(shortlist: Shortlist, queries: I32, candidates: I32x2, scores: F32x2) -> None:
    """Offer queries[i] row i of `scores`. `candidates` names their rows, for each query or once for all."""
    is_short = scores.shape[1] <= 2 * shortlist.length  # then a test would only be mispredicted
    for at in range(len(queries)):
        for place in range(scores.shape[1]):
            row = candidates[min(at, len(candidates) - 1), place]
            score = abs(scores[at, place])
            if row >= 0 and (is_short or as_int(score) <= worst_bits(shortlist, queries[at])):
                offer(shortlist, queries[at], row, score)
