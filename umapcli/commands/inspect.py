"""`inspect`: what a file holds, and what `run` would make of it, without loading its matrix."""

from pathlib import Path
from typing import Any

import numpy as np

from umapcli.artifacts import Features, Rows
from umapcli.commands import data
from umapcli.errors import DataError, InputError
from umapcli.io import archive, npy, reading, records
from umapcli.io.formats import translating
from umapcli.io.source import Source
from umapcli.numerics.metrics import ALIASES
from umapcli.options.commands import DataOptions, InspectOptions
from umapcli.report import Display, Report
from umapcli.stages import budget
from umapcli.stages.prepare import SAMPLE_ROWS, choose_recipe

KINDS = {"Graph": "graph", "Model": "model", "Part": "part of a graph", "SharedPlan": "plan"}


def inspect(path: Path, options: InspectOptions, display: Display) -> dict[str, Any]:
    if path.suffix == ".json":
        record = records.read(path).content
        files = {key: [entry["path"] for entry in record[key]] for key in ("inputs", "outputs")}
        stages = [stage.content["command"] for stage in records.read(path).chain()]
        facts = {key: record[key] for key in ("schema_version", "umapcli_version", "seed", "parameters", "timings")}
        diagnostics = {name: value for name, value in record["diagnostics"].items() if name != "loss"}
        return {"path": str(path), "kind": "record", "stages": stages, **files, **facts, "diagnostics": diagnostics}
    if kind := archive.kind_of(path):
        return {"path": str(path), "kind": KINDS.get(kind, kind), **_artifact(path)}
    source = reading.open_source(path, options.data.select)
    with translating(path):
        matrices = [
            {"name": c.name, "shape": list(c.shape), "dtype": c.dtype, "stored_values": c.n_stored}
            for c in source.candidates()
        ]
        contents = {
            "path": str(path),
            "kind": "data",
            "format": source.format,
            "matrices": matrices,
            "columns": source.column_names(),
        }
    try:
        return contents | {"run": _what_run_would_do(source, options.data)}
    except (InputError, DataError) as refusal:
        return contents | {"run": {"refused": str(refusal)}}


def _artifact(path: Path) -> dict[str, Any]:
    lineage = archive.read(path, "lineage")
    with translating(path), np.load(path) as arrays:
        members = {
            name: list(shape)
            for name, (shape, _) in npy.member_headers(path).items()
            if shape and name not in (archive.MANIFEST, "shape")
        }
        version = int(arrays["format_version"])
    facts = {
        "seed": lineage.seed,
        "data_sha256": lineage.data_sha256,
        "parameters": lineage.parameters,
        "diagnostics": lineage.diagnostics,
    }
    return {"format_version": version, "arrays": members, **facts}


def _what_run_would_do(source: Source, options: DataOptions) -> dict[str, Any]:
    metric, report = ALIASES.get(options.graph.metric, options.graph.metric), Report()
    choice = reading.choose(source, data.purpose_of(metric, options.graph.target), report)
    shape = choice.candidate.shape
    features = Features(np.zeros((1, 1), np.float32), Rows(shape[0]), kind=choice.kind)
    if choice.kind == "expression":  # whether these are counts shows in the values, so a few rows are read
        with translating(source.path):
            first = source.peek(choice, SAMPLE_ROWS)
        features = Features(first.matrix, Rows(shape[0]), first.names, choice.kind, has_pca=choice.has_pca)
    recipe = choose_recipe(features, shape, options.prepare, metric)
    memory, scratch = budget.estimate(data.size_of(source, choice, options, n_components=2))
    return {
        "use": choice.candidate.name,
        "shape": list(shape),
        "columns": choice.columns,
        "preprocess": recipe.method,
        "pca": recipe.n_components,
        "notes": [*report.diagnostics["notes"], *filter(None, [recipe.describe(shape[1], options.prepare)])],
        "memory_bytes": memory,
        "scratch_bytes": scratch,
    }
