"""--integrate: which batch each row is in, and whether their differences can be taken out of the rows."""

import numpy as np

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.grouping import Groups, group_by, row_numbers
from umapcli.options.declaring import is_custom_metric
from umapcli.report import Report, counted
from umapcli.stages.prepare import harmony
from umapcli.stages.prepare.choosing import DEFAULT_COMPONENTS, UNIT_SENSITIVE_METRICS, Recipe
from umapcli.stages.prepare.recipes import Prepared

MAX_BATCHES = 2000
# Corrected rows are dense, and each batch has an offset of this length in each of a hundred clusters.
MAX_WIDTH = 4096
MAX_OFFSET_VALUES = 1 << 19
# With fewer rows a batch on average, the column is a measurement or an id.
MIN_MEAN_SIZE = 3


def read_batches(features: Features, name: str, recipe: Recipe, metric: str) -> Groups:
    """The rows of each value of the column that is called `name`."""
    from umapcli.columns import categories

    assert features.batches is not None
    if metric not in UNIT_SENSITIVE_METRICS and not is_custom_metric(metric):
        raise DataError(f"{metric} cannot compare corrected values. Leave out --integrate, or pass --metric cosine.")
    classes = categories.as_classes(features.batches, name)
    is_missing = classes.codes < 0
    if is_missing.any():
        first = features.rows.describe(int(is_missing.argmax()))
        raise DataError(
            f"{name!r} gives no batch for {counted(int(is_missing.sum()), 'row')}, from {first}. "
            "Fill it in, or leave those rows out with --where."
        )
    n_batches = len(classes.names)
    if n_batches == 1:
        raise DataError(f"every row has the same {name!r}, so there is nothing to integrate. Leave out --integrate.")
    if n_batches > min(MAX_BATCHES, features.rows.count // MIN_MEAN_SIZE):
        raise DataError(
            f"{name!r} has {n_batches:,} values in {features.rows.count:,} rows, too many to be batches "
            f"(at most {MAX_BATCHES:,}). Give --integrate another column."
        )
    _check_width(recipe.n_components or _width_without_pca(features, recipe), n_batches)
    return group_by(classes.codes.astype(np.int32), n_batches, row_numbers(features.rows.count))


def integrated(prepared: Prepared, batches: Groups, report: Report) -> Prepared:
    with report.stage("integrate"):
        corrected = harmony.correct(Conditioning().dense(prepared.matrix), batches)
    report.diagnostics |= {"n_batches": len(batches.sizes), "integration_rounds": corrected.n_rounds}
    return prepared._replace(matrix=corrected.matrix, uncorrected=prepared.matrix)


def _width_without_pca(features: Features, recipe: Recipe) -> int:
    n_columns = features.matrix.shape[1]
    return min(n_columns, recipe.n_top_genes) if recipe.method == "lognorm" else n_columns


def _check_width(width: int, n_batches: int) -> None:
    if width > min(MAX_WIDTH, MAX_OFFSET_VALUES // n_batches):
        raise DataError(
            f"{width:,} columns are too many to integrate over {n_batches:,} batches. Pass --pca {DEFAULT_COMPONENTS}."
        )
