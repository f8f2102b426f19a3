"""`plot`, and the picture that `run --plot` and `sweep` draw."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from umapcli import categories, plotting
from umapcli.artifacts import Rows
from umapcli.commands import layouts
from umapcli.commands.job import blaming
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.atomic import Staging
from umapcli.io.source import Source
from umapcli.options.commands import PlotOptions
from umapcli.plotting import Colouring, Picture
from umapcli.report import Display, Report

MAX_HOVER_COLUMNS = 12


def plot(source: Path, options: PlotOptions, display: Display) -> None:
    if (output := options.output) is None:
        raise UsageError("plot needs -o with .png, .svg, .pdf or .html.")
    suffix, report = check_picture_path(output, "-o"), Report(display)
    with Staging([source, options.data]) as staging, blaming(source):
        staging.reserve(output, "-o")
        layout = layouts.open_layout(source, options.key, report)
        found, sources = layout.coordinates, [(layout.source, None)]
        layout.source.select = replace(layout.source.select, use=options.use)
        if options.data:
            data = layout.open_data(options.data, options.use)
            sources.append((data, layouts.places_in(data, found.rows, str(source))))
        if suffix == ".html":
            names = [
                name
                for name in layout.source.column_names()
                if name != found.rows.id_name and not coordinates.is_axis(name)
            ]
            kept = {
                name: layouts.find_column(name, "--color", found.rows, sources)[0] for name in names[:MAX_HOVER_COLUMNS]
            }
            found = replace(found, rows=replace(found.rows, kept=kept))
        colouring = colouring_for(options.color, options.color_type, found.rows, sources)
        caption = plotting.caption_for(found.rows.count, layout.parameters, layout.parameters.get("seed"))
        picture = Picture(found, colouring, caption, options.title, options.dpi)
        staging.write(output, lambda partial: plotting.draw(partial, suffix, picture, report))
        staging.commit()
    display.message(f"Wrote {output}", is_warning=False)


def check_picture_path(path: Path, option: str) -> str:
    coordinates.check_suffix(path, plotting.SUFFIXES, option)
    plotting.require(path.suffix.lower())
    return path.suffix.lower()


def colouring_for(name: str | None, kind: str, rows: Rows, sources: list[tuple[Source, Any]]) -> Colouring | None:
    if name is None:
        return None
    column, is_gene = layouts.find_column(name, "--color", rows, sources)
    is_score = name in coordinates.SCORE_COLUMNS
    return Colouring(
        Path(name).name if name.endswith(".npy") else name,
        categories.interpret(column, name, "continuous" if kind == "auto" and (is_gene or is_score) else kind),
    )


def colouring_of_input(name: str | None, rows: Rows, source: Source | None, report: Report) -> Colouring | None:
    """For a command that has the data open. Without --color, the first kept column colours the picture."""
    if name is None and (name := next((name for name, kept in rows.kept.items() if not kept.type.num_fields), None)):
        report.note(f"Colouring the picture by {name!r}; see --color.")
    if name and source is None and name not in rows.kept:
        raise UsageError(f"--color {name}: the graph has no such kept column.")
    return colouring_for(name, "auto", rows, [(source, rows.numbers)] if source else [])
