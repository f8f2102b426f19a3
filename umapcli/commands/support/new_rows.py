"""What `transform` and `update` share: a model, and new rows that are read as its own were."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from umapcli import digests, plotting, runtime
from umapcli.artifacts import Coordinates, Features
from umapcli.columns.categories import Categories
from umapcli.commands.support import dataset, metric
from umapcli.commands.support.job import Job
from umapcli.errors import UsageError
from umapcli.io import reading, stored
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.transform import NewRows
from umapcli.stages.transform.model import Model
from umapcli.stages.validate import ABOUT_DISTANCES

# While the new rows are read, memory is taken to be this small, so that a large input streams through a scratch file.
READING_MEMORY = 512 << 20
OLD_ROWS = "(the model's rows)"


class Reference(NamedTuple):
    model: Model
    metric: MetricSpec


def read_model(job: Job, path: Path, named_metric: str | None) -> Reference:
    with ThreadPoolExecutor(1) as background:
        digest = background.submit(digests.of_file, path)
        model = stored.read_model(path)
    job.add_file(path, "model", digest.result(), data_sha256=model.lineage.data_sha256)
    return Reference(model, metric.of_stored(path, model.lineage, model.metric_arguments, named_metric))


def selection_for(model: Model, select: SelectOptions) -> SelectOptions:
    """Columns without names get the cut that the training rows had, unless the user chooses another."""
    for word in ABOUT_DISTANCES:
        if select.assumes(word):
            raise UsageError(f"--assume {word} is only for --metric precomputed. Leave it out.")
    training = model.lineage.options
    if model.names is None:
        return inherit(select, {name: training.get(name) for name in ("dims", "feature_type", "unpack_bits")})
    # The model's names make the training rows' cut already, and it must not be made twice.
    return replace(select, dims=None) if select.dims == training.get("dims") else select


def read_new_rows(job: Job, source: Source, model: Model) -> NewRows:
    job.use(source)
    genes = None
    if model.loadings and model.lineage.parameters["use"].startswith("obsm/"):
        from umapcli.io.single_cell import loadings

        genes = loadings.matrix_to_project(source, model.loadings, model.lineage.parameters["use"])
    if genes and model.loadings:
        source = source.using(genes)
        source.select = replace(source.select, dims=None)  # the loadings have the model's cut
        features = _read(job, source, MatrixRequest(accepts_pca=False))
        job.report.note(f"Projecting {genes} onto the model's components, through their loadings.")
        components = model.loadings.project(features, job.report)
        features = replace(features, matrix=components, names=model.names, kind="array")
    else:
        names = None if model.names_are_genes else model.names
        features = _read(
            job, source, MatrixRequest(accepts_pca=False, selection=model.lineage.parameters["use"], features=names)
        )
        if features.selection.startswith("obsm/") and not model.loadings:
            job.report.warn(
                f"The model was fitted on an embedding: {features.selection} must be in the training file's basis."
            )
    return NewRows(features, source.select.assumes("counts") and not genes, is_as_read=not genes)


def _read(job: Job, source: Source, request: MatrixRequest) -> Features:
    limits = runtime.limits()
    with runtime.within(replace(limits, memory=min(limits.memory, READING_MEMORY))):
        features = reading.read_features(source, reading.choose(source, request, job.report), request, job.report)
    dataset.add_to_record(job, "input", features, source, request)
    return features


def draw_over_old(job: Job, path: Path, both: Coordinates, colouring: plotting.Colouring, seed: int) -> None:
    """`colouring` is of the new rows, which come last. The old are grey."""
    values = colouring.values
    is_classes = isinstance(values, Categories)
    own = values.codes if isinstance(values, Categories) else values
    padded = np.append(np.full(both.rows.count - len(own), -1 if is_classes else np.nan), own)
    colouring = plotting.Colouring(
        colouring.name, values._replace(codes=padded) if isinstance(values, Categories) else padded, OLD_ROWS
    )
    caption = f"{len(own):,} new of {plotting.caption_for(both.rows.count, job.report.parameters, seed)}"
    picture = plotting.Picture(both, colouring, caption)
    job.write(path, "plot", partial(plotting.draw, suffix=path.suffix.lower(), picture=picture, report=job.report))
