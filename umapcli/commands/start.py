"""Getting a start by method or from a file, for `run`, `init` and `layout` alike."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.commands.job import Job
from umapcli.commands.layouts import open_layout
from umapcli.errors import InputError
from umapcli.io import matching
from umapcli.options.groups import InitOptions
from umapcli.stages import init

DEFAULT_COMPONENTS = 2


def starting_coordinates(
    job: Job, graph: Graph, options: InitOptions, seed: int, prepared: Callable[[], Any]
) -> NDArray[np.float32]:
    """`prepared` gives the matrix that the graph was built from, should the start need it."""
    n_components = options.n_components or DEFAULT_COMPONENTS
    with job.report.stage("init"):
        if options.file:
            start = _from_file(job, graph, options.file, options.n_components)
        else:
            job.report.parameters["init"] = options.init
            if options.init == "spectral":
                start = init.spectral_start(graph, n_components, seed, job.report)
            elif options.init == "random":
                start = init.random_start(graph, n_components, seed)
            else:
                start = init.pca_start(graph, prepared(), n_components)
    job.report.parameters["n_components"] = start.shape[1]
    return start


def _from_file(job: Job, graph: Graph, path: Path, n_components: int | None) -> NDArray[np.float32]:
    layout = open_layout(path, None, job.report)
    found, record = layout.coordinates, layout.record and layout.record.content
    job.add_file(path, "init", shape=list(found.values.shape))
    places = matching.locate(graph.rows, found.rows, path, "the graph")
    if n_components not in (None, found.values.shape[1]):
        raise InputError(
            f"{path}: has {found.values.shape[1]} dimensions, but --n-components is {n_components}. "
            "Leave that option out."
        )
    job.report.parameters["init"] = "file"
    if record:
        _check_origin(path, record, graph, is_matched_by_id=graph.rows.ids is not None and found.rows.ids is not None)
        if record["command"] == "init":
            job.report.absorb(
                {"init": record["parameters"].get("init")},
                {kind: record["diagnostics"].get(kind, []) for kind in ("notes", "warnings")},
            )
    return found.values if places is None else found.values[places]


def _check_origin(path: Path, record: dict[str, Any], graph: Graph, is_matched_by_id: bool) -> None:
    """A start serves its own graph. A finished layout serves the same data, or any that shares its ids."""
    made_from, is_start = record["diagnostics"], record["command"] == "init"
    if made_from.get("data_sha256") != graph.lineage.data_sha256 and (is_start or not is_matched_by_id):
        raise InputError(f"{path}: was made from another graph, of other data. Run `umapcli init` on this graph.")
    if is_start and made_from.get("graph_digest") != graph.lineage.digest:
        ours = graph.lineage.parameters | {"seed": graph.lineage.seed}
        theirs = record["parameters"] | {"seed": made_from.get("graph_seed")}
        differing = [
            f"{name} {theirs.get(name)}, not {value}" for name, value in ours.items() if theirs.get(name) != value
        ]
        raise InputError(
            f"{path}: was made from another graph ({'; '.join(differing[:3]) or 'another version'}). "
            "Run `umapcli init` on this graph."
        )
