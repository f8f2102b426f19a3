"""From neighbour distances to directed memberships: exp(-max(0, d - rho) / sigma), summing to log2 k in each row."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.elementary import LN2, WIDTH, exp2
from umapcli.numerics.jit import F32x2, helper, kernel
from umapcli.numerics.jit.lanes import load, scratch, splat, sqrt, store, where

# Tied neighbours drive sigma towards zero, and the weights divide by it.
MIN_SIGMA_FRACTION = 1e-3
# A row with too few neighbours to reach its sum gives them all a weight of one, to float32 precision.
MAX_SIGMA_FRACTION = 2.0**24
# Bisecting log sigma this often pins it down to float32 precision.
BISECTIONS = 26
# No layout would ever draw such an edge, yet it would join two components.
NEGLIGIBLE_WEIGHT = 1e-8
ABSENT_GAP = 1e20


def memberships(distances: NDArray[np.float32], local_connectivity: float) -> NDArray[np.float32]:
    """For (n, k) ascending distances whose column 0 is the row itself. An infinite distance is a missing neighbour."""
    weights = storage.allocate(distances.shape, np.float32)
    target = round(math.log2(distances.shape[1]), 6)
    _calibrate.over(-(-len(distances) // WIDTH), distances, local_connectivity, target, weights, grain=128)
    return weights


@helper
def _rho_and_mean(distances: F32x2, row: int, local_connectivity: float) -> tuple[float, float]:
    """Rho is the distance to the neighbour of rank `local_connectivity` among those at a distance, interpolated."""
    rank, whole = 0, int(local_connectivity)
    rho = summed = 0.0
    for column in range(1, distances.shape[1]):
        distance = distances[row, column]
        if 0 < distance < np.inf:
            rank += 1
            summed += distance
            if rank <= whole:
                rho = distance
            elif rank == whole + 1:
                rho += (local_connectivity - whole) * (distance - rho)
    return rho, summed / distances.shape[1] if summed > 0 else 1.0


@kernel
def _calibrate(distances: F32x2, local_connectivity: float, target: float, out: F32x2, first: int, last: int) -> None:
    """One row in each lane. Gaps are in units of the row's mean distance, so the data's scale does not matter."""
    n, k = distances.shape
    gaps = scratch(k * WIDTH, np.float32)
    for tile in range(first, last):
        for lane in range(WIDTH):
            row = min(tile * WIDTH + lane, n - 1)
            rho, mean = _rho_and_mean(distances, row, local_connectivity)
            for column in range(1, k):
                gaps[column * WIDTH + lane] = min(max(distances[row, column] - rho, 0.0) / mean, ABSENT_GAP)
        low, high = splat(MIN_SIGMA_FRACTION, WIDTH), splat(MAX_SIGMA_FRACTION, WIDTH)
        for _ in range(BISECTIONS):
            sigma = sqrt(low * high)
            rate, summed = (-1 / LN2) / sigma, splat(0.0, WIDTH)
            for column in range(1, k):
                summed += exp2(load(gaps, column * WIDTH, WIDTH) * rate)
            low, high = where(summed > target, low, sigma), where(summed > target, sigma, high)
        for column in range(1, k):
            weights = exp2(load(gaps, column * WIDTH, WIDTH) * ((-1 / LN2) / high))
            store(gaps, column * WIDTH, where(weights > NEGLIGIBLE_WEIGHT, weights, 0))
            for lane in range(min(WIDTH, n - tile * WIDTH)):
                out[tile * WIDTH + lane, column] = gaps[column * WIDTH + lane]
