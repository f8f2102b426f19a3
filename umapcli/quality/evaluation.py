"""The whole judgement of one layout: a geometry, positions and labels in, and an `Evaluation` out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.errors import DataError
from umapcli.options.groups import GraphOptions, LayoutOptions
from umapcli.quality import baselines, islands, labels, objective, per_point, scores
from umapcli.quality.geometry import Geometry, MetricGeometry
from umapcli.quality.islands import IslandScores
from umapcli.quality.labels import LabelScores
from umapcli.quality.per_point import RowScores
from umapcli.quality.scores import Estimate, Sample, View
from umapcli.quality.verdicts import GroupScores, Judge
from umapcli.report import Report
from umapcli.stages.layout.curve import Curve, unit_curve
from umapcli.types import JsonDict

DEFAULT_SAMPLE_SIZE = 2000
DECIMALS = 7


@dataclass(frozen=True, kw_only=True)
class Settings:
    k: int = 15  # neighbours compared, not counting the row itself
    sample_size: int | None = None  # by default, small data is scored whole
    seed: int = 0
    baselines: Sequence[str] = ()
    scores_each_row: bool = False
    # What is known of how the layout was made.
    graph: GraphOptions = field(default_factory=GraphOptions)
    curve: Curve | None = None
    losses: list[JsonDict] | None = None
    clusters: Categories | None = None


class Objective(NamedTuple):
    terms: dict[str, Estimate]
    curve: Curve
    losses: list[JsonDict] | None
    has_settled: bool | None  # None without the losses

    def to_json(self) -> JsonDict:
        return _estimates_to_json(self.terms) | {
            "weighting": "full",
            "a": self.curve.a,
            "b": self.curve.b,
            "loss_curve": self.losses,
            "settled": self.has_settled,
        }


class Baseline(NamedTuple):
    positions: NDArray[np.float32]
    scores: dict[str, Estimate]
    label_agreement: float | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    n_rows: int
    n_sampled: int
    k: int
    scores: dict[str, Estimate]
    objective: Objective
    islands: list[IslandScores]
    labels: LabelScores | None
    baselines: dict[str, Baseline]
    clusters: list[GroupScores] | None
    row_scores: RowScores | None  # if the settings ask for them

    def to_json(self, metric: str) -> JsonDict:
        """All but what has a value for each row."""
        result: JsonDict = {
            "n_rows": self.n_rows,
            "n_sampled": self.n_sampled,
            "k": self.k,
            "metric": metric,
            **_estimates_to_json(self.scores),
            "objective": self.objective.to_json(),
            "islands": [island._asdict() for island in self.islands],
            "n_supported": sum(island.supported for island in self.islands),
        }
        if self.labels:
            result["labels"] = self.labels._asdict() | {"classes": [found._asdict() for found in self.labels.classes]}
        if self.clusters is not None:
            result["clusters"] = [found._asdict() for found in self.clusters]
        for name, baseline in self.baselines.items():
            agreement = {"label_agreement": baseline.label_agreement} if self.labels else {}
            result.setdefault("baselines", {})[name] = _estimates_to_json(baseline.scores) | agreement
        return result


def evaluate(
    data: Geometry, positions: NDArray[np.float32], classes: Categories | None, settings: Settings, report: Report
) -> Evaluation:
    """The three describe the same rows in the same order. `geometry.geometry_of` makes a matrix into `data`."""
    if len(positions) != data.count:
        raise DataError(f"the layout has {len(positions):,} rows, but the data has {data.count:,}.")
    rng = np.random.default_rng(settings.seed)
    with report.stage("evaluate"):
        sample = _draw_sample(data.count, settings, rng, report)
        in_data = View(data, sample)
        in_layout = View(MetricGeometry(positions), sample)
        headline = scores.score(in_data, in_layout)
        costs = _judge_objective(in_data, in_layout, settings, report)
        found_islands = islands.find(positions, rng)
        judge = Judge(data)
        island_scores = islands.check(found_islands, judge, classes or settings.clusters)
        label_scores = labels.score(classes, in_data, in_layout, found_islands, judge, rng) if classes else None
        cluster_scores = judge.scores(settings.clusters) if settings.clusters else None
    others = {}
    for name in settings.baselines:
        with report.stage(name):
            other_positions = baselines.lay_out(name, data, positions.shape[1], settings.seed)
            others[name] = _judge_baseline(in_data, other_positions, classes)
    row_scores = None
    if settings.scores_each_row:
        with report.stage("per point"):
            row_scores = per_point.row_scores(data, in_layout.geometry, sample.k, found_islands, classes)
    return Evaluation(
        n_rows=data.count,
        n_sampled=len(sample.rows),
        k=sample.k,
        scores=headline,
        objective=costs,
        islands=island_scores,
        labels=label_scores,
        baselines=others,
        clusters=cluster_scores,
        row_scores=row_scores,
    )


def _draw_sample(count: int, settings: Settings, rng: np.random.Generator, report: Report) -> Sample:
    size = settings.sample_size or DEFAULT_SAMPLE_SIZE
    sample = Sample(count, settings.k, size, rng, is_forced=settings.sample_size is not None)
    if sample.k < settings.k:
        report.note(f"Comparing {sample.k} neighbours, not {settings.k}: the scores need k below half the rows.")
    return sample


def _judge_objective(data: View, layout: View, settings: Settings, report: Report) -> Objective:
    defaults = LayoutOptions()
    curve = settings.curve or unit_curve(defaults.min_dist, defaults.spread)
    has_settled = None if settings.losses is None else objective.has_settled(settings.losses)
    if has_settled is False:
        report.warn("The layout had not settled when it ended. Run it again with more --n-epochs.")
    terms = objective.estimate(data, layout, curve, settings.graph)
    return Objective(terms=terms, curve=curve, losses=settings.losses, has_settled=has_settled)


def _judge_baseline(data: View, positions: NDArray[np.float32], classes: Categories | None) -> Baseline:
    layout = View(MetricGeometry(positions), data.sample)
    agreement = labels.mean_agreement(classes.codes, layout) if classes else None
    return Baseline(positions, scores.score(data, layout), agreement)


def _estimates_to_json(estimates: dict[str, Estimate]) -> JsonDict:
    values = {name: None if found.value is None else round(found.value, DECIMALS) for name, found in estimates.items()}
    errors = {name: round(found.error, DECIMALS) for name, found in estimates.items()}
    return values | {"standard_errors": errors}
