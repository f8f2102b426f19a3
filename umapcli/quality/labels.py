"""Whether classes that hold together in the data do so in the layout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.quality.islands import Islands
from umapcli.quality.scores import View
from umapcli.quality.verdicts import Judge

MAX_CLASSES = 500
# The rows whose neighbours are searched: so many in all, shared among the classes.
CHECKED_ROWS = 2000
MIN_CHECKED_PER_CLASS = 10
# A class is split if a second island holds at least this share of it.
MIN_SPLIT_SHARE = 0.15
# A class is merged into another if this much more of its neighbours come from there in the layout than in the data.
MIN_MERGE_GAIN = 0.15
DECIMALS = 4


class ClassScores(NamedTuple):
    """The fields are the keys that `evaluate --json` prints."""

    label: str
    rows: int
    agreement_in_data: float
    agreement_in_layout: float
    split_over_islands: list[int]
    merged_with: list[str]
    verdict: str
    nearest: str | None
    containment: float
    valley: float


class LabelScores(NamedTuple):
    agreement_in_data: float | None
    agreement_in_layout: float | None
    classes: list[ClassScores]


def score(
    classes: Categories, data: View, layout: View, islands: Islands, judge: Judge, rng: np.random.Generator
) -> LabelScores:
    return LabelScores(
        agreement_in_data=mean_agreement(classes.codes, data),
        agreement_in_layout=mean_agreement(classes.codes, layout),
        classes=_score_classes(classes, data, layout, islands, judge, rng),
    )


def agreement(codes: NDArray, rows: NDArray, neighbors: NDArray) -> NDArray[np.float64]:
    """For each row, the share of its labelled neighbours that have its label; NaN if there is nothing to compare."""
    theirs = codes[neighbors]
    n_compared = np.where(codes[rows] >= 0, (theirs >= 0).sum(axis=1), 0)
    n_agreeing = (theirs == codes[rows, None]).sum(axis=1)
    return np.divide(n_agreeing, n_compared, out=np.full(len(rows), np.nan), where=n_compared > 0)


def mean_agreement(codes: NDArray, view: View) -> float | None:
    shares = agreement(codes, view.sample.rows, view.nearest.indices)
    return None if np.isnan(shares).all() else round(float(np.nanmean(shares)), DECIMALS)


def _score_classes(
    classes: Categories, data: View, layout: View, islands: Islands, judge: Judge, rng: np.random.Generator
) -> list[ClassScores]:
    """Every class gets its own sample, so rare ones are judged too."""
    members = _members_of(classes)
    quota = data.sample.count if data.sample.is_whole else max(MIN_CHECKED_PER_CLASS, CHECKED_ROWS // len(members))
    checked = np.concatenate([_some_of(rows, quota, rng) for rows in members])
    in_data = _confusion(classes, checked, data)
    in_layout = _confusion(classes, checked, layout)
    is_merged = in_layout - in_data >= MIN_MERGE_GAIN
    np.fill_diagonal(is_merged, False)
    return [
        ClassScores(
            **judged._asdict(),
            agreement_in_data=round(float(in_data[code, code]), DECIMALS),
            agreement_in_layout=round(float(in_layout[code, code]), DECIMALS),
            split_over_islands=_islands_sharing(members[code], islands),
            merged_with=[classes.names[other] for other in np.flatnonzero(is_merged[code])],
        )
        for code, judged in enumerate(judge.scores(classes))
    ]


def _members_of(classes: Categories) -> list[NDArray]:
    by_class = np.argsort(classes.codes, kind="stable")
    starts = np.searchsorted(classes.codes[by_class], np.arange(len(classes.names)))
    _unlabelled, *members = np.split(by_class, starts)
    return members


def _some_of(rows: NDArray, at_most: int, rng: np.random.Generator) -> NDArray:
    return rng.choice(rows, min(at_most, len(rows)), replace=False)


def _islands_sharing(rows: NDArray, islands: Islands) -> list[int]:
    """Numbered from 1. Nothing if the rows are not split."""
    shares = np.bincount(islands.of_rows[rows]) / len(rows)
    homes = np.flatnonzero(shares >= MIN_SPLIT_SHARE) + 1
    return homes.tolist() if len(homes) > 1 else []


def _confusion(classes: Categories, rows: NDArray, view: View) -> NDArray[np.float64]:
    """The share of each class's labelled neighbours that come from each class."""
    n_classes = len(classes.names)
    theirs = classes.codes[view.geometry.nearest(rows, view.sample.k).indices]
    pairs = classes.codes[rows, None] * n_classes + theirs
    counts = np.bincount(pairs[theirs >= 0], minlength=n_classes**2).reshape(n_classes, n_classes)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
