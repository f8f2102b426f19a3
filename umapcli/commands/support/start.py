"""A start that the user supplies, checked against its graph."""

from pathlib import Path

import numpy as np

from umapcli.artifacts import Graph, Rows
from umapcli.commands.support.coordinates_file import open_coordinates
from umapcli.commands.support.job import Job
from umapcli.errors import InputError
from umapcli.io.joining import matching
from umapcli.options.reading import ReadOptions
from umapcli.pipeline import Start
from umapcli.report import counted
from umapcli.stages.layout.filling import filled_in
from umapcli.types import JsonDict

MAX_DIFFERENCES_SHOWN = 3


def read_start(job: Job, graph: Graph, path: Path, n_components: int | None, read: ReadOptions | None = None) -> Start:
    with job.report.stage("init"):
        file = open_coordinates(path, None, job.report, read=read)
        found = file.coordinates
        job.add_file(path, "init", shape=list(found.values.shape))
        places = _places_of(graph.rows, found.rows, path)
    n_dimensions = found.values.shape[1]
    if n_components not in (None, n_dimensions):
        raise InputError(
            f"{path}: has {n_dimensions} dimensions, but --n-components is {n_components}. Leave that option out."
        )
    values = found.values if places is None else found.values[places]
    record = file.record and file.record.content
    if record:
        _check_origin(path, record, graph, is_matched_by_id=graph.rows.ids is not None and found.rows.ids is not None)
    if places is not None and len(lacking := np.flatnonzero(places < 0).astype(np.int32)):
        job.report.note(
            f"{path} lacks {counted(len(lacking), 'row')} of {len(places):,}, which start at their neighbours."
        )
        values = filled_in(graph.edges, np.ascontiguousarray(values, np.float32), lacking)
    if not record or record["command"] != "init":
        return Start(values)
    job.report.absorb({}, {kind: record["diagnostics"].get(kind, []) for kind in ("notes", "warnings")})
    return Start(values, record["parameters"].get("init", "file"))


def _places_of(wanted: Rows, offered: Rows, path: Path) -> matching.Places:
    """-1 for a row that the file lacks. Only ids can tell which those are."""
    try:
        return matching.locate(wanted, offered, path, "the graph")
    except InputError:
        if wanted.ids is None or (offered.ids is None and offered.numbers is None):
            raise
        from umapcli.io.joining import ids

        places = ids.find(wanted.ids, offered.ids_or_numbers())
        if (places == ids.MISSING).all() or ids.has_repeats(wanted.ids) or ids.has_repeats(offered.ids_or_numbers()):
            raise
        return places


def _check_origin(path: Path, record: JsonDict, graph: Graph, is_matched_by_id: bool) -> None:
    """A start serves its own graph. A finished layout serves the same data, or any that shares its ids."""
    made_from = record["diagnostics"]
    is_start = record["command"] == "init"
    if made_from.get("data_sha256") != graph.lineage.data_sha256 and (is_start or not is_matched_by_id):
        raise InputError(f"{path}: was made from another graph, of other data. Run `umapcli init` on this graph.")
    if is_start and made_from.get("graph_digest") != graph.lineage.digest:
        ours = graph.lineage.parameters | {"seed": graph.lineage.seed}
        theirs = record["parameters"] | {"seed": made_from.get("graph_seed")}
        differing = [
            f"{name} {theirs.get(name)}, not {value}" for name, value in ours.items() if theirs.get(name) != value
        ]
        how = "; ".join(differing[:MAX_DIFFERENCES_SHOWN]) or "another version"
        raise InputError(f"{path}: was made from another graph ({how}). Run `umapcli init` on this graph.")
