"""Refusing new rows that would be normalised twice, or not at all."""

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.numerics.rowwise import values_of
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.stages import prepare
from umapcli.stages.transform.model import Model

COUNT_METHODS = ("lognorm", "tfidf")


def refuse_other_scale(features: Features, model: Model, assume_counts: bool) -> None:
    if model.preparation.method in COUNT_METHODS:
        if not (assume_counts or _was_fitted_on_fractions(model) or prepare.holds_counts(features)):
            raise DataError(_describe_second_normalisation(features))
    elif _would_have_been_normalised(features, model):
        raise DataError(
            "holds raw counts, but the model was fitted on values that were normalised already. "
            "Normalise these in the same way, or fit the model on counts too."
        )


def _was_fitted_on_fractions(model: Model) -> bool:
    if inherit(SelectOptions(), {"assume": model.lineage.options.get("assume")}).assumes("counts"):
        return True
    # lognorm scales rows to the median of their totals, which for whole numbers is whole or halfway between two.
    return not float(2 * model.preparation.row_total).is_integer()


def _describe_second_normalisation(features: Features) -> str:
    remedy = "Give the raw counts; --use picks another matrix of the file."
    if values_of(features.matrix).min(initial=0) < 0:
        return f"has negative values, but the model normalises raw counts. {remedy}"
    return (
        f"looks normalised already, since its values are not whole, but the model normalises raw counts. {remedy} "
        "If these are counts all the same, pass --assume counts."
    )


def _would_have_been_normalised(features: Features, model: Model) -> bool:
    """Whether the options that left the training rows as they were would have taken these for counts."""
    if not model.names_are_genes or model.preparation.method != "none":
        return False
    options = inherit(PrepareOptions(), model.lineage.options)
    recipe = prepare.choose_recipe(features, options, model.lineage.parameters["metric"])
    return recipe.method in COUNT_METHODS and bool(values_of(features.matrix).max(initial=0) > 0)
