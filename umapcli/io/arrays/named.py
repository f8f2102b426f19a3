"""A file of several named arrays: one of them is the matrix, and those with one value a row are its columns."""

import math
from abc import abstractmethod

from numpy.typing import NDArray

from umapcli.io.arrays.npy import ArrayInfo
from umapcli.io.arrays.shapes import COLUMN_KINDS, as_candidate, flattening_notes
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, offered
from umapcli.report import listed
from umapcli.types import REAL_KINDS, Column

ID_ARRAYS = ("id", "ids")


class NamedArraysSource(Source):
    arrays: dict[str, ArrayInfo]
    # What to do about a file with nothing to embed.
    remedy_if_no_matrix = "Save real numbers."
    _chosen_name: str | None = None

    @abstractmethod
    def read(self, name: str) -> NDArray: ...

    def candidates(self) -> list[MatrixInfo]:
        """Arrays of one value a row are candidates only if there is nothing else."""
        numeric = {name: info for name, info in self.arrays.items() if info.dtype.kind in REAL_KINDS and info.shape}
        matrices = {name: info for name, info in numeric.items() if len(info.shape) > 1}
        wide = {name: info for name, info in matrices.items() if math.prod(info.shape[1:]) > 1}
        return [as_candidate(name, info.shape, info.dtype.name) for name, info in (wide or matrices or numeric).items()]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        names = [candidate.name for candidate in self.candidates()]
        if not names:
            raise self.error(f"no numeric array among: {listed(self.arrays)}. {self.remedy_if_no_matrix}")
        wanted = self.select.use or (request.selection if request.selection in names else None)
        if len(names) > 1 and not wanted:
            raise self.error(f"holds several arrays. Pass --use one of: {offered(names)}")
        chosen = self.named(wanted or names[0])
        self._chosen_name = chosen.name
        notes = () if self.select.use or len(self.arrays) == 1 else (f"Using the array {chosen.name!r}.",)
        return MatrixChoice(chosen, notes=notes + flattening_notes(self.arrays[chosen.name].shape))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return LoadedMatrix(self.read(choice.candidate.name).reshape(choice.candidate.shape))

    def n_rows(self) -> int:
        lengths = self._lengths()
        return lengths.pop() if len(lengths) == 1 else self.choose(MatrixRequest()).candidate.shape[0]

    def column_names(self) -> list[str]:
        shapes = {shape for length in self._lengths() for shape in [(length,), (length, 1)]}
        return [name for name, info in self.arrays.items() if info.shape in shapes and _can_be_column(info)]

    def column(self, name: str) -> Column:
        from umapcli.columns import arrow

        return arrow.from_numpy(self.read(name).reshape(-1))

    def ids(self) -> tuple[str, Column] | None:
        return next(((name, self.column(name)) for name in self.column_names() if name in ID_ARRAYS), None)

    def _lengths(self) -> set[int]:
        """The numbers of rows that the matrix may have."""
        candidates = self.candidates()
        named = [candidate for candidate in candidates if candidate.name == (self.select.use or self._chosen_name)]
        return {candidate.shape[0] for candidate in named or candidates}


def _can_be_column(info: ArrayInfo) -> bool:
    return info.dtype.kind in COLUMN_KINDS and info.dtype.itemsize > 0
