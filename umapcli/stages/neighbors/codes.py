"""Squared Euclidean distances from rows that are rounded to bytes: about six times as fast as in floats.

A row is coded as its offset from an origin nearby, in a unit of its own, and |x - y|^2 = |x|^2 + |y|^2 - 2 x.y needs
only the product of two codes. The columns are cut into chunks. The unit keeps each chunk's norm below 2^7.5, so its
product with any other fits 16 bits, however often the sum wraps around on the way.

A byte holds its value plus 64, and so reads alike as signed or unsigned, as each CPU's instruction demands. Each chunk
ends with a word that takes those 64s out of the product again.
"""

import math

import numpy as np

from umapcli.numerics.elementary import ROUNDER, WIDTH
from umapcli.numerics.jit import F32, F32x2, helper
from umapcli.numerics.jit.lanes import (
    Lanes,
    add_byte_products,
    as_float,
    as_int,
    greatest,
    largest,
    load_some,
    low_bytes,
    put,
    splat,
    sqrt,
    store,
    tallied,
    to_float,
    total,
)
from umapcli.stages.metrics.families import Constants, Facts, Sums

VALUES_PER_WORD = 4
MAX_CHUNK_COLUMNS = 256
ZERO_BYTE = 64
MAX_VALUE = 63
# The square of this fits int16. Rounding can lengthen a chunk by half the root of its columns.
MAX_CHUNK_NORM = 181
CHUNK_NORM = MAX_CHUNK_NORM - math.isqrt(MAX_CHUNK_COLUMNS) // 2
# Keeps the product of two units a normal float32.
MIN_SQUARED_NORM = 1e-30
# The standard deviation of the error in the product of two chunks. That of rounding one value is sqrt(1 / 12).
PRODUCT_NOISE = CHUNK_NORM * math.sqrt(2 / 12)


def chunk_columns(n_columns: int) -> int:
    """The columns in each chunk but the last: about even, and whole runs of lanes."""
    n_chunks = math.ceil(n_columns / MAX_CHUNK_COLUMNS)
    return math.ceil(n_columns / n_chunks / WIDTH) * WIDTH


def count_chunks(n_columns: int) -> int:
    return math.ceil(n_columns / chunk_columns(n_columns))


def typical_error(n_columns: int) -> float:
    """Of a score, in the units that `pair_unit` gives."""
    return PRODUCT_NOISE * math.sqrt(count_chunks(n_columns))


def greatest_error(n_columns: int) -> float:
    """Each row's error is at most half a unit in each column, and by Cauchy and Schwarz meets the other's norm."""
    return count_chunks(n_columns) * math.sqrt(chunk_columns(n_columns)) * MAX_CHUNK_NORM


@helper
def _offset(rows: F32x2, row: int, origins: F32x2, cell: int, column: int) -> Lanes:
    n_columns = rows.shape[1]
    values = load_some(rows, row * n_columns + column, n_columns - column, WIDTH)
    return values - load_some(origins, cell * n_columns + column, n_columns - column, WIDTH)


@helper
def encode(rows: F32x2, row: int, origins: F32x2, cell: int, chunk_words: int, out: F32, at: int) -> Facts:
    """Write a row's chunks. Its facts are the squared norm of its offset, and its unit."""
    n_columns = rows.shape[1]
    stride = max(VALUES_PER_WORD * (chunk_words - 1), 1)
    squared_norm = np.float32(0)
    longest_chunk = np.float32(MIN_SQUARED_NORM)
    peaks = splat(0.0, WIDTH)
    for start in range(0, n_columns, stride):
        squares = splat(0.0, WIDTH)
        for column in range(start, min(start + stride, n_columns), WIDTH):
            offset = _offset(rows, row, origins, cell, column)
            square = offset * offset
            squares += square
            peaks = greatest(peaks, square)
        squared_norm += total(squares)
        longest_chunk = max(longest_chunk, total(squares))

    by_norm = longest_chunk * np.float32(1 / CHUNK_NORM**2)
    by_peak = largest(peaks) * np.float32(1 / MAX_VALUE**2)
    unit = sqrt(max(by_norm, by_peak))
    scale = np.float32(1) / unit
    for start in range(0, n_columns, stride):
        stop = min(start + stride, n_columns)
        sums = as_int(splat(0.0, WIDTH))
        for column in range(start, stop, WIDTH):
            values = as_int(_offset(rows, row, origins, cell, column) * scale + (ROUNDER + ZERO_BYTE))
            store(out, at + ((column - start) >> 2), as_float(low_bytes(values)))
            sums += values  # all that they hold besides the value adds up to a multiple of 2^10, and so drops out
        n_words = (stop - start + VALUES_PER_WORD - 1) >> 2
        surplus = ZERO_BYTE * total(sums) + ZERO_BYTE**2 // 2 * VALUES_PER_WORD * n_words
        put(out, at + n_words, as_float(np.int32(surplus << 16)))
        at += chunk_words
    return squared_norm, unit


@helper
def step(sums: Sums, x: Lanes, y: Lanes, constants: Constants) -> Sums:
    """The first sum is the tally of this chunk, and the second the product of the chunks before it."""
    return as_float(add_byte_products(as_int(sums[0]), as_int(x), as_int(y))), sums[1]


@helper
def close_chunk(sums: Sums, x: Lanes, y: Lanes) -> Sums:
    product = (tallied(as_int(sums[0])) - as_int(x) - as_int(y)) >> 16
    return as_float(as_int(x) & 0), as_float(as_int(sums[1]) + product)


@helper
def pair_unit(score: Lanes, ours: Facts, theirs: Facts) -> Lanes:
    """What one unit in the product of two codes takes from their score."""
    return theirs[1] * (ours[1] + ours[1])


@helper
def lowered_score(sums: Sums, ours: Facts, theirs: Facts, n_units: float) -> Lanes:
    return theirs[0] + ours[0] - (to_float(as_int(sums[1])) + n_units) * pair_unit(0, ours, theirs)
