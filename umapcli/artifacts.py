"""What stages hand to each other. In memory each equals its stored form, so `run` equals its stages."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import adjacency, coarsening
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import Groups, offsets
from umapcli.types import Column, JsonDict, Matrix, SparseMatrix

# What a matrix is: bare numbers, a table's columns, a single-cell format's cells by genes, or neighbours' distances.
type MatrixKind = Literal["array", "table", "expression", "neighbors"]
# The columns that clusters add to an output.
CLUSTER = "cluster"
CLUSTER_NAME = "cluster_name"


@dataclass(frozen=True, eq=False)
class Rows:
    """What names the rows, and what is carried along with them."""

    count: int
    id_name: str = "id"
    ids: Column | None = None  # without them, rows go by their numbers in the input, from 0
    kept: dict[str, Column] = field(default_factory=dict)
    numbers: NDArray[np.int64] | None = None  # in the input, if these rows are only some of it

    def take(self, rows: NDArray) -> Rows:
        ids = None if self.ids is None else self.ids.take(rows)
        kept = {name: column.take(rows) for name, column in self.kept.items()}
        numbers = rows if self.numbers is None else self.numbers[rows]
        return Rows(len(rows), self.id_name, ids, kept, np.asarray(numbers, np.int64))

    def ids_or_numbers(self) -> Column:
        from umapcli.columns import arrow

        if self.ids is not None:
            return self.ids
        return arrow.from_numpy(np.arange(self.count) if self.numbers is None else self.numbers)

    def label(self, row: int) -> object:
        """One row's id, or else its number in the input."""
        if self.ids is not None:
            return self.ids[int(row)].as_py()
        return int(row if self.numbers is None else self.numbers[row])

    def describe(self, row: int) -> str:
        return f"row {self.label(row)}" if self.ids is None else f"the row with id {self.label(row)!r}"


@dataclass(frozen=True, eq=False)
class Features:
    """The matrix to embed, as it was read."""

    matrix: Matrix  # (n, d)
    rows: Rows
    names: list[str] | None = None  # of the columns
    kind: MatrixKind = "array"
    selection: str = ""  # which of the input's matrices this is
    sha256: str = ""  # of the matrix and ids
    has_pca: bool = False  # whether the input also holds principal components
    target: Column | None = None
    batches: Column | None = None  # the column that --integrate names
    neighbor_indices: NDArray | None = None  # for "neighbors": the rows to which `matrix` gives the distances
    usual_cofactor: float | None = None  # for a cytometer's raw channels: the arcsinh cofactor that suits it


@dataclass(frozen=True, eq=False)
class Neighbors:
    indices: NDArray[np.int32]  # (n, k); column 0 is the row itself, and -1 pads
    distances: NDArray[np.float32]  # (n, k), ascending along each row; infinity pads

    @property
    def k(self) -> int:
        return self.indices.shape[1]

    def first(self, k: int) -> Neighbors:
        return Neighbors(np.ascontiguousarray(self.indices[:, :k]), np.ascontiguousarray(self.distances[:, :k]))

    def to_scipy(self) -> SparseMatrix:
        """The directed distances, without the rows themselves. Zero distances are stored."""
        is_present = self.indices[:, 1:] >= 0
        indptr = offsets(is_present.sum(axis=1))
        return Csr(indptr, self.indices[:, 1:][is_present], self.distances[:, 1:][is_present]).to_scipy()


@dataclass(frozen=True, eq=False)
class CoarseStructure:
    """What the search learns of the rows besides their neighbours."""

    originals: NDArray[np.int32]  # (n,): the first row equal to each
    order: NDArray[np.int32]  # the originals, with neighbours close together
    sketch: NDArray[np.float32] | None = None  # (n, 8): leading principal components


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
    options: JsonDict  # for selecting and preparing, before anything was resolved
    parameters: JsonDict  # of every stage so far, as resolved
    diagnostics: JsonDict


@dataclass(frozen=True, eq=False)
class Graph:
    edges: Csr  # symmetric, n x n, rows sorted
    coarse: CoarseStructure
    rows: Rows
    neighbors: Neighbors | None  # another tool's graph may lack them
    lineage: Lineage

    @cached_property
    def components(self) -> Groups:
        """Of the originals."""
        return adjacency.components_of(self.edges, self.coarse.order)

    @cached_property
    def adjacency(self) -> adjacency.Adjacency:
        return adjacency.build(self.edges, self.components, self.coarse.originals)

    @cached_property
    def levels(self) -> list[coarsening.Level]:
        """Of the vertices that have edges."""
        return coarsening.levels_of(self.adjacency.edges, self.adjacency.degrees[: self.adjacency.n_joined])

    def let_go_of_levels(self) -> None:
        """They are made again if they are needed again."""
        vars(self).pop("levels", None)

    def without_neighbors(self) -> Graph:
        """To free their memory."""
        lighter = replace(self, neighbors=None)
        vars(lighter)["components"] = self.components
        return lighter


class Marker(NamedTuple):
    """A feature or a word that sets a cluster apart. The fields are columns of the summary."""

    marker: str
    effect_size: float  # Cohen's d, against all other rows
    mean_in_cluster: float
    mean_elsewhere: float
    share_in_cluster: float  # of the rows, in which it is above zero
    share_elsewhere: float


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: NDArray[np.int32]  # (n,): from 0, largest first; -1 for none
    names: list[str] | None = None  # distinct
    markers: list[list[Marker]] | None = None  # of each, the best first

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.labels + 1)[1:]

    @property
    def count(self) -> int:
        return len(self.sizes)

    def columns(self) -> dict[str, Column]:
        """As an output table has them."""
        from umapcli.columns import arrow

        numbers = arrow.from_codes(self.labels)
        if self.names is None:
            return {CLUSTER: numbers}
        return {CLUSTER: numbers, CLUSTER_NAME: arrow.from_strings([*map(str.encode, self.names)]).take(numbers)}


@dataclass(frozen=True, eq=False)
class Coordinates:
    values: NDArray[np.float32]  # (n, d)
    rows: Rows
    scores: dict[str, Column] = field(default_factory=dict)  # further columns that come with the coordinates
