"""`sweep`: one search, and a layout for each setting of a grid."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from umapcli import plotting
from umapcli.artifacts import Coordinates, Graph
from umapcli.commands import data, plot
from umapcli.commands import metric as metrics
from umapcli.commands.evaluate import geometry_of
from umapcli.commands.graph import adopt
from umapcli.commands.job import Job
from umapcli.commands.start import DEFAULT_COMPONENTS, starting_coordinates
from umapcli.errors import UsageError
from umapcli.io import arrow, coordinates
from umapcli.options.commands import SweepOptions
from umapcli.options.groups import CommonOptions
from umapcli.quality import per_point, scores
from umapcli.quality.geometry import MetricGeometry
from umapcli.quality.scores import Sample, View
from umapcli.report import Display, Report
from umapcli.stages.layout import lay_out
from umapcli.stages.prepare import prepare

SCORED_NEIGHBORS, SCORED_ROWS = 15, 1000
SHEET_DPI, MAX_SHEET_COLUMNS = 130, 12
SCORES, STABILITY, SHEET, RECORD = "scores.csv", "stability.parquet", "contact_sheet.png", "sweep.json"


def sweep(source: Path, options: SweepOptions, display: Display) -> dict[str, Any]:
    if (folder := options.output) is None:
        raise UsageError("sweep needs -o DIR.")
    plotting.require(".png")
    metric = metrics.resolve(options.data.graph.metric, options.data.graph.metric_arg)
    grid, widest = options.grid, max(k for k, _, _ in options.grid)
    paths = [folder / f"k{k}_min_dist{min_dist!r}_seed{seed}.parquet" for k, min_dist, seed in grid]
    common = CommonOptions(output=folder / SCORES, provenance=folder / RECORD, seed=grid[0][2], machine=options.machine)
    with Job("sweep", options, common, [source, *data.side_files(options.data)], display) as job:
        job.claim_folder([folder / SCORES, folder / STABILITY, folder / SHEET, *paths], with_records=paths)
        searched = replace(options.data, graph=replace(options.data.graph, n_neighbors=widest))
        found = data.read(job, searched, metric, options.init.n_components or DEFAULT_COMPONENTS)
        if found.features.graph:
            raise UsageError("sweep scores each layout against the data. Pass the data, not a graph.")
        coordinates.check_writable(paths[0], found.features.rows)
        colouring = plot.colouring_of_input(options.color, found.features.rows, found.source, job.report)
        results = _lay_out_all(job, found, options, paths)
        with job.report.stage("evaluate"):
            _write_tables(job, found, options, results, paths)
        panels = [
            (f"k {k}, min_dist {min_dist:g}, seed {seed}", result.values)
            for (k, min_dist, seed), result in zip(grid, results, strict=True)
        ]
        caption = plotting.caption_for(
            found.features.rows.count, {"metric": metric.name, "spread": options.spread}, None
        )
        picture = plotting.Picture(results[0], colouring, f"{caption}. Aligned to the first.", dpi=SHEET_DPI)
        n_columns = min(len(grid) // len({k for k, _, _ in grid}) if len(grid) > 4 else len(grid), MAX_SHEET_COLUMNS)
        from umapcli.plotting.figure import write_contact_sheet

        job.write(
            folder / SHEET,
            "output",
            partial(write_contact_sheet, panels=panels, n_columns=n_columns, picture=picture, report=job.report),
        )
        return job.finish(found.origin.seed)


def _lay_out_all(job: Job, found: data.Data, options: SweepOptions, paths: list[Path]) -> list[Coordinates]:
    widest = found.builder(job.report).build()
    adopt(job.report, widest.lineage)
    job.report.diagnostics["rows_have_ids"] = widest.rows.ids is not None
    prepared = cache(lambda: prepare(found.features, options.data.prepare, found.metric.name, Report())[1])
    results: list[Coordinates] = []
    graphs: dict[int, Graph] = {}
    for (k, min_dist, seed), path in zip(options.grid, paths, strict=True):
        if k not in graphs:
            narrower = replace(found.options, graph=replace(found.options.graph, n_neighbors=k))
            graphs = {
                k: found._replace(options=narrower, features=replace(found.features, graph=widest))
                .builder(Report())
                .build()
            }
        with job.subjob(path) as own:
            adopt(own.report, graphs[k].lineage)
            start = starting_coordinates(own, graphs[k], options.init, seed, prepared)
            with own.report.stage("layout"):
                result = lay_out(
                    graphs[k],
                    start,
                    replace(options.layout, min_dist=min_dist, spread=options.spread),
                    seed,
                    own.report,
                )
            results.append(
                replace(result, values=per_point.aligned(result.values, results[0].values)) if results else result
            )
            own.report.parameters["aligned_to"] = paths[0].name
            own.write(
                path,
                "output",
                partial(coordinates.write, suffix=".parquet", coordinates=results[-1], report=own.report),
            )
            own.write_record(seed)
    return results


def _write_tables(
    job: Job, found: data.Data, options: SweepOptions, results: list[Coordinates], paths: list[Path]
) -> None:
    rows, folder = found.features.rows, paths[0].parent
    geometry = geometry_of(prepare(found.features, options.data.prepare, found.metric.name, Report())[1], found.metric)
    truth = View(geometry, Sample(rows.count, SCORED_NEIGHBORS, SCORED_ROWS, np.random.default_rng(0)))
    stability, scored = per_point.Stability(results[0].values), []
    for result in results:
        scored.append(scores.score(truth, View(MetricGeometry(result.values), truth.sample)))
        stability.add(result.values)
        job.report.advance(1 / len(results))
    table: dict[str, Any] = {
        "file": [path.name for path in paths],
        **dict(zip(("n_neighbors", "min_dist", "seed"), zip(*options.grid, strict=True), strict=True)),
    }
    table |= {name: np.array([estimates[name].value for estimates in scored], float).round(4) for name in scored[0]}
    columns = {name: arrow.from_numpy(np.array(values)) for name, values in table.items()}
    job.write(
        folder / SCORES, "output", partial(coordinates.write_table, suffix=".csv", columns=columns, report=job.report)
    )
    per_row = replace(
        results[0], scores={name: arrow.from_numpy(values) for name, values in stability.scores().items()}
    )
    job.write(
        folder / STABILITY,
        "output",
        partial(coordinates.write, suffix=".parquet", coordinates=per_row, report=job.report),
    )
