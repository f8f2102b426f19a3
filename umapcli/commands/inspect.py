"""`inspect`: what a file holds, and what `run` would make of it."""

from pathlib import Path

import numpy as np

from umapcli.artifacts import Features
from umapcli.commands.support import dataset, metric
from umapcli.commands.support.job import blaming
from umapcli.dataset import Dataset
from umapcli.errors import InputError, TooLargeError, UsageError
from umapcli.io import reading, records
from umapcli.io.arrays import npy
from umapcli.io.formats import translating
from umapcli.io.source import Source
from umapcli.io.stored import MAKERS, archive
from umapcli.options.commands import DataOptions, InspectOptions
from umapcli.options.declaring import flag_of
from umapcli.options.groups import DEFAULT_DIMENSIONS, DEFAULT_SEED
from umapcli.options.values import given_values
from umapcli.pipeline import Pipeline
from umapcli.report import Display, Report
from umapcli.stages import budget
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.prepare.choosing import DEFAULT_COMPONENTS, depends_on_spreads
from umapcli.types import JsonDict

# So many take no time to read and check.
MAX_VALUES_READ = 1 << 23


def inspect(path: Path, options: InspectOptions, display: Display) -> JsonDict:
    kind = "record" if path.suffix == ".json" else archive.kind_of(path)
    if kind is None:
        return {"path": str(path), "kind": "data", **_describe_data(path, options.data)}
    if unused := list(given_values(options.data)):
        raise UsageError(f"{flag_of(unused[0])} is for data, and {path} is a file of umapcli's. Leave it out.")
    if kind == "record":
        return {"path": str(path), "kind": kind, **_describe_record(path)}
    return {"path": str(path), "kind": MAKERS[kind][0] if kind in MAKERS else kind, **_describe_archive(path)}


def _describe_record(path: Path) -> JsonDict:
    record = records.read(path)
    content = record.content
    return {
        "stages": [stage.content["command"] for stage in record.chain()],
        **{key: [entry["path"] for entry in content[key]] for key in ("inputs", "outputs")},
        **{key: content[key] for key in ("schema_version", "umapcli_version", "seed", "parameters", "timings")},
        "diagnostics": {name: value for name, value in content["diagnostics"].items() if name != "loss"},
    }


def _describe_archive(path: Path) -> JsonDict:
    lineage = archive.read(path, "lineage")
    with translating(path), np.load(path) as arrays:
        shapes = {name: list(header[0]) for name, header in npy.member_headers(path).items()}
        version = int(arrays["format_version"])
    return {
        "format_version": version,
        "arrays": {name: shape for name, shape in shapes.items() if shape and name not in (archive.MANIFEST, "shape")},
        "seed": lineage.seed,
        "data_sha256": lineage.data_sha256,
        "parameters": lineage.parameters,
        "diagnostics": lineage.diagnostics,
    }


def _describe_data(path: Path, options: DataOptions) -> JsonDict:
    spec = metric.resolve(options.graph.metric, options.graph.metric_arg)
    source = reading.open_source(path, options.select)
    try:
        with blaming(path):
            run = _what_run_would_do(source, options, spec)
    except (InputError, TooLargeError) as refusal:
        run = {"refused": str(refusal)}
    with translating(path):
        matrices = [
            {"name": matrix.name, "shape": list(matrix.shape), "dtype": matrix.dtype, "stored_values": matrix.n_stored}
            for matrix in source.candidates()
        ]
        columns = source.column_names()
    return {"format": source.format, "matrices": matrices, "columns": columns, "run": run}


def _what_run_would_do(source: Source, options: DataOptions, spec: MetricSpec) -> JsonDict:
    """By doing what it does, up to the first arithmetic."""
    report = Report()
    survey = dataset.survey(source, options, spec.name, DEFAULT_DIMENSIONS, report)
    sample = _sufficient_sample(source, survey, options)
    features = sample or reading.load_features(source, survey.choice, survey.request, report, survey.intent)
    recipe = Pipeline(Dataset(features, options, spec, DEFAULT_SEED), report).foretell()
    n_rows, n_columns = features.matrix.shape
    if sample:
        report.note(f"Only {n_rows} rows were read. `run` also checks the other values, and the ids.")
        n_rows = survey.size.n_rows
    needed = budget.estimate(survey.size)
    return {
        "use": features.selection,
        "shape": [n_rows, n_columns],
        "columns": survey.choice.columns,
        "preprocess": recipe.method,
        "pca": recipe.n_components,
        "notes": report.diagnostics["notes"] + report.diagnostics["warnings"],
        "memory_bytes": needed.memory,
        "scratch_bytes": needed.scratch,
    }


def _sufficient_sample(source: Source, survey: dataset.Survey, options: DataOptions) -> Features | None:
    """A few rows of a large matrix, if `run` would make all its choices by those."""
    n_rows, n_columns = survey.choice.candidate.shape
    select = options.select
    may_be_distances = survey.request.is_precomputed or n_rows == n_columns
    needs_other_columns = select.takes_subset or select.keep or options.graph.target or options.prepare.integrate
    if survey.size.n_values <= MAX_VALUES_READ or may_be_distances or needs_other_columns:
        return None
    sample = reading.load_sample(source, survey.choice, survey.intent)
    # Too few rows would lower the number of components.
    if sample is None or sample.rows.count <= (options.prepare.pca or DEFAULT_COMPONENTS):
        return None
    return None if depends_on_spreads(sample, options.prepare, survey.intent.metric) else sample
