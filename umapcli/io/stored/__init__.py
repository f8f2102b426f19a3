"""Our own graphs, models, plans and shards. Each is checked as it is read."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.errors import InputError
from umapcli.io.formats import translating
from umapcli.io.stored import archive, checks, members
from umapcli.io.stored.values import check_equal, check_type, require
from umapcli.numerics.csr import Csr, narrowest
from umapcli.stages.neighbors.plan import Shard, SharedPlan
from umapcli.stages.transform.model import Model


class Maker(NamedTuple):
    noun: str  # what messages call the file
    command: str


# By the name of the type in the manifest.
MAKERS = {
    "Graph": Maker("graph", "`umapcli graph` or `umapcli merge`"),
    "Model": Maker("model", "`umapcli run --model`"),
    "Shard": Maker("part of a graph", "`umapcli graph --shard`"),
    "ShardPlan": Maker("plan", "`umapcli plan`"),
}


def write_graph(path: Path, graph: Graph) -> None:
    archive.write(path, graph, _members_for_scipy(graph) | {"indptr": narrowest(graph.edges.indptr)})


def read_graph(path: Path) -> Graph:
    graph = _read(path, Graph)
    with translating(path), zipfile.ZipFile(path) as file:
        graph = replace(graph, edges=_with_kernel_types(graph.edges))
        checks.check_graph(graph)
        for name, expected in _members_for_scipy(graph).items():
            check_equal(members.read(file, name), name, expected)
    return graph


def read_model(path: Path) -> Model:
    model = _read(path, Model)
    with translating(path):
        checks.check_model(model)
    return model


def read_plan(path: Path) -> SharedPlan:
    shared = _read(path, SharedPlan)
    with translating(path):
        checks.check_plan(shared.plan)
    return shared


def read_shard(path: Path) -> Shard:
    shard = _read(path, Shard)
    with translating(path):
        checks.check_shard(shard)
    return shard


def _read[Artifact](path: Path, kind: type[Artifact]) -> Artifact:
    wanted = archive.TYPE_NAMES[kind]
    found = archive.kind_of(path)
    if found == wanted:
        return archive.read(path)
    maker = MAKERS[wanted]
    fact = f"holds a {MAKERS[found].noun}, not" if found in MAKERS else "is not"
    raise InputError(f"{path}: {fact} a {maker.noun} that this umapcli reads. Make one with {maker.command}.")


def _members_for_scipy(graph: Graph) -> dict[str, NDArray]:
    """With these, `scipy.sparse.load_npz` opens the file."""
    n_rows = graph.rows.count
    return {"format": np.array(b"csr"), "shape": np.array([n_rows, n_rows]), "_is_array": np.array(True)}


def _with_kernel_types(edges: Csr) -> Csr:
    """The offsets are stored as narrow as they can be."""
    check_type(edges, "edges", Csr)
    require(edges.indptr.dtype in (np.int32, np.int64), "indptr")
    return edges._replace(indptr=edges.indptr.astype(np.int64, copy=False))
