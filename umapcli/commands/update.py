"""`update`: add rows to a fitted layout, and write the next model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from umapcli import growing
from umapcli.artifacts import Coordinates, Rows
from umapcli.columns import arrow, categories
from umapcli.commands.support import new_rows, pictures
from umapcli.commands.support.destination import Destination, check_output
from umapcli.commands.support.job import Job, blaming, default_path
from umapcli.commands.support.recorded_data import open_without_missing_id
from umapcli.io import reading
from umapcli.io.formats import stem_of
from umapcli.io.results import Results
from umapcli.io.source import Source
from umapcli.io.stored import archive
from umapcli.options.commands import UpdateOptions
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.plotting import Colouring
from umapcli.report import Display
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.rows import followed_by
from umapcli.types import JsonDict

IS_NEW = "is_new"


def update(path: Path, options: UpdateOptions, display: Display) -> JsonDict:
    model_path = options.require_model("update")
    check_output(options.common.output, options.select.takes_subset, options.key)
    with Job("update", options, options.common, [path, model_path], display) as job:
        output = job.claim_output(default_path(path, "parquet"))
        job.claim_archive(options.new_model, "--new-model")
        pictures.claim_picture(job, options.plot)
        with job.report.stage("read"):
            model, spec = new_rows.read_model(job, model_path, options.metric)
            with blaming(model_path):
                old, _ = growing.check_can_grow(model)
            source = _open_like_old(path, model, old, options.select)
            new = new_rows.read_new_rows(job, source, model)
        added = _as_a_sample(new.features.rows, stem_of(path), model)
        new = new._replace(features=replace(new.features, rows=added))
        new_rows.check_ids(old, added)
        destination = Destination(job, output, followed_by(old, added), source=None)
        pictures.check_size(options.plot, old.count + added.count)
        colouring = new_rows.colouring_of_new(job, options.color, new.features, source, model)

        seed = options.common.seed_or(model.lineage.seed)
        grown = growing.update(model, new, spec, seed, job.report)

        assert grown.rows is not None
        if options.new_model:
            job.write_meanwhile(options.new_model, "new_model", partial(archive.write, artifact=grown))
        is_new = arrow.from_numpy(np.arange(grown.rows.count) >= old.count)
        result = Coordinates(grown.coordinates, grown.rows, {IS_NEW: is_new})
        destination.write(Results(result, None, grown.lineage.parameters, seed, options.key, features=None))
        if options.plot:
            new_rows.draw_over_old(job, options.plot, result, colouring or _one_colour(added), seed)
        return job.finish(seed)


def _open_like_old(path: Path, model: Model, old: Rows, given: SelectOptions) -> Source:
    """With the model's column of ids, and those of its kept columns that the file has."""
    select = inherit(new_rows.selection_for(model, given), {"id": model.lineage.options.get("id")})
    source = open_without_missing_id(path, select)
    shared = [name for name in old.kept if source.has_column(name) and "," not in name]
    if not shared:
        return source
    source.close()
    return reading.open_source(
        path, replace(source.select, keep=",".join(dict.fromkeys([*shared, *split_names(select.keep)])))
    )


def _as_a_sample(rows: Rows, name: str, model: Model) -> Rows:
    """In a model of several inputs, the new one is named as they were."""
    if not model.lineage.diagnostics.get("samples"):
        return rows
    from umapcli.io.samples.names import joined_ids
    from umapcli.io.samples.source import OWN_SAMPLE, SAMPLE

    column = categories.as_column(categories.Categories(np.zeros(rows.count, np.int64), [name]))
    own = {OWN_SAMPLE if title == SAMPLE else title: values for title, values in rows.kept.items()}
    return replace(rows, ids=joined_ids({name: rows}).values, kept={SAMPLE: column} | own)


def _one_colour(rows: Rows) -> Colouring:
    return Colouring("update", categories.Categories(np.zeros(rows.count, np.int64), ["new rows"]))
