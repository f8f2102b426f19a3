"""`sweep`: one search, and a layout for each setting of a grid."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from umapcli import pipeline, plotting
from umapcli.artifacts import Coordinates, Graph
from umapcli.columns import arrow
from umapcli.columns.categories import Categories
from umapcli.commands.support import dataset, metric, pictures
from umapcli.commands.support.job import Job
from umapcli.errors import UsageError
from umapcli.io import coordinates, records
from umapcli.options.commands import Setting, SweepOptions
from umapcli.options.groups import CommonOptions
from umapcli.pipeline import Pipeline
from umapcli.quality import per_point, scores, survival
from umapcli.quality.geometry import MetricGeometry, geometry_of
from umapcli.quality.scores import Sample, View
from umapcli.report import Display, Report
from umapcli.types import JsonDict

SCORED_NEIGHBORS = 15
SCORED_ROWS = 1000
SHEET_DPI = 130
MAX_SHEET_COLUMNS = 12
# A sheet of more panels than this gets a row for each k.
MAX_SINGLE_ROW_PANELS = 4
SCORES = "scores.csv"
STABILITY = "stability.parquet"
SHEET = "contact_sheet.png"
RECORD = "sweep.json"


def sweep(sources: list[Path], options: SweepOptions, display: Display) -> JsonDict:
    folder = options.output
    if folder is None:
        raise UsageError("sweep needs -o DIR.")
    spec = metric.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    common = CommonOptions(seed=options.grid[0].seed, force=options.force, machine=options.machine)
    with Job("sweep", options, common, [*sources, *dataset.side_files(options.data)], display) as job:
        _claim_outputs(job, folder, options.grid)
        widest = options.data_options(max(setting.n_neighbors for setting in options.grid))
        found = dataset.read(job, sources, widest, spec, options.init.n_dimensions)
        if found.source is None:
            raise UsageError("sweep scores each layout against the data. Pass the data, not a graph.")
        rows = found.dataset.features.rows
        coordinates.check_writable(folder / STABILITY, rows)
        searched = Pipeline(found.dataset, job.report, keep={"prepared"})
        _ = searched.prepared  # which settles how a gene is drawn
        run = pictures.Preprocessed.of(searched.lineage.parameters, found.dataset.features)
        colouring = pictures.colouring_of_input(options.color, rows, found.source, run, job.report)

        layouts = _lay_out_all(job, searched, options, folder)
        with job.report.stage("evaluate"):
            _write_scores(job, searched, layouts, folder / SCORES)
            conclusions = _write_stability(job, list(layouts.values()), colouring, folder / STABILITY)
        caption = plotting.caption_for(rows.count, {"metric": spec.name, "spread": options.spread}, seed=None)
        _write_sheet(job, layouts, colouring, caption, folder / SHEET)
        for line in conclusions:
            job.report.note(line)
        return job.finish(found.dataset.seed)


def _file_name(setting: Setting) -> str:
    return f"k{setting.n_neighbors}_min_dist{setting.min_dist!r}_seed{setting.seed}.parquet"


def _claim_outputs(job: Job, folder: Path, grid: list[Setting]) -> None:
    job.claim_record(folder / RECORD)
    layouts = [folder / _file_name(setting) for setting in grid]
    for path in (folder / SCORES, folder / STABILITY, folder / SHEET, *layouts, *map(records.beside, layouts)):
        job.claim(path, "-o", is_named=False)


def _lay_out_all(job: Job, searched: Pipeline, options: SweepOptions, folder: Path) -> dict[Setting, Coordinates]:
    """Each is aligned to the first, and written with a record of its own."""
    if options.init.init == "pca":
        searched.require_rows("--init pca")
    job.report.diagnostics["rows_have_ids"] = searched.graph.rows.ids is not None
    prepared = searched.prepared.matrix if options.init.init == "pca" else None
    first = options.grid[0]
    layouts: dict[Setting, Coordinates] = {}
    graphs: dict[int, Graph] = {}  # only that of the current k
    for setting in options.grid:
        k = setting.n_neighbors
        if k not in graphs:
            graphs = {k: Pipeline(searched.dataset.narrowed(searched.graph, k), Report()).graph}
        path = folder / _file_name(setting)
        with job.subjob(path) as subjob:
            report = subjob.report
            pipeline.adopt(report, graphs[k].lineage)
            start = pipeline.make_start(graphs[k], options.init, setting.seed, report, prepared)
            descent = options.layout_options(setting.min_dist)
            layout = pipeline.lay_out(graphs[k], start, descent, setting.seed, report).coordinates
            if setting != first:
                layout = replace(layout, values=per_point.aligned(layout.values, layouts[first].values))
            layouts[setting] = layout
            report.parameters["aligned_to"] = _file_name(first)
            _write_coordinates(subjob, layout, path)
            subjob.write_record(setting.seed)
    return layouts


def _write_scores(job: Job, searched: Pipeline, layouts: dict[Setting, Coordinates], path: Path) -> None:
    geometry = geometry_of(searched.prepared.matrix, searched.dataset.metric)
    sample = Sample(geometry.count, SCORED_NEIGHBORS, SCORED_ROWS, np.random.default_rng(0))
    truth = View(geometry, sample)
    scored = []
    for layout in layouts.values():
        scored.append(scores.score(truth, View(MetricGeometry(layout.values), sample)))
        job.report.advance(1 / len(layouts))
    table = {"file": np.array([_file_name(setting) for setting in layouts])}
    table |= {name: np.array([getattr(setting, name) for setting in layouts]) for name in Setting._fields}
    table |= {name: np.array([estimates[name].value for estimates in scored], float).round(4) for name in scored[0]}
    columns = {name: arrow.from_numpy(values) for name, values in table.items()}
    job.write(path, "output", partial(coordinates.write_table, suffix=".csv", columns=columns, report=job.report))


def _write_stability(
    job: Job, layouts: list[Coordinates], colouring: plotting.Colouring | None, path: Path
) -> list[str]:
    """Returns a few lines on what survived. The classes that colour the sheet name the islands."""
    stability = per_point.Stability(layouts[0].values)
    for layout in layouts:
        stability.add(layout.values)
    classes = colouring.values if colouring and isinstance(colouring.values, Categories) else None
    followed = survival.follow([layout.values for layout in layouts], classes)
    job.report.diagnostics["islands"] = [fate._asdict() for fate in followed.fates]
    scores = stability.scores()
    columns = {name: arrow.from_numpy(values) for name, values in scores.items()}
    columns["island"] = arrow.from_numpy(followed.islands.astype(np.int32) + 1)
    _write_coordinates(job, replace(layouts[0], scores=columns), path)
    return survival.in_words(followed.fates, scores["stability"], len(layouts))


def _write_coordinates(job: Job, layout: Coordinates, path: Path) -> None:
    job.write(path, "output", partial(coordinates.write, suffix=".parquet", coordinates=layout, report=job.report))


def _write_sheet(
    job: Job, layouts: dict[Setting, Coordinates], colouring: plotting.Colouring | None, caption: str, path: Path
) -> None:
    from umapcli.plotting.figure import write_contact_sheet

    panels = [
        (f"k {setting.n_neighbors}, min_dist {setting.min_dist:g}, seed {setting.seed}", layout.values)
        for setting, layout in layouts.items()
    ]
    n_sheet_rows = len({setting.n_neighbors for setting in layouts}) if len(panels) > MAX_SINGLE_ROW_PANELS else 1
    n_columns = min(len(panels) // n_sheet_rows, MAX_SHEET_COLUMNS)
    first = next(iter(layouts.values()))
    colourings = [colouring] if colouring else []
    picture = plotting.Picture(
        first, colourings, f"{caption}. Aligned to the first.", {}, plotting.Style(dpi=SHEET_DPI)
    )
    writer = partial(write_contact_sheet, panels=panels, n_columns=n_columns, picture=picture, report=job.report)
    job.write(path, "output", writer)
