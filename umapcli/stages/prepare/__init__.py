"""Preprocessing: from the matrix as it was read to the one whose rows are compared."""

from umapcli.artifacts import Features
from umapcli.numerics.grouping import Groups
from umapcli.options.declaring import without_folder
from umapcli.options.groups import PrepareOptions
from umapcli.report import Report
from umapcli.stages.prepare import batches, recipes
from umapcli.stages.prepare.choosing import DEFAULT_COMPONENTS, PCA_METRICS, Recipe, choose_recipe, settle_recipe
from umapcli.stages.prepare.recipes import GeneChoice, Preparation, Prepared

__all__ = [
    "DEFAULT_COMPONENTS",
    "PCA_METRICS",
    "Prepared",
    "Recipe",
    "choose_recipe",
    "prepare",
    "prepare_again",
    "settle",
]


def settle(features: Features, options: PrepareOptions, metric: str, report: Report) -> tuple[Recipe, Groups | None]:
    """Choose the recipe, find the batches if there are any, and say so."""
    recipe = settle_recipe(features, options, metric, report)
    if not options.integrate:
        return recipe, None
    name = without_folder(options.integrate)
    found = batches.read_batches(features, name, recipe, metric)
    report.note(f"Integrating the {len(found.sizes):,} batches of {name!r} with Harmony.")
    report.parameters["integrate"] = name
    return recipe, found


def prepare(features: Features, options: PrepareOptions, metric: str, report: Report) -> Prepared:
    with report.stage("prepare"):
        recipe, found = settle(features, options, metric, report)
        start = Preparation(recipe.method, cofactor=recipe.cofactor)
        genes = GeneChoice(recipe.n_top_genes, recipe.min_cells, found)
        prepared = recipes.fit(features.matrix, start, recipe.n_components, genes)
    return prepared if found is None else batches.integrated(prepared, found, report)


def prepare_again(features: Features, fitted: Preparation, options: PrepareOptions, metric: str) -> Prepared:
    """What `prepare` gave when it fitted that preparation to these very features."""
    prepared = Prepared(fitted, fitted.apply(features.matrix))
    if not options.integrate:
        return prepared
    _, found = settle(features, options, metric, Report())
    assert found is not None
    return batches.integrated(prepared, found, Report())
