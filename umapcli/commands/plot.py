"""`plot`: draw coordinates, ours or any tool's."""

from dataclasses import replace
from pathlib import Path

from umapcli import plotting
from umapcli.commands.support import coordinates_file as layouts
from umapcli.commands.support.job import blaming
from umapcli.commands.support.pictures import check_picture_path, colouring_for
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.atomic import Staging
from umapcli.options.commands import PlotOptions
from umapcli.plotting import Picture
from umapcli.report import Display, Report

MAX_HOVER_COLUMNS = 12


def plot(source: Path, options: PlotOptions, display: Display) -> None:
    if (output := options.output) is None:
        raise UsageError("plot needs -o with .png, .svg, .pdf or .html.")
    suffix, report = check_picture_path(output, "-o"), Report(display)
    with Staging([source, options.data]) as staging, blaming(source):
        staging.reserve(output, "-o")
        layout = layouts.open_coordinates(source, options.key, report)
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
