"""Whether the values suit their use. What is evident is done, and all that is in doubt is refused at once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from umapcli.artifacts import Features, Rows
from umapcli.errors import DataError, UsageError
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.report import Report
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.validate import counts, distances, invalid, orientation
from umapcli.stages.validate.facts import ColumnDoubt, HalfFilledDoubt, ReadingFacts
from umapcli.stages.validate.subset import take_rows

# Each doubt is a fact and its remedy, and this stands between them.
ALSO = " Also, "
ABOUT_DISTANCES = ("distances", "similarities", "symmetric")


class Intent(NamedTuple):
    """What is going to be done with the values."""

    metric: str
    prepare: PrepareOptions


def validate(
    features: Features,
    select: SelectOptions,
    intent: Intent | None,
    known_doubts: tuple[str, ...],
    report: Report,
    facts: ReadingFacts | None = None,
) -> Features:
    """The rows to embed. Without an `intent`, only invalid values and the `known_doubts` are refused."""
    facts = facts or ReadingFacts(holds_distances=intent is not None and intent.metric == PRECOMPUTED)
    _refuse_idle_assumptions(select, intent)
    features = distances.corrected(features, select, report)
    # Only now are the columns of distances in the order of their rows, and can be cut with them.
    if facts.wanted_rows is not None:
        features = take_rows(features, facts.wanted_rows, facts.holds_distances)
    doubts = list(known_doubts)
    bad_rows = invalid.find_rows(features, facts)
    if len(bad_rows):
        _refuse_half_filled(features, select, intent, doubts)
        can_drop = len(bad_rows) < features.rows.count and features.kind != "neighbors"
        if can_drop and select.drop_invalid:
            invalid.report_dropped(features, bad_rows, report)
        else:
            doubts.append(invalid.doubt(features, bad_rows, facts))
        if not can_drop:
            raise DataError(ALSO.join(doubts))
        # The other doubts are about the rows that would be left.
        features = take_rows(features, np.delete(np.arange(features.rows.count), bad_rows), facts.holds_distances)
    if intent:
        doubts = _with_doubts_about_use(doubts, features, select, intent, facts)
    if doubts:
        raise DataError(ALSO.join(doubts))
    return features


def _with_doubts_about_use(
    doubts: list[str], features: Features, select: SelectOptions, intent: Intent, facts: ReadingFacts
) -> list[str]:
    looks_transposed = [] if intent.metric == PRECOMPUTED else orientation.doubts(features, select, facts)
    if looks_transposed:
        # Doubts about single columns stand only if it is not transposed; the rest are judged as if it is.
        if_upright = [f"With --assume rows, {doubt}" for doubt in doubts if isinstance(doubt, ColumnDoubt)]
        either_way = [doubt for doubt in doubts if not isinstance(doubt, ColumnDoubt)]
        doubts = [" ".join(looks_transposed + if_upright), *either_way]
        features = _transposed(features)
    doubts = doubts + distances.doubts(features, select, intent.metric)
    return doubts + counts.doubts(features, select, intent.prepare, intent.metric)


def _transposed(features: Features) -> Features:
    matrix = features.matrix.T if isinstance(features.matrix, np.ndarray) else features.matrix.T.tocsr()
    return replace(features, matrix=matrix, rows=Rows(matrix.shape[0]), names=None, target=None)


def _refuse_half_filled(features: Features, select: SelectOptions, intent: Intent | None, known: list[str]) -> None:
    """Its gaps are no fault of any row, so dropping rows is no remedy."""
    n_rows, n_columns = features.matrix.shape
    if intent and n_rows == n_columns:
        doubts = distances.doubts(features, select, intent.metric)
        if any(isinstance(doubt, HalfFilledDoubt) for doubt in doubts):
            raise DataError(ALSO.join(known + doubts))


def _refuse_idle_assumptions(select: SelectOptions, intent: Intent | None) -> None:
    """Those that the other options leave no doubt for."""
    if "assume" not in select.given:
        return
    obstacles = {}
    if select.transpose:
        obstacles["rows"] = "contradicts --transpose"
    if select.unpack_bits:
        obstacles["bytes"] = "contradicts --unpack-bits"
    if select.assumes("similarities"):
        obstacles["distances"] = "contradicts --assume similarities"
    if intent and intent.metric == PRECOMPUTED:
        obstacles |= dict.fromkeys(("features", "bytes", "counts", "cells"), "contradicts --metric precomputed")
    elif intent:
        obstacles |= dict.fromkeys(ABOUT_DISTANCES, "is only for --metric precomputed")
    for word in select.assumptions:
        if word in obstacles:
            raise UsageError(f"--assume {word} {obstacles[word]}. Leave it out.")
