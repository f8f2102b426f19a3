"""Each query's best candidates so far, as sorted 64-bit keys.

A key is a score's bits above a row number that is scrambled by the query's salt. Keys are therefore distinct, the
best few do not depend on the order in which they were offered, and ties do not all go to the first rows. Any thread
may offer to any list: it claims the list, inserts, and releases it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.jit import I32, F32x2, I32x2, I64x2, helper, kernel
from umapcli.numerics.jit.lanes import (
    Lanes,
    as_double,
    as_int,
    as_long,
    bitmask,
    element,
    greatest,
    least,
    load,
    observe,
    publish,
    shifted,
    splat,
    store,
    swap_if,
)

KEY_LANES = 8
# Floats that are not negative sort as their bits do. These bits lie above those of infinity.
NO_BOUND = 0x7FC00000  # the bound of a list that is not full
CLAIMED = 0x7FFFFFFE  # the bound while a thread changes the list, which so turns no candidate away
HIDDEN = 0x7FFFFFFF  # a score that passes no bound
# Keys are compared as float64, which AVX2 does in one instruction. This keeps them all normal numbers.
KEY_OFFSET = 1 << 20
NO_ROW = 0xFFFFFFFF
EMPTY = (NO_BOUND + KEY_OFFSET) << 32 | NO_ROW
# Multiplying by an odd number spreads row numbers evenly over 31 bits, and can be undone.
ROW_MASK = 2**31 - 1
SCRAMBLE = 0x4F1BBCDD
UNSCRAMBLE = pow(SCRAMBLE, -1, 2**31)
# Bounds are read this many at a time, so the array has room after the last.
BOUND_LANES = 64


class Shortlist(NamedTuple):
    keys: I64x2  # (queries, length rounded up to whole lanes), ascending
    bounds: I32  # (queries + BOUND_LANES,): the bits of the score that a candidate must not exceed
    salts: I32  # (queries,), not negative
    length: int

    @classmethod
    def empty(cls, salts: NDArray[np.int32], length: int) -> Shortlist:
        keys = storage.allocate((len(salts), whole_lanes(length)), np.int64)
        storage.each_row_block(lambda rows: keys[rows].fill(EMPTY), keys)
        return cls(keys, np.full(len(salts) + BOUND_LANES, NO_BOUND, np.int32), salts, length)

    @classmethod
    def within(cls, salts: NDArray[np.int32], length: int, limits: NDArray[np.float32]) -> Shortlist:
        """Empty lists that take no score above their limits."""
        shortlist = cls.empty(salts, length)
        shortlist.bounds[: len(salts)] = limits.view(np.int32)
        shortlist.keys[:] = (limits.view(np.int32)[:, None].astype(np.int64) + KEY_OFFSET) << 32 | NO_ROW
        return shortlist

    def filled(self) -> NDArray[np.int32]:
        """The queries that have any candidate."""
        return np.flatnonzero(self.keys[:, 0] != EMPTY).astype(np.int32)

    def rows(self, queries: slice | NDArray = slice(None)) -> NDArray[np.int32]:
        """(queries, length), nearest first; -1 where there were too few."""
        scrambled = self.keys[queries, : self.length].astype(np.int32)
        rows = (scrambled ^ self.salts[queries, None]) * np.int32(UNSCRAMBLE) & ROW_MASK
        return np.where(scrambled < 0, scrambled, rows)

    def scores(self, queries: slice | NDArray = slice(None)) -> NDArray[np.float32]:
        """Of `rows`; infinite where there were too few."""
        bits = (self.keys[queries, : self.length] >> 32).astype(np.int32) - np.int32(KEY_OFFSET)
        return np.fmin(bits.view(np.float32), np.float32(np.inf))  # an empty key reads as NaN


def whole_lanes(length: int) -> int:
    return math.ceil(length / KEY_LANES) * KEY_LANES


@helper
def row_at(shortlist: Shortlist, query: int, place: int) -> int:
    """-1 for an empty place."""
    key = element(shortlist.keys, query * shortlist.keys.shape[1] + place)
    return -1 if key & NO_ROW == NO_ROW else (key ^ element(shortlist.salts, query)) * UNSCRAMBLE & ROW_MASK


@helper
def bits_at(shortlist: Shortlist, query: int, place: int) -> int:
    """Of the score."""
    return (element(shortlist.keys, query * shortlist.keys.shape[1] + place) >> 32) - KEY_OFFSET


@helper
def claim(shortlist: Shortlist, query: int) -> None:
    while True:
        bound = observe(shortlist.bounds, query)
        if bound != CLAIMED and swap_if(shortlist.bounds, query, bound, CLAIMED):
            return


@helper
def release(shortlist: Shortlist, query: int) -> None:
    publish(shortlist.bounds, query, bits_at(shortlist, query, shortlist.length - 1))


@helper
def _key(shortlist: Shortlist, query: int, row: int, bits: int) -> Lanes:
    scrambled = (row * SCRAMBLE & ROW_MASK) ^ element(shortlist.salts, query)
    return as_double(splat((np.int64(bits) + KEY_OFFSET) << 32 | scrambled, KEY_LANES))


@helper
def holds(shortlist: Shortlist, query: int, row: int, bits: int) -> bool:
    key = _key(shortlist, query, row, bits)
    width = shortlist.keys.shape[1]
    matches = 0
    for at in range(query * width, (query + 1) * width, KEY_LANES):
        matches |= bitmask(as_double(load(shortlist.keys, at, KEY_LANES)) == key)
    return matches != 0


@helper
def insert(shortlist: Shortlist, query: int, row: int, bits: int) -> None:
    """Without a branch: each place takes the median of its key, its predecessor's and the new one."""
    key = _key(shortlist, query, row, bits)
    width = shortlist.keys.shape[1]
    before = as_double(splat(np.int64(0), KEY_LANES))
    for at in range(query * width, (query + 1) * width, KEY_LANES):
        current = as_double(load(shortlist.keys, at, KEY_LANES))
        store(shortlist.keys, at, as_long(greatest(shifted(before, current), least(key, current))))
        before = current


@helper
def offer(shortlist: Shortlist, query: int, row: int, bits: int) -> None:
    if bits <= element(shortlist.bounds, query):
        claim(shortlist, query)
        insert(shortlist, query, row, bits)
        release(shortlist, query)


@kernel
def offer_scores(shortlist: Shortlist, queries: I32, candidates: I32x2, scores: F32x2) -> None:
    """Offer queries[i] row i of `scores`. `candidates` names their rows, for each query or once for all."""
    is_short = scores.shape[1] <= 2 * shortlist.length  # then a test would only be mispredicted
    for at in range(len(queries)):
        query = queries[at]
        claim(shortlist, query)
        for place in range(scores.shape[1]):
            row = candidates[min(at, len(candidates) - 1), place]
            bits = as_int(abs(scores[at, place]))
            if row >= 0 and (is_short or bits <= bits_at(shortlist, query, shortlist.length - 1)):
                insert(shortlist, query, row, bits)
        release(shortlist, query)
