"""Mahalanobis distance as Euclidean distance after a mixing of the columns.

The mixing M satisfies M @ M.T = the inverse of the covariance, or its pseudo-inverse if columns depend on each other.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import linalg, storage
from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.jit import F32x2, F64x2, kernel
from umapcli.numerics.rowwise import reciprocal
from umapcli.types import Matrix

MAX_COLUMNS = 4096
SAMPLE_ROWS = 256
# A covariance summed in float32 serves if each column has this share of its variance to itself.
MIN_OWN_VARIANCE_SHARE = 1e-3
# What is left of a column, once the others have explained it, is rounding if it is below any of these: a share of
# the column's usual deviation; a share of its standard deviation, which an outlier may rule; a few steps between
# the floats at its mean.
MIN_USUAL_SHARE = 1e-5
MIN_DEVIATION_SHARE = 1e-6
MIN_FLOAT_STEPS = 4
USUAL_QUANTILE = 0.9
# Columns count in their own units up to this ratio; beyond it, the rounding in large ones would swamp small ones.
MAX_SCALE_RATIO = 10
# Of a given inverse: the share of a diagonal entry that counts as zero, and how closely the mixing must reproduce it.
MIN_PIVOT_SHARE = 1e-12
FACTOR_TOLERANCE = 1e-4
# Rows that stay in the cache while their products are summed.
TILE_ROWS = 64


class Whitening(NamedTuple):
    conditioning: Conditioning  # comes first
    mixing: NDArray[np.float64]  # (columns, directions)


def fit_whitening(matrix: Matrix, conditioning: Conditioning) -> Whitening:
    """From the covariance of the rows themselves."""
    narrowed = conditioning.apply(matrix)
    means, variances = column_moments(narrowed)
    floors = _rounding_floors(matrix, conditioning, np.sqrt(variances))
    if floors.min(initial=1, where=variances > 0) < np.finfo(np.float32).tiny:
        raise DataError("the columns differ in scale by more than float32 can hold. Rescale the smallest.")
    if matrix.shape[0] > matrix.shape[1]:
        mixing = _whitening_in_float32(narrowed, means, variances, floors)
        if mixing is not None:
            return Whitening(conditioning, mixing)
    # Weak directions are magnified, so the means must be gone before the rows are narrowed.
    shift = means / conditioning.scale + (0 if conditioning.shift is None else conditioning.shift)
    centring = replace(conditioning, shift=shift)
    return Whitening(centring, _pseudo_inverse_root(_covariance(centring.apply(matrix)), floors))


def root_of_inverse(given: NDArray[np.float64], n_columns: int) -> NDArray[np.float64]:
    """The mixing for an inverse covariance that the user gives, which may be singular."""
    if given.size != n_columns * n_columns:
        raise DataError(f"--metric-arg vinv needs a {n_columns} x {n_columns} matrix, not {given.size} values.")
    square = given.reshape(n_columns, n_columns)
    inverse = (square + square.T) / 2
    basis = _whitening_if_independent(inverse, MIN_OWN_VARIANCE_SHARE * inverse.diagonal())
    if basis is None:
        mixing = _pivoted_cholesky(inverse, MIN_PIVOT_SHARE * np.abs(inverse.diagonal()))
    else:
        mixing = linalg.small_product(inverse, basis)
    if not mixing.any() or not np.allclose(mixing @ mixing.T, inverse, atol=FACTOR_TOLERANCE * np.abs(inverse).max()):
        raise DataError(
            "--metric-arg vinv is not positive semi-definite. Give numpy.linalg.pinv of a covariance, or leave it out."
        )
    return mixing


def _rounding_floors(matrix: Matrix, conditioning: Conditioning, deviations: NDArray) -> NDArray[np.float64]:
    """For each column, the spread that rounding alone can give it, in conditioned units."""
    sample = storage.map_rows(np.asarray, matrix[evenly_spaced(matrix.shape[0], SAMPLE_ROWS)]).astype(np.float64)
    middle = np.median(sample, axis=0)
    usual = np.quantile(np.abs(sample - middle), USUAL_QUANTILE, axis=0)
    was_float32 = (sample == sample.astype(np.float32)).all(axis=0)
    is_exact = (sample == np.rint(sample)).all(axis=0) & (np.abs(middle) * np.finfo(np.float32).eps < 1)
    step = np.abs(middle) * np.where(was_float32 & ~is_exact, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    in_own_units = np.maximum(MIN_USUAL_SHARE * usual, MIN_FLOAT_STEPS * step)
    return np.maximum(in_own_units * conditioning.scale, MIN_DEVIATION_SHARE * deviations)


def _whitening_in_float32(rows: Matrix, means: NDArray, variances: NDArray, floors: NDArray) -> NDArray | None:
    """The quick way. None if the columns are too near to dependence for it, or their squares leave its range."""
    centre = means.astype(np.float32)
    centred = storage.map_rows(lambda block: block - centre, rows)
    with np.errstate(invalid="ignore"):
        covariance = linalg.multiply_transposed(centred, centred) / (len(centred) - 1)
    if not np.allclose(covariance.diagonal(), variances, rtol=MIN_OWN_VARIANCE_SHARE, atol=0):
        return None
    return _whitening_if_independent(covariance, np.maximum(MIN_OWN_VARIANCE_SHARE * variances, floors**2))


def _whitening_if_independent(gram: NDArray, least_own_variances: NDArray) -> NDArray[np.float64] | None:
    """None unless each column is zero, or has that much variance which no other column explains."""
    with np.errstate(over="ignore", invalid="ignore"):
        basis, is_independent = linalg.whitening(gram)
        basis = basis * is_independent
        inverse_own_variances = np.square(basis).sum(axis=1)
        has_enough = is_independent & (inverse_own_variances * least_own_variances < 1)
    return basis if (has_enough | (gram.diagonal() == 0)).all() and np.isfinite(basis).all() else None


def _covariance(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """Of rows that are nearly centred, summed in float64."""
    n_rows, n_columns = rows.shape
    products = np.zeros((n_columns, n_columns))
    _add_products.over(n_columns, rows, products, grain=TILE_ROWS)
    products += np.tril(products, -1).T
    means = rows.sum(axis=0, dtype=np.float64) / n_rows
    return (products - n_rows * np.outer(means, means)) / max(n_rows - 1, 1)


def _pseudo_inverse_root(covariance: NDArray[np.float64], floors: NDArray[np.float64]) -> NDArray[np.float64]:
    """With covariance = L @ L.T, the transpose of L's pseudo-inverse."""
    per_floor = reciprocal(floors)
    factor = _pivoted_cholesky(covariance * np.outer(per_floor, per_floor), np.ones(len(floors))) * floors[:, None]
    if not factor.size:
        return np.zeros((len(floors), 1))
    deviations = np.sqrt(np.square(factor).sum(axis=1))
    per_unit = reciprocal(np.minimum(deviations.max(), MAX_SCALE_RATIO * deviations)) * (deviations > floors)
    return _dual_basis(factor * per_unit[:, None]) * per_unit[:, None]


def _pivoted_cholesky(gram: NDArray[np.float64], least_pivots: NDArray[np.float64]) -> NDArray[np.float64]:
    """A tall L with L @ L.T = gram, but for what is left of each diagonal entry once that is below its least pivot."""
    directions = np.zeros(gram.shape)
    remaining = np.maximum(gram.diagonal(), 0)
    rank = 0
    while (remaining > least_pivots).any():
        pivot = np.where(remaining > least_pivots, remaining, 0).argmax()
        explained = (directions[:rank] * directions[:rank, pivot, None]).sum(axis=0)
        # Only rounding can exceed these bounds, and a small pivot would magnify it.
        bounds = np.sqrt(remaining)
        directions[rank] = np.clip((gram[pivot] - explained) / math.sqrt(remaining[pivot]), -bounds, bounds)
        remaining = np.maximum(remaining - np.square(directions[rank]), 0)
        remaining[pivot] = 0
        rank += 1
    return directions[:rank].T


def _dual_basis(columns: NDArray[np.float64]) -> NDArray[np.float64]:
    """The D within the span of independent columns for which D.T @ columns = I."""
    duals = np.ascontiguousarray(linalg.orthonormal(columns).T)
    for at in reversed(range(len(duals))):
        products = (duals[: at + 1] * columns[:, at]).sum(axis=1)
        duals[at] *= reciprocal(products[at:])
        duals[:at] -= products[:at, None] * duals[at]
    return np.ascontiguousarray(duals.T)


@kernel
def _add_products(rows: F32x2, products: F64x2, first: int, last: int) -> None:
    """The lower triangle of rows.T @ rows."""
    for top in range(0, len(rows), TILE_ROWS):
        for column in range(first, last):
            for row in range(top, min(top + TILE_ROWS, len(rows))):
                value = np.float64(rows[row, column])
                for other in range(column + 1):
                    products[column, other] += value * rows[row, other]
