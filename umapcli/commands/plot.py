"""`plot`: draw coordinates, ours or any tool's."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from umapcli import plotting
from umapcli.artifacts import Coordinates
from umapcli.commands.support import joins, pictures
from umapcli.commands.support.coordinates_file import CoordinatesFile, open_layout
from umapcli.commands.support.job import blaming
from umapcli.commands.support.joins import JoinedFile
from umapcli.errors import UsageError
from umapcli.io import reading
from umapcli.io.atomic import Staging
from umapcli.io.coordinates import axes
from umapcli.io.coordinates.axes import AxesRequest
from umapcli.io.source import Source
from umapcli.options.commands import PlotOptions
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build, given_values
from umapcli.plotting import Colouring, Picture
from umapcli.report import Display, Report

MAX_HOVER_COLUMNS = 12


def plot(path: Path, options: PlotOptions, display: Display) -> None:
    output = options.output
    if output is None:
        raise UsageError("plot needs -o with .png, .svg, .pdf or .html.")
    suffix = pictures.check_picture_path(output, "-o")
    is_page = suffix == plotting.PAGE_SUFFIX
    report = Report(display)
    side_file = Path(options.color) if options.color and options.color.endswith(".npy") else None
    with Staging([path, options.data, side_file]) as staging, blaming(options.data or path):
        staging.reserve(output, "-o")
        request = AxesRequest(options.key, tuple(split_names(options.axes)))
        layout = open_layout(path, request, None if options.data else options.read, report)
        data = _join_data(layout, options.data, options, report) if options.data else None
        if data:
            _refuse_unused(options, data, is_page)
        coordinates = layout.coordinates
        if is_page:
            coordinates = _with_hover_columns(layout, None if options.color else data)
        picture = Picture(
            coordinates=coordinates,
            colouring=_colouring(layout, data, options),
            caption=plotting.caption_for(coordinates.rows.count, layout.parameters, layout.parameters.get("seed")),
            title=options.title,
            dpi=options.dpi,
            axis_labels=layout.axis_labels,
        )
        staging.write(output, partial(plotting.draw, suffix=suffix, picture=picture, report=report))
        staging.commit()
    display.announce(f"Wrote {output}")


def _join_data(layout: CoordinatesFile, path: Path, options: PlotOptions, report: Report) -> JoinedFile:
    """The record tells how to read the embedded data, and nothing of any other file."""
    given = build(SelectOptions, given_values(options.read))
    joins.refuse_if_renumbered(layout, path, given)
    recorded = layout.recorded_data
    has_ids = layout.coordinates.rows.ids is not None
    if recorded is None or (has_ids and not recorded.has_reading_options):
        return joins.join(layout, reading.open_source(path, given), has_changed=False, report=report)
    embedded = recorded.open_if_same(path, given)
    if embedded is None or has_ids:
        return joins.join(layout, embedded or reading.open_source(path, given), has_changed=False, report=report)
    features = recorded.read_unchanged(embedded, Report())
    if features:
        return joins.join_unchanged(embedded, features, layout, report)
    return joins.join(layout, embedded, has_changed=True, report=report)


def _refuse_unused(options: PlotOptions, data: JoinedFile, is_page: bool) -> None:
    if not (options.color or is_page):
        raise UsageError("--data is where --color finds its column. Name one, or leave --data out.")
    if not (data.is_joined_by_column or data.source.select.transpose):
        options.read.refuse_given(("id",), "has no use, as the coordinates have no ids to match. Leave it out.")


def _colouring(layout: CoordinatesFile, data: JoinedFile | None, options: PlotOptions) -> Colouring | None:
    if options.color is None:
        return None
    files = [data, joins.with_itself(layout)] if data else [joins.with_itself(layout)]
    for file in files:
        # A gene need not be among what was embedded.
        file.source.select = replace(file.source.select, use=None, feature_type=None)
    if options.use:
        _read_genes_from(files[0].source, options.use)
    found = joins.find_column(options.color, "--color", layout.coordinates.rows, files)
    if options.use and not found.is_gene:
        raise UsageError(f"--use names the matrix that a gene is read from, and {options.color!r} is no gene.")
    return pictures.colouring_by(options.color, found, options.color_type)


def _read_genes_from(source: Source, matrix: str) -> None:
    if not axes.is_annotated(source):
        raise UsageError(f"--use names a matrix of an AnnData, and {source.name} is {source.format}. Leave it out.")
    if source.named(matrix).name.startswith("obs"):
        raise UsageError(f"--use {matrix} holds no genes. Name X, raw or a layer.")
    source.select = replace(source.select, use=matrix)


def _with_hover_columns(layout: CoordinatesFile, data: JoinedFile | None) -> Coordinates:
    """The first of the coordinates' other columns, and then of the data's."""
    own = joins.with_itself(layout)
    others = set(layout.other_columns)
    files = {name: own for name, spelling in own.spellings.items() if spelling in others}
    rows = layout.coordinates.rows
    if data:
        vectors = {info.name for info in data.source.candidates()}
        files |= {name: data for name in data.spellings if name not in vectors}
    files.pop(rows.id_name, None)
    columns = {name: files[name].column(name) for name in list(files)[:MAX_HOVER_COLUMNS]}
    return replace(layout.coordinates, rows=replace(rows, kept=columns))
