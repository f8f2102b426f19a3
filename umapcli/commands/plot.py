"""`plot`: draw coordinates, ours or any tool's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from umapcli import plotting
from umapcli.artifacts import CLUSTER, CLUSTER_NAME
from umapcli.columns import categories
from umapcli.commands.support import joins, pictures
from umapcli.commands.support.coordinates_file import CoordinatesFile, open_layout
from umapcli.commands.support.job import blaming
from umapcli.commands.support.joins import JoinedFile
from umapcli.errors import DataError, InputError, UsageError
from umapcli.io import reading
from umapcli.io.atomic import Staging
from umapcli.io.coordinates import axes
from umapcli.io.coordinates.axes import AxesRequest
from umapcli.io.joining import matching
from umapcli.io.source import Source
from umapcli.options.commands import PlotOptions
from umapcli.options.declaring import split_names, without_folder
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build, given_values
from umapcli.plotting import Colouring, Picture, Style, TrueNeighbors
from umapcli.report import Display, Report
from umapcli.types import Column

MAX_HOVER_COLUMNS = 12
MAX_PANELS = 36
NO_COLOUR = "none"


def plot(path: Path, options: PlotOptions, display: Display) -> None:
    output = options.output
    if output is None:
        raise UsageError("plot needs -o with .png, .svg, .pdf or .html.")
    suffix = pictures.check_picture_path(output, "-o")
    report = Report(display)
    named = [
        *(name for item in options.color or [] for name in split_names(item)),
        *split_names(options.hover),
        options.split or "",
    ]
    side_files = [Path(name) for name in named if name.endswith(".npy")]
    with Staging([path, options.data, options.graph, *side_files]) as staging, blaming(options.data or path):
        staging.reserve(output, "-o")
        request = AxesRequest(options.key, tuple(split_names(options.axes)))
        layout = open_layout(path, request, None if options.data else options.read, report)
        pictures.check_size(output, layout.coordinates.rows.count)
        data = _join_data(layout, options.data, options, report) if options.data else None
        if data:
            _refuse_unused(options, data)
        picture = _picture_of(layout, data, options, report)
        staging.write(output, partial(plotting.draw, suffix=suffix, picture=picture, report=report))
        staging.commit()
    display.announce(f"Wrote {output}")


def _picture_of(layout: CoordinatesFile, data: JoinedFile | None, options: PlotOptions, report: Report) -> Picture:
    files = [data, joins.with_itself(layout)] if data else [joins.with_itself(layout)]
    for file in files:
        # A gene need not be among what was embedded.
        file.source.select = replace(file.source.select, use=None, feature_type=None)
    coordinates = layout.coordinates
    if pictures.is_page(options.output):
        shown = _hover_columns(layout, files, options)
        coordinates = replace(coordinates, rows=replace(coordinates.rows, kept=shown))
    parameters = layout.parameters
    colourings = _colourings(layout, files, options, report)
    split = _split(layout, files, options.split, MAX_PANELS // max(len(colourings), 1)) if options.split else None
    return Picture(
        coordinates=coordinates,
        colourings=colourings,
        caption=plotting.caption_for(coordinates.rows.count, parameters, parameters.get("seed")),
        parameters=parameters,
        style=Style(options.title, options.dpi, options.palette, options.point_size, not options.no_footer),
        axis_labels=layout.axis_labels,
        split=split,
        neighbors=_true_neighbors(layout, options.graph) if options.graph else None,
    )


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


def _refuse_unused(options: PlotOptions, data: JoinedFile) -> None:
    if not (options.color or options.split or pictures.is_page(options.output)):
        raise UsageError("--data is where --color finds its column. Name one, or leave --data out.")
    if not (data.is_joined_by_column or data.source.select.transpose):
        options.read.refuse_given(("id",), "has no use, as the coordinates have no ids to match. Leave it out.")


def _colourings(
    layout: CoordinatesFile, files: list[JoinedFile], options: PlotOptions, report: Report
) -> list[Colouring]:
    """A name with a comma stays whole if a column has it."""
    if not options.color:
        default = pictures.default_colouring(_columns_to_colour_by(layout, options.split), report)
        return [default] if default else []
    columns = {name for file in files for name in file.spellings}
    names = [name for item in options.color for name in ([item] if item in columns else split_names(item))]
    if names == [NO_COLOUR] and NO_COLOUR not in columns:
        return []
    if len(names) > MAX_PANELS and not pictures.is_page(options.output):
        raise UsageError(f"--color names {len(names):,} columns, and a figure has at most {MAX_PANELS} panels.")
    if options.use:
        _read_genes_from(files[0].source, options.use)
    parameters = layout.parameters
    found = {
        name: joins.find_column(name, "--color", layout.coordinates.rows, files, parameters.get("use"))
        for name in names
    }
    used = options.use and files[0].source.named(options.use).name
    if used and not any(column.gene and column.gene.matrix == used for column in found.values()):
        raise UsageError(f"--use names the matrix that a gene is read from, and {names[0]!r} is no gene of it.")
    run = pictures.Preprocessed(parameters, layout.recorded_data.columns if layout.recorded_data else None)
    is_as_stored = used and used != parameters.get("use")
    return [
        pictures.colouring_by(name, column, options.color_type, None if is_as_stored else run)
        for name, column in found.items()
    ]


def _columns_to_colour_by(layout: CoordinatesFile, split: str | None) -> Iterator[tuple[str, Column]]:
    """Clusters, and the columns that we kept. Other tools' files hold all sorts."""
    own = joins.with_itself(layout)
    kept = split_names(layout.parameters.get("keep"))
    is_our_table = layout.record is not None and not axes.is_annotated(layout.source)
    for name in pictures.clusters_first(layout.other_columns):
        is_offered = is_our_table or name in (CLUSTER_NAME, CLUSTER, *kept)
        if is_offered and name != split and (column := own.column(name)) is not None:
            yield name, column


def _read_genes_from(source: Source, matrix: str) -> None:
    if not axes.is_annotated(source):
        raise UsageError(f"--use names a matrix of an AnnData, and {source.name} is {source.format}. Leave it out.")
    source.select = replace(source.select, use=matrix)


def _split(layout: CoordinatesFile, files: list[JoinedFile], name: str, at_most: int) -> Colouring:
    classes = categories.as_classes(joins.find_column(name, "--split", layout.coordinates.rows, files).values, name)
    if len(classes.names) > at_most:
        raise DataError(
            f"{name!r} has {len(classes.names):,} values, and a figure has room for {at_most}. Split by another."
        )
    return Colouring(without_folder(name), classes)


def _hover_columns(layout: CoordinatesFile, files: list[JoinedFile], options: PlotOptions) -> dict[str, Column]:
    """Those that are named; or else the first of the coordinates' other columns, and without --color the data's."""
    rows = layout.coordinates.rows
    if options.hover is not None:
        held = {rows.id_name, *(name for item in options.color or [] for name in split_names(item))}
        names = [name for name in split_names(options.hover) if name not in held]
        return {without_folder(name): joins.find_column(name, "--hover", rows, files).values for name in names}
    own = files[-1]
    others = set(layout.other_columns)
    holders = {name: own for name, spelling in own.spellings.items() if spelling in others}
    if len(files) > 1 and not options.color:
        vectors = {info.name for info in files[0].source.candidates()}
        holders |= {name: files[0] for name in files[0].spellings if name not in vectors}
    holders.pop(rows.id_name, None)
    columns = {name: holders[name].column(name) for name in list(holders)[:MAX_HOVER_COLUMNS]}
    return {name: column for name, column in columns.items() if column is not None}


def _true_neighbors(layout: CoordinatesFile, path: Path) -> TrueNeighbors | None:
    from umapcli.io import stored

    graph = stored.read_graph(path)
    rows = layout.coordinates.rows
    made_from = layout.record and layout.record.content["diagnostics"].get("data_sha256")
    if made_from not in (None, graph.lineage.data_sha256) and (rows.ids is None or graph.rows.ids is None):
        raise InputError(f"{path}: is of other data than {layout.path}, and there are no ids to match. Pass its graph.")
    assert graph.neighbors is not None
    places = matching.locate(rows, graph.rows, path, str(layout.path))
    return pictures.true_neighbors(graph.neighbors, layout.coordinates.values, places)
