"""What stages hand to each other. In memory each equals its stored form, so `run` equals its stages."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import adjacency
from umapcli.numerics.cells import Partition
from umapcli.numerics.grouping import offsets
from umapcli.numerics.linalg import Csr
from umapcli.numerics.preprocessing import Preparation
from umapcli.numerics.space import Space


@dataclass(frozen=True, eq=False)
class Rows:
    """What names the rows and what is carried along with them, as Arrow chunked arrays."""

    count: int
    id_name: str = "id"
    ids: Any = None  # without them, rows go by their numbers in the input, from 0
    kept: dict[str, Any] = field(default_factory=dict)
    numbers: NDArray[np.int64] | None = None  # in the input, if these rows are only some of it

    def take(self, rows: NDArray) -> "Rows":
        ids, numbers = (
            None if self.ids is None else self.ids.take(rows),
            rows if self.numbers is None else self.numbers[rows],
        )
        kept = {name: column.take(rows) for name, column in self.kept.items()}
        return Rows(len(rows), self.id_name, ids, kept, np.asarray(numbers, np.int64))

    def label(self, row: int) -> Any:
        if self.ids is not None:
            return self.ids[int(row)].as_py()
        return int(row if self.numbers is None else self.numbers[row])

    def describe(self, row: int) -> str:
        return f"row {self.label(row)}" if self.ids is None else f"the row with id {self.label(row)!r}"


@dataclass(frozen=True, eq=False)
class Features:
    matrix: Any  # (n, d): an array of any real type, possibly mapped, or a canonical scipy CSR array
    rows: Rows
    names: list[str] | None = None  # of the columns
    # "expression" is a single-cell format's cells x features, which `--preprocess auto` acts on.
    kind: Literal["array", "table", "expression", "neighbors"] = "array"
    selection: str = ""
    sha256: str = ""  # of the matrix and ids
    has_pca: bool = False  # whether the file also holds principal components
    target: Any = None  # an Arrow chunked array
    neighbor_indices: NDArray | None = None  # for "neighbors": the rows to which `matrix` gives the distances
    graph: "Graph | None" = None  # if those are the lists of one of our graphs


@dataclass(frozen=True, eq=False)
class Neighbors:
    indices: NDArray[np.int32]  # (n, k); column 0 is the row itself, and -1 pads
    distances: NDArray[np.float32]  # (n, k), ascending along each row; infinity pads

    def first(self, k: int) -> "Neighbors":
        return Neighbors(np.ascontiguousarray(self.indices[:, :k]), np.ascontiguousarray(self.distances[:, :k]))

    def to_scipy(self) -> Any:
        """The directed distances as CSR, without the rows themselves. Zero distances are stored."""
        is_present = self.indices[:, 1:] >= 0
        return Csr(
            offsets(is_present.sum(axis=1)), self.indices[:, 1:][is_present], self.distances[:, 1:][is_present]
        ).to_scipy()


@dataclass(frozen=True, eq=False)
class Outline:
    """What the search learns of the rows besides their neighbours."""

    originals: NDArray[np.int32]  # (n,): the first row equal to each
    order: NDArray[np.int32]  # the originals, with neighbours close together
    sketch: NDArray[np.float32] | None = None  # (n, 8): leading principal components, for the coarse arrangement


@dataclass(frozen=True, eq=False)
class Target:
    values: NDArray[np.float64]  # (n,): label numbers or measurements; NaN where missing
    is_categorical: bool


@dataclass(frozen=True, eq=False)
class Lineage:
    """How an artifact came about. It holds no paths, times or host facts."""

    seed: int
    data_sha256: str
    digest: str  # of everything that shaped the graph
    options: dict[str, Any]  # for selecting and preparing, as given
    parameters: dict[str, Any]
    diagnostics: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    edges: Csr  # symmetric, n x n, rows sorted
    outline: Outline
    rows: Rows
    neighbors: Neighbors | None  # another tool's graph may lack them
    lineage: Lineage

    @cached_property
    def adjacency(self) -> adjacency.Adjacency:
        return adjacency.build(self.edges, self.outline.order, self.outline.originals)

    def without_neighbors(self) -> "Graph":
        """To free their memory."""
        lighter = replace(self, neighbors=None)
        vars(lighter)["adjacency"] = self.adjacency
        return lighter


@dataclass(frozen=True, eq=False)
class Coordinates:
    values: NDArray[np.float32]  # (n, d)
    rows: Rows
    scores: dict[str, Any] = field(default_factory=dict)  # further Arrow columns that come with the coordinates


@dataclass(frozen=True, eq=False)
class Plan:
    """The preparation that all shards of a search share."""

    preparation: Preparation
    space: Space
    outline: Outline
    partition: Partition
    salts: NDArray[np.int32]  # (n,): break each row's ties
    method: str
    k: int
    sample: NDArray[np.int32]  # rows whose true neighbours are known
    sample_distances: NDArray[np.float32]  # (sample, k - 1)


@dataclass(frozen=True, eq=False)
class SharedPlan:
    plan: Plan
    lineage: Lineage


@dataclass(frozen=True, eq=False)
class Part:
    """The neighbours of one shard's rows."""

    number: int  # from 1
    count: int
    n_rows: int  # of the whole graph
    searched: NDArray[np.int32]
    neighbors: Neighbors  # one row for each of `searched`
    lineage: Lineage
    # Only the first part carries what is common to all.
    plan: Plan | None = None
    rows: Rows | None = None
    target: Target | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """All that placing new rows needs."""

    names: list[str] | None
    n_features: int
    names_are_genes: bool
    preparation: Preparation
    space: Space
    points: Any  # the training rows as the metric transforms them: an array or a scipy CSR array
    partition: Partition
    coordinates: NDArray[np.float32]  # (n, d)
    spacing: NDArray[np.float32]  # (n,): each training row's mean distance to its neighbours
    far_above: float  # the novelty that few training rows exceed
    metric_arguments: dict[str, Any]  # of a custom metric, as numbers and lists
    lineage: Lineage
