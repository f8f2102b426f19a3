"""What every input format offers: candidate matrices, a choice among them, and columns that describe the rows."""

from abc import ABC, abstractmethod
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from umapcli.artifacts import MatrixKind
from umapcli.errors import InputError
from umapcli.options.reading import SelectOptions
from umapcli.report import listed


class MatrixInfo(NamedTuple):
    name: str
    shape: tuple[int, int]
    dtype: str
    n_stored: int | None = None  # for a sparse matrix


class MatrixRequest(NamedTuple):
    """What the rest of the command means for the choice of a matrix."""

    accepts_pca: bool = True
    is_precomputed: bool = False
    target: str | None = None  # a column to read along with the matrix
    reserved: tuple[str | None, ...] = ()  # columns in another use, which are not features
    features: list[str] | None = None  # the columns that a model was fitted on
    selection: str | None = None  # the matrix that it was fitted on


class MatrixChoice(NamedTuple):
    candidate: MatrixInfo
    notes: tuple[str, ...] = ()
    kind: MatrixKind = "array"
    columns: list[str] | None = None  # of a wide table
    has_pca: bool = False
    doubts: tuple[str, ...] = ()  # each a fact and its remedy; they are refused together with those about the values
    usual_cofactor: float | None = None  # as in `Features`


class LoadedMatrix(NamedTuple):
    matrix: Any
    names: list[str] | None = None
    faults: dict[int, str] | None = None  # why some rows hold NaN, where the file does not
    neighbor_indices: Any = None


class Source(ABC):
    """An open input. Nothing large is read before `load`."""

    format = ""
    # Which of `use`, `header`, `skip_lines`, `decimal` and `feature_type` mean something for this input.
    format_options: tuple[str, ...] = ("use",)

    def __init__(self, path: Path | None, select: SelectOptions) -> None:
        self.path = path  # None for data in memory
        self.select = select

    @property
    def name(self) -> str:
        """For messages."""
        return str(self.path or "data")

    @abstractmethod
    def candidates(self) -> list[MatrixInfo]: ...

    @abstractmethod
    def choose(self, request: MatrixRequest) -> MatrixChoice: ...

    @abstractmethod
    def load(self, choice: MatrixChoice) -> LoadedMatrix: ...

    def n_rows(self) -> int:
        return self.candidates()[0].shape[0]

    def column_names(self) -> list[str]:
        return []

    def column(self, name: str) -> Any:
        """One of `column_names`, as an Arrow chunked array."""
        raise KeyError(name)

    def ids(self) -> tuple[str, Any] | None:
        """The name and values of the file's own ids."""
        return None

    def gene(self, name: str) -> Any | None:
        """One gene's values, in a format that has genes."""
        return None

    def files(self) -> list[Path]:
        """Those that are read, and so must not change during a run."""
        return [self.path] if self.path else []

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
            raise self.error(f"{fact}. Pass --use one of: {listed(c.name for c in matches or candidates)}")
        return matches[0]

    def matching(self, patterns: list[str], names: list[str]) -> list[str]:
        """The names that --columns selects, in the order of its patterns."""
        chosen, present = list[str](), set(names)
        for pattern in patterns:
            matches = [pattern] if pattern in present else [name for name in names if fnmatchcase(name, pattern)]
            if not matches:
                raise self.error(f"no column matches {pattern!r}. Pass --columns from: {listed(names)}")
            chosen += matches
        return list(dict.fromkeys(chosen))

    def error(self, text: str) -> InputError:
        return InputError(f"{self.name}: {text}")
