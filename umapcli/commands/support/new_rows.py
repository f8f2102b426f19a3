"""What `transform` and `update` share: a model, and new rows that are read as its own were."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from umapcli import digests, plotting, runtime
from umapcli.artifacts import Coordinates, Features, Rows
from umapcli.columns.categories import Categories
from umapcli.commands.support import dataset, metric, pictures
from umapcli.commands.support.job import Job
from umapcli.errors import DataError, UsageError
from umapcli.io import reading, stored
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.transform import NewRows
from umapcli.stages.transform.basis import FIT_ON_COUNTS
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
    selection = model.lineage.parameters["use"]
    is_confirmed = False
    if model.loadings:
        from umapcli.io.single_cell import loadings

        genes, is_confirmed = loadings.route_for(source, model.loadings, selection)
        if genes:
            return NewRows(_projected(job, source.using(genes), model), is_as_read=False)
    names = None if model.names_are_genes else model.names
    features = _read(job, source, MatrixRequest(accepts_pca=False, selection=selection, features=names))
    if selection.startswith("obsm/") and features.kind == "expression" and features.matrix.shape[1] != model.n_features:
        raise source.error(
            f"lacks {selection}, and the model cannot compute that from {features.selection}. {FIT_ON_COUNTS}"
        )
    if features.selection.startswith("obsm/") and not is_confirmed:
        job.report.warn(
            f"The model was fitted on an embedding: {features.selection} must be in the training file's basis."
        )
    return NewRows(features, source.select.assumes("counts"))


def _projected(job: Job, source: Source, model: Model) -> Features:
    assert model.loadings is not None
    source.select = replace(source.select, dims=None)  # the loadings have the model's cut
    genes = _read(job, source, MatrixRequest(accepts_pca=False))
    job.report.note(f"Projecting {genes.selection} onto the model's components, through their loadings.")
    return replace(genes, matrix=model.loadings.project(genes, job.report), names=model.names, kind="array")


def _read(job: Job, source: Source, request: MatrixRequest) -> Features:
    limits = runtime.limits()
    with runtime.within(replace(limits, memory=min(limits.memory, READING_MEMORY))):
        features = reading.read_features(source, reading.choose(source, request, job.report), request, job.report)
    dataset.add_to_record(job, "input", features, source, request)
    return features


def check_ids(old: Rows, new: Rows) -> None:
    if old.ids is None and new.ids is None:
        return
    if new.ids is None:
        raise DataError(f"has no ids, but the model's rows go by {old.id_name!r}. Name a column of ids with --id.")
    from umapcli.io.joining import ids

    is_known = ids.find(new.ids, old.ids_or_numbers()) != ids.MISSING
    if is_known.any():
        raise DataError(
            f"the model already has {np.count_nonzero(is_known):,} of its ids, such as "
            f"{new.label(int(is_known.argmax()))!r}. Leave those rows out, or give them ids of their own with --id."
        )


def colouring_of_new(
    job: Job, name: str | None, features: Features, source: Source, model: Model
) -> plotting.Colouring | None:
    """By the column or gene that --color names, on the scale that the model has."""
    if name is None:
        return None
    run = pictures.Preprocessed.of(model.lineage.parameters, features)
    return pictures.colouring_of_input(name, features.rows, source, run, job.report)


def draw_over_old(job: Job, path: Path, both: Coordinates, colouring: plotting.Colouring, seed: int) -> None:
    """`colouring` is of the new rows, which come last. The old are grey."""
    values = colouring.values
    if isinstance(values, Categories):
        n_new = len(values.codes)
        values = values._replace(codes=np.append(np.full(both.rows.count - n_new, -1), values.codes))
    else:
        n_new = len(values)
        values = np.append(np.full(both.rows.count - n_new, np.nan), values)
    colouring = colouring._replace(values=values, missing=OLD_ROWS)
    picture = pictures.picture_of(both, colouring, job.report.parameters, seed)
    pictures.draw(job, path, picture._replace(caption=f"{n_new:,} new of {picture.caption}"))
