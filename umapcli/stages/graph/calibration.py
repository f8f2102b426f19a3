"""From neighbour distances to directed memberships: exp(-max(0, d - rho) / sigma), summing to log2 k in each row."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.elementary import LN2, WIDTH, exp2
from umapcli.numerics.jit import F32, F32x2, helper, kernel
from umapcli.numerics.jit.lanes import Lanes, load, scratch, splat, sqrt, store, where

# Tied neighbours drive sigma towards zero, and the weights divide by it.
MIN_SIGMA_FRACTION = 1e-3
# A row with too few neighbours to reach its sum gives them all a weight of one, to float32 precision.
MAX_SIGMA_FRACTION = 2.0**24
# Bisecting log sigma this often pins it down to float32 precision.
BISECTIONS = 26
# No layout would ever draw such an edge, yet it would join two components.
NEGLIGIBLE_WEIGHT = 1e-8
# Stands for a missing neighbour's infinite gap, and gives a weight of zero under any sigma.
ABSENT_GAP = 1e20
# The last bits of a logarithm differ between machines; this many decimals do not.
SUM_DECIMALS = 6
GROUPS_PER_TASK = 128


def memberships(distances: NDArray[np.float32], local_connectivity: float) -> NDArray[np.float32]:
    """For (n, k) ascending distances whose column 0 is the row itself. An infinite distance is a missing neighbour."""
    n_rows, k = distances.shape
    weights = storage.allocate(distances.shape, np.float32)
    wanted_sum = round(math.log2(k), SUM_DECIMALS)
    n_groups = math.ceil(n_rows / WIDTH)
    _calibrate.over(n_groups, distances, local_connectivity, wanted_sum, weights, grain=GROUPS_PER_TASK)
    return weights


@helper
def _rho_and_mean(distances: F32x2, row: int, local_connectivity: float) -> tuple[float, float]:
    """Rho is the distance to the neighbour of rank `local_connectivity` among those at a distance, interpolated."""
    k = distances.shape[1]
    whole_rank = int(local_connectivity)
    rank = 0
    rho = 0.0
    summed = 0.0
    for column in range(1, k):
        distance = distances[row, column]
        if 0 < distance < np.inf:
            rank += 1
            summed += distance
            if rank <= whole_rank:
                rho = distance
            elif rank == whole_rank + 1:
                rho += (local_connectivity - whole_rank) * (distance - rho)
    mean = summed / k if summed > 0 else 1.0
    return rho, mean


@helper
def _weights(gaps: F32, column: int, sigma: Lanes) -> Lanes:
    return exp2(load(gaps, column * WIDTH, WIDTH) * ((-1 / LN2) / sigma))


@helper
def _bisect_sigma(gaps: F32, k: int, wanted_sum: float) -> Lanes:
    low = splat(MIN_SIGMA_FRACTION, WIDTH)
    high = splat(MAX_SIGMA_FRACTION, WIDTH)
    for _ in range(BISECTIONS):
        middle = sqrt(low * high)
        summed = splat(0.0, WIDTH)
        for column in range(1, k):
            summed += _weights(gaps, column, middle)
        low = where(summed > wanted_sum, low, middle)
        high = where(summed > wanted_sum, middle, high)
    return high


@kernel
def _calibrate(
    distances: F32x2, local_connectivity: float, wanted_sum: float, out: F32x2, first: int, last: int
) -> None:
    """Groups of rows, one row in each lane. Gaps are in units of a row's mean distance, so scale does not matter."""
    n_rows, k = distances.shape
    gaps = scratch(k * WIDTH, np.float32)
    kept = scratch(WIDTH, np.float32)
    for group in range(first, last):
        first_row = group * WIDTH
        for lane in range(WIDTH):
            row = min(first_row + lane, n_rows - 1)
            rho, mean = _rho_and_mean(distances, row, local_connectivity)
            for column in range(1, k):
                gap = max(distances[row, column] - rho, 0.0) / mean
                gaps[column * WIDTH + lane] = min(gap, ABSENT_GAP)

        sigma = _bisect_sigma(gaps, k, wanted_sum)
        for column in range(1, k):
            weights = _weights(gaps, column, sigma)
            store(kept, 0, where(weights > NEGLIGIBLE_WEIGHT, weights, 0))
            for lane in range(min(WIDTH, n_rows - first_row)):
                out[first_row + lane, column] = kept[lane]
