"""The data that a layout was made from, as its record describes it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from umapcli import digests
from umapcli.artifacts import Features
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.formats import translating
from umapcli.io.records import Record
from umapcli.io.selecting.rows import EVERYTHING_ELSE
from umapcli.io.source import MatrixChoice, MatrixRequest, Source, names_like
from umapcli.options.declaring import split_names
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import flatten, inherit
from umapcli.report import Report
from umapcli.stages.validate import Intent
from umapcli.types import JsonDict

# A table that has gained columns is read again without them. So many values are read to find out which they are.
MAX_TRIED_VALUES = 20_000_000
MAX_TRIES = 64
# With the original gone, a table of another name is taken for it if it has as many features, and at least these.
MIN_TELLING_WIDTH = 8


class RecordedData(NamedTuple):
    place: Path
    format: str
    selection: str
    width: int
    has_ids: bool
    sha256: str
    select: JsonDict
    request: MatrixRequest

    @classmethod
    def of(cls, record: Record) -> "RecordedData | None":
        """None if no stage of the record has read the data itself."""
        digest = record.content["diagnostics"].get("data_sha256")
        for stage in record.chain():
            for entry in stage.content["inputs"]:
                is_the_data = stage is record or entry.get("data_sha256") == digest
                if is_the_data and "select" in entry.get("read_as", {}):
                    return cls._of_entry(stage, entry)
        return None

    @classmethod
    def _of_entry(cls, stage: Record, entry: JsonDict) -> "RecordedData":
        request = entry["read_as"]["purpose"]
        return cls(
            place=stage.place_of(entry),
            format=entry["format"],
            selection=entry["selected"],
            width=entry["shape"][1],
            has_ids=entry["has_ids"],
            sha256=entry["data_sha256"],
            select=stage.with_moved_files(entry["read_as"]["select"]),
            request=MatrixRequest(
                accepts_pca=request["accepts_pca"],
                is_precomputed=request["is_precomputed"],
                reserved=tuple(request["reserved"]),
                features=request["features"],
                selection=entry["selected"],
            ),
        )

    @property
    def has_reading_options(self) -> bool:
        """Whether it took any to read the file at all."""
        return any(self.select.get(name, default) != default for name, default in flatten(ReadOptions()).items())

    def is_at(self, path: Path) -> bool:
        return path.exists() and self.place.exists() and path.samefile(self.place)

    def open(self, path: Path, given: SelectOptions) -> Source:
        """What the user leaves alone is as it was, but that no column is kept."""
        return open_without_missing_id(path, replace(inherit(given, self.select), keep=None))

    def request_for(self, source: Source) -> MatrixRequest:
        """Neither the columns that were kept nor the other vector columns were embedded."""
        kept = columns_named_by(self.select.get("keep"), source)
        with translating(source.path):
            others = [info.name for info in source.candidates() if info.name != self.selection]
        return self.request._replace(reserved=(*self.request.reserved, *kept, *others))

    def open_if_same(self, path: Path, given: SelectOptions) -> Source | None:
        """The file, if it is this data or an edited copy of it, and not merely a table about the same rows."""
        if self.is_at(path):
            return self.open(path, given)
        with suppress(InputError, UsageError):
            source = self.open(path, given)
            if self._resembles(source):
                return source
        return None

    def read_unchanged(self, source: Source, report: Report, intent: Intent | None = None) -> Features | None:
        """The features, if the source still has the very same rows in the same order."""
        with suppress(InputError):
            for request in self._requests_to_try(source):
                with suppress(InputError):
                    attempt = Report()
                    choice = reading.choose(source, request, attempt)._replace(doubts=())
                    features = reading.load_features(source, choice, request, attempt, intent)
                    ids = features.rows.ids if self.has_ids else None
                    if digests.of_data(features.matrix, features.neighbor_indices, ids) == self.sha256:
                        for note in attempt.diagnostics["notes"]:
                            report.note(note)
                        return features
        return None

    def _choose(self, source: Source) -> MatrixChoice:
        return reading.choose(source, self.request_for(source), Report())

    def _resembles(self, source: Source) -> bool:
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

    def _requests_to_try(self, source: Source) -> Iterator[MatrixRequest]:
        """A record does not name the columns. New ones are looked for at the end, at the start, and then between."""
        request = self.request_for(source)
        choice = self._choose(source)
        columns = choice.columns or []
        n_new = len(columns) - self.width
        if n_new <= 0 or source.select.dims or source.select.unpack_bits:
            yield request
            return
        n_tries = min(MAX_TRIES, MAX_TRIED_VALUES // (choice.candidate.shape[0] * self.width))
        for start in [self.width, 0, *range(1, self.width)[:n_tries]]:
            yield request._replace(features=columns[:start] + columns[start + n_new :])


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
