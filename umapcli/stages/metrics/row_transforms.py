"""What a metric does to each row alone, so that one of the few kernel families can compare them."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.rowwise import divide_rows, like, row_sums, unit_rows, values_of
from umapcli.types import Matrix

# A row whose spread is below this share of its squared length is constant but for rounding.
MIN_SPREAD_SHARE = 1e-12


def as_float32(block: Matrix) -> Matrix:
    return like(block, np.ascontiguousarray(values_of(block), np.float32))


def directions(block: Matrix) -> Matrix:
    return unit_rows(as_float32(block))


def standardised(block: Matrix) -> Matrix:
    """Centred unit rows. Sparse rows are only scaled; their family does the centring."""
    n_columns = block.shape[1]
    if not isinstance(block, np.ndarray):
        block = as_float32(block)
        sums, squares = row_sums(block)
        spread = squares - sums * sums / n_columns
        return divide_rows(block, np.sqrt(np.where(spread > MIN_SPREAD_SHARE * squares, spread, 0)))
    values = block.astype(np.result_type(block.dtype, np.float32), copy=False)
    # This removes an offset before narrowing, and makes a constant row exactly zero.
    shifted = as_float32(values - values[:, :1])
    means = (row_sums(shifted)[0] / n_columns).astype(np.float32)
    return unit_rows(shifted - means[:, None])


def standardised_ranks(block: NDArray) -> NDArray[np.float32]:
    """Tied values share their mean rank."""
    order = np.argsort(block, axis=1)
    ascending = np.take_along_axis(block, order, axis=1)
    places = np.arange(block.shape[1], dtype=np.float32)
    rises = np.pad(ascending[:, 1:] != ascending[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    first_of_tie = np.maximum.accumulate(np.where(rises[:, :-1], places, 0), axis=1)
    last_of_tie = np.minimum.accumulate(np.where(rises[:, 1:], places, np.inf)[:, ::-1], axis=1)[:, ::-1]
    ranks = np.empty(block.shape, np.float32)
    np.put_along_axis(ranks, order, first_of_tie + last_of_tie, axis=1)
    return standardised(ranks)


def shares(block: Matrix) -> Matrix:
    block = as_float32(block)
    return divide_rows(block, row_sums(block)[0])


def root_shares(block: Matrix) -> Matrix:
    return like(block, np.sqrt(values_of(shares(block))))


def on_sphere(radians: NDArray) -> NDArray[np.float32]:
    latitude, longitude = radians.astype(np.float64).T
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=1).astype(np.float32)
