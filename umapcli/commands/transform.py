"""`transform`: place new rows in a fitted layout."""

from dataclasses import replace
from pathlib import Path

from umapcli import runtime
from umapcli.artifacts import Coordinates, Features
from umapcli.columns import arrow
from umapcli.commands.support import dataset, metric
from umapcli.commands.support.destination import Destination, check_output
from umapcli.commands.support.job import Job, default_path
from umapcli.errors import UsageError
from umapcli.io import reading, stored
from umapcli.io.results import Results
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.commands import TransformOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.report import Display
from umapcli.stages.transform import place
from umapcli.stages.transform.model import Model
from umapcli.stages.validate import ABOUT_DISTANCES
from umapcli.types import JsonDict

# While the new rows are read, memory is taken to be this small, so that a large input streams through a scratch file.
READING_MEMORY = 512 << 20


def transform(path: Path, options: TransformOptions, display: Display) -> JsonDict:
    if options.model is None:
        raise UsageError("transform needs --model M.npz, which `umapcli run --model M.npz` writes.")
    check_output(options.common.output, options.select.takes_subset, options.key)
    with Job("transform", options, options.common, [path, options.model], display) as job:
        output = job.claim_output(default_path(path, "parquet"))
        with job.report.stage("read"):
            model = stored.read_model(options.model)
            spec = metric.of_stored(options.model, model.lineage, model.metric_arguments, options.metric)
            source = reading.open_source(path, _selection(model, options.select))
            features = _read_new_rows(job, source, model)
            job.add_file(options.model, "model", data_sha256=model.lineage.data_sha256)
        destination = Destination(job, output, features.rows, source)
        parameters = model.lineage.parameters
        job.report.absorb(parameters, {"data_sha256": features.sha256, "rows_have_ids": features.rows.ids is not None})

        seed = options.common.seed_or(model.lineage.seed)
        placed = place(features, model, spec, seed, job.report, assume_counts=options.select.assumes("counts"))

        scores = {"novelty": arrow.from_numpy(placed.novelty), "far": arrow.from_numpy(placed.is_far)}
        coordinates = Coordinates(placed.positions, features.rows, scores)
        destination.write(Results(coordinates, None, parameters, seed, options.key, features))
        return job.finish(seed)


def _selection(model: Model, select: SelectOptions) -> SelectOptions:
    """Columns without names get the cut that the training rows had, unless the user chooses another."""
    for word in ABOUT_DISTANCES:
        if select.assumes(word):
            raise UsageError(f"--assume {word} is only for --metric precomputed. Leave it out.")
    training = model.lineage.options
    if model.names is None:
        return inherit(select, {name: training.get(name) for name in ("dims", "feature_type", "unpack_bits")})
    # The model's names make the training rows' cut already, and it must not be made twice.
    return replace(select, dims=None) if select.dims == training.get("dims") else select


def _read_new_rows(job: Job, source: Source, model: Model) -> Features:
    job.use(source)
    request = MatrixRequest(
        accepts_pca=False,
        selection=model.lineage.parameters["use"],
        features=None if model.names_are_genes else model.names,
    )
    limits = runtime.limits()
    with runtime.within(replace(limits, memory=min(limits.memory, READING_MEMORY))):
        features = reading.read_features(source, reading.choose(source, request, job.report), request, job.report)
    dataset.add_to_record(job, "input", features, source, request)
    if features.selection.startswith("obsm/"):
        job.report.warn(
            f"The model was fitted on an embedding: {features.selection} must be in the training file's basis."
        )
    return features
