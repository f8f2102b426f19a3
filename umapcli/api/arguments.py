"""From what a Python caller passes to what the pipeline takes. Nothing that is passed is changed."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from umapcli.commands.support import metric as metric_files
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.arrays.memory import ArraySource
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixRequest, Source
from umapcli.options.declaring import is_custom_metric, refuse_url
from umapcli.options.groups import MAX_COMPONENTS
from umapcli.options.reading import SelectOptions
from umapcli.stages.metrics import resolve
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.types import REAL_KINDS, Column

if TYPE_CHECKING:
    import pandas
    import pyarrow

type Distance = Callable[..., float]


class NeighborLists(ArraySource):
    """For each row, the numbers of its nearest rows and the distances to them."""

    def __init__(self, indices: ArrayLike, distances: ArrayLike, select: SelectOptions) -> None:
        super().__init__(_as_numbers(distances, "distances"), select)
        self.indices = _as_numbers(indices, "indices")
        if self.indices.shape != self.matrix.shape or self.indices.dtype.kind not in "iu":
            raise self.error("neighbour lists are integer indices, then distances in the same shape. Give them so.")

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        if not request.is_precomputed:
            raise self.error("holds neighbour lists. Pass --metric precomputed.")
        return super().choose(request)._replace(kind="neighbors")

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return LoadedMatrix(self.matrix, neighbor_indices=self.indices.astype(np.int64))


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if it is not loaded, nothing is of its types."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def open_data(data: Any, select: SelectOptions) -> list[Path] | Source:
    """Samples in memory that come without names are numbered from 1."""
    items = list(data) if isinstance(data, list | tuple) and data and _is_data_set(data[0]) else [data]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [_as_path(item) for item in items]
    named = data if isinstance(data, Mapping) and data else dict(enumerate(items, 1))
    parts = {str(name): open_one(item, select) for name, item in named.items()}
    if len(parts) == 1:
        return parts.popitem()[1]
    from umapcli.io.samples.source import Samples

    return Samples(parts, select)


def _is_data_set(item: object) -> bool:
    """Rather than one row of numbers."""
    is_table = hasattr(item, "__arrow_c_stream__") and len(getattr(item, "shape", ())) == 2
    return isinstance(item, str | os.PathLike) or is_table or is_instance(item, "anndata", "AnnData")


def _as_path(name: str | os.PathLike) -> Path:
    refuse_url(name)
    return Path(name)


def open_one(data: Any, select: SelectOptions) -> Source:
    if isinstance(data, str | os.PathLike):
        return reading.open_source(_as_path(data), select)
    if is_instance(data, "anndata", "AnnData"):
        from umapcli.io import single_cell

        return reading.adapt(single_cell.open_in_memory(data, select))
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2:
        return reading.adapt(NeighborLists(data[0], data[1], select))
    if is_instance(data, "pandas", "Series"):
        data = data.to_frame()
    if is_instance(data, "pandas", "DataFrame") or hasattr(data, "__arrow_c_stream__"):
        return reading.adapt(_open_table(data, select))
    is_sparse = hasattr(data, "tocsr")
    return reading.adapt(ArraySource(data if is_sparse else _as_numbers(data, "data"), select))


def metric_of(metric: str | Distance, arguments: Mapping[str, ArrayLike] | None) -> MetricSpec:
    values: resolve.Arguments = {name: _as_argument(name, value) for name, value in (arguments or {}).items()}
    if callable(metric):
        function = getattr(metric, "py_func", metric)
        if not inspect.isfunction(function):
            raise UsageError(f"--metric takes a name or a plain function of two rows, not {metric!r}.")
        return resolve.custom(f"{function.__module__}:{function.__name__}", function, values, _source_digest(function))
    if is_custom_metric(str(metric)):
        return metric_files.load_custom(metric, values)
    return resolve.built_in(str(metric), values)


def in_order_of(data: Any, values: Any) -> Any:
    """A Series whose index names the data's rows is matched by it. Anything else goes by position."""
    frame = data.obs if is_instance(data, "anndata", "AnnData") else data
    if not (is_instance(values, "pandas", "Series") and is_instance(frame, "pandas", "DataFrame")):
        return values
    has_same_rows = len(values) == len(frame) and values.index.is_unique and frame.index.isin(values.index).all()
    is_only_numbered = type(values.index).__name__ == "RangeIndex"
    return values.loc[frame.index] if has_same_rows and not is_only_numbered else values


def as_column(values: Any, name: str) -> Column:
    """None and NaN are missing values."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        return values
    return pa.chunked_array([values if isinstance(values, pa.Array) else _as_arrow(values, name)])


def as_start(values: ArrayLike) -> NDArray[np.float32]:
    start = np.array(_as_numbers(values, "init"), np.float32, order="C")
    if start.ndim != 2 or not 1 <= start.shape[1] <= MAX_COMPONENTS or not np.isfinite(start).all():
        raise InputError(f"init must be finite, with 1 to {MAX_COMPONENTS} coordinates for each row.")
    return start


def _as_arrow(values: Any, name: str) -> pyarrow.Array:
    import pandas as pd
    import pyarrow as pa

    if not isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        # A list is taken as objects, so that a NaN among texts does not become the text "nan".
        array = np.asanyarray(values, object if isinstance(values, list) else None)
        if array.ndim == 0 or array.size != len(array):
            raise InputError(f"{name} must hold one value for each row, but has the shape {array.shape}.")
        values = array.reshape(-1)
    series = pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.rename_categories(str)  # they may be intervals
    try:
        return pa.array(_mixture_as_text(series))
    except pa.ArrowException as error:
        raise InputError(f"{name} must hold numbers or text ({error}). Convert it.") from error


def _mixture_as_text(column: pandas.Series) -> pandas.Series:
    """Arrow has no type for words beside numbers, as in labels with -1 for none."""
    from pandas.api.types import infer_dtype, is_scalar

    is_mixture = infer_dtype(column) in ("mixed", "mixed-integer") and all(map(is_scalar, column))
    return column.astype("string") if is_mixture else column


def _open_table(data: Any, select: SelectOptions) -> Source:
    import pyarrow as pa

    from umapcli.io import tables

    try:
        table = _from_pandas(data) if is_instance(data, "pandas", "DataFrame") else pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"data: not a table that Arrow can hold ({error}). Convert or drop that column.") from error
    return tables.open_in_memory(table, select)


def _from_pandas(frame: pandas.DataFrame) -> pyarrow.Table:
    import pyarrow as pa

    frame = frame.copy(deep=False)
    for place in np.flatnonzero(frame.dtypes == np.dtype(object)):
        frame.isetitem(place, _mixture_as_text(frame.iloc[:, place]))
    return pa.Table.from_pandas(frame)


def _as_numbers(values: Any, name: str) -> NDArray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    with suppress(TypeError, ValueError):
        array = np.asarray(values)
        if array.dtype == object:  # as a frame's `values` are, or those of a column of vectors
            array = np.array(array.tolist())
        if array.ndim and array.dtype.kind in REAL_KINDS:
            return array
    raise InputError(f"{name} must be a rectangular array of real numbers, and this {type(values).__name__} is not.")


def _as_argument(name: str, value: ArrayLike) -> float | NDArray[np.float64]:
    numbers = _as_numbers([value], f"--metric-arg {name}")[0]
    if numbers.ndim == 0 and not np.isnan(numbers):
        return numbers.item()
    if not np.isfinite(numbers).all():
        raise UsageError(f"--metric-arg {name} must be finite.")
    return numbers.astype(np.float64)


def _source_digest(function: Distance) -> str:
    """Of its file, as the command line takes it, so that a saved model serves there too."""
    try:
        source = Path(function.__code__.co_filename).read_bytes()
    except OSError:  # defined in a notebook or at a prompt
        source = function.__code__.co_code
    return hashlib.sha256(source).hexdigest()
