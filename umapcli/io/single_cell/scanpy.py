"""Exchanging results with scanpy: putting ours into an AnnData, and reading a graph that one already holds."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.io import sparse
from umapcli.io.formats import translating
from umapcli.io.results import Results, keyed
from umapcli.io.single_cell import elements, keys
from umapcli.io.single_cell.annotated import AnnDataSource, variable_names
from umapcli.io.single_cell.hdf5 import editing_hdf5
from umapcli.io.source import Source
from umapcli.numerics import adjacency
from umapcli.numerics.csr import Csr
from umapcli.report import Report, listed
from umapcli.types import JsonDict, SparseMatrix

if TYPE_CHECKING:
    import h5py
    from anndata import AnnData

ANNOTATED_PARTS = ("obs", "obsm", "obsp", "uns", "var", "varm")
# Weights that differ by less than this share of the largest were only rounded differently.
SYMMETRY_TOLERANCE = 1e-4
# Lists are padded to the longest. Beyond this many times the mean length, they would dwarf the matrix.
MAX_PADDING = 8


class StoredGraph(NamedTuple):
    edges: Csr
    neighbors: Neighbors | None  # if the file has their distances
    parameters: JsonDict  # what the file says of them


def copy_rows(source: AnnDataSource, path: Path, places: NDArray | None, report: Report) -> keys.Placement:
    """`places` says which of its rows the results are of, if not all of them in order."""
    from umapcli.io.single_cell.copying import copy_anndata

    if places is None:
        copy_anndata(source, path, None, report)
        return keys.Placement(source.n_rows())
    rows = np.sort(places)
    copy_anndata(source, path, None if len(rows) == source.n_rows() else rows, report)
    return keys.Placement(len(rows), np.argsort(np.argsort(places, kind="stable")))


def add_results(path: Path, results: Results, placement: keys.Placement, report: Report) -> None:
    with editing_hdf5(path, "r+") as file:
        present = _locations_in({part: file.get(part, {}) for part in ANNOTATED_PARTS}, results.key)
        var_names = variable_names(file["var"]) if "var" in file and results.prepared else []
        entries = keys.entries_for(results, placement, present, var_names)
        keys.note_replaced(entries, present, "the output", report)
        for location, value in entries.items():
            _put_in_file(file, location, value)


def annotate(adata: AnnData, results: Results, report: Report) -> None:
    """Give an AnnData the keys that `add_results` stores. Rows that were left out get NaN coordinates, and no edges."""
    if adata.is_view and adata.isbacked:
        report.warn("A view of a backed AnnData cannot be changed, so it gets no keys. Embed its .to_memory().")
        return
    present = _locations_in({part: getattr(adata, part) for part in ANNOTATED_PARTS}, results.key)
    placement = keys.Placement(adata.n_obs, results.coordinates.rows.numbers)
    entries = keys.entries_for(results, placement, present, [str(name) for name in adata.var_names])
    keys.note_replaced(entries, present, "the AnnData", report)
    for location, value in entries.items():
        part, *parents, name = location.split("/")
        mapping = getattr(adata, part)
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        if value is None:
            del mapping[name]
        else:
            mapping[name] = value


def _locations_in(parts: dict[str, elements.Element], key: str | None) -> set[str]:
    """Those that results might replace, or depend on."""
    present = {f"{part}/{name}" for part, members in parts.items() for name in members}
    if key and f"uns/{key}" in present and elements.is_group(parts["uns"][key]):
        present |= {f"uns/{key}/{name}" for name in parts["uns"][key]}
    return present


def _put_in_file(file: h5py.File, location: str, value: object) -> None:
    import h5py
    from anndata.io import write_elem

    parent, _, name = location.rpartition("/")
    if parent and parent not in file:
        _put_in_file(file, parent, {})
    group = file[parent or "/"]
    if value is None:
        del group[name]
    else:
        write_elem(group, name, value)
    if parent in ("obs", "var"):
        columns = [column for column in dict.fromkeys([*elements.frame_columns(group), name]) if column in group]
        group.attrs["column-order"] = np.array(columns, h5py.string_dtype())


def read_graph(source: AnnDataSource, key: str | None, report: Report) -> StoredGraph:
    with translating(source.path):
        connectivities = _graph_location(source, key, "connectivities")
        if not source.describe(connectivities):
            others = _graph_keys(source)
            remedy = f"Pass --neighbors-key one of: {listed(others)}" if others else "Embed it with `umapcli run`."
            raise source.error(f"holds no graph at {connectivities}. {remedy}")
        report.note(f"Using the graph in {connectivities}.")
        edges = _as_edges(_read_square(source, connectivities), report)
        distances = _graph_location(source, key, "distances")
        neighbors = _as_neighbors(_read_square(source, distances)) if source.describe(distances) else None
        settings = {name: _setting(source, key, f"params/{name}") for name in ("n_neighbors", "metric", "use_rep")}
    if isinstance(settings["n_neighbors"], float):  # R's numbers are all floats
        settings["n_neighbors"] = int(settings["n_neighbors"])
    return StoredGraph(edges, neighbors, {name: value for name, value in settings.items() if value is not None})


def our_parameters(source: Source) -> JsonDict:
    """Those of the run that wrote this AnnData; none if another tool did."""
    if isinstance(source, AnnDataSource):
        with suppress(ValueError, TypeError):
            return dict(json.loads(str(elements.read_single_value(elements.find(source.root, "uns/umapcli")))))
    return {}


def _setting(source: AnnDataSource, key: str | None, name: str) -> str | int | float | None:
    return elements.read_single_value(elements.find(source.root, f"uns/{key or 'neighbors'}/{name}"))


def _graph_location(source: AnnDataSource, key: str | None, kind: str) -> str:
    usual = keyed(None if key == "neighbors" else key, kind)
    return f"obsp/{_setting(source, key, f'{kind}_key') or usual}"


def _graph_keys(source: AnnDataSource) -> list[str]:
    uns = elements.find(source.root, "uns")
    names = [] if uns is None else elements.member_names(uns)
    return [name for name in names if _setting(source, name, "connectivities_key")]


def _read_square(source: AnnDataSource, location: str) -> SparseMatrix:
    import scipy.sparse

    matrix = scipy.sparse.csr_array(elements.read_matrix(source.root[location]), dtype=np.float32)
    is_square = matrix.shape == (source.n_rows(), source.n_rows())
    if not is_square or not 0 <= matrix.data.min(initial=0) <= matrix.data.max(initial=0) < np.inf:
        raise source.error(f"{location} is not a square matrix of finite, non-negative values. Compute it again.")
    return matrix


def _as_edges(matrix: SparseMatrix, report: Report) -> Csr:
    if matrix.diagonal().any():
        matrix.setdiag(0)
        matrix.eliminate_zeros()
    if not adjacency.is_symmetric(Csr.of(matrix)):
        if abs(matrix - matrix.T).max() > SYMMETRY_TOLERANCE * matrix.max():
            report.warn("The graph is not symmetric; each edge takes the larger of its two weights.")
        matrix = sparse.canonical(matrix.maximum(matrix.T).tocsr())
    return Csr.of(matrix)


def _as_neighbors(distances: SparseMatrix) -> Neighbors | None:
    lengths = np.diff(distances.indptr)
    if lengths.max() > MAX_PADDING * lengths.mean():
        return None
    is_filled = np.arange(-1, lengths.max()) < lengths[:, None]
    is_filled[:, 0] = False  # the place of the row itself
    lists = Neighbors(np.full(is_filled.shape, -1, np.int32), np.full(is_filled.shape, np.inf, np.float32))
    lists.indices[is_filled] = distances.indices
    lists.distances[is_filled] = distances.data
    return lists
