"""Reweighting the graph by a target column, with umap-learn's formulas so that `--target-weight` means the same."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Target
from umapcli.columns.categories import Categories, interpret
from umapcli.errors import DataError
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import offsets, row_numbers
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted
from umapcli.stages import stage_rng
from umapcli.stages.graph.calibration import NEGLIGIBLE_WEIGHT
from umapcli.stages.graph.fuzzy import fuzzy_edges
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import unfilled
from umapcli.stages.neighbors.finder import NeighborFinder

UNKNOWN_DISTANCE, FAR_DISTANCE = 1.0, 2.5
# The weight of a pair that are not neighbours in a continuous target.
MAX_ABSENT_WEIGHT = 1e-4


def read_target(column: Any, options: GraphOptions, report: Report) -> Target:
    values = interpret(column, str(options.target), options.target_type)
    if is_categorical := isinstance(values, Categories):
        unlabelled = [-1, *(code for code, name in enumerate(values.names) if name == "-1")]  # as in umap-learn
        values = np.where(np.isin(values.codes, unlabelled), np.nan, values.codes)
    assert isinstance(values, np.ndarray)
    n_missing, kind = int(np.isnan(values).sum()), "categorical" if is_categorical else "continuous"
    if n_missing == len(values):
        raise DataError(f"--target {options.target} is missing in every row. Name another column.")
    report.note(f"Supervised by {options.target!r} as {kind}; {counted(n_missing, 'row')} unlabelled.")
    report.parameters["target_type"] = kind
    return Target(values, is_categorical)


def supervise(edges: Csr, coarse: CoarseStructure, target: Target, k: int, weight: float) -> Csr:
    if target.is_categorical:
        ours, theirs = target.values.repeat(np.diff(edges.indptr)), target.values[edges.indices]
        apart = math.exp(-FAR_DISTANCE / (1 - weight)) if weight < 1 else 0
        factors = np.where(ours == theirs, 1, np.where(np.isnan(ours + theirs), math.exp(-UNKNOWN_DISTANCE), apart))
        return _reconnect(edges._replace(data=edges.data * factors.astype(np.float32)), coarse.originals)
    return _reconnect(_intersect(edges, _target_edges(target.values, coarse, k), weight), coarse.originals)


def _target_edges(values: NDArray[np.float64], coarse: CoarseStructure, k: int) -> Csr:
    """The fuzzy graph of the target alone. In one dimension the nearest rows are those next in sorted order."""
    n, rng = len(values), stage_rng(0, "target")
    known = rng.permutation(coarse.order[~np.isnan(values[coarse.order])])
    known = known[np.argsort(values[known], kind="stable")]
    column = Conditioning.fit(values[known, None]).block(np.nan_to_num(values)[:, None])
    finder, neighbors = (
        NeighborFinder(Points(column), rng.integers(2**31, size=n, dtype=np.int32), k),
        unfilled(row_numbers(n), k),
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(known, k - 1, constant_values=-1), 2 * k - 1)

    def fill(batch: slice) -> None:
        found, scores = finder.among(known[batch], windows[batch])
        neighbors.indices[known[batch], 1:], neighbors.distances[known[batch], 1:] = found, np.sqrt(scores)

    finder.in_batches(fill, len(known))
    return fuzzy_edges(neighbors, coarse, GraphOptions())


def _intersect(data: Csr, target: Csr, weight: float) -> Csr:
    """A weighted geometric mean over the edges of either graph; an absent edge counts as a very light one."""
    both = data.to_scipy() + 1j * target.to_scipy()
    left = np.maximum(both.data.real, data.data.min(initial=1) / 2).astype(np.float64)
    right = np.maximum(both.data.imag, min(target.data.min(initial=1) / 2, MAX_ABSENT_WEIGHT)).astype(np.float64)
    mixed = left * right ** (weight / (1 - weight)) if weight < 0.5 else left ** ((1 - weight) / weight) * right
    return Csr(both.indptr.astype(np.int64), both.indices.astype(np.int32), mixed.astype(np.float32))


def _reconnect(edges: Csr, originals: NDArray[np.int32]) -> Csr:
    """Scale each row so that its strongest edge is certain again, and take the fuzzy union. Copies keep their tie."""
    rows = row_numbers(len(originals)).repeat(np.diff(edges.indptr))
    is_tie = originals[rows] == originals[edges.indices]
    strongest = np.full(len(originals), np.finfo(np.float32).tiny, np.float32)
    np.maximum.at(strongest, rows, weights := np.where(is_tie, 0, edges.data))
    u, v = weights / strongest[rows], weights / strongest[edges.indices]
    union = np.where(is_tie, 1, u + v - u * v)
    kept = union > NEGLIGIBLE_WEIGHT
    return Csr(offsets(np.bincount(rows[kept], minlength=len(originals))), edges.indices[kept], union[kept])
