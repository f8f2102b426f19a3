"""Whether the values are the counts of cells that their preprocessing takes them for."""

import math

import numpy as np

from umapcli.artifacts import Features
from umapcli.options.declaring import flag_of
from umapcli.options.groups import LOGNORM_OPTIONS, PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.prepare.choosing import choose_cofactor, choose_transformation, is_wide
from umapcli.stages.prepare.recipes import COUNT_METHODS
from umapcli.stages.prepare.values import GENES, ValueSample, row_totals
from umapcli.types import Matrix

# Imaging cytometry has values as small as any arcsinh, and takes a smaller cofactor than this.
MIN_CYTOMETER_COFACTOR = 5
# Rows this deep or deeper hold this share of all counts. That finds the cells even under much ambient RNA.
DEEP_SHARE = 1 / 4
# As in Cell Ranger's first pass, a cell has at least a tenth of the counts of the deep ones.
MIN_DEPTH_FRACTION = 1 / 10
# A row with this many counts may be a small cell, however deep the others are.
MAX_EMPTY_COUNTS = 200


def doubts(features: Features, select: SelectOptions, prepare: PrepareOptions, metric: str) -> list[str]:
    if metric == PRECOMPUTED:
        return []
    method = choose_transformation(features, prepare, metric).name
    sample = ValueSample(features)
    found = [
        _second_normalisation(sample, method, select, prepare),
        _second_arcsinh(features, sample, select, prepare) if method == "arcsinh" else "",
        _empty_droplets(features, sample, method, select),
    ]
    return [doubt for doubt in found if doubt]


def _second_normalisation(sample: ValueSample, method: str, select: SelectOptions, prepare: PrepareOptions) -> str:
    if method not in COUNT_METHODS:
        is_unheeded = select.assumes("counts") and prepare.preprocess == "auto" and method == "none"
        if is_unheeded and not sample.is_counts:
            return "--assume counts does not say what to do with them. Pass --preprocess lognorm, or leave it out."
        return ""
    remedy = f"Pass --preprocess auto{_in_place_of(LOGNORM_OPTIONS, prepare)}, or pick the counts with --use"
    if sample.has_negatives:
        return f"there are negative values, so these are not counts for {method}, but normalised already. {remedy}."
    if sample.is_logged and not select.assumes("counts"):
        return (
            f"the values are small fractions, so they look normalised already, and {method} would do that again. "
            f"{remedy}. If they are counts, pass --assume counts."
        )
    return ""


def _second_arcsinh(features: Features, sample: ValueSample, select: SelectOptions, prepare: PrepareOptions) -> str:
    # An FCS file is judged by far more events than the sample has, and in a dim tube few of them are bright.
    is_known_raw = select.assumes("counts") or (features.usual_cofactor is not None and not select.columns)
    if is_known_raw or choose_cofactor(features, prepare) < MIN_CYTOMETER_COFACTOR or not sample.is_arcsinh:
        return ""
    return (
        "the values are small fractions, so they look transformed already, and arcsinh would do that again. "
        f"Pass --preprocess none{_in_place_of(('cofactor',), prepare)}. If they are raw, pass --assume counts."
    )


def _in_place_of(options: tuple[str, ...], prepare: PrepareOptions) -> str:
    flags = [flag_of(option) for option in options if option in prepare.given]
    return f" without {' and '.join(flags)}" if flags else ""


def _empty_droplets(features: Features, sample: ValueSample, method: str, select: SelectOptions) -> str:
    # A real cell may well have no counts among a few chosen features.
    has_all_genes = not select.columns and not select.dims and select.feature_type in (None, "all", GENES)
    is_of_cells = (features.kind == "expression" or method == "lognorm") and is_wide(features) and has_all_genes
    if not is_of_cells or select.assumes("cells") or _most_rows_are_full(features.matrix) or not sample.is_counts:
        return ""
    totals = row_totals(features.matrix)
    totals = np.sort(totals[np.isfinite(totals)])
    cumulative = np.cumsum(totals)
    if not len(totals) or cumulative[-1] <= 0:
        return ""
    depth = totals[np.searchsorted(cumulative, (1 - DEEP_SHARE) * cumulative[-1])]
    least = _rounded_down(depth * MIN_DEPTH_FRACTION)
    empty_below = min(least, MAX_EMPTY_COUNTS)
    n_empty = int(np.count_nonzero(totals < empty_below))
    if n_empty <= len(totals) / 2:
        return ""
    return (
        f"{n_empty:,} of {len(totals):,} rows have fewer than {empty_below:,} counts, and look like empty droplets. "
        f"Pass --where 'n_counts>={least}' to take the {np.count_nonzero(totals >= least):,} cells, "
        "or --assume cells to take every row."
    )


def _most_rows_are_full(matrix: Matrix) -> bool:
    """A sparse matrix shows how many genes each row has without a pass over its values."""
    if isinstance(matrix, np.ndarray):
        return False
    return 2 * np.count_nonzero(np.diff(matrix.indptr) >= MAX_EMPTY_COUNTS) >= matrix.shape[0]


def _rounded_down(count: float) -> int:
    """To one significant digit, and at least 1."""
    whole = max(1, math.floor(count))
    unit = 10 ** (len(str(whole)) - 1)
    return whole // unit * unit
