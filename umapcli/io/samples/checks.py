"""Checking each sample's own rows. A fault of one, such as empty droplets, may not show among the rows of all."""

from dataclasses import replace

import numpy as np

from umapcli.artifacts import Features, Rows
from umapcli.io.source import Source
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import offsets
from umapcli.report import Report
from umapcli.stages.prepare.choosing import is_wide
from umapcli.stages.prepare.values import ValueSample
from umapcli.stages.validate import ALSO, Intent, counts


def check_each(sizes: dict[Source, int], features: Features, intent: Intent, report: Report) -> None:
    """`sizes` has the number of rows in each input, before any was left out."""
    starts = offsets(np.array(list(sizes.values())))
    if features.rows.numbers is not None:
        starts = np.searchsorted(features.rows.numbers, starts)
    scales = {}
    for part, start, stop in zip(sizes, starts, starts[1:], strict=False):
        if start == stop:
            report.warn(f"No row of {part.name} is left.")
            continue
        own = _some_rows(features, slice(start, stop))
        if doubts := counts.doubts(own, part.select, intent.prepare, intent.metric):
            raise part.error(ALSO.join(doubts))
        scales[part] = "counts" if part.select.assumes("counts") else _scale_of(own)
    _refuse_mixed_scales(scales)
    if features.selection.startswith("obsm/"):
        report.warn(f"{features.selection} makes one map only if it was computed for all the inputs together.")


def _some_rows(features: Features, rows: slice) -> Features:
    matrix = features.matrix
    some = matrix[rows] if isinstance(matrix, np.ndarray) else Csr.of(matrix).some_rows(rows).to_scipy(matrix.shape[1])
    return replace(features, matrix=some, rows=Rows(some.shape[0]))


def _scale_of(features: Features) -> str:
    """In words, for the values of genes."""
    if features.kind != "expression" or not is_wide(features):
        return ""
    sample = ValueSample(features)
    if sample.is_counts:
        return "counts"
    return "values below zero" if sample.has_negatives else "normalised values"


def _refuse_mixed_scales(scales: dict[Source, str]) -> None:
    (first, usual), *others = scales.items()
    for part, scale in others:
        if scale != usual:
            raise part.error(
                f"holds {scale}, but {first.name} holds {usual}. "
                "Give all on one scale; --use picks another matrix of each, such as layers/counts."
            )
