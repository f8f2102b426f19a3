"""Fitting a model to a finished layout, and placing new rows with it. No row's position depends on another's."""

import numpy as np

from umapcli.artifacts import Coordinates, Features, Lineage, Neighbors
from umapcli.numerics import storage
from umapcli.report import Report, counted
from umapcli.stages import neighbors
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import IndexedRows, cells
from umapcli.stages.transform import columns, novelty, scale
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.placing import Placed, Placer


def fit_model(
    features: Features,
    indexed: IndexedRows,
    found: Neighbors,
    coordinates: Coordinates,
    metric: MetricSpec,
    lineage: Lineage,
) -> Model:
    plan = indexed.plan
    n_features = features.matrix.shape[1]
    spacing = novelty.mean_finite(found.distances[:, 1:])
    return Model(
        names=features.names,
        n_features=n_features,
        names_are_genes=features.kind == "expression" and columns.could_be_genes(n_features, plan.preparation),
        preparation=plan.preparation,
        metric=plan.metric,
        points=indexed.points.rows,
        cells=neighbors.for_new_rows(indexed, lineage.seed),
        coordinates=coordinates.values,
        spacing=spacing,
        far_above=novelty.unusual_novelty(found, spacing, plan.join.cells.members),
        metric_arguments=metric.custom_arguments,
        lineage=lineage,
    )


def place(
    features: Features, model: Model, metric: MetricSpec, seed: int, report: Report, assume_counts: bool = False
) -> Placed:
    """`assume_counts` declares the values raw, although they look normalised."""
    to_model_columns = columns.match(features, model, report)
    scale.check(features, model, assume_counts)
    with report.stage("index"):
        placer = Placer(model, metric, seed)
    n_rows = features.rows.count
    placed = Placed.empty(n_rows, model.coordinates.shape[1])

    def place_batch(batch: slice) -> None:
        block = to_model_columns(features.matrix[batch])
        placed.put(batch, placer.place(block))
        storage.release_passed(features.matrix, batch)
        report.advance(block.shape[0] / n_rows)

    with report.stage("transform"):
        cells.in_batches(place_batch, n_rows, max(placer.points.words_per_row, features.matrix.size // n_rows))

    n_far = int(np.count_nonzero(placed.is_far))
    report.diagnostics |= {"n_far_rows": n_far, "far_above": model.far_above, "far_distance": placer.far_distance}
    if n_far:
        share = f"{counted(n_far, 'row')} of {n_rows:,}"
        report.note(f"Far from the training data, so placed with little to go on: {share}.")
    return placed
