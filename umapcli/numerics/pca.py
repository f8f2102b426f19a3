"""Principal components by subspace iteration, for dense or CSR float32 data. Centring is never applied to the data."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.linalg import eigen, multiply, multiply_transposed, orthonormal, small_product
from umapcli.types import Matrix

ITERATIONS = 7
# Spare directions speed up the convergence of the last wanted ones.
MIN_SPARE = 6
# A variance this small beside the largest is rounding error.
MIN_VARIANCE_FRACTION = 1e-12


class Projection(NamedTuple):
    axes: NDArray[np.float32]  # (columns, components)
    offset: NDArray[np.float32]  # (components,): the image of the mean

    def apply(self, matrix: Matrix) -> NDArray[np.float32]:
        scores = multiply(matrix, self.axes)
        scores -= self.offset
        return scores


def column_means(matrix: Matrix) -> NDArray[np.float64]:
    ones = np.ones((matrix.shape[0], 1), np.float32)
    return multiply_transposed(matrix, ones)[:, 0] / matrix.shape[0]


def fit(matrix: Matrix, count: int, mean: NDArray[np.float64], iterations: int = ITERATIONS) -> Projection:
    """The leading axes of `matrix - mean`. Axes beyond its rank are zero. The result depends on no seed."""
    subspace = _leading_subspace(matrix, count, mean, iterations)
    scores = _onto(subspace, mean).apply(matrix)
    variances, rotation = eigen(multiply_transposed(scores, scores))
    rotation[:, variances <= MIN_VARIANCE_FRACTION * variances[-1]] = 0
    largest_first = rotation[:, ::-1]
    axes = small_product(subspace, largest_first[:, :count])
    # An axis has no sign of its own, so its largest entry is made positive.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return _onto(np.pad(axes, [(0, 0), (0, count - axes.shape[1])]), mean)


def _leading_subspace(matrix: Matrix, count: int, mean: NDArray[np.float64], iterations: int) -> NDArray[np.float64]:
    """Orthonormal columns that span the leading `count` axes, with some to spare."""
    n_columns = matrix.shape[1]
    width = math.ceil((count + MIN_SPARE) / WIDTH) * WIDTH
    if width >= n_columns:
        return np.eye(n_columns)
    axes = np.random.default_rng(0).random((n_columns, width)) - 0.5
    for _ in range(iterations):
        scores = _onto(axes, mean).apply(matrix)
        centring = mean[:, None] * scores.sum(axis=0, dtype=np.float64)
        axes = orthonormal(multiply_transposed(matrix, scores) - centring)
    return axes


def _onto(axes: NDArray[np.float64], mean: NDArray[np.float64]) -> Projection:
    offset = (mean[:, None] * axes).sum(axis=0)
    return Projection(axes=axes.astype(np.float32), offset=offset.astype(np.float32))
