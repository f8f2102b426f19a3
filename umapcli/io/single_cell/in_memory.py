"""An AnnData object as the tree of elements that its file would hold, so that one reader serves both."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from umapcli.io.single_cell.elements import SPARSE_PARTS, Element
from umapcli.types import REAL_KINDS

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

INDEX = "_index"


class _Array:
    """Gives out only read-only views of the caller's array."""

    is_in_memory = True

    def __init__(self, values: ArrayLike) -> None:
        self._values = np.asarray(values).view()
        self._values.flags.writeable = False
        self.shape = self._values.shape
        self.dtype = self._values.dtype
        self.attrs: dict[str, object] = {}

    def __getitem__(self, key: slice) -> NDArray:
        return self._values[key]


class _Group:
    """Makes each member when it is first asked for, since a view of an AnnData copies whatever is touched."""

    def __init__(self, makers: Mapping[str, Callable[[], object]], attrs: Mapping[str, object] | None = None) -> None:
        self._makers = makers
        self._members: dict[str, object] = {}
        self.attrs = attrs or {}

    def keys(self) -> list[str]:
        return list(self._makers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __contains__(self, name: str) -> bool:
        return name in self._makers

    def __getitem__(self, location: str) -> object:
        if location not in self._makers and "/" in location:
            parent, _, rest = location.partition("/")
            return cast(Element, self[parent])[rest]
        if location not in self._members:
            self._members[location] = self._makers[location]()
        return self._members[location]


def elements_of(adata: AnnData) -> Element:
    makers: dict[str, Callable[[], object]] = {
        "X": lambda: _matrix(adata.X),
        "obs": lambda: _frame(adata.obs),
        "var": lambda: _frame(adata.var),
        "layers": lambda: _matrices(adata.layers),
        "obsm": lambda: _matrices(adata.obsm),
        "obsp": lambda: _matrices(adata.obsp),
    }
    raw = adata.raw
    if raw is not None:
        makers["raw"] = lambda: _Group({"X": lambda: _matrix(raw.X), "var": lambda: _frame(raw.var)})
    return cast(Element, _Group(makers))


def _matrices(mapping: Mapping[str, object] | Mapping[str | None, object]) -> _Group:
    """Among the layers, anndata lists X under the name None."""

    def make(name: str) -> object:
        return _matrix(mapping[name])

    return _Group({name: partial(make, name) for name in mapping if name is not None})


def _matrix(value: object) -> object:
    import h5py
    import pandas as pd
    import scipy.sparse
    from anndata.abc import CSCDataset, CSRDataset

    if isinstance(value, pd.DataFrame):
        return _frame(value)
    if isinstance(value, np.ndarray):
        return _Array(value)
    if isinstance(value, scipy.sparse.spmatrix | scipy.sparse.sparray):
        compressed = value if value.format == "csc" else value.tocsr()
        parts = {name: partial(_Array, getattr(compressed, name)) for name in SPARSE_PARTS}
        return _Group(parts, {"encoding-type": f"{compressed.format}_matrix", "shape": compressed.shape})
    if isinstance(value, CSRDataset | CSCDataset):  # backed
        return value.group
    if isinstance(value, h5py.Dataset):
        return value
    return _Group({}, {"encoding-type": "null"})


def _frame(frame: pd.DataFrame) -> _Group:
    columns = {str(name): partial(_column, series) for name, series in frame.items()}
    attrs = {"encoding-type": "dataframe", "_index": INDEX, "column-order": list(columns)}
    return _Group(columns | {INDEX: partial(_Array, frame.index)}, attrs)


def _column(series: pd.Series) -> _Array | _Group:
    if series.dtype == "category":
        parts = {"codes": partial(_Array, series.cat.codes), "categories": partial(_Array, series.cat.categories)}
        return _Group(parts, {"encoding-type": "categorical", "ordered": series.cat.ordered})
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in REAL_KINDS:
        return _Array(series)
    series = series.infer_objects()
    if series.dtype.kind in REAL_KINDS:
        values = series.to_numpy(getattr(series.dtype, "numpy_dtype", None), na_value=0)
    else:
        values = series.to_numpy(object)
    return _Group({"values": partial(_Array, values), "mask": partial(_Array, series.isna())})
