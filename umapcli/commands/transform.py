"""`transform`: place new rows in a fitted layout."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from umapcli.artifacts import Coordinates, Rows
from umapcli.columns import arrow, categories
from umapcli.commands.support import new_rows, pictures
from umapcli.commands.support.destination import Destination, check_output
from umapcli.commands.support.job import Job, blaming, default_path
from umapcli.commands.support.joins import FoundColumn
from umapcli.errors import DataError
from umapcli.io import reading
from umapcli.io.results import Results
from umapcli.io.source import offered
from umapcli.options.commands import TransformOptions
from umapcli.options.declaring import split_names
from umapcli.plotting import Colouring
from umapcli.report import Display, Report
from umapcli.stages.transform import Transformed, landing, place
from umapcli.stages.transform.model import MAKE_A_NEW_MODEL, Model
from umapcli.stages.transform.rows import followed_by
from umapcli.types import Column, JsonDict


def transform(path: Path, options: TransformOptions, display: Display) -> JsonDict:
    model_path = options.require_model("transform")
    check_output(options.common.output, options.select.takes_subset, options.key)
    labels = split_names(options.labels)
    with Job("transform", options, options.common, [path, model_path], display) as job:
        output = job.claim_output(default_path(path, "parquet"))
        pictures.claim_picture(job, options.plot)
        with job.report.stage("read"):
            model, spec = new_rows.read_model(job, model_path, options.metric)
            with blaming(model_path):
                _check_labels(model, labels)
            source = reading.open_source(path, new_rows.selection_for(model, options.select))
            new = new_rows.read_new_rows(job, source, model)
        rows = new.features.rows
        destination = Destination(job, output, rows, source)
        pictures.check_size(options.plot, len(model.coordinates) + rows.count)
        input_colour = None if options.color in _score_names(labels) else options.color
        colouring = new_rows.colouring_of_new(job, input_colour, new.features, source, model)
        parameters = model.lineage.parameters
        job.report.absorb(parameters, {"data_sha256": new.features.sha256, "rows_have_ids": rows.ids is not None})

        seed = options.common.seed_or(model.lineage.seed)
        result = place(new, model, spec, seed, job.report, labels)

        coordinates = Coordinates(result.placed.positions, rows, _scores(result, model, labels, job.report))
        features = new.features if new.is_as_read else None
        destination.write(Results(coordinates, None, parameters, seed, options.key, features))
        if options.plot:
            old = model.rows or Rows(len(model.coordinates))
            scored = replace(rows, kept=rows.kept | coordinates.scores)
            both = Coordinates(np.vstack([model.coordinates, coordinates.values]), followed_by(old, scored))
            colouring = colouring or _colouring_of_scores(coordinates.scores, options.color, labels)
            new_rows.draw_over_old(job, options.plot, both, colouring, seed)
        job.report.note(landing.in_words(result.placed, model, labels))
        return job.finish(seed)


def _check_labels(model: Model, labels: list[str]) -> None:
    for name in labels:
        kept = list(model.rows_and_neighbors("--labels")[0].kept)
        if name not in kept:
            choice = f"Pass --labels one of: {offered(kept)}; or make" if kept else "Make"
            raise DataError(f"has no kept column {name!r}. {choice} the model with `umapcli run --keep COL --model`.")


def _score_names(labels: list[str]) -> list[str]:
    """In the order of the output."""
    of_labels = [f"{name}_{ending}" for name in labels for ending in ("predicted", "confidence")]
    return ["novelty", "far", "nearest_id", *of_labels]


def _scores(result: Transformed, model: Model, labels: list[str], report: Report) -> dict[str, Column]:
    placed = result.placed
    if model.rows is None:
        report.note(f"The model has format 1, without ids, so nearest_id is empty. {MAKE_A_NEW_MODEL}")
        nearest = arrow.from_codes(np.full(len(placed.nearest), -1))
    else:
        nearest = model.rows.ids_or_numbers().take(arrow.from_codes(placed.nearest))
    columns = [arrow.from_numpy(placed.novelty), arrow.from_numpy(placed.is_far), nearest]
    for predicted in result.labels.values():
        columns += [predicted.values, arrow.from_numpy(predicted.confidences)]
    return dict(zip(_score_names(labels), columns, strict=True))


def _colouring_of_scores(scores: dict[str, Column], name: str | None, labels: list[str]) -> Colouring:
    if name is None and not labels:
        return Colouring(
            "new rows", categories.Categories(arrow.to_mask(scores["far"]).astype(np.int64), ["familiar", "far"])
        )
    name = name or f"{labels[0]}_predicted"
    kind = "categorical" if name.endswith("_predicted") else "auto"
    return pictures.colouring_by(name, FoundColumn(scores[name]), kind)
