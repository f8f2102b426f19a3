"""Harmony's soft clusters. A row's share in each is its affinity times its batch's weight there, scaled to sum to 1."""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import LN2, WIDTH, rough_exp2
from umapcli.numerics.jit import F32, F32x2, helper, kernel
from umapcli.numerics.jit.lanes import Lanes, bitmask, element, load_some, lowest_bit, put, splat, store_some, total
from umapcli.types import SparseMatrix

# An affinity falls by e for each such step in the squared distance between unit vectors, which is 2 - 2 cos.
BANDWIDTH = 0.1
# Smaller shares are most of them, and are left out of the regression.
MIN_SHARE = 1e-4


def to_affinities(cosines: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    _exponentiate(cosines.reshape(-1), out.reshape(-1))


def occupancy(affinities: NDArray[np.float32], weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """The sum of the rows' shares in each cluster."""
    sums = np.zeros(len(weights), np.float32)
    _add_shares(affinities, weights, sums)
    return sums


def shares(affinities: NDArray[np.float32], weights: NDArray[np.float32]) -> SparseMatrix:
    """Rows by clusters."""
    room = affinities.size
    out = Csr(np.zeros(len(affinities) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
    _pick_shares(affinities, weights, out)
    return out.some_rows(slice(0, len(affinities))).to_scipy(len(weights))


@kernel
def _exponentiate(cosines: F32, out: F32) -> None:
    """A common factor cancels, so the exponent is taken about zero, which keeps it well within range."""
    for at in range(0, len(cosines), WIDTH):
        exponents = load_some(cosines, at, len(cosines) - at, WIDTH) * (2 / BANDWIDTH / LN2)
        store_some(out, at, len(cosines) - at, rough_exp2(exponents))


@helper
def _weighted(affinities: F32x2, weights: F32, row: int, cluster: int) -> Lanes:
    """For the clusters from that one on."""
    n_left = len(weights) - cluster
    unweighted = load_some(affinities, row * len(weights) + cluster, n_left, WIDTH)
    return unweighted * load_some(weights, cluster, n_left, WIDTH)


@helper
def _scale_of(affinities: F32x2, weights: F32, row: int) -> float:
    sums = splat(0.0, WIDTH)
    for cluster in range(0, len(weights), WIDTH):
        sums += _weighted(affinities, weights, row, cluster)
    return np.float32(1) / total(sums)


@kernel
def _add_shares(affinities: F32x2, weights: F32, sums: F32) -> None:
    for row in range(len(affinities)):
        scale = _scale_of(affinities, weights, row)
        for cluster in range(0, len(weights), WIDTH):
            n_left = len(weights) - cluster
            earlier = load_some(sums, cluster, n_left, WIDTH)
            store_some(sums, cluster, n_left, earlier + _weighted(affinities, weights, row, cluster) * scale)


@kernel
def _pick_shares(affinities: F32x2, weights: F32, out: Csr) -> None:
    end = 0
    for row in range(len(affinities)):
        scale = _scale_of(affinities, weights, row)
        for first in range(0, len(weights), WIDTH):
            large = bitmask(_weighted(affinities, weights, row, first) * scale > MIN_SHARE)
            while large:
                cluster = first + lowest_bit(large)
                large &= large - 1
                put(out.indices, end, cluster)
                put(
                    out.data, end, element(affinities, row * len(weights) + cluster) * element(weights, cluster) * scale
                )
                end += 1
        out.indptr[row + 1] = end
