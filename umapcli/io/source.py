"""What every input format offers: candidate matrices, a choice among them, and columns that describe the rows."""

import copy
import shlex
from abc import ABC, abstractmethod
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features, MatrixKind, Rows
from umapcli.columns.names import places_among
from umapcli.errors import InputError, UsageError
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, listed
from umapcli.stages.prepare.values import ValueSample, row_totals
from umapcli.stages.validate import Intent
from umapcli.types import Column, Matrix

# The options that only some formats can use.
FORMAT_OPTIONS = ("use", "header", "skip_lines", "decimal", "feature_type")


class MatrixInfo(NamedTuple):
    name: str
    shape: tuple[int, int]
    dtype: str
    n_stored: int | None = None  # for a sparse matrix


class MatrixRequest(NamedTuple):
    """What the rest of the command means for the choice of a matrix. Records store these fields."""

    accepts_pca: bool = True
    is_precomputed: bool = False
    target: str | None = None  # a column to read along with the matrix
    reserved: tuple[str | None, ...] = ()  # columns in another use, which are not features
    features: list[str] | None = None  # the columns that a model was fitted on
    selection: str | None = None  # the matrix that it was fitted on
    integrate: str | None = None  # a column of batches to read along with the matrix


class MatrixChoice(NamedTuple):
    candidate: MatrixInfo
    notes: tuple[str, ...] = ()
    kind: MatrixKind = "array"  # a source applies --columns itself to a "table", and to nothing else
    columns: list[str] | None = None  # of a wide table
    has_pca: bool = False
    doubts: tuple[str, ...] = ()  # each a fact and its remedy; they are refused together with those about the values
    usual_cofactor: float | None = None  # as in `Features`


class LoadedMatrix(NamedTuple):
    matrix: Matrix
    names: list[str] | None = None  # of the columns
    faults: dict[int, str] | None = None  # why some rows hold NaN, where the file does not
    neighbor_indices: NDArray | None = None  # as in `Features`


class Gene(NamedTuple):
    values: NDArray
    matrix: str = ""  # that it was read from, if the input has several
    totals: NDArray[np.float64] | None = None  # of each row over all genes, if the values are counts of a gene

    @classmethod
    def of(cls, matrix: Matrix, place: int, is_gene: NDArray[np.bool_] | None = None, name: str = "") -> Gene:
        column = matrix[:, [place]]
        values = (column if isinstance(column, np.ndarray) else column.toarray())[:, 0]
        is_other_feature = is_gene is not None and not is_gene[place]
        if is_other_feature or not ValueSample(Features(matrix, Rows(len(values)))).is_counts:
            return cls(values, name)
        return cls(values, name, row_totals(matrix if is_gene is None or is_gene.all() else matrix[:, is_gene]))


class VariableTable(NamedTuple):
    """What a single-cell format says of its features, as in an AnnData's `var`."""

    names: list[str]
    columns: dict[str, Column]

    def take(self, names: list[str]) -> VariableTable:
        from umapcli.columns import arrow

        places = arrow.from_codes(places_among(self.names, names))
        return VariableTable(names, {name: column.take(places) for name, column in self.columns.items()})


class Source(ABC):
    """An open input. Nothing large is read before `load`."""

    format = ""
    label: str | None = None  # what messages call data in memory, if not just "data"
    # Those of FORMAT_OPTIONS that mean something for this input. Giving another is refused.
    format_options: tuple[str, ...] = ("use",)

    def __init__(self, path: Path | None, select: SelectOptions) -> None:
        self.path = path  # None for data in memory
        self.select = select

    @property
    def name(self) -> str:
        """For messages."""
        return str(self.path or self.label or "data")

    @property
    def requested_ids(self) -> str | None:
        """The column that the user wants the rows named by."""
        return self.select.id

    @abstractmethod
    def candidates(self) -> list[MatrixInfo]:
        """Every matrix that could be embedded."""

    @abstractmethod
    def choose(self, request: MatrixRequest) -> MatrixChoice:
        """The one that the options name, or else the evident one."""

    @abstractmethod
    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        """All of its rows."""

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix | None:
        """Those ascending rows, or of a table or NPZ as many from its start. None if no cheaper than `load`."""
        return None

    def load_subset(self, rows: NDArray[np.int64]) -> LoadedMatrix | None:
        """Exactly those ascending rows of the chosen matrix. None if that would save no copy."""
        return None

    def n_rows(self) -> int:
        return self.candidates()[0].shape[0]

    def column_names(self) -> list[str]:
        return []

    def has_column(self, name: str) -> bool:
        return name in self.column_names()

    def column(self, name: str) -> Column:
        """One for which `has_column` holds."""
        raise KeyError(name)

    def ids(self) -> tuple[str, Column] | None:
        """The name and values of the file's own ids."""
        return None

    def gene(self, name: str, preferred: str | None = None) -> Gene | None:
        """In a format that has genes. `preferred` is the matrix to try first, if there are several."""
        return None

    def gene_names(self) -> list[str]:
        return []

    def variable_table(self) -> VariableTable | None:
        return None

    def using(self, matrix: str) -> Source:
        """The same input, with another --use."""
        other = copy.copy(self)
        other.select = replace(self.select, use=matrix)
        return other

    def inputs(self) -> list[Source]:
        """Those that it is made of."""
        return [self]

    @property
    def is_one_input(self) -> bool:
        return len(self.inputs()) == 1

    def review(self, features: Features, intent: Intent, report: Report) -> None:
        """A last look at what was read from it, which only several inputs need."""
        if self.select.assumes("overlap") and "assume" in self.select.given:
            raise UsageError("--assume overlap is for several inputs. Leave it out.")

    def files(self) -> list[Path]:
        """Those that are read, and so must not change during a run."""
        return [self.path] if self.path else []

    def close(self) -> None:  # noqa: B027  (most sources hold nothing that is in another writer's way)
        """Let go of the input, so that this process can write it again."""

    def raw_counts(self) -> LoadedMatrix | None:
        """Counts with their genes' names, if the input has them besides the chosen matrix."""
        return None

    def named(self, name: str) -> MatrixInfo:
        """The candidate with this name, or the only one whose last part it is."""
        candidates = self.candidates()
        exact = [candidate for candidate in candidates if candidate.name == name]
        matches = exact or [candidate for candidate in candidates if candidate.name.partition("/")[2] == name]
        if len(matches) != 1:
            fact = f"{name!r} could be several matrices" if matches else f"no matrix {name!r}"
            raise self.error(f"{fact}. Pass --use one of: {offered([other.name for other in matches or candidates])}")
        return matches[0]

    def matching(self, patterns: list[str], names: list[str], option: str = "--columns") -> list[str]:
        """The names that an option selects, in the order of its patterns."""
        present = set(names)
        chosen: list[str] = []
        for pattern in patterns:
            matches = [pattern] if pattern in present else names_like(pattern, names)
            if not matches:
                raise self.error(f"no column matches {pattern!r}. Pass {option} from: {offered(names)}")
            chosen += matches
        return list(dict.fromkeys(chosen))

    def require_columns(self, needed: list[str], names: list[str]) -> None:
        """Refuse an input that lacks some of a model's columns."""
        present = set(names)
        missing = [repr(name) for name in needed if name not in present]
        if missing:
            raise self.error(f"the model needs the column {listed(missing)}. Add it, or correct its name.")

    def error(self, text: str) -> InputError:
        return InputError(f"{self.name}: {text}")


def names_like(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if fnmatchcase(name, pattern)]


def offered(names: list[str], at_most: int = 8) -> str:
    """Values for an option, as they would be typed in a shell."""
    return listed([shlex.quote(name) for name in names if name], at_most)
