"""Giving new rows the columns that the model was fitted on."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.report import Report, counted, listed
from umapcli.stages.prepare.recipes import COUNT_METHODS, Preparation
from umapcli.stages.prepare.values import MIN_GENES
from umapcli.stages.transform.basis import MAX_MISSING_GENE_SHARE
from umapcli.stages.transform.model import Model
from umapcli.types import Matrix

# A gene that a file leaves out is usually one that was not seen, and one of thousands. A marker that it leaves out was
# not measured, and may be all that tells two kinds of cell apart. Antibody panels have under a hundred markers, and
# are not normalised as counts.
MIN_COUNTED_GENES = 51
NAMES_SHOWN = 4


def could_be_genes(n_features: int, preparation: Preparation) -> bool:
    """Rather than a panel of markers, of which none may be missing."""
    if preparation.method in COUNT_METHODS:
        return n_features >= MIN_COUNTED_GENES
    return n_features >= MIN_GENES and preparation.method != "arcsinh"


def match(features: Features, model: Model, report: Report) -> Callable[[Matrix], Matrix]:
    """A function from a block of the new rows to one with the model's columns: by name if both sides have names."""
    if model.names is None or features.names is None or features.names == model.names:
        _check_positions(features, model, report)
        return lambda block: block

    _refuse_repeats(features.names, model.names)
    places = {name: place for place, name in enumerate(features.names)}
    _check_missing([name for name in model.names if name not in places], model, report)
    sources = np.array([places.get(name, -1) for name in model.names])
    return partial(_take_columns, sources=sources)


def _check_positions(features: Features, model: Model, report: Report) -> None:
    n_columns = features.matrix.shape[1]
    if n_columns != model.n_features:
        raise DataError(
            f"has {counted(n_columns, 'column')}, but the model was fitted on {model.n_features:,}. "
            "Select the same features."
        )
    if model.names and not features.names:
        order = listed(model.names, NAMES_SHOWN)
        report.warn(f"The columns have no names, so they are taken to be the model's, in its order: {order}.")
    if features.names and not model.names:
        order = listed(features.names, NAMES_SHOWN)
        report.warn(f"The model's columns have no names, so they are taken to be these, in this order: {order}.")


def _refuse_repeats(new_names: list[str], model_names: list[str]) -> None:
    """A name may repeat only among the columns that the model does not use."""
    in_new = Counter(new_names)
    in_model = Counter(model_names)
    if repeated := [name for name, count in in_model.items() if count > 1]:
        raise DataError(
            f"cannot be matched with the model's features by name, since these repeat there: "
            f"{listed(repeated, NAMES_SHOWN)}. Give exactly the training data's columns, in their order."
        )
    if repeated := [name for name in model_names if in_new[name] > 1]:
        raise DataError(f"repeats names of the model's features: {listed(repeated, NAMES_SHOWN)}. Make them unique.")


def _check_missing(missing: list[str], model: Model, report: Report) -> None:
    if not missing:
        return
    are_genes = model.names_are_genes and could_be_genes(model.n_features, model.preparation)
    if not are_genes or len(missing) > MAX_MISSING_GENE_SHARE * model.n_features:
        raise DataError(
            f"lacks {len(missing):,} of the model's {model.n_features:,} features: {listed(missing, NAMES_SHOWN)}. "
            "Name them alike, or fit a model on the features that both have."
        )
    report.warn(f"Counting {counted(len(missing), 'missing gene')} as zero: {listed(missing)}.")
    report.diagnostics["missing_features"] = missing


def _take_columns(block: Matrix, sources: NDArray[np.int64]) -> Matrix:
    """A new matrix of those columns. A source of -1 gives zeros."""
    is_present = sources >= 0
    taken = block[:, np.maximum(sources, 0)]
    if isinstance(taken, np.ndarray):
        return np.ascontiguousarray(taken * is_present)
    taken.data *= is_present[taken.indices]
    taken.eliminate_zeros()
    taken.sort_indices()
    return taken
