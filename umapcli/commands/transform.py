"""`transform`: place new rows in a fitted layout."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from umapcli import runtime
from umapcli.artifacts import Coordinates, Model
from umapcli.commands import data, results
from umapcli.commands import metric as metrics
from umapcli.commands.job import Job
from umapcli.errors import InputError, UnnamedCodeError, UsageError
from umapcli.io import arrow, reading, stored
from umapcli.io.source import Purpose
from umapcli.numerics.space import MetricChoice
from umapcli.options.commands import TransformOptions
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import SelectOptions
from umapcli.report import Display, counted
from umapcli.stages.transform import place

# While the new rows are read, memory is taken to be this small, so that a large input streams through a scratch file.
READING_MEMORY = 512 << 20


def transform(source: Path, options: TransformOptions, display: Display) -> dict[str, Any]:
    if options.model is None:
        raise UsageError("transform needs --model M.npz, which `umapcli run --model M.npz` writes.")
    results.check_output(options.common.output, options.select.takes_subset, options.key)
    with Job("transform", options, options.common, [source, options.model], display) as job:
        output = job.claim_output("parquet")
        with job.report.stage("read"):
            model = stored.read_model(options.model)
            job.add_file(options.model, "model", data_sha256=model.lineage.data_sha256)
            metric, parameters = _metric(model, options), model.lineage.parameters
            opened = reading.open_source(source, _selection(model, options.select))
            purpose = Purpose(
                False, selection=parameters["use"], features=None if model.names_are_genes else model.names
            )
            with runtime.within(replace(runtime.limits(), memory=min(runtime.limits().memory, READING_MEMORY))):
                features = reading.read_features(
                    opened, reading.choose(opened, purpose, job.report), purpose, job.report
                )
        data.add_to_record(job, "input", features, opened, purpose)
        job.files["inputs"].reverse()
        job.report.parameters |= parameters
        if features.selection.startswith("obsm/"):
            job.report.warn(
                "The model was fitted on an embedding: "
                f"{features.selection} must be in the same basis as the training file's."
            )
        destination = results.Destination(job, output, features.rows, opened, options.key)
        seed = options.common.seed_or(model.lineage.seed)
        positions, novelty = place(features, model, metric, seed, job.report)
        is_far = novelty > model.far_above
        job.report.diagnostics |= {"n_far_rows": int(is_far.sum()), "far_above": model.far_above}
        job.report.diagnostics |= {"data_sha256": features.sha256, "rows_have_ids": features.rows.ids is not None}
        if is_far.any():
            job.report.note(
                "Far from the training data, so placed with little to go on: "
                f"{counted(int(is_far.sum()), 'row')} of {len(is_far):,}."
            )
        added = {"novelty": arrow.from_numpy(novelty), "far": arrow.from_numpy(is_far)}
        destination.write(Coordinates(positions, features.rows, added), None, seed, purpose)
        return job.finish(seed)


def _selection(model: Model, select: SelectOptions) -> SelectOptions:
    """New rows get the training rows' cut of columns, unless the user chooses another."""
    inherited: dict[str, Any] = {
        name: model.lineage.options.get(name) for name in ("dims", "feature_type") if getattr(select, name) is None
    }
    return replace(select, **(inherited if model.names is None else {}))


def _metric(model: Model, options: TransformOptions) -> MetricChoice:
    """A model only names its custom metric. The code is loaded when the command line names it too."""
    name = model.lineage.parameters["metric"]
    if not is_custom_metric(name):
        if options.metric and metrics.resolve(options.metric, None).name != name:
            raise UsageError(f"{options.model} was fitted with --metric {name}. Leave out --metric.")
        return MetricChoice(name, {})
    if not (options.metric and is_custom_metric(options.metric)):
        raise UnnamedCodeError(options.model, name)
    metric = metrics.load_custom(
        options.metric,
        {key: np.array(value) if isinstance(value, list) else value for key, value in model.metric_arguments.items()},
    )
    if (
        metric.source_sha256 != model.lineage.parameters["metric_source_sha256"]
        or metric.name.split(":")[-1] != name.split(":")[-1]
    ):
        raise InputError(
            f"{options.model}: was fitted with other code than {options.metric}. Restore that file, or fit again."
        )
    return metric
