"""Opening coordinates, ours or any tool's, together with their record; and finding rows in other files."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from umapcli import digests
from umapcli.artifacts import Coordinates, Rows
from umapcli.commands.support.recorded_data import RecordedData, open_without_missing_id
from umapcli.io import reading, records
from umapcli.io.coordinates import axes
from umapcli.io.coordinates.axes import Axes, AxesRequest
from umapcli.io.coordinates.reading import read_coordinates, with_row_numbers
from umapcli.io.formats import translating
from umapcli.io.joining import matching
from umapcli.io.records import Record
from umapcli.io.source import Source
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import build, given_values, inherit
from umapcli.report import Report
from umapcli.types import JsonDict

# `evaluate` saves STEM.METHOD.parquet for each baseline, and one record under this name.
BASELINES_RECORD = "{stem}.baselines.json"


@dataclass(frozen=True, eq=False)
class CoordinatesFile:
    path: Path
    coordinates: Coordinates
    axes: Axes
    source: Source
    record: Record | None  # only if it tells of these very coordinates

    @cached_property
    def parameters(self) -> JsonDict:
        if self.record is None:
            return {}
        return self.record.content["parameters"] | {"seed": self.record.content["seed"]}

    @cached_property
    def recorded_data(self) -> RecordedData | None:
        return RecordedData.of(self.record) if self.record else None

    @property
    def other_columns(self) -> list[str]:
        """All but the ids and the coordinates."""
        used = {self.coordinates.rows.id_name, self.axes.matrix, *(self.axes.columns or [])}
        return [name for name in self.source.column_names() if name not in used]

    @property
    def axis_labels(self) -> tuple[str, ...]:
        """A record knows better than the names do."""
        n_dimensions = self.coordinates.values.shape[1]
        method = self._recorded_method()
        return (Axes(method) if method else self.axes).labels(n_dimensions)

    def _recorded_method(self) -> str | None:
        """A start and a saved baseline have our column names, though neither is a UMAP."""
        if self.record:
            return "Start" if self.record.content["command"] == "init" else axes.UMAP
        if self.axes.method != axes.UMAP:
            return None
        stem, _, method = self.path.stem.rpartition(".")
        for record in records.near(self.path, self.path.with_name(BASELINES_RECORD.format(stem=stem))):
            if record.content["command"] == "evaluate" and record.entry_for(self.path):
                return method
        return None


def open_layout(path: Path, request: AxesRequest, read: ReadOptions | None, report: Report) -> CoordinatesFile:
    source = reading.open_source(path, as_select(read))
    nearby = records.near(path)
    record = _record_listing(path, nearby)
    if nearby and not record:
        report.warn(f"{path} has changed since {records.beside(path)} was written, so that record is ignored.")
    is_ours = record is not None
    if record and axes.is_annotated(source) and not request.key:
        request = request._replace(key=_key_of(record))
    with translating(path):
        found_axes = axes.find(source, request, is_ours, report)
    coordinates = read_coordinates(source, found_axes, is_ours)

    has_own_ids = None
    if nearby and not source.select.id:
        has_own_ids = (record or nearby[0]).content["diagnostics"].get("rows_have_ids")
    rows = with_row_numbers(coordinates.rows, has_own_ids)
    if record and not _tells_of(record, found_axes):
        record = None
    return CoordinatesFile(path, replace(coordinates, rows=rows), found_axes, source, record)


def open_coordinates(path: Path, key: str | None, report: Report, read: ReadOptions | None = None) -> CoordinatesFile:
    """For a command without --axes. Columns that may hold ids are kept with the rows, where `locate` finds them."""
    try:
        layout = open_layout(path, AxesRequest(key), read, report)
    except axes.LayoutInDoubt as doubt:
        raise doubt.without_options from doubt
    if not layout.other_columns:
        return layout
    from umapcli.io.joining.id_search import Searchable

    rows = layout.coordinates.rows
    searchable = Searchable(rows, layout.source)
    others = set(layout.other_columns)
    kept = {name: searchable.column(name) for name in searchable.names_to_search() if name in others}
    return replace(layout, coordinates=replace(layout.coordinates, rows=replace(rows, kept=kept)))


def open_like(path: Path, select: JsonDict, rows: Rows, read: ReadOptions | None = None) -> Source:
    """Data that is to be matched with `rows`. `select` is how it was read before, and `read` what the user says now."""
    return named_like(open_without_missing_id(path, inherit(as_select(read), select)), rows)


def named_like(source: Source, rows: Rows) -> Source:
    """The source, with the column that holds the ids of `rows` as its own ids."""
    if rows.ids is None or source.path is None:
        return source
    from umapcli.io.joining import id_search

    offered = rows_of(source)
    shared = id_search.shared_ids(id_search.Searchable(replace(rows, kept={})), id_search.Searchable(offered, source))
    if shared is None or shared.other is offered:
        return source
    return reading.open_source(source.path, replace(source.select, id=shared.other.id_name))


def places_in(source: Source, rows: Rows, owner: str) -> matching.Places:
    """Where `rows` are among all of the source's."""
    return matching.locate(rows, rows_of(source), source.path, owner)


def rows_of(source: Source) -> Rows:
    with translating(source.path):
        return reading.read_rows(source, source.n_rows(), with_kept=False)


def is_numbered_table(source: Source) -> bool:
    """Whether its ids are a bare index. pandas and R count that anew as they save, so it tells only positions."""
    if axes.is_annotated(source) or not source.column_names():
        return False
    from umapcli.io.joining.id_search import Searchable

    return Searchable(rows_of(source), source).has_bare_index


def as_select(read: ReadOptions | None) -> SelectOptions:
    return build(SelectOptions, given_values(read) if read else {})


def _record_listing(path: Path, candidates: list[Record]) -> Record | None:
    if not candidates or not path.is_file():
        return None
    digest = digests.of_file(path)
    for record in candidates:
        if record.has_output(digest):
            return record
    return None


def _key_of(record: Record) -> str:
    return record.content["environment"].get("options", {}).get("key") or axes.DEFAULT_KEY


def _tells_of(record: Record, found: Axes) -> bool:
    """An output of ours may hold other layouts too: in obsm, or in kept columns."""
    if found.columns:
        return found.columns == [f"umap_{number}" for number in range(1, len(found.columns) + 1)]
    return found.matrix in (None, axes.OBSM + _key_of(record))
