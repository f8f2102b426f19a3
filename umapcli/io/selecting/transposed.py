"""--transpose: any source with its axes exchanged. Its column names become ids, and its ids name the features."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from umapcli.columns.names import made_unique
from umapcli.io.source import Gene, LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, names_like
from umapcli.options.declaring import split_names
from umapcli.report import counted
from umapcli.types import Column

# These are about the rows and features that come out, so the file's own source does not see them.
OUTER_OPTIONS = {"columns": None, "keep": None, "where": None, "dims": None, "unpack_bits": False}


class TransposedSource(Source):
    def __init__(self, file: Source) -> None:
        super().__init__(file.path, file.select)
        self.file = file
        self.format = f"transposed {file.format}"
        self.format_options = file.format_options
        self._id_is_in_file = bool(file.select.id and file.has_column(file.select.id))
        file.select = replace(
            file.select,
            id=file.select.id if self._id_is_in_file else None,
            given=file.select.given - OUTER_OPTIONS.keys(),
            **OUTER_OPTIONS,  # type: ignore[arg-type]
        )
        self._file_choice: MatrixChoice | None = None
        self._waiting: LoadedMatrix | None = None  # loaded for its names, and not yet handed on

    @property
    def requested_ids(self) -> str | None:
        """A column of the file names the features instead."""
        return None if self._id_is_in_file else self.select.id

    def candidates(self) -> list[MatrixInfo]:
        return [_flipped(candidate) for candidate in self.file.candidates()]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        patterns = split_names(self.select.columns)
        picks_rows = bool(patterns) and self._match_file_columns(patterns)
        choice = self._file_choice = self._choose_in_file(request, picks_rows)
        features = self._choose_features(request, [] if picks_rows else patterns) if choice.kind == "table" else None
        n_features, n_rows = choice.candidate.shape
        shape = (n_rows, n_features if features is None else len(features))
        note = f"Transposing to {counted(shape[0], 'row')} of {counted(shape[1], 'feature')}."
        return choice._replace(
            candidate=choice.candidate._replace(shape=shape),
            notes=(*choice.notes, note),
            columns=features,
            has_pca=False,
        )

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        matrix = (self._waiting or self.file.load(self._chosen_in_file())).matrix
        self._waiting = None
        names = self._feature_names
        if names is not None and choice.columns not in (None, names):
            place_of = {name: place for place, name in enumerate(names)}
            names = choice.columns or []
            matrix = matrix[[place_of[name] for name in names]]
        return LoadedMatrix(matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr(), names)

    def n_rows(self) -> int:
        return self._chosen_in_file().candidate.shape[1]

    def ids(self) -> tuple[str, Column] | None:
        if self._row_names is None:
            return None
        from umapcli.columns import arrow

        return "id", arrow.from_strings([name.encode() for name in self._row_names])

    def gene(self, name: str, preferred: str | None = None) -> Gene | None:
        if self._feature_names is None or name not in self._feature_names:
            return None
        matrix = self._load_and_hold().matrix.T
        return Gene.of(matrix if isinstance(matrix, np.ndarray) else matrix.tocsr(), self._feature_names.index(name))

    def gene_names(self) -> list[str]:
        return self._feature_names or []

    def files(self) -> list[Path]:
        return self.file.files()

    def close(self) -> None:
        self.file.close()

    @cached_property
    def _feature_names(self) -> list[str] | None:
        name = self.file.select.id
        named = (name, self.file.column(name)) if name else self.file.ids()
        if named is None:
            return None
        from umapcli.columns import arrow

        return made_unique([text or "" for text in arrow.as_text(named[1]).to_pylist()])

    @cached_property
    def _row_names(self) -> list[str] | None:
        """Only a wide table tells its columns' names before it is loaded."""
        return self._chosen_in_file().columns or self._load_and_hold().names

    def _match_file_columns(self, patterns: list[str]) -> bool:
        """Whether --columns picks among a table's own columns, which become rows, rather than among the features."""
        own_ids = self.file.ids()
        names = [name for name in self.file.column_names() if own_ids is None or name != own_ids[0]]
        return all(pattern in names or names_like(pattern, names) for pattern in patterns)

    def _choose_in_file(self, request: MatrixRequest, picks_rows: bool) -> MatrixChoice:
        self.file.select = replace(self.file.select, columns=self.select.columns if picks_rows else None)
        choice = self.file.choose(
            MatrixRequest(accepts_pca=False, is_precomputed=request.is_precomputed, selection=request.selection)
        )
        if choice.kind == "neighbors":
            raise self.error("neighbour lists cannot be transposed. Leave out --transpose.")
        return choice

    def _choose_features(self, request: MatrixRequest, patterns: list[str]) -> list[str] | None:
        """Of a table. None if they have no names."""
        names = self._feature_names
        if names is None and patterns:
            raise self.error("its rows have no names for --columns to match. Name them with --id, or use --dims.")
        if names is None:
            return None
        features = self.matching(patterns, names) or request.features or names
        self.require_columns(features, names)
        return features

    def _chosen_in_file(self) -> MatrixChoice:
        if self._file_choice is None:
            self.choose(MatrixRequest())
        assert self._file_choice is not None
        return self._file_choice

    def _load_and_hold(self) -> LoadedMatrix:
        self._waiting = self._waiting or self.file.load(self._chosen_in_file())
        return self._waiting


def _flipped(candidate: MatrixInfo) -> MatrixInfo:
    n_rows, n_columns = candidate.shape
    return candidate._replace(shape=(n_columns, n_rows))
