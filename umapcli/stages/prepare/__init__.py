"""Preprocessing: from the matrix as it was read to the one whose rows are compared."""

from umapcli.artifacts import Features
from umapcli.options.groups import PrepareOptions
from umapcli.report import Report
from umapcli.stages.prepare import recipes
from umapcli.stages.prepare.choosing import DEFAULT_COMPONENTS, PCA_METRICS, Recipe, choose_recipe, settle_recipe
from umapcli.stages.prepare.recipes import Preparation, Prepared

__all__ = [
    "DEFAULT_COMPONENTS",
    "PCA_METRICS",
    "Prepared",
    "Recipe",
    "choose_recipe",
    "prepare",
    "settle_recipe",
]


def prepare(features: Features, options: PrepareOptions, metric: str, report: Report) -> Prepared:
    recipe = settle_recipe(features, options, metric, report)
    start = Preparation(recipe.method, cofactor=recipe.cofactor)
    return recipes.fit(features.matrix, start, recipe.n_components, recipe.n_top_genes, recipe.min_cells)
