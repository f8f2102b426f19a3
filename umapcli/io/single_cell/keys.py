"""The keys under which scanpy looks for a layout and its graph, for a file and an object alike."""

import json
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Graph
from umapcli.columns import arrow, categories
from umapcli.io.results import Results
from umapcli.numerics.grouping import offsets
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, listed
from umapcli.types import Column, JsonDict, SparseMatrix

if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse

MAX_LISTED_KEYS = 12


class Placement(NamedTuple):
    """Where the rows of the results lie in an AnnData."""

    n_obs: int
    places: NDArray[np.int64] | None = None  # None if they are all of its rows, in order

    def of_values(self, values: NDArray) -> NDArray:
        """Other rows get NaN."""
        if self.places is None:
            return values.copy()
        if len(self.places) == self.n_obs:
            return values[np.argsort(self.places)]
        placed = np.full((self.n_obs, *values.shape[1:]), np.nan, np.result_type(values.dtype, np.float32))
        placed[self.places] = values
        return placed

    def of_column(self, column: Column) -> "NDArray | pd.Categorical":
        import pandas as pd

        values = for_obs(column)
        if isinstance(values, np.ndarray):
            return self.of_values(values)
        codes = np.nan_to_num(self.of_values(values.codes.astype(np.int64)), nan=-1)
        return pd.Categorical.from_codes(codes.astype(np.int64), values.categories)

    def of_graph(self, graph: SparseMatrix) -> "scipy.sparse.csr_matrix":
        """Other rows get no edges. scanpy needs a sparse matrix, rather than a sparse array."""
        import scipy.sparse

        if self.places is None:
            return scipy.sparse.csr_matrix(graph, copy=True)
        lengths = np.zeros(self.n_obs, np.int64)
        lengths[self.places] = np.diff(graph.indptr)
        in_order = graph[np.argsort(self.places)]
        parts = (in_order.data, self.places[in_order.indices], offsets(lengths))
        return scipy.sparse.csr_matrix(parts, shape=(self.n_obs, self.n_obs))


def graph_key(key: str | None, kind: str) -> str:
    """`kind` is "connectivities" or "distances"."""
    return f"{key}_{kind}" if key else kind


def entries_for(results: Results, placement: Placement, present: set[str]) -> dict[str, object]:
    """What to store, by its location. `present` holds the locations that the AnnData has already."""
    key = results.key
    parameters = results.parameters
    curve = {name: parameters[name] for name in ("a", "b") if name in parameters}
    entries: dict[str, object] = {f"obsm/{key or 'X_umap'}": placement.of_values(results.coordinates.values)}
    if results.graph is not None and results.graph.neighbors is not None:
        entries |= _graph_entries(results.graph, key, placement)
        settings = _neighbors_settings(results, present)
        if key:  # one entry serves both the graph and the layout
            settings["params"] |= curve
        entries[f"uns/{key or 'neighbors'}"] = settings
    if key and f"uns/{key}" not in entries and f"uns/{key}/connectivities_key" in present:
        entries |= {f"uns/{key}/params/{name}": value for name, value in curve.items()}  # the graph's own entry stays
    else:
        entries.setdefault(f"uns/{key or 'umap'}", {"params": curve | {"random_state": results.seed}})
    for name, column in results.coordinates.scores.items():
        entries[f"obs/{key or 'umap'}_{name}"] = placement.of_column(column)
    entries[f"uns/umapcli_{key}" if key else "uns/umapcli"] = json.dumps(parameters | {"seed": results.seed})
    return entries


def note_replaced(entries: dict[str, object], present: set[str], where: str, report: Report) -> None:
    if replaced := [location for location in entries if location in present]:
        report.note(f"Replaced in {where}: {listed(replaced, MAX_LISTED_KEYS)}. Pass --key NAME to keep both.")


def for_obs(column: Column) -> "NDArray | pd.Categorical":
    import pandas as pd

    column = categories.with_measurements_as_floats(column)
    if column.type == "bool" and not column.null_count:
        return column.to_numpy()
    if arrow.is_number(column.type):
        numbers = arrow.to_numpy(column)
        # With gaps, integers become floats, which would round the long ones.
        became_floats = column.null_count and column.type in ("int64", "uint64")
        is_rounded = became_floats and (np.abs(numbers) >= arrow.MAX_EXACT_FLOAT).any()
        if not is_rounded:
            return numbers
    texts = pd.Series(arrow.as_text(column).to_pylist(), dtype=object)
    return pd.Categorical(texts, pd.Index(sorted(texts.dropna().unique()), dtype=object))


def _graph_entries(graph: Graph, key: str | None, placement: Placement) -> dict[str, object]:
    assert graph.neighbors is not None
    return {
        f"obsp/{graph_key(key, 'connectivities')}": placement.of_graph(graph.edges.to_scipy()),
        f"obsp/{graph_key(key, 'distances')}": placement.of_graph(graph.neighbors.to_scipy()),
    }


def _neighbors_settings(results: Results, present: set[str]) -> JsonDict:
    parameters = results.parameters
    params = {
        "n_neighbors": parameters["n_neighbors"],
        "method": "umap",
        "metric": parameters["metric"],
        "random_state": results.seed,
        "use_rep": "X",
    }
    used = str(parameters.get("use"))
    if used.startswith("obsm/") and used in present:
        params["use_rep"] = used.removeprefix("obsm/")
        # scanpy can only take the first n_pcs columns, so of a range it is told the end.
        if columns := SelectOptions(dims=parameters.get("dims")).column_range:
            params["n_pcs"] = columns.stop
    names = {f"{kind}_key": graph_key(results.key, kind) for kind in ("connectivities", "distances")}
    return {**names, "params": params}
