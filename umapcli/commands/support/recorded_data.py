"""The data that a layout was made from, as its record describes it."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from umapcli import digests
from umapcli.artifacts import Features
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.coordinates.axes import is_annotated
from umapcli.io.formats import translating
from umapcli.io.records import Record
from umapcli.io.records.rereading import recorded_reading
from umapcli.io.selecting.rows import EVERYTHING_ELSE
from umapcli.io.source import MatrixChoice, MatrixRequest, Source, names_like
from umapcli.numerics import storage
from umapcli.options.declaring import split_names
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import flatten, inherit
from umapcli.report import Report
from umapcli.stages.validate import Intent
from umapcli.types import JsonDict

# A record names a table's features if they are at most this many.
MAX_NAMED_COLUMNS = 1000
# With the original gone, a table of another name is taken for it if it has as many features, and at least these.
MIN_TELLING_WIDTH = 8


class RecordedData(NamedTuple):
    place: Path
    format: str
    selection: str
    width: int
    has_ids: bool
    sha256: str
    rounded_sha256: str | None
    columns: list[str] | None  # of a wide table
    select: JsonDict
    request: MatrixRequest
    integrate: str | None  # the column of batches, or where its file is now

    @classmethod
    def of(cls, record: Record) -> RecordedData | None:
        """None if no stage of the record has read all the data itself."""
        if record.content["command"] == "update":
            return None
        digest = record.content["diagnostics"].get("data_sha256")
        for stage in record.chain():
            for entry in stage.content["inputs"]:
                is_the_data = stage is record or entry.get("data_sha256") == digest
                if is_the_data and "select" in entry.get("read_as", {}):
                    return cls._of_entry(stage, entry)
        return None

    @classmethod
    def _of_entry(cls, stage: Record, entry: JsonDict) -> RecordedData:
        select, request = recorded_reading(stage, entry)
        return cls(
            place=stage.place_of(entry),
            format=entry.get("format", ""),
            selection=entry["selected"],
            width=entry["shape"][1],
            has_ids=entry.get("has_ids", True),
            sha256=entry["data_sha256"],
            rounded_sha256=entry.get("rounded_sha256"),
            columns=entry.get("columns"),
            select=select,
            request=request._replace(target=None, integrate=None, selection=entry["selected"]),
            integrate=request.integrate,
        )

    @property
    def has_reading_options(self) -> bool:
        """Whether it took any to read the file at all."""
        return any(self.select.get(name, default) != default for name, default in flatten(ReadOptions()).items())

    def open(self, path: Path, given: SelectOptions) -> Source:
        """What the user leaves alone is as it was, but that no column is kept."""
        return open_without_missing_id(path, replace(inherit(given, self.select), keep=None))

    def request_for(self, source: Source) -> MatrixRequest:
        """For the columns that were embedded, which were neither those kept nor the other vector columns."""
        kept = columns_named_by(self.select.get("keep"), source)
        with translating(source.path):
            others = [info.name for info in source.candidates() if info.name != self.selection]
        return self.request._replace(
            reserved=(*self.request.reserved, *kept, *others), features=self.request.features or self.columns_in(source)
        )

    def columns_in(self, source: Source) -> list[str] | None:
        """Those that were embedded, if the source has them all, whatever else it has gained."""
        if self.columns is None or is_annotated(source):  # whose columns are no features
            return None
        return self.columns if set(self.columns) <= set(source.column_names()) else None

    def describes(self, features: Features) -> bool:
        """Whether these are the very same rows in the same order."""
        ids = features.rows.ids if self.has_ids else None
        if digests.of_data(features.matrix, features.neighbor_indices, ids) == self.sha256:
            return True
        return self.rounded_sha256 is not None and self.rounded_sha256 == _rounded_digest(features)

    def open_if_same(self, path: Path, given: SelectOptions) -> Source | None:
        """The file, if it is this data or an edited copy of it, and not merely a table about the same rows."""
        if path.exists() and self.place.exists() and path.samefile(self.place):
            return self.open(path, given)
        with suppress(InputError, UsageError):
            source = self.open(path, given)
            if self._resembles(source):
                return source
        return None

    def read_unchanged(self, source: Source, report: Report, intent: Intent | None = None) -> Features | None:
        """The features, if the source still has the very same rows in the same order."""
        attempt = Report()
        try:
            request = self._without_new_columns(source)
            choice = reading.choose(source, request, attempt)._replace(doubts=())
            features = reading.load_features(source, choice, request, attempt, intent)
        except InputError:
            return None
        if not self.describes(features):
            return None
        for note in attempt.diagnostics["notes"]:
            report.note(note)
        return features

    def _choose(self, source: Source) -> MatrixChoice:
        return reading.choose(source, self.request_for(source), Report())

    def _resembles(self, source: Source) -> bool:
        if self.columns:  # choosing them fails unless they hold numbers
            return self.columns_in(source) is not None and self._choose(source).columns is not None
        choice = self._choose(source)
        if choice.candidate.name != self.selection:
            return False
        if self.place.exists():
            original = self._choose(self.open(self.place, SelectOptions()))
            if original.columns and choice.columns:
                return set(original.columns) <= set(choice.columns)
            return original.candidate.shape[1] == choice.candidate.shape[1]
        has_same_name = source.path is not None and source.path.name == self.place.name
        return choice.candidate.shape[1] == self.width and (has_same_name or self.width >= MIN_TELLING_WIDTH)

    def _without_new_columns(self, source: Source) -> MatrixRequest:
        """Where the record does not name the columns, new ones are taken to be the last."""
        request = self.request_for(source)
        if request.features or source.select.dims or source.select.unpack_bits:
            return request
        columns = self._choose(source).columns or []
        return request._replace(features=columns[: self.width]) if len(columns) > self.width else request


def table_facts(features: Features, source: Source, request: MatrixRequest) -> JsonDict:
    """For a record: what lets a wide table be recognised after another tool has added to it and saved it again."""
    select = source.select
    names = features.names
    if features.kind != "table" or not names or select.transpose or select.unpack_bits:
        return {}
    facts: JsonDict = {}
    if len(names) <= MAX_NAMED_COLUMNS and not (select.dims or request.is_precomputed):
        facts["columns"] = names
    has_titled_ids = source.has_column(features.rows.id_name)
    if not has_titled_ids and features.matrix.dtype == np.float64:
        facts["rounded_sha256"] = _rounded_digest(features)
    return facts


def _rounded_digest(features: Features) -> str | None:
    """Of the values as float32. pandas, R and spreadsheets all change the last digits of a float64 in a text file."""
    matrix = features.matrix
    if not isinstance(matrix, np.ndarray):
        return None

    def hash_block(rows: slice) -> bytes:
        with np.errstate(over="ignore"):
            return hashlib.sha256(np.ascontiguousarray(matrix[rows], np.float32).data).digest()

    return hashlib.sha256(b"".join(storage.each_row_block(hash_block, matrix))).hexdigest()


def columns_named_by(keep: str | None, source: Source) -> list[str]:
    """Those that a --keep withholds from the features."""
    patterns = [pattern for pattern in split_names(keep) if pattern != EVERYTHING_ELSE]
    return [name for pattern in patterns for name in (pattern, *names_like(pattern, source.column_names()))]


def open_without_missing_id(path: Path, select: SelectOptions) -> Source:
    """An --id that comes from an earlier command may name nothing in this file."""
    source = reading.open_source(path, select)
    name = select.id
    if name is None or "id" in select.given or select.transpose or source.has_column(name) or Path(name).is_file():
        return source
    return reading.open_source(path, replace(select, id=None))
