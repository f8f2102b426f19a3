"""The keys that scanpy uses: writing results into an h5ad, and reading a graph that one already holds."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Neighbors
from umapcli.columns import arrow
from umapcli.io import sparse
from umapcli.io.formats import translating
from umapcli.io.results import Results
from umapcli.io.single_cell.annotated import AnnDataSource, is_group, read_element, sparse_layout
from umapcli.io.single_cell.hdf5 import editing_hdf5
from umapcli.io.source import Source
from umapcli.numerics import adjacency
from umapcli.numerics.csr import Csr
from umapcli.report import Report, listed

ROW_ALIGNED = ("X", "obs", "layers/", "obsm/", "obsp/", "raw/X")


def write(path: Path, results: Results, source: Source | None, places: NDArray | None, report: Report) -> None:
    """`places` says which of the source's rows the results are of, if not all of them in order."""
    order = None if places is None else np.argsort(places, kind="stable")
    rows = None if places is None else np.sort(places)
    if isinstance(source, AnnDataSource):
        rows = None if rows is None or len(rows) == source.n_rows() else rows
        _copy(source, path, rows)
    else:
        _create(path, results)
        order = None
    with editing_hdf5(path, "r+") as file:
        elements = _elements(results, file, order)
        if replaced := [name for name in elements if name in file and name != "obs"]:
            report.note(f"Replaced in the output: {listed(replaced, 12)}. Pass --key NAME to keep both.")
        for name, value in elements.items():
            _put(file, name, value)


def _elements(results: Results, file: Any, order: NDArray | None) -> dict[str, Any]:
    coordinates, graph, parameters, seed, key, _ = results

    def arranged(matrix: Any) -> Any:
        import scipy.sparse

        return scipy.sparse.csr_matrix(matrix if order is None else matrix[order][:, order])

    take = slice(None) if order is None else order
    elements = {f"obsm/{key or 'X_umap'}": coordinates.values[take]}
    curve = {name: parameters[name] for name in ("a", "b") if name in parameters}
    settings: dict[str, Any] = {f"uns/{key or 'umap'}": {"params": curve | {"random_state": seed}}}
    if graph is not None and graph.neighbors is not None:
        names = {f"{kind}_key": f"{key}_{kind}" if key else kind for kind in ("connectivities", "distances")}
        elements[f"obsp/{names['connectivities_key']}"] = arranged(graph.edges.to_scipy())
        elements[f"obsp/{names['distances_key']}"] = arranged(graph.neighbors.to_scipy())
        use = str(parameters.get("use"))
        params = {
            "n_neighbors": parameters["n_neighbors"],
            "method": "umap",
            "metric": parameters["metric"],
            "random_state": seed,
        }
        params["use_rep"] = use.removeprefix("obsm/") if use.startswith("obsm/") and use in file else "X"
        if parameters.get("dims") and params["use_rep"] != "X":
            params["n_pcs"] = parameters["dims"]
        settings[f"uns/{key or 'neighbors'}"] = names | {"params": params | (curve if key else {})}
    elif key and f"uns/{key}/connectivities_key" in file:  # the graph's own entry, which must stay
        settings = {f"uns/{key}/params/{name}": value for name, value in curve.items()}
    if coordinates.scores:
        added = {f"{key or 'umap'}_{name}": _for_obs(column)[take] for name, column in coordinates.scores.items()}
        elements["obs"] = read_element(file["obs"]).assign(**added)
    return elements | settings | {f"uns/umapcli{f'_{key}' if key else ''}": json.dumps(parameters | {"seed": seed})}


def _put(file: Any, name: str, value: Any) -> None:
    from anndata.io import write_elem

    parent, _, leaf = name.rpartition("/")
    if parent and parent not in file:
        _put(file, parent, {})
    write_elem(file[parent or "/"], leaf, value)


def _copy(source: AnnDataSource, path: Path, rows: NDArray | None) -> None:
    if rows is None and source.format == "h5ad" and not source.is_legacy:
        shutil.copyfile(source.name, path)
        return
    with editing_hdf5(path, "w") as file:
        _copy_group(source, source.root, file, rows)


def _copy_group(source: AnnDataSource, group: Any, out: Any, rows: NDArray | None) -> None:
    """Element by element. Only those with a row for each cell are decoded, and only for a subset."""
    from anndata.io import write_elem

    out.attrs.update({name: value for name, value in group.attrs.items() if name.startswith("encoding")})
    for key in sorted(group):
        element = group[key]
        name = element.name.strip("/")
        is_aligned = name in ROW_ALIGNED or name.startswith(tuple(n for n in ROW_ALIGNED if n.endswith("/")))
        if name in ("layers", "obsm", "obsp", "raw", "uns") and is_group(element):
            _copy_group(source, element, out.create_group(key), rows)
        elif rows is not None and is_aligned and element.attrs.get("encoding-type") != "null":
            write_elem(out, key, _subset(source, element, rows, is_square=name.startswith("obsp/")))
        elif source.format == "h5ad":
            group.copy(element, out, key)
        else:
            _transcribe(source, element, out, key)


def _transcribe(source: AnnDataSource, element: Any, out: Any, key: str) -> None:
    """From Zarr to HDF5. Matrices go through in blocks."""
    from anndata.io import write_elem

    if is_group(element) and element.attrs.get("encoding-type") != "dataframe":
        copy = out.create_group(key)
        for name in sorted(element):
            _transcribe(source, element[name], copy, name)
    elif not is_group(element) and element.dtype.kind in "biuf" and element.ndim and element.size:
        copy = out.create_dataset(key, element.shape, element.dtype)
        step = element.chunks[0] * max(1, sparse.CHUNK * element.shape[0] // (element.size * element.chunks[0]))
        for start in range(0, element.shape[0], step):
            copy[start : start + step] = element[start : start + step]
    else:
        with translating(source.path):
            value = read_element(element)
        write_elem(out, key, value)
        return
    copy.attrs.update(dict(element.attrs))


def _subset(source: AnnDataSource, element: Any, rows: NDArray, is_square: bool) -> Any:
    from anndata.io import sparse_dataset

    with translating(source.path):
        if layout := sparse_layout(element):
            n_major, n_minor = element.attrs["shape"][:: 1 if layout == "csr" else -1]
            sparse.checked_indptr(element["indptr"][:], n_major, element["data"].shape[0])
            for start in range(0, element["indices"].shape[0], sparse.CHUNK):
                sparse.check_indices(element["indices"][start : start + sparse.CHUNK], n_minor)
            value = sparse_dataset(element)[rows]
        elif is_group(element):
            value = read_element(element)
            value = value.iloc[rows] if hasattr(value, "iloc") else value[rows]
        else:
            blocks = np.split(
                rows,
                np.flatnonzero(np.diff(rows // max(1, sparse.CHUNK * element.shape[0] // max(element.size, 1)))) + 1,
            )
            value = np.concatenate([element[block[0] : block[-1] + 1][block - block[0]] for block in blocks])
    return value[:, rows] if is_square else value


def _create(path: Path, results: Results) -> None:
    """A new AnnData, whose X is the matrix as it was read."""
    import anndata
    import pandas as pd
    import scipy.sparse

    rows, matrix, names = results.coordinates.rows, None, None
    if results.features is not None:
        matrix, names = results.features.matrix, results.features.names
        if scipy.sparse.issparse(matrix):
            matrix = scipy.sparse.csr_matrix(matrix)
        elif matrix.dtype not in (np.float32, np.float64):
            matrix = matrix.astype(np.float32)
    index = pd.Index([str(name) for name in rows.ids_or_numbers().to_pylist()], dtype=object)
    obs = pd.DataFrame({name: _for_obs(column) for name, column in rows.kept.items()}, index)
    with editing_hdf5(path, "w") as file:
        var = None if names is None else pd.DataFrame(index=pd.Index(names, dtype=object))
        anndata.io.write_elem(file, "/", anndata.AnnData(matrix, obs, var))


def _for_obs(column: Any) -> Any:
    import pandas as pd

    if arrow.is_number(column.type):
        return arrow.to_numpy(column) if column.null_count or column.type != "bool" else column.to_numpy()
    texts = pd.Series(arrow.as_text(column).to_pylist(), dtype=object)
    return pd.Categorical(texts, pd.Index(sorted(texts.dropna().unique()), dtype=object))


def read_graph(source: AnnDataSource, key: str | None, report: Report) -> tuple[Csr, Neighbors | None, dict[str, Any]]:
    """The connectivities; the neighbours, if their distances are there; and what the file says of them."""
    root, entry = source.root, f"uns/{key or 'neighbors'}"
    with translating(source.path):
        settings = read_element(root[entry]) if entry in root else {}
        names = [
            f"obsp/{settings.get(f'{kind}_key', f'{key}_{kind}' if key not in (None, 'neighbors') else kind)}"
            for kind in ("connectivities", "distances")
        ]
        if not (found := source.describe(names[0])):
            keys = [
                name
                for name in root.get("uns", [])
                if is_group(root["uns"][name]) and "connectivities_key" in root["uns"][name]
            ]
            remedy = f"Pass --neighbors-key one of: {listed(keys)}" if keys else "Embed it with `umapcli run`."
            raise source.error(f"holds no graph at {names[0]}. {remedy}")
        report.note(f"Using the graph in {names[0]}.")
        edges = _as_edges(_square(source, found), source, report)
        distances = source.describe(names[1])
        neighbors = distances and _as_neighbors(_square(source, distances))
    params = settings.get("params", {})
    known = {
        name: np.ravel(params[name])[0].item()
        for name in ("n_neighbors", "metric", "use_rep")
        if np.size(params.get(name, [])) == 1 and not isinstance(params[name], dict)
    }
    return edges, neighbors, known


def _square(source: AnnDataSource, candidate: Any) -> Any:
    import scipy.sparse

    matrix = scipy.sparse.csr_array(source.matrix(candidate), dtype=np.float32)
    if (
        matrix.shape != (source.n_rows(),) * 2
        or not 0 <= matrix.data.min(initial=0) <= matrix.data.max(initial=0) < np.inf
    ):
        raise source.error(f"{candidate.name} is not a square matrix of finite, non-negative values. Compute it again.")
    return matrix


def _as_edges(matrix: Any, source: AnnDataSource, report: Report) -> Csr:
    if matrix.diagonal().any():
        matrix.setdiag(0)
        matrix.eliminate_zeros()
    if not adjacency.is_symmetric(Csr.of(matrix)):
        if abs(matrix - matrix.T).max() > 1e-4 * matrix.max():
            report.warn("The graph is not symmetric; each edge takes the larger of its two weights.")
        matrix = sparse.canonical(matrix.maximum(matrix.T).tocsr())
    return Csr.of(matrix)


def _as_neighbors(distances: Any) -> Neighbors | None:
    """Lists as long as the longest row, unless one hub would make them far larger than the matrix."""
    lengths = np.diff(distances.indptr)
    if lengths.max() > 8 * lengths.mean():
        return None
    is_filled = np.arange(-1, lengths.max()) < lengths[:, None]
    is_filled[:, 0] = False
    lists = Neighbors(np.full(is_filled.shape, -1, np.int32), np.full(is_filled.shape, np.inf, np.float32))
    lists.indices[is_filled], lists.distances[is_filled] = distances.indices, distances.data
    return lists
