"""UMAP's objective for any coordinates, estimated for each row from the exact fuzzy graph around a sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.quality.scores import Estimate, View
from umapcli.stages.graph.calibration import memberships
from umapcli.stages.layout.forces import Curve

# Each row needs its neighbours' neighbours too, so fewer are sampled: about this many searches in all.
N_SEARCHES = 3000
# Keeps -log(1 - q) finite for coincident rows; about what the optimiser's own core does.
MIN_ODDS = 1e-3
# A loss that still falls by more than this share over the last quarter of a run has not settled.
SETTLED_CHANGE = 0.1
# The step size reaches zero however short the run, so the curve of a shorter one flattens without having settled.
MIN_EPOCHS = 50

MEANINGS = {
    "attraction": "Sum of -p log q for a row: what its edges cost for being long.",
    "repulsion": "Sum of -(1 - p) log(1 - q) over all rows, at full weight. Negative sampling weights it far less.",
    "cross_entropy": "Their sum: the full objective. It compares layouts of one graph and curve, and nothing else.",
    "kl": "The same less the graph's own entropy (Bernoulli KL): 0 only if q equals p for every pair.",
}


def objective(data: View, layout: View, curve: Curve, parameters: dict[str, Any]) -> dict[str, Estimate]:
    sample = data.sample
    k = min(parameters.get("n_neighbors", 15) - 1, sample.count - 1)
    rows = sample.rows if sample.is_exact else sample.rows[: max(30, N_SEARCHES // k)]
    neighbors, p, multiplicity = _edges(data, rows, max(k, 1), parameters)

    def odds(distances: NDArray) -> NDArray:
        return np.maximum(curve.a * distances.astype(np.float64) ** (2 * curve.b), MIN_ODDS)

    on_edges = odds(layout.geometry.between(rows, neighbors))
    attraction = (multiplicity * p * np.log1p(on_edges)).sum(axis=1)
    everyone = np.array([np.log1p(1 / odds(distances)).sum() for distances in layout.to_references[: len(rows)]])
    repulsion = everyone * sample.count / len(sample.references) - (multiplicity * p * np.log1p(1 / on_edges)).sum(
        axis=1
    )
    entropy = -(multiplicity * sum(x * np.log(np.maximum(x, 1e-30)) for x in (p, 1 - p))).sum(axis=1)
    total = attraction + repulsion
    terms = {"attraction": attraction, "repulsion": repulsion, "cross_entropy": total, "kl": total - entropy}
    return {name: sample.mean(values) for name, values in terms.items()}


def has_settled(losses: list[dict[str, float]]) -> bool:
    """A run too short to have a last quarter has not."""
    if len(losses) < 8 or losses[-1]["epoch"] < MIN_EPOCHS:
        return False
    return abs(losses[-len(losses) // 4]["loss"] - losses[-1]["loss"]) <= SETTLED_CHANGE * losses[-1]["loss"]


def _edges(data: View, rows: NDArray, k: int, parameters: dict[str, Any]) -> tuple[NDArray, NDArray, NDArray]:
    """Each row's neighbours and their weights. An edge that only this row lists also stands for its mirror image."""
    neighbors = data.geometry.nearest(rows, k)[0]
    involved, places = np.unique(np.column_stack([rows, neighbors]), return_inverse=True)
    lists, distances = data.geometry.nearest(involved, k)
    weights = memberships(np.pad(distances, [(0, 0), (1, 0)]), parameters.get("local_connectivity", 1))[:, 1:]
    forward, backward, is_mutual = (
        weights[places[:, 0]].astype(np.float64),
        np.zeros(neighbors.shape),
        np.zeros(neighbors.shape, bool),
    )
    for column, theirs in enumerate(places[:, 1:].T):
        lists_us = lists[theirs] == rows[:, None]
        backward[:, column], is_mutual[:, column] = (weights[theirs] * lists_us).sum(axis=1), lists_us.any(axis=1)
    both = forward * backward
    p = parameters.get("set_op_mix_ratio", 1) * (forward + backward - 2 * both) + both
    return neighbors, np.minimum(p, 1), np.where(is_mutual, 1, 2)
