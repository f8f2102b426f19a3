"""Reading the column that supervises a graph."""

import numpy as np

from umapcli.artifacts import Target
from umapcli.columns.categories import Categories, interpret
from umapcli.errors import DataError
from umapcli.options.groups import GraphOptions
from umapcli.report import Report, counted
from umapcli.types import Column

# The label by which umap-learn and scikit-learn mark a row as unlabelled.
NO_LABEL = "-1"


def read_target(column: Column, options: GraphOptions, report: Report) -> Target:
    meaning = interpret(column, str(options.target), options.target_type)
    target = _of_labels(meaning) if isinstance(meaning, Categories) else Target(meaning, is_categorical=False)
    n_missing = int(np.isnan(target.values).sum())
    if n_missing == len(target.values):
        raise DataError(f"--target {options.target} is missing in every row. Name another column.")
    kind = "categorical" if target.is_categorical else "continuous"
    report.note(f"Supervised by {options.target!r} as {kind}; {counted(n_missing, 'row')} unlabelled.")
    report.parameters["target_type"] = kind
    return target


def _of_labels(labels: Categories) -> Target:
    is_missing = labels.codes < 0
    if NO_LABEL in labels.names:
        is_missing |= labels.codes == labels.names.index(NO_LABEL)
    return Target(np.where(is_missing, np.nan, labels.codes), is_categorical=True)
