"""The keys under which scanpy looks for a layout and its graph, for a file and an object alike."""

import json
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CLUSTER, CLUSTER_NAME, Clusters, Graph
from umapcli.columns import arrow, categories
from umapcli.io.results import Results, keyed, summary_of
from umapcli.io.single_cell.components import components_of
from umapcli.numerics.grouping import offsets
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, listed
from umapcli.types import Column, JsonDict, SparseMatrix

if TYPE_CHECKING:
    import pandas as pd
    import scipy.sparse

MAX_LISTED_KEYS = 20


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

    def of_column(self, column: Column) -> NDArray | pd.Categorical:
        import pandas as pd

        values = for_obs(column)
        if isinstance(values, np.ndarray):
            return self.of_values(values)
        return pd.Categorical.from_codes(self.of_codes(values.codes), values.categories)

    def of_codes(self, codes: NDArray) -> NDArray[np.int64]:
        """Other rows get -1."""
        return np.nan_to_num(self.of_values(codes.astype(np.int64)), nan=-1).astype(np.int64)

    def of_graph(self, graph: SparseMatrix) -> scipy.sparse.csr_matrix:
        """Other rows get no edges. scanpy needs a sparse matrix, rather than a sparse array."""
        import scipy.sparse

        if self.places is None:
            return scipy.sparse.csr_matrix(graph, copy=True)
        lengths = np.zeros(self.n_obs, np.int64)
        lengths[self.places] = np.diff(graph.indptr)
        in_order = graph[np.argsort(self.places)]
        parts = (in_order.data, self.places[in_order.indices], offsets(lengths))
        return scipy.sparse.csr_matrix(parts, shape=(self.n_obs, self.n_obs))


def entries_for(results: Results, placement: Placement, present: set[str], var_names: list[str]) -> dict[str, object]:
    """What to store, by its location; None removes. `present` holds the locations that the AnnData has already."""
    entries: dict[str, object] = {}
    searched = str(results.parameters.get("use"))
    # Components with gaps would be taken for the object's own by the next call, and by scanpy.
    has_gaps = results.coordinates.rows.count < placement.n_obs
    if results.prepared and results.features and (results.key or not has_gaps):
        computed = components_of(results.prepared, results.features, var_names, results.key)
        entries |= {location: placement.of_values(values) for location, values in computed.of_rows.items()}
        entries |= computed.others
        searched = next(reversed(computed.of_rows), searched)
    if results.graph is not None and results.graph.neighbors is not None:
        entries |= _graph_entries(results.graph, results.key, placement)
        settings = _neighbors_settings(results, searched, is_computed=searched in entries, is_read=searched in present)
        entries[f"uns/{results.key or 'neighbors'}"] = settings
    if results.coordinates.values.shape[1]:
        entries |= _layout_entries(results, placement, present, entries)
    if results.clusters:
        entries |= _cluster_entries(results, results.clusters, placement, present)
    return entries


def _layout_entries(results: Results, placement: Placement, present: set[str], earlier: JsonDict) -> dict[str, object]:
    key = results.key
    parameters = results.parameters
    curve = {name: parameters[name] for name in ("a", "b") if name in parameters}
    entries: dict[str, object] = {f"obsm/{key or 'X_umap'}": placement.of_values(results.coordinates.values)}
    if key and (settings := earlier.get(f"uns/{key}")):  # one entry serves both the graph and the layout
        entries[f"uns/{key}"] = settings | {"params": settings["params"] | curve}
    elif key and f"uns/{key}/connectivities_key" in present:  # the graph's own entry stays
        entries |= {f"uns/{key}/params/{name}": value for name, value in curve.items()}
    else:
        entries[f"uns/{key or 'umap'}"] = {"params": curve | {"random_state": results.seed}}
    for name, column in results.coordinates.scores.items():
        entries[f"obs/{key or 'umap'}_{name}"] = placement.of_column(column)
    entries[f"uns/umapcli_{key}" if key else "uns/umapcli"] = json.dumps(parameters | {"seed": results.seed})
    return entries


def _cluster_entries(
    results: Results, clusters: Clusters, placement: Placement, present: set[str]
) -> dict[str, object]:
    """Both columns are categories of text, as scanpy's tools need them, and in the same order."""
    import pandas as pd

    codes = placement.of_codes(clusters.labels)
    settings: JsonDict = {"params": {"resolution": results.parameters["resolution"], "random_state": results.seed}}
    numbers = pd.Index([str(number) for number in range(clusters.count)], dtype=object)
    key = keyed(results.key, CLUSTER)
    of_names = f"obs/{keyed(results.key, CLUSTER_NAME)}"
    entries: dict[str, object] = {f"obs/{key}": pd.Categorical.from_codes(codes, numbers), f"uns/{key}": settings}
    if {f"uns/{key}", of_names} <= present:  # they name the clusters that these replace
        entries[of_names] = None
    if clusters.names is not None:
        names = pd.Index(clusters.names, dtype=object)
        entries[of_names] = pd.Categorical.from_codes(codes, names)
        settings["summary"] = pd.DataFrame({name: for_obs(column) for name, column in summary_of(clusters).items()})
    return entries


def note_replaced(entries: dict[str, object], present: set[str], where: str, report: Report) -> None:
    if replaced := [location for location in entries if location in present]:
        report.note(f"Replaced in {where}: {listed(replaced, MAX_LISTED_KEYS)}. Pass --key NAME to keep both.")
    for location in replaced:
        if (corrected := f"{location}_harmony") in present and corrected not in entries:
            report.warn(f"{corrected} in {where} was made from the {location} that is replaced, not from the new one.")


def for_obs(column: Column) -> NDArray | pd.Categorical:
    import pandas as pd

    column = categories.with_measurements_as_floats(column)
    if column.type == "bool" and not column.null_count:
        return column.to_numpy()
    if getattr(column.type, "ordered", False):
        return column.to_pandas().array
    if arrow.is_number(column.type) and column.type != "bool":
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
        f"obsp/{keyed(key, 'connectivities')}": placement.of_graph(graph.edges.to_scipy()),
        f"obsp/{keyed(key, 'distances')}": placement.of_graph(graph.neighbors.to_scipy()),
    }


def _neighbors_settings(results: Results, searched: str, is_computed: bool, is_read: bool) -> JsonDict:
    """`searched` is the location of the matrix whose rows were compared."""
    parameters = results.parameters
    params = {
        "n_neighbors": parameters["n_neighbors"],
        "method": "umap",
        "metric": parameters["metric"],
        "random_state": results.seed,
        "use_rep": "X",
    }
    if searched.startswith("obsm/") and (is_computed or is_read):
        params["use_rep"] = searched.removeprefix("obsm/")
        # scanpy can only take the first n_pcs columns, so of a range it is told the end.
        if not is_computed and (columns := SelectOptions(dims=parameters.get("dims")).column_range):
            params["n_pcs"] = columns.stop
    names = {f"{kind}_key": keyed(results.key, kind) for kind in ("connectivities", "distances")}
    return {**names, "params": params}
