"""UMAP's objective for any coordinates, estimated for each row from the exact fuzzy graph around a sample.

An edge has the weight p in the graph, and q = 1 / (1 + a d^2b) in the layout.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.options.groups import GraphOptions
from umapcli.quality.scores import Estimate, View
from umapcli.stages.graph.calibration import memberships
from umapcli.stages.layout.curve import Curve
from umapcli.types import JsonDict

# Each row needs its neighbours' neighbours too, so fewer are sampled: about this many searches in all.
N_SEARCHES = 3000
MIN_SAMPLED_ROWS = 30
# Keeps -log(1 - q) finite for coincident rows; about what the optimiser's own core does.
MIN_ODDS = 1e-3
# Keeps 0 log 0 at 0.
MIN_WEIGHT = 1e-30
# A loss that still falls by more than this share over the last quarter of a run has not settled.
SETTLED_CHANGE = 0.1
# The step size reaches zero however short the run, so the curve of a shorter one flattens without having settled.
MIN_EPOCHS = 50
# A curve of fewer points has no last quarter to speak of.
MIN_LOSSES = 8

MEANINGS = {
    "attraction": "Sum of -p log q for a row: what its edges cost for being long.",
    "repulsion": "Sum of -(1 - p) log(1 - q) over all rows, at full weight. Negative sampling weights it far less.",
    "cross_entropy": "Their sum: the full objective. It compares layouts of one graph and curve, and nothing else.",
    "kl": "The same less the graph's own entropy (Bernoulli KL): 0 only if q equals p for every pair.",
}


class Edges(NamedTuple):
    """From some rows to their k nearest. Each array is (rows, k)."""

    ends: NDArray[np.int32]
    weights: NDArray[np.float64]
    multiplicity: NDArray[np.int64]  # 2 where only this row lists the edge, which then stands for its mirror image too

    def sum_by_row(self, values: NDArray) -> NDArray[np.float64]:
        return (self.multiplicity * values).sum(axis=1)


def estimate(data: View, layout: View, curve: Curve, graph: GraphOptions) -> dict[str, Estimate]:
    """By the names in MEANINGS."""
    sample = data.sample
    k = max(1, min(graph.n_neighbors, sample.count) - 1)
    rows = sample.rows if sample.is_whole else sample.rows[: max(MIN_SAMPLED_ROWS, N_SEARCHES // k)]
    edges = _edges_of(data, rows, k, graph)
    p = edges.weights

    odds = _odds_against(layout.geometry.between(rows, edges.ends), curve)
    attraction = edges.sum_by_row(p * np.log1p(odds))

    # As if p were 0 for every pair, and then less what the edges are spared.
    to_references = layout.to_references[: len(rows)]
    from_references = np.array([np.log1p(1 / _odds_against(distances, curve)).sum() for distances in to_references])
    from_all = from_references * sample.count / len(sample.references)
    repulsion = from_all - edges.sum_by_row(p * np.log1p(1 / odds))

    entropy = -edges.sum_by_row(_x_log_x(p) + _x_log_x(1 - p))
    return {
        "attraction": sample.mean(attraction),
        "repulsion": sample.mean(repulsion),
        "cross_entropy": sample.mean(attraction + repulsion),
        "kl": sample.mean(attraction + repulsion - entropy),
    }


def has_settled(losses: list[JsonDict]) -> bool:
    """`losses` is the curve in a record."""
    if len(losses) < MIN_LOSSES or losses[-1]["epoch"] < MIN_EPOCHS:
        return False
    before_last_quarter = losses[-len(losses) // 4]["loss"]
    final = losses[-1]["loss"]
    return abs(before_last_quarter - final) <= SETTLED_CHANGE * final


def _odds_against(distances: NDArray[np.float32], curve: Curve) -> NDArray[np.float64]:
    """(1 - q) / q"""
    return np.maximum(curve.a * distances.astype(np.float64) ** (2 * curve.b), MIN_ODDS)


def _x_log_x(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values * np.log(np.maximum(values, MIN_WEIGHT))


def _edges_of(data: View, rows: NDArray, k: int, graph: GraphOptions) -> Edges:
    """A weight depends on both ends, so the rows' neighbours are searched too. `rows` are the first of the sample."""
    known = data.nearest if k <= data.sample.k else data.geometry.nearest(rows, k)
    ends = known.indices[: len(rows), :k]
    searched, places = np.unique(np.column_stack([rows, ends]), return_inverse=True)
    nearest = data.geometry.nearest(searched, k)
    with_selves = np.pad(nearest.distances, [(0, 0), (1, 0)])
    directed = memberships(with_selves, graph.local_connectivity)[:, 1:]

    forward = directed[places[:, 0]].astype(np.float64)
    backward = np.zeros(ends.shape)
    is_mutual = np.zeros(ends.shape, bool)
    for column, end_places in enumerate(places[:, 1:].T):
        leads_back = nearest.indices[end_places] == rows[:, None]
        backward[:, column] = (directed[end_places] * leads_back).sum(axis=1)
        is_mutual[:, column] = leads_back.any(axis=1)

    both = forward * backward
    weights = graph.set_op_mix_ratio * (forward + backward - 2 * both) + both
    return Edges(ends, weights=np.minimum(weights, 1), multiplicity=np.where(is_mutual, 1, 2))
