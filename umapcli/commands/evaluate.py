"""`evaluate`: how far a layout, ours or any tool's, can be trusted."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from umapcli.artifacts import Coordinates
from umapcli.columns import arrow, categories
from umapcli.columns.categories import Categories
from umapcli.commands.support import coordinates_file as layouts
from umapcli.commands.support import dataset as data
from umapcli.commands.support import metric as metrics
from umapcli.commands.support.coordinates_file import CoordinatesFile
from umapcli.commands.support.job import blaming
from umapcli.errors import InputError, UnnamedCodeError, UsageError
from umapcli.io import coordinates, matching, reading
from umapcli.io.atomic import Staging
from umapcli.io.formats import stem_of
from umapcli.io.source import Source
from umapcli.numerics import storage
from umapcli.options.commands import EvaluateOptions
from umapcli.options.declaring import is_custom_metric, split_names
from umapcli.options.groups import LayoutOptions
from umapcli.options.values import given_values, inherit
from umapcli.quality import baselines, islands, labels, objective, per_point, scores
from umapcli.quality.geometry import Geometry, MetricGeometry, geometry_of
from umapcli.quality.scores import Estimate, Sample, View
from umapcli.report import Display, Report
from umapcli.stages.layout import curve
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.prepare import prepare


def evaluate(path: Path, options: EvaluateOptions, display: Display) -> dict[str, Any]:
    report, names = Report(display), split_names(options.baseline)
    baselines.require(names)
    saved = {
        name: options.save_baselines / f"{stem_of(path)}.{name}.parquet" for name in names if options.save_baselines
    }
    with Staging([path, options.data]) as staging, blaming(options.data or path):
        _reserve(staging, options.per_point, saved)
        with report.stage("read"):
            layout = layouts.open_coordinates(path, options.key, report)
            geometry, source, metric = _read_data(layout, options, report)
            classes = _read_labels(layout, source, options.labels)
        found, rng = layout.coordinates, np.random.default_rng(options.seed)
        with report.stage("evaluate"):
            truth = View(geometry, Sample(found.rows.count, options.n_neighbors, options.sample, rng))
            view = View(MetricGeometry(found.values), truth.sample)
            result: dict[str, Any] = {"n_rows": geometry.count, "n_sampled": len(truth.sample.rows)}
            result |= {"k": truth.sample.k, "metric": metric.name}
            result |= _plain(scores.score(truth, view)) | {"objective": _objective(truth, view, layout, report)}
            result |= _groups(truth, view, found.values, classes, rng)
        for name in names:
            with report.stage(name):
                other = baselines.lay_out(name, geometry, found.values.shape[1], options.seed)
                other_view = View(MetricGeometry(other), truth.sample)
            agreement = {"label_agreement": labels.overall(classes.codes, other_view)} if classes else {}
            result.setdefault("baselines", {})[name] = _plain(scores.score(truth, other_view)) | agreement
            if name in saved:
                _stage(staging, saved[name], Coordinates(other, found.rows), report)
        if options.per_point:
            with report.stage("per point"):
                columns = per_point.row_scores(geometry, view.geometry, truth.sample.k, classes and classes.codes)
            scored = replace(found, scores={name: arrow.from_numpy(values) for name, values in columns.items()})
            _stage(staging, options.per_point, scored, report)
        staging.commit()
    return result | {"notes": report.diagnostics["notes"], "warnings": report.diagnostics["warnings"]}


def _reserve(staging: Staging, per_point_path: Path | None, saved: dict[str, Path]) -> None:
    if per_point_path:
        coordinates.check_suffix(per_point_path, coordinates.TABLE_SUFFIXES, "--per-point")
        staging.reserve(per_point_path, "--per-point")
    for path in saved.values():
        staging.reserve(path, "--save-baselines")


def _stage(staging: Staging, path: Path, result: Coordinates, report: Report) -> None:
    staging.write(path, lambda partial: coordinates.write(partial, path.suffix.lower(), result, report))


def _read_data(
    layout: CoordinatesFile, options: EvaluateOptions, report: Report
) -> tuple[Geometry, Source, MetricSpec]:
    """Options that the user leaves alone come from the record."""
    if options.data is None and not layout.source.format.startswith(("h5ad", "AnnData")):
        raise UsageError("evaluate needs --data INPUT, the data that the coordinates were made from.")
    recorded, reading_of_data, rows = layout.parameters, layout.reading_of_data(), layout.coordinates.rows
    name = options.metric or recorded.get("metric", "euclidean")
    if is_custom_metric(name) and not options.metric:
        raise UnnamedCodeError(f"The record of {layout.path}", name)
    metric = metrics.resolve(name, options.metric_arg or layout.metric_arguments(options.metric))
    selecting = given_values(options.select)
    source = layouts.open_like(
        options.data or layout.path, reading_of_data["select"] | {"keep": None} | selecting, rows
    )
    request = data.request_for(metric.name, None)._replace(
        reserved=(*reading_of_data["purpose"].get("reserved", [options.labels]), *split_names(recorded.get("keep"))),
        selection=recorded.get("use") or (f"obsm/{recorded['use_rep']}" if "use_rep" in recorded else None),
    )
    features = reading.read_features(source, reading.choose(source, request, report), request, report)
    places = matching.locate(rows, features.rows, source.path, str(layout.path))
    if options.data and not selecting and reading_of_data["purpose"]:
        layouts.check_same_data(layout, source, report, features.sha256)
    inherited = (
        {}
        if features.selection != recorded.get("use", features.selection) or given_values(options.prepare)
        else recorded
    )
    matrix = prepare(features, inherit(options.prepare, inherited), metric.name, report)[1]
    if places is not None:
        matrix = matrix[np.ix_(places, places)] if metric.name == PRECOMPUTED else storage.take_rows(matrix, places)
    if not options.metric:
        report.note(f"Judging under the {'recorded' if 'metric' in recorded else 'default'} metric, {metric.name}.")
    return geometry_of(matrix, metric), source, metric


def _read_labels(layout: CoordinatesFile, source: Source, name: str | None) -> Categories | None:
    if name is None:
        return None
    rows = layout.coordinates.rows
    sources = [(source, layouts.places_in(source, rows, str(layout.path))), (layout.source, None)]
    classes = categories.interpret(layouts.find_column(name, "--labels", rows, sources)[0], name, "categorical")
    assert isinstance(classes, Categories)
    if not 0 < len(classes.names) <= labels.MAX_CLASSES:
        raise InputError(
            f"{source.path}: --labels takes 1 to {labels.MAX_CLASSES} classes, and {name!r} has "
            f"{len(classes.names):,}. Name another column."
        )
    return classes


def _objective(truth: View, view: View, layout: CoordinatesFile, report: Report) -> dict[str, Any]:
    parameters, default = layout.parameters, LayoutOptions()
    fitted = (
        curve.Curve(parameters["a"], parameters["b"])
        if "a" in parameters
        else curve.unit_curve(default.min_dist, default.spread)
    )
    losses = layout.record.content["diagnostics"].get("loss") if layout.record else None
    settled = None if losses is None else objective.has_settled(losses)
    if settled is False:
        report.warn("The layout had not settled when it ended. Run it again with more --n-epochs.")
    facts = {"weighting": "full", **fitted._asdict(), "loss_curve": losses, "settled": settled}
    return _plain(objective.objective(truth, view, fitted, parameters)) | facts


def _groups(
    truth: View, view: View, positions: Any, classes: Categories | None, rng: np.random.Generator
) -> dict[str, Any]:
    found = islands.find(positions, rng)
    checked = islands.check(found, truth, positions, rng)
    result: dict[str, Any] = {"islands": checked, "n_supported": sum(island["supported"] for island in checked)}
    if classes:
        overall = {
            f"agreement_in_{name}": labels.overall(classes.codes, seen)
            for name, seen in (("data", truth), ("layout", view))
        }
        result["labels"] = overall | {"classes": labels.by_class(classes, truth, view, found, positions, rng)}
    return result


def _plain(estimates: dict[str, Estimate]) -> dict[str, Any]:
    values = {name: None if value is None else round(value, 7) for name, (value, _) in estimates.items()}
    return values | {"standard_errors": {name: round(error, 7) for name, (_, error) in estimates.items()}}
