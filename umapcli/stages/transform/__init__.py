"""Fitting a model to a finished layout, and placing new rows with it. No row's position depends on another's.

model        what a model holds; novelty, excess and held_out set its limits for `far`
placing      searches for a batch's neighbours and settles it among them; known_rows finds training rows again
columns      gives new rows the model's features; scale and basis check that their values compare
labels       votes among a row's neighbours; landing says where the far rows went
rows         the ids and kept columns of a model that grows
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates, Features, Lineage, Neighbors
from umapcli.errors import DataError
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced
from umapcli.report import Report
from umapcli.stages import neighbors
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import IndexedRows, cells, duplicates, finder
from umapcli.stages.prepare.columns import MAX_CHEAP_WIDTH
from umapcli.stages.transform import basis, columns, held_out, novelty, scale
from umapcli.stages.transform.excess import Profile
from umapcli.stages.transform.labels import Voters, Votes
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.placing import Placed, Placer
from umapcli.types import Column, Matrix

# A row this close to a training row, against that one's spacing, is the same row but for rounding.
SAME_ROW_SHARE = 0.01
ROWS_SOUGHT = 4096


class Predicted(NamedTuple):
    values: Column
    confidences: NDArray[np.float32]


class Transformed(NamedTuple):
    placed: Placed
    labels: dict[str, Predicted]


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
    spacing = novelty.spacing_of(found)
    members = plan.join.cells.members
    has_profile = plan.preparation.method == "lognorm" and n_features <= MAX_CHEAP_WIDTH
    unseen = held_out.scores_for(features.matrix, indexed, spacing, metric, lineage)
    limits = (
        novelty.Limits.above(unseen, has_profile) if unseen else novelty.limits_of(found, spacing, members, has_profile)
    )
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
        far_above=limits.novelty,
        metric_arguments=metric.custom_arguments,
        lineage=lineage,
        far_distance=limits.distance,
        rows=features.rows,
        neighbors=found,
        profile=novelty.with_limit(Profile.of(features.matrix), found, members) if has_profile else None,
    )


class NewRows(NamedTuple):
    features: Features
    assume_counts: bool = False  # declares the values raw, although they look normalised
    is_as_read: bool = True  # rather than projected through the model's loadings


def matching(new: NewRows, model: Model, metric: MetricSpec, report: Report) -> Callable[[Matrix], Matrix]:
    """A function from a block of the new rows to one with the model's columns. Refuses rows that do not compare."""
    to_model_columns = columns.match(new.features, model, report)
    scale.check(new.features, model, new.assume_counts)
    matrix = new.features.matrix
    if basis.is_own_pca(matrix) and not _holds_training_rows(to_model_columns(matrix), model, metric):
        raise DataError(
            f"{new.features.selection} holds principal components that were computed from these rows alone, so they "
            "are not the model's. Fit the model on what they were computed from, as with `run --use X --model`."
        )
    return to_model_columns


def place(
    new: NewRows, model: Model, metric: MetricSpec, seed: int, report: Report, labels: Sequence[str] = ()
) -> Transformed:
    """`labels` are among the model's kept columns."""
    features = new.features
    to_model_columns = matching(new, model, metric, report)
    with report.stage("index"):
        placer = Placer(model, metric, seed)
        voters = _voters(model, placer, labels)
    n_rows = features.rows.count
    placed = Placed.empty(n_rows, model.coordinates.shape[1])
    votes = {name: Votes(np.empty(n_rows, np.int64), np.empty(n_rows, np.float32)) for name in labels}

    def place_batch(batch: slice) -> None:
        some, nearest = placer.place(to_model_columns(features.matrix[batch]))
        placed.put(batch, some)
        for name, whole in votes.items():
            whole.codes[batch], whole.confidences[batch] = voters[name].vote(*nearest, some.is_far)
        storage.release_passed(features.matrix, batch)
        report.advance(len(some.positions) / n_rows)

    with report.stage("transform"):
        cells.in_batches(place_batch, n_rows, max(placer.points.words_per_row, features.matrix.size // n_rows))

    limits = placer.limits
    n_far = int(np.count_nonzero(placed.is_far))
    report.diagnostics |= {"n_far_rows": n_far, "far_above": limits.novelty, "far_distance": limits.distance}
    if model.profile:
        report.diagnostics["far_excess"] = model.profile.far_above
    predicted = {name: Predicted(voters[name].values_of(cast.codes), cast.confidences) for name, cast in votes.items()}
    return Transformed(placed, predicted)


def _voters(model: Model, placer: Placer, labels: Sequence[str]) -> dict[str, Voters]:
    if not labels:
        return {}
    kept = model.rows_and_neighbors("--labels")[0].kept
    originals = duplicates.originals(placer.points, duplicates.hash_rows(placer.points).hashes, labels=None)
    return {name: Voters.of(kept[name], name, originals) for name in labels}


def _holds_training_rows(matrix: Matrix, model: Model, metric: MetricSpec) -> bool:
    """If so, both were cut from one PCA."""
    new_points = model.metric.points(model.points_of(matrix), metric.function)
    sought = model.cells.members[evenly_spaced(len(model.cells.members), ROWS_SOUGHT)]
    _, scores = finder.nearest_exactly(new_points, model.points[sought], count=1)
    return bool((model.metric.distances(scores)[:, 0] <= SAME_ROW_SHARE * model.spacing[sought]).any())
