"""Choosing a preprocessing recipe, and running it."""

import re
from typing import Any, NamedTuple

import numpy as np

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import values_of
from umapcli.options.groups import PrepareOptions
from umapcli.report import Report, counted
from umapcli.stages.prepare import recipes
from umapcli.stages.prepare.recipes import Preparation
from umapcli.types import Matrix

DEFAULT_COMPONENTS = 50
# Principal components preserve these distances, and no others.
PCA_METRICS = ("euclidean", "cosine", "correlation")
PEAK_NAME = re.compile(r"[\w.]+[:_-]\d{3,}[-_]\d{3,}")
SAMPLE_ROWS = 200
# The logarithm of any real count is far below this.
MAX_LOGGED_VALUE = 50


class Prepared(NamedTuple):
    preparation: Preparation
    matrix: Matrix


class Recipe(NamedTuple):
    method: str
    n_components: int  # 0 for no projection
    reason: str = ""  # why `auto` chose it

    def describe(self, n_columns: int, options: PrepareOptions) -> str:
        steps = {
            "lognorm": ["library-size normalisation", "log1p"],
            "tfidf": ["TF-IDF"],
            "scale": ["scaling to unit variance"],
            "arcsinh": [f"arcsinh with cofactor {options.cofactor:g}"],
        }.get(self.method, [])
        if self.method == "lognorm" and n_columns > options.n_top_genes:
            steps.append(counted(options.n_top_genes, "variable gene"))
        if self.n_components:
            steps.append(
                counted(self.n_components, "LSI component" if self.method == "tfidf" else "principal component")
            )
        return f"{self.reason or 'Preprocessing'}: {', '.join(steps)}" if steps else ""


def prepare(features: Features, options: PrepareOptions, metric: str, report: Report) -> Prepared:
    recipe = settle_recipe(features, options, metric, report)
    start = Preparation(recipe.method, cofactor=options.cofactor)
    return Prepared(*recipes.fit(features.matrix, start, recipe.n_components, options.n_top_genes))


def settle_recipe(features: Features, options: PrepareOptions, metric: str, report: Report) -> Recipe:
    """Choose what `prepare` does, and say it."""
    recipe = choose_recipe(features, options, metric)
    if description := recipe.describe(features.matrix.shape[1], options):
        report.note(f"{description}.")
    if options.pca and recipe.n_components != options.pca:
        report.note(f"--pca {options.pca} is more than the data has; taking {recipe.n_components}.")
    if options.preprocess == "auto" and recipe.method == "none" and recipe.reason and _looks_unlogged(features):
        report.warn(
            "The values are not whole, yet look like counts without a logarithm: consider --preprocess lognorm."
        )
    if (
        metric == "euclidean"
        and recipe.method == "none"
        and features.matrix.shape[1] > DEFAULT_COMPONENTS
        and _is_binary(features)
    ):
        report.note("The values are all 0 or 1; for fingerprints and other sets, --metric jaccard is usual.")
    report.parameters |= {"preprocess": recipe.method, "pca": recipe.n_components}
    report.parameters |= {"n_top_genes": options.n_top_genes, "cofactor": options.cofactor}
    return recipe


def choose_recipe(features: Features, options: PrepareOptions, metric: str) -> Recipe:
    shape = features.matrix.shape
    method, reason = options.preprocess, ""
    if metric == "precomputed" and (method not in ("auto", "none") or options.pca):
        raise DataError("precomputed distances cannot be preprocessed. Leave out --preprocess and --pca.")
    is_reducible = metric in PCA_METRICS and shape[1] > DEFAULT_COMPONENTS
    if method == "auto":
        method, reason = _recognise(features) if is_reducible and features.kind == "expression" else ("none", "")
    wanted = DEFAULT_COMPONENTS if is_reducible and (reason or method in ("lognorm", "tfidf")) else 0
    wanted = wanted if options.pca is None else options.pca
    width = min(shape[1], options.n_top_genes) if method == "lognorm" else shape[1]
    return Recipe(method, min(wanted, max(1, width - (method == "tfidf")), max(1, shape[0] - 1)), reason)


def holds_counts(features: Features) -> bool:
    """By value, since counts are usually stored as floats."""
    values = _sample(features)
    return bool(values.min(initial=0) >= 0 and (values == np.rint(values)).all())


def _recognise(features: Features) -> tuple[Any, str]:
    values = _sample(features)
    if values.min(initial=0) >= 0 and features.names:
        names = [features.names[column] for column in evenly_spaced(len(features.names), SAMPLE_ROWS)]
        if sum(bool(PEAK_NAME.fullmatch(name)) for name in names) > 0.9 * len(names):
            return "tfidf", "Genomic peaks"
    if holds_counts(features):
        return "lognorm", "Raw counts"
    # In a file that has principal components, asking for another normalised matrix is asking for it as it is.
    return "none", "" if features.has_pca else "Normalised data without a PCA"


def _is_binary(features: Features) -> bool:
    values = _sample(features)
    return bool(((values == 0) | (values == 1)).all() and values.any())


def _looks_unlogged(features: Features) -> bool:
    values = _sample(features)
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) > MAX_LOGGED_VALUE)


def _sample(features: Features) -> Any:
    return values_of(features.matrix[evenly_spaced(features.matrix.shape[0], SAMPLE_ROWS)]).astype(np.float32)
