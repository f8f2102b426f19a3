"""Reweighting the graph by a target, with umap-learn's formulas so that `--target-weight` means the same."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Neighbors, Target
from umapcli.numerics import parallel, storage
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.csr import Csr, stacked
from umapcli.numerics.grouping import offsets, row_numbers
from umapcli.numerics.jit import F32, F64, I32, kernel
from umapcli.options.groups import GraphOptions
from umapcli.stages import stage_rng
from umapcli.stages.graph.calibration import NEGLIGIBLE_WEIGHT
from umapcli.stages.graph.union import fuzzy_edges
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import unfilled
from umapcli.stages.neighbors.finder import NeighborFinder

# An edge is weakened by exp(-distance): the first if an end is unlabelled, and at least the second if labels differ.
UNLABELLED_DISTANCE = 1.0
OTHER_LABEL_DISTANCE = 2.5
# The most weight that a pair gets from a continuous target in which they are not neighbours.
MAX_ABSENT_WEIGHT = 1e-4
# The target weight at which the data and the target count alike.
EVEN_WEIGHT = 0.5
MAX_SALT = 2**31
LEAST_WEIGHT = np.finfo(np.float32).tiny
ROWS_PER_TASK = 4096


def supervise(edges: Csr, coarse: CoarseStructure, target: Target, k: int, weight: float) -> Csr:
    if target.is_categorical:
        reweighted = _weaken_across_labels(edges, target.values, weight)
    else:
        target_edges = fuzzy_edges(_nearest_values(target.values, coarse.order, k), coarse, GraphOptions())
        reweighted = _intersect(edges, target_edges, weight)
    return _reconnect(reweighted, coarse.originals)


def _weaken_across_labels(edges: Csr, labels: NDArray[np.float64], weight: float) -> Csr:
    factor_across = math.exp(-OTHER_LABEL_DISTANCE / (1 - weight)) if weight < 1 else 0
    weights = storage.allocate(edges.data.shape, np.float32)
    factor_unlabelled = math.exp(-UNLABELLED_DISTANCE)
    _weaken.over(len(labels), edges, labels, factor_across, factor_unlabelled, weights, grain=ROWS_PER_TASK)
    return edges._replace(data=weights)


def _nearest_values(values: NDArray[np.float64], originals: NDArray[np.int32], k: int) -> Neighbors:
    """Each row's neighbours in the target alone. In one dimension they are among those next to it in sorted order."""
    rng = stage_rng(0, "target")
    shuffled = rng.permutation(originals[~np.isnan(values[originals])])  # so that row order does not settle ties
    ascending = shuffled[np.argsort(values[shuffled], kind="stable")]
    padded = np.pad(ascending, k - 1, constant_values=-1)
    candidates = np.lib.stride_tricks.sliding_window_view(padded, 2 * k - 1)

    column = Conditioning.fit(values[ascending, None]).block(np.nan_to_num(values)[:, None])
    salts = rng.integers(MAX_SALT, size=len(values), dtype=np.int32)
    finder = NeighborFinder(Points(column), salts, k)
    neighbors = unfilled(row_numbers(len(values)), k)

    def fill(batch: slice) -> None:
        rows = ascending[batch]
        found, squares = finder.among(rows, candidates[batch])
        neighbors.indices[rows, 1:] = found
        neighbors.distances[rows, 1:] = np.sqrt(squares)

    finder.in_batches(fill, len(ascending))
    return neighbors


def _intersect(data_edges: Csr, target_edges: Csr, weight: float) -> Csr:
    """A weighted geometric mean over the edges of either graph. An absent edge counts as a very light one."""
    absent_in_data = data_edges.data.min(initial=1) / 2
    absent_in_target = min(float(target_edges.data.min(initial=1)) / 2, MAX_ABSENT_WEIGHT)
    n_rows = len(data_edges.indptr) - 1

    def mix_block(rows: slice) -> Csr:
        # As the two parts of complex numbers, both graphs' weights line up on the union of their edges.
        both = data_edges.some_rows(rows).to_scipy(n_rows) + 1j * target_edges.some_rows(rows).to_scipy(n_rows)
        in_data = np.maximum(both.data.real, absent_in_data).astype(np.float64)
        in_target = np.maximum(both.data.imag, absent_in_target).astype(np.float64)
        if weight < EVEN_WEIGHT:
            both.data = in_data * in_target ** (weight / (1 - weight))
        else:
            both.data = in_data ** ((1 - weight) / weight) * in_target
        return Csr.of(both)

    return stacked(parallel.each_block(mix_block, n_rows, ROWS_PER_TASK))


def _reconnect(edges: Csr, originals: NDArray[np.int32]) -> Csr:
    """Scale each row so that its strongest edge is certain again, and take the fuzzy union. Copies keep their tie."""
    strongest = np.empty(len(originals), np.float32)
    _find_strongest.over(len(originals), edges, originals, strongest, grain=ROWS_PER_TASK)

    def join_block(block: slice) -> Csr:
        some = edges.some_rows(block)
        rows = np.arange(block.start, block.stop).repeat(np.diff(some.indptr))
        ties_a_copy = originals.take(rows) == originals.take(some.indices)
        weights = np.where(ties_a_copy, 0, some.data)
        forward = weights / strongest.take(rows)
        backward = weights / strongest.take(some.indices)
        union = np.where(ties_a_copy, 1, forward + backward - forward * backward)
        is_kept = union > NEGLIGIBLE_WEIGHT
        return Csr(indptr=offsets(is_kept)[some.indptr], indices=some.indices[is_kept], data=union[is_kept])

    return stacked(parallel.each_block(join_block, len(originals), ROWS_PER_TASK))


@kernel
def _weaken(edges: Csr, labels: F64, across: float, unlabelled: float, out: F32, first: int, last: int) -> None:
    for row in range(first, last):
        for at in range(edges.indptr[row], edges.indptr[row + 1]):
            gap = labels[row] - labels[edges.indices[at]]
            out[at] = edges.data[at] * (np.float32(1) if gap == 0 else unlabelled if np.isnan(gap) else across)


@kernel
def _find_strongest(edges: Csr, originals: I32, strongest: F32, first: int, last: int) -> None:
    for row in range(first, last):
        strongest[row] = LEAST_WEIGHT
        for at in range(edges.indptr[row], edges.indptr[row + 1]):
            if originals[edges.indices[at]] != originals[row]:
                strongest[row] = max(strongest[row], edges.data[at])
