"""Choosing how to preprocess, from the options and from what the data evidently is."""

from typing import NamedTuple

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.options.declaring import flag_of
from umapcli.options.groups import LOGNORM_OPTIONS, PrepareOptions
from umapcli.report import Report, counted
from umapcli.stages.metrics.table import METRICS, PRECOMPUTED
from umapcli.stages.prepare.recipes import COUNT_METHODS
from umapcli.stages.prepare.units import are_one_family, find_dominant_column, in_numbered_family
from umapcli.stages.prepare.values import ValueSample, are_peaks

DEFAULT_COMPONENTS = 50
# Principal components preserve these distances, and no others.
PCA_METRICS = ("euclidean", "cosine", "correlation")
# Under these, a column counts for more the larger its unit makes it. The others weigh columns themselves, ask only
# whether values are equal or zero, or need the values as they are.
UNIT_SENSITIVE_METRICS = (*PCA_METRICS, "sqeuclidean", "manhattan", "chebyshev", "minkowski")
# These ask only which values are equal or zero, and no principal component is either.
EQUALITY_METRICS = tuple(name for name, metric in METRICS.items() if metric.domain in ("sets", "codes"))


class Method(NamedTuple):
    name: str  # a value of --preprocess, other than auto
    reason: str = ""  # why `auto` chose it


class Recipe(NamedTuple):
    method: str
    n_components: int  # 0 for no projection
    n_top_genes: int
    min_cells: int
    cofactor: float
    reason: str = ""  # why `auto` chose it

    def steps(self, n_columns: int) -> list[str]:
        steps = {
            "lognorm": ["library-size normalisation", "log1p"],
            "tfidf": ["TF-IDF"],
            "scale": ["scaling to unit variance"],
            "arcsinh": [f"arcsinh with cofactor {self.cofactor:g}"],
        }.get(self.method, [])
        if self.method == "lognorm" and self.min_cells > 1:
            steps.append(f"genes seen in at least {self.min_cells:,} cells")
        if self.method == "lognorm" and n_columns > self.n_top_genes:
            steps.append(f"up to {counted(self.n_top_genes, 'variable gene')}")
        if self.n_components:
            noun = "LSI component" if self.method == "tfidf" else "principal component"
            steps.append(counted(self.n_components, noun))
        return steps


def settle_recipe(features: Features, options: PrepareOptions, metric: str, report: Report) -> Recipe:
    """Choose what `prepare` does, and say it."""
    recipe = choose_recipe(features, options, metric)
    if steps := recipe.steps(features.matrix.shape[1]):
        way_out = " Pass --preprocess none to keep their units." if recipe.method == "scale" and recipe.reason else ""
        report.note(f"{recipe.reason or 'Preprocessing'}: {', '.join(steps)}.{way_out}")
    if options.pca and recipe.n_components != options.pca:
        report.note(f"--pca {options.pca} is more than the data has; taking {recipe.n_components}.")
    if recipe.method == "none" and is_wide(features):
        _suggest_alternatives(features, options, metric, report)
    report.parameters |= {
        "preprocess": recipe.method,
        "pca": recipe.n_components,
        "n_top_genes": recipe.n_top_genes,
        "min_cells": recipe.min_cells,
        "cofactor": recipe.cofactor,
    }
    return recipe


def choose_recipe(features: Features, options: PrepareOptions, metric: str) -> Recipe:
    """Options that were inherited from a record, rather than given, are resolved already and are never refused."""
    method = choose_transformation(features, options, metric)
    _refuse_unused(features, options, method.name, metric)
    if depends_on_spreads(features, options, metric):
        method = _standardising(features) or method
    n_components = _count_components(features, options, metric, method.name)
    if n_components and options.preprocess == "auto" and not method.reason and options.pca is None:
        method = method._replace(reason="Normalised data without a PCA")
    return Recipe(
        method=method.name,
        n_components=n_components,
        n_top_genes=options.n_top_genes,
        min_cells=options.min_cells,
        cofactor=choose_cofactor(features, options),
        reason=method.reason,
    )


def choose_transformation(features: Features, options: PrepareOptions, metric: str) -> Method:
    """The method, as far as it can be told without a pass over the matrix: `auto` may yet turn none into scale."""
    if options.preprocess != "auto":
        return Method(options.preprocess)
    if "cofactor" in options.given:
        return Method("arcsinh")
    if features.usual_cofactor is not None and metric != PRECOMPUTED:
        return Method("arcsinh", "Cytometry channels")
    if not _is_reducible_expression(features, metric):
        return Method("none")
    sample = ValueSample(features)
    if are_peaks(features.names) and not sample.has_negatives and not sample.is_logged:
        return Method("tfidf", "Genomic peaks")
    if sample.is_counts:
        return Method("lognorm", "Raw counts" if sample.is_whole_counts else "Fractional counts without a logarithm")
    return Method("none")


def depends_on_spreads(features: Features, options: PrepareOptions, metric: str) -> bool:
    """Whether the recipe takes a pass over all rows to choose, because the columns may be in mixed units."""
    if options.preprocess != "auto" or metric not in UNIT_SENSITIVE_METRICS:
        return False
    if features.kind not in ("table", "expression") or not features.names:
        return False
    if choose_transformation(features, options, metric).name != "none":
        return False
    return not (is_wide(features) and _has_one_unit(features)) and not are_one_family(features.names)


def choose_cofactor(features: Features, options: PrepareOptions) -> float:
    is_inherited = options.preprocess != "auto" and "preprocess" not in options.given
    if features.usual_cofactor is None or "cofactor" in options.given or is_inherited:
        return options.cofactor
    return float(features.usual_cofactor)


def is_wide(features: Features) -> bool:
    return features.matrix.shape[1] > DEFAULT_COMPONENTS


def _is_reducible_expression(features: Features, metric: str) -> bool:
    return features.kind == "expression" and is_wide(features) and metric in PCA_METRICS


def _refuse_unused(features: Features, options: PrepareOptions, method: str, metric: str) -> None:
    if metric == PRECOMPUTED:
        unusable = {"preprocess": options.preprocess not in ("auto", "none"), "pca": bool(options.pca)}
        flags = [flag_of(name) for name in sorted(options.given) if unusable.get(name, True)]
        if flags:
            raise DataError(f"precomputed distances cannot be preprocessed. Leave out {' and '.join(flags)}.")
    for name in LOGNORM_OPTIONS:
        if name in options.given and method != "lognorm":
            fact = f"{flag_of(name)} is only for lognorm, which this matrix does not get"
            raise DataError(f"{fact}. Leave it out{_way_to_lognorm(features, method)}.")
    if "pca" in options.given and options.pca and metric in EQUALITY_METRICS:
        raise DataError(f"{metric} cannot compare principal components. Pass --pca 0, or --metric cosine.")


def _way_to_lognorm(features: Features, method: str) -> str:
    if method == "arcsinh":
        return ""
    if features.has_pca and features.kind != "expression":
        return ", or pass --use X or another matrix of counts"
    return ", or for counts pass --preprocess lognorm"


def _standardising(features: Features) -> Method | None:
    dominant = find_dominant_column(features.matrix, features.names or [])
    if dominant is None:
        return None
    fact = f"that of {dominant.name!r} is {dominant.ratio:,.0f} times the median"
    return Method("scale", f"The columns' spreads differ widely ({fact}), so they are standardised")


def _has_one_unit(features: Features) -> bool:
    """Counts have, before and after normalisation. Standardising them would only magnify the noise of rare ones."""
    sample = ValueSample(features)
    if sample.is_whole_counts:
        return True
    if features.kind == "expression":
        return sample.is_counts or sample.is_logged
    return sample.is_logged and sample.has_many_zeros


def _count_components(features: Features, options: PrepareOptions, metric: str, method: str) -> int:
    wanted = options.pca
    if wanted is None:
        wanted = DEFAULT_COMPONENTS if _is_reduced_by_default(features, options, metric, method) else 0
    n_rows, n_columns = features.matrix.shape
    if method == "lognorm":
        n_columns = min(n_columns, options.n_top_genes)
    if method == "tfidf":
        n_columns -= 1  # the first component is left out
    return min(wanted, max(1, n_columns), max(1, n_rows - 1))


def _is_reduced_by_default(features: Features, options: PrepareOptions, metric: str, method: str) -> bool:
    if method in COUNT_METHODS:
        return is_wide(features) and metric in PCA_METRICS
    # In a file that has principal components, asking for another normalised matrix is asking for it as it is.
    is_chosen_for_user = options.preprocess == "auto" and method != "arcsinh"
    return is_chosen_for_user and _is_reducible_expression(features, metric) and not features.has_pca


def _suggest_alternatives(features: Features, options: PrepareOptions, metric: str, report: Report) -> None:
    """For wide data that is taken as it is."""
    if metric not in UNIT_SENSITIVE_METRICS:
        return
    sample = ValueSample(features)
    if metric == "euclidean" and sample.is_binary:
        report.note("The values are all 0 or 1; for fingerprints and other sets, --metric jaccard is usual.")
    elif options.preprocess != "auto":
        return
    elif features.kind == "expression" and sample.is_unlogged:
        report.warn("The values are too large to be logarithms. If they are counts, pass --preprocess lognorm.")
    elif sample.is_whole_counts and sample.has_many_zeros and not in_numbered_family(features.names or []).all():
        report.note("The values are counts, and are taken as they are. For cells, pass --preprocess lognorm.")
