"""Principal components by subspace iteration, for dense or CSR float32 data. Centring is never applied to the data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.linalg import eigen, multiply, multiply_transposed, orthonormal, small_product

ITERATIONS = 7
# Spare directions speed up the convergence of the last wanted ones.
MIN_SPARE = 6


class Projection(NamedTuple):
    axes: NDArray[np.float32]  # (columns, components)
    offset: NDArray[np.float32]  # (components,): the image of the mean

    def apply(self, matrix: Any) -> NDArray[np.float32]:
        scores = multiply(matrix, self.axes)
        scores -= self.offset
        return scores


def column_means(matrix: Any) -> NDArray[np.float64]:
    return multiply_transposed(matrix, np.ones((matrix.shape[0], 1), np.float32))[:, 0] / matrix.shape[0]


def fit(matrix: Any, count: int, mean: NDArray[np.float64], iterations: int = ITERATIONS) -> Projection:
    """The leading axes of `matrix - mean`. Axes beyond its rank are zero. The result depends on no seed."""
    n_columns = matrix.shape[1]
    width = min(n_columns, -(-(count + MIN_SPARE) // WIDTH) * WIDTH)

    def project(axes: NDArray[np.float64]) -> Projection:
        return Projection(axes.astype(np.float32), (mean[:, None] * axes).sum(axis=0).astype(np.float32))

    axes = np.eye(n_columns) if width == n_columns else np.random.default_rng(0).random((n_columns, width)) - 0.5
    for _ in range(0 if width == n_columns else iterations):
        scores = project(axes).apply(matrix)
        axes = orthonormal(multiply_transposed(matrix, scores) - mean[:, None] * scores.sum(axis=0, dtype=np.float64))
    scores = project(axes).apply(matrix)
    values, vectors = eigen(multiply_transposed(scores, scores))
    vectors[:, values <= 1e-12 * values[-1]] = 0
    axes = small_product(axes, vectors[:, ::-1][:, :count])
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return project(np.pad(axes, [(0, 0), (0, count - axes.shape[1])]))
