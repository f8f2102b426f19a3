"""Refusing new rows that are on another scale than the training rows were: normalised twice, or not at all."""

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.numerics.rowwise import values_of
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.stages.metrics.fitted import is_binary
from umapcli.stages.prepare.choosing import choose_transformation
from umapcli.stages.prepare.recipes import COUNT_METHODS
from umapcli.stages.prepare.values import ValueSample
from umapcli.stages.transform.model import Model
from umapcli.stages.validate.counts import MIN_CYTOMETER_COFACTOR

GIVE_RAW_VALUES = "Give the raw values; --use picks another matrix of a file."
DECLARE_RAW_VALUES = "If these are raw all the same, pass --assume counts."


def check(features: Features, model: Model, assume_counts: bool) -> None:
    training_options = inherit(SelectOptions(), {"assume": model.lineage.options.get("assume")})
    was_assumed = training_options.assumes("counts")
    holds_bits = model.lineage.parameters["metric"] == "hamming" and model.metric.metric == "matching"
    if holds_bits and not is_binary(features.matrix):
        raise DataError("has values other than 0 and 1, which a model of bits cannot compare. Fit it on all the rows.")
    if model.preparation.method in COUNT_METHODS:
        _require_counts(ValueSample(features), model, are_declared_raw=assume_counts or was_assumed)
    elif model.preparation.method == "arcsinh":
        is_raw_fcs = features.usual_cofactor is not None
        _require_raw_channels(ValueSample(features), model, are_declared_raw=assume_counts or was_assumed or is_raw_fcs)
    elif assume_counts and not was_assumed:
        raise DataError("--assume counts is only for a model that normalises counts, and this does not. Leave it out.")
    elif _are_counts_for_a_model_of_logarithms(features, model):
        raise DataError(
            "holds raw counts, but the model was fitted on values that were normalised already. "
            "Normalise these in the same way, or fit the model on counts too."
        )


def _require_counts(sample: ValueSample, model: Model, are_declared_raw: bool) -> None:
    if sample.has_negatives:
        raise DataError(f"has negative values, but the model normalises raw counts. {GIVE_RAW_VALUES}")
    if are_declared_raw or sample.is_counts:
        return
    # lognorm scales rows to the median of their totals, which for whole numbers is whole or halfway between two.
    was_fitted_on_fractions = not float(2 * model.preparation.row_total).is_integer()
    if sample.is_logged or not was_fitted_on_fractions:
        raise DataError(
            "the values are fractions, so they look normalised already, and the model would do that again. "
            f"{GIVE_RAW_VALUES} {DECLARE_RAW_VALUES}"
        )


def _require_raw_channels(sample: ValueSample, model: Model, are_declared_raw: bool) -> None:
    if not are_declared_raw and model.preparation.cofactor >= MIN_CYTOMETER_COFACTOR and sample.is_arcsinh:
        raise DataError(
            "the values are small fractions, so they look transformed already, and the model would take their "
            f"arcsinh again. {GIVE_RAW_VALUES} {DECLARE_RAW_VALUES}"
        )


def _are_counts_for_a_model_of_logarithms(features: Features, model: Model) -> bool:
    """They are if the options that left the training rows as they were would have normalised these."""
    if not model.names_are_genes or model.preparation.method != "none":
        return False
    options = inherit(PrepareOptions(), model.lineage.options)
    method = choose_transformation(features, options, model.lineage.parameters["metric"])
    if method.name not in COUNT_METHODS or not ValueSample(features).is_whole_counts:
        return False
    return bool(values_of(features.matrix).any())  # zeros are zeros on either scale
