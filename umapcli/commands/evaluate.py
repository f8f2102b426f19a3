"""`evaluate`: how far a layout, ours or any tool's, can be trusted."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from umapcli.artifacts import CLUSTER, CLUSTER_NAME, Coordinates, Rows
from umapcli.columns import arrow, categories
from umapcli.columns.categories import Categories
from umapcli.commands.support import joins, judged_data
from umapcli.commands.support.coordinates_file import BASELINES_RECORD, CoordinatesFile, open_layout
from umapcli.commands.support.job import Job, blaming
from umapcli.commands.support.judged_data import JudgedData
from umapcli.errors import DataError, UsageError
from umapcli.io import coordinates
from umapcli.io.coordinates.axes import AxesRequest
from umapcli.io.formats import stem_of
from umapcli.io.results import keyed
from umapcli.io.selecting.rows import EVERYTHING_ELSE, is_glob
from umapcli.options.commands import EvaluateOptions
from umapcli.options.declaring import split_names
from umapcli.options.groups import CommonOptions, GraphOptions
from umapcli.options.values import inherit
from umapcli.quality import baselines, evaluation, labels
from umapcli.quality.evaluation import Evaluation, Settings
from umapcli.quality.geometry import geometry_of
from umapcli.quality.per_point import RowScores
from umapcli.report import Display
from umapcli.stages.layout.curve import Curve
from umapcli.types import Column, JsonDict

# The parameters in a record that decide the weights of a graph's edges.
WEIGHTING = ("n_neighbors", "local_connectivity", "set_op_mix_ratio")


def evaluate(path: Path, options: EvaluateOptions, display: Display) -> JsonDict:
    baselines.require(split_names(options.baseline))
    common = CommonOptions(force=options.force, machine=options.machine)
    with Job("evaluate", options, common, [path, options.data], display) as job, blaming(options.data or path):
        report = job.report
        baseline_paths = _claim_outputs(job, path, options)
        with report.stage("read"):
            layout = open_layout(path, AxesRequest(options.key, tuple(split_names(options.axes))), None, report)
            data = judged_data.read(layout, options, report)
            rows = _with_kept_columns(layout, data, options)
            classes = _read_labels(data, options.labels) if options.labels else None
            geometry = geometry_of(data.matrix, data.metric)
        if options.per_point:
            coordinates.check_writable(options.per_point, rows)

        settings = replace(_settings(layout, options), clusters=_read_clusters(layout, data, options.labels))
        result = evaluation.evaluate(geometry, data.coordinates.values, classes, settings, report)

        if options.per_point and result.row_scores:
            columns = _per_point_columns(result.row_scores, rows)
            _write(job, options.per_point, "per_point", Coordinates(data.coordinates.values, rows, columns))
        if baseline_paths:
            _save_baselines(job, path, result, rows, baseline_paths)
            job.finish(options.seed)
        else:
            job.commit()
    return result.to_json(data.metric.name) | {kind: report.diagnostics[kind] for kind in ("notes", "warnings")}


def _claim_outputs(job: Job, path: Path, options: EvaluateOptions) -> dict[str, Path]:
    """Returns where each baseline is to be saved."""
    if options.per_point:
        coordinates.check_suffix(options.per_point, coordinates.TABLE_SUFFIXES, "--per-point")
        job.claim(options.per_point, "--per-point")
    folder = options.save_baselines
    if folder is None:
        return {}
    job.claim_record(folder / BASELINES_RECORD.format(stem=stem_of(path)))
    paths = {name: folder / f"{stem_of(path)}.{name}.parquet" for name in split_names(options.baseline)}
    for baseline_path in paths.values():
        job.claim(baseline_path, "--save-baselines", is_named=False)
    return paths


def _settings(layout: CoordinatesFile, options: EvaluateOptions) -> Settings:
    recorded = layout.parameters
    return Settings(
        k=options.n_neighbors,
        sample_size=options.sample if "sample" in options.given else None,
        seed=options.seed,
        baselines=split_names(options.baseline),
        scores_each_row=options.per_point is not None,
        graph=inherit(GraphOptions(), {name: recorded.get(name) for name in WEIGHTING}),
        curve=Curve(a=recorded["a"], b=recorded["b"]) if "a" in recorded else None,
        losses=layout.record.content["diagnostics"].get("loss") if layout.record else None,
    )


def _with_kept_columns(layout: CoordinatesFile, data: JudgedData, options: EvaluateOptions) -> Rows:
    rows = data.coordinates.rows
    keep = options.select.keep
    if keep and not (options.per_point or options.save_baselines):
        leaves_out_features = layout.recorded_data is None and len(data.embedded_columns) > 1
        if not leaves_out_features and keep != layout.parameters.get("keep"):
            raise UsageError("--keep needs --per-point FILE, which it carries columns into.")
    names = [name for pattern in split_names(keep) for name in _names_kept_by(pattern, data)]
    kept = {
        Path(name).stem if name.endswith(".npy") else name: joins.find_column(name, "--keep", rows, data.files).values
        for name in names
        if name != rows.id_name
    }
    return replace(rows, kept=kept)


def _names_kept_by(pattern: str, data: JudgedData) -> list[str]:
    source = data.files[0].source
    if pattern == EVERYTHING_ELSE:
        return [name for name in source.column_names() if name and name not in data.embedded_columns]
    return source.matching([pattern], source.column_names(), "--keep") if is_glob(source, pattern) else [pattern]


def _read_labels(data: JudgedData, name: str) -> Categories:
    found = joins.find_column(name, "--labels", data.coordinates.rows, data.files)
    classes = categories.as_classes(found.values, name)
    if not 0 < len(classes.names) <= labels.MAX_CLASSES:
        raise DataError(
            f"--labels takes 1 to {labels.MAX_CLASSES} classes, and {name!r} has {len(classes.names):,}. "
            "Name another column."
        )
    return classes


def _read_clusters(layout: CoordinatesFile, data: JudgedData, labels: str | None) -> Categories | None:
    """Those that were found along with the layout, unless they are judged as the labels."""
    if "resolution" not in layout.parameters or labels in (CLUSTER, CLUSTER_NAME):
        return None
    own = data.files[-1]
    key = layout.record and layout.record.content["environment"]["options"].get("key")
    numbers, names = (own.column(keyed(key, name)) for name in (CLUSTER, CLUSTER_NAME))
    if numbers is None:
        return None
    found = categories.as_classes(numbers, CLUSTER)
    if names is None or not layout.parameters.get("name_by"):
        return found
    _, firsts = np.unique(found.codes, return_index=True)
    called = names.take(arrow.from_numpy(firsts[len(firsts) - len(found.names) :])).to_pylist()
    return found._replace(names=[f"{number}: {name}" for number, name in zip(found.names, called, strict=True)])


def _per_point_columns(found: RowScores, rows: Rows) -> dict[str, Column]:
    columns = {name: arrow.from_numpy(values) for name, values in found.scores.items()}
    columns["island"] = arrow.from_numpy(found.islands)
    columns["nearest_id"] = rows.ids_or_numbers().take(arrow.from_codes(found.nearest.indices))
    columns["nearest_distance"] = arrow.from_numpy(found.nearest.distances)
    if found.suggested:
        columns["suggested_label"] = arrow.decoded(categories.as_column(found.suggested))
    return columns


def _save_baselines(job: Job, layout_path: Path, result: Evaluation, rows: Rows, paths: dict[str, Path]) -> None:
    """Their record is what lets a later `evaluate` of the same layout replace them."""
    if layout_path.is_file():
        job.add_file(layout_path, "input")
    else:
        job.add_input(layout_path, "input")
    for name, path in paths.items():
        _write(job, path, "save_baselines", Coordinates(result.baselines[name].positions, rows))


def _write(job: Job, path: Path, option: str, table: Coordinates) -> None:
    job.write(
        path, option, partial(coordinates.write, suffix=path.suffix.lower(), coordinates=table, report=job.report)
    )
