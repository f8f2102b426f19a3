"""Opening coordinates, ours or any tool's, together with their record and their data."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from umapcli import digests
from umapcli.artifacts import Coordinates, Rows
from umapcli.errors import InputError
from umapcli.io import coordinates, matching, reading, records
from umapcli.io.formats import translating
from umapcli.io.source import Source
from umapcli.options.reading import ReadOptions, SelectOptions
from umapcli.options.values import inherit
from umapcli.report import Report, listed


@dataclass(frozen=True, eq=False)
class CoordinatesFile:
    path: Path
    coordinates: Coordinates
    source: Source
    record: records.Record | None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        if self.record:
            return self.record.content["parameters"] | {"seed": self.record.content["seed"]}
        return {}

    def reading_of_data(self) -> dict[str, Any]:
        """How the record says that the data was read: `select` and `purpose`, or nothing."""
        stages = list(self.record.chain()) if self.record else []
        entries = [
            entry
            for stage in reversed(stages)
            for entry in stage.content["inputs"]
            if "select" in entry.get("read_as", {})
        ]
        return entries[0]["read_as"] if entries else {"select": {"id": self.parameters.get("id")}, "purpose": {}}

    def metric_arguments(self, metric: str | None) -> list[str] | None:
        """As they were given to the stage that searched, unless the user now asks for another metric."""
        for stage in self.record.chain() if self.record else []:
            given = stage.with_moved_files(stage.content["environment"].get("options", {}))
            if given.get("metric_arg") and (
                metric is None or metric.rpartition("/")[2] == self.parameters.get("metric")
            ):
                return given["metric_arg"]
        return None

    def open_data(self, path: Path, use: str | None = None) -> Source:
        """For its ids and columns, not for its matrix."""
        recorded = self.reading_of_data()["select"]
        return open_like(
            path,
            {name: recorded.get(name) for name in ("id", "header", "skip_lines", "decimal")} | {"use": use},
            self.coordinates.rows,
        )


def open_coordinates(path: Path, key: str | None, report: Report, read: ReadOptions | None = None) -> CoordinatesFile:
    found, source = coordinates.read(path, key)
    nearby, digest = records.near(path), digests.of_file(path) if path.is_file() else None
    record = next(
        (record for record in nearby if any(entry["sha256"] == digest for entry in record.content["outputs"])), None
    )
    if nearby and not record:
        report.warn(f"{path} has changed since {records.beside(path)} was written, so that record is ignored.")
    written_under = record and (record.content["environment"].get("options", {}).get("key") or "X_umap")
    if source.format == "h5ad" and written_under != str(source.select.use).removeprefix("obsm/"):
        record = None  # it tells of another embedding in the same file
    rows, story = found.rows, (record or next(iter(nearby), None))
    if rows.ids is not None and story and story.content["diagnostics"].get("rows_have_ids") is False:
        from umapcli.columns import arrow

        with translating(path):
            numbers = arrow.to_numpy(rows.ids.cast("int64"))
        rows = replace(rows, ids=None, numbers=None if np.array_equal(numbers, np.arange(rows.count)) else numbers)
    return CoordinatesFile(path, replace(found, rows=rows), source, record)


def open_like(path: Path, select: dict[str, Any], rows: Rows) -> Source:
    """Data to be matched with `rows`. If it has a column with their ids' name, that names its rows."""
    source = reading.open_source(path, inherit(SelectOptions(), select))
    names, wanted = source.column_names(), source.select.id
    if wanted not in names and not (wanted and Path(wanted).is_file()):
        source.select = replace(
            source.select,
            id=rows.id_name if rows.ids is not None and rows.id_name in names and rows.id_name != "id" else None,
        )
    return source


def places_in(source: Source, rows: Rows, owner: str) -> Any:
    """Where `rows` are among all of the source's; None if they are the same."""
    with translating(source.path):
        return matching.locate(rows, reading.read_rows(source, source.n_rows(), with_kept=False), source.path, owner)


def find_column(name: str, option: str, rows: Rows, sources: list[tuple[Source, Any]]) -> tuple[Any, bool]:
    """A column for `rows`, from those kept or from the first source that has it, and whether it is a gene.

    Each source comes with the places of `rows` in it.
    """
    from umapcli.columns import arrow

    if name in rows.kept:
        return rows.kept[name], False
    for source, places in reversed(sources) if name.endswith(".npy") else sources:  # a file goes with the data
        with translating(source.path):
            gene = None if name in source.column_names() else source.gene(name)
            if gene is None and name not in source.column_names() and not name.endswith(".npy"):
                continue
            column = (
                reading.read_column(source, name, source.n_rows(), option) if gene is None else arrow.from_numpy(gene)
            )
        return column if places is None else column.take(places), gene is not None
    offered = dict.fromkeys([*rows.kept, *(column for source, _ in sources for column in source.column_names())])
    raise InputError(
        f"{sources[0][0].path}: no column or gene {name!r}. Pass {option} one of: "
        f"{listed(offered, 15)}; or --data that has it."
    )


def check_same_data(layout: CoordinatesFile, data: Source, report: Report, sha256: str) -> None:
    """Rows without ids are matched by position, which is safe only if the record does not say that the data differs."""
    recorded = layout.record.content["diagnostics"].get("data_sha256") if layout.record else None
    if recorded in (None, sha256):
        return
    if layout.coordinates.rows.ids is None:
        raise InputError(
            f"{data.path}: is not the data that {layout.path} was made from, by its record, and there are no ids to "
            "match. Pass that data."
        )
    report.warn(f"{data.path} differs from the data in the record of {layout.path}; its rows are matched by id.")
