"""The limits of `far` for a model with principal components.

Components are fitted to their rows' noise too, so those rows lie further apart than new ones of the same kind do. The
limits are therefore read off rows that a second fit, on the other rows, has not seen.
"""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Lineage
from umapcli.numerics import stacking
from umapcli.options.groups import PrepareOptions
from umapcli.options.values import inherit
from umapcli.stages import stage_rng
from umapcli.stages.metrics.fitted import MetricSpec, fit_metric
from umapcli.stages.neighbors import IndexedRows, finder
from umapcli.stages.prepare import recipes
from umapcli.stages.transform import novelty
from umapcli.types import Matrix

# Each fit leaves out one fold. So many rows are wanted in all.
N_FOLDS = 8
HELD_OUT_ROWS = 1500
# With fewer rows no fold tells anything. With this many for each column that was reduced, the components hold no noise.
MIN_ROWS = 200
SETTLED_ROWS_PER_COLUMN = 20


def scores_for(
    matrix: Matrix, indexed: IndexedRows, spacing: NDArray[np.float32], metric: MetricSpec, lineage: Lineage
) -> novelty.Scores | None:
    """None if the training rows serve as well."""
    fitted = indexed.plan.preparation
    members = indexed.plan.join.cells.members
    if fitted.projection is None:
        return None
    n_columns, n_components = fitted.projection.axes.shape
    if not max(MIN_ROWS, 2 * indexed.plan.k) <= len(members) < SETTLED_ROWS_PER_COLUMN * n_columns:
        return None

    options = inherit(PrepareOptions(), lineage.parameters)
    genes = recipes.GeneChoice(options.n_top_genes, options.min_cells)
    shuffled = stage_rng(lineage.seed, "held out").permutation(members)
    fold_size = min(len(members) // N_FOLDS, HELD_OUT_ROWS)
    scores = []
    for fold in range(min(N_FOLDS, math.ceil(HELD_OUT_ROWS / fold_size))):
        unseen = np.sort(shuffled[fold * fold_size : (fold + 1) * fold_size])
        seen = np.setdiff1d(members, unseen)
        start = recipes.Preparation(fitted.method, cofactor=fitted.cofactor)
        trial = recipes.fit(stacking.take_rows(matrix, seen), start, n_components, genes)
        space = fit_metric(trial.matrix, metric)
        queries = space.transform(trial.preparation.apply(stacking.take_rows(matrix, unseen)))
        nearest = finder.nearest_exactly(
            space.points(space.transform(trial.matrix), metric.function), queries, indexed.plan.k - 1
        )
        scores.append(novelty.scores_of(nearest.rows, space.distances(nearest.scores), spacing[seen]))
    return novelty.Scores(*map(np.concatenate, zip(*scores, strict=True)))
