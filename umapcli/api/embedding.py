"""`embed`: `umapcli run` on data in memory."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from umapcli.api import arguments
from umapcli.api.calling import library_call
from umapcli.commands.run import Inputs, run_on
from umapcli.commands.support import metric as metric_files
from umapcli.commands.support.dataset import GivenColumns
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.config import with_config
from umapcli.io.results import Results
from umapcli.options.commands import RunOptions
from umapcli.options.values import build, declared_options, normalise_names
from umapcli.report import Report
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.types import Column, JsonDict, SparseMatrix

if TYPE_CHECKING:
    import pyarrow

# What messages and the record call a target, and batches, that are passed as arrays.
TARGET_NAME = "y"
BATCHES_NAME = "batches"
# Keywords of umap-learn and scanpy that have another name here.
OUR_NAMES = {
    "random_state": "seed",
    "n_jobs": "threads",
    "metric_kwds": "metric_arg",
    "y": "target",
    "use_rep": "use",
    "n_pcs": "dims",
    "key_added": "key",
}


@dataclass(frozen=True, eq=False)
class Result:
    """What `embed` returns."""

    coordinates: NDArray[np.float32]  # (rows, n_components)
    record: JsonDict = field(repr=False)  # as `run` writes it
    _results: Results = field(repr=False)

    @property
    def graph(self) -> SparseMatrix:
        """The fuzzy graph: symmetric, rows by rows."""
        assert self._results.graph is not None
        return self._results.graph.edges.to_scipy()

    @property
    def rows(self) -> NDArray[np.int64]:
        """The position in the data of each row that was embedded."""
        rows = self._results.coordinates.rows
        return np.arange(rows.count) if rows.numbers is None else rows.numbers

    @property
    def table(self) -> pyarrow.Table:
        """The ids, the coordinates, the kept columns and the clusters, as in a Parquet output."""
        return coordinates.as_table(self._results.table)

    @property
    def clusters(self) -> NDArray[np.int32] | None:
        """With `cluster=True`: each row's, or -1 for a row without edges."""
        return self._results.clusters.labels if self._results.clusters else None


def embed(data: Any, **options: Any) -> Result:
    """Embed data as `umapcli run` does, with the same bytes.

    `data` is an array, a sparse matrix, a data frame, an Arrow table, an AnnData or a path. An AnnData also gets the
    keys that scanpy uses. A list of paths, tables or AnnData, or a dict of samples by name, makes one map of them all.

    `options` are those of `run`, with underscores: `metric="cosine"`, `min_dist=0.3`, `seed=1`.
    `metric` may also be a function, `metric_arg` a dict, and `init`, `target` and `integrate` arrays. Only the
    files that the options name are written.
    """
    with library_call() as display:
        given = _given(options)
        start = None if _is_name(given.get("init", "")) else arguments.as_start(given.pop("init"))
        columns = GivenColumns(
            _take_column(data, given, "target", TARGET_NAME), _take_column(data, given, "integrate", BATCHES_NAME)
        )
        given = with_config(RunOptions, given, taken=() if start is None else ("init",))
        is_function = callable(given.get("metric"))
        metric = _take_metric(given)
        settled = build(RunOptions, given)
        display.run_under(settled.common.machine)

        is_annotated = arguments.is_instance(data, "anndata", "AnnData")
        source = arguments.open_data(data, settled.embedding.data.select)
        # A function may depend on more than its source, so a stored graph cannot be known to be its own.
        inputs = Inputs(source, metric, start, columns, is_annotated, may_reuse_graph=not is_function)
        results, record = run_on(inputs, settled, display, default_output=None)
        if is_annotated:
            from umapcli.io import single_cell

            single_cell.annotate(data, results, Report(display))
        return Result(results.coordinates.values, record, results._replace(features=None, prepared=None))


def _given(options: JsonDict) -> JsonDict:
    for name in options:
        if name in OUR_NAMES:
            raise UsageError(f"embed: unknown option {name!r}. Here it is called {OUR_NAMES[name]}.")
    known = {declaration.name for declaration in declared_options(RunOptions)}
    given = {name: value for name, value in normalise_names(options, known, "embed").items() if value is not None}
    for name in ("columns", "keep"):
        if name in given and not _is_name(given[name]):  # such as a frame's `columns`
            given[name] = np.ravel(given[name]).tolist()
    return given


def _take_column(data: Any, given: JsonDict, option: str, title: str) -> Column | None:
    """If the option was given values. Messages and the record then call them by that title."""
    if _is_name(given.get(option, "")):
        return None
    column = arguments.as_column(arguments.in_order_of(data, given[option]), option)
    given[option] = title
    return column


def _is_name(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _take_metric(given: JsonDict) -> MetricSpec:
    """Resolve the metric, and leave in `given` only what a record can hold of it."""
    metric = given.get("metric", "euclidean")
    items = given.get("metric_arg") or {}
    if not isinstance(items, Mapping):
        items = metric_files.read_arguments([items] if isinstance(items, str) else items)
    else:
        given.pop("metric_arg", None)
    spec = arguments.metric_of(metric, items)
    if callable(metric):
        given["metric"] = spec.name
    if spec.arguments and "metric_arg" not in given:
        given["metric_arg"] = spec.argument_summary
    return spec
