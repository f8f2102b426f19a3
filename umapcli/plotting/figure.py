"""PNG, SVG and PDF through matplotlib."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.plotting import legend
from umapcli.plotting.colouring import Colouring
from umapcli.plotting.colours import ColouredClasses
from umapcli.plotting.framing import framed
from umapcli.plotting.names import name_classes
from umapcli.plotting.picture import Picture, Style, drawable, on_one_line
from umapcli.plotting.points import TYPOGRAPHIC_POINTS_PER_INCH, PointColours, colour_points, draw_points
from umapcli.report import Report

# Of a panel that is alone, that is one of several, and that is on a contact sheet.
SIDE_INCHES = 6.0
SHARED_SIDE_INCHES = 4.0
SHEET_SIDE_INCHES = 2.6
PANEL_GAP_INCHES = 0.25
MAX_SINGLE_LINE = 3
TITLE_FONT_SIZE = 11
PANEL_FONT_SIZE = 9
MAX_TITLE_LENGTH = 40
MARGIN_INCHES = 0.1
# More points than this make an SVG or a PDF slow to open, so they become an image.
MAX_VECTOR_POINTS = 20_000
# One dimension is spread at random over a strip of this height, as a share of its length.
STRIP_HEIGHT = 1 / 8
CAPTION_COLOUR = "0.35"
# Without a date, the same picture is the same bytes.
NO_DATES = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}

# matplotlib takes some settings only from its globals, so one figure is drawn at a time. A fork waits for it.
_drawing = threading.Lock()
os.register_at_fork(before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release)


class _Panel(NamedTuple):
    points: NDArray[np.float32]
    coloured: PointColours
    title: str = ""
    has_key: bool = True
    named: ColouredClasses | None = None  # its own rows' classes, if they are named on it


def write_figure(path: Path, suffix: str, picture: Picture, report: Report) -> None:
    style = picture.style
    frame = framed(_in_the_plane(picture.coordinates.values, report))
    if frame.n_outside:
        report.warn(frame.notice)
    with _styled(report):
        colourings: list[Colouring | None] = [*picture.colourings] or [None]
        shades = [colour_points(frame.points, colouring, style.palette) for colouring in colourings]
        if picture.split:
            lines = [line for coloured in shades for line in _split(frame.points, coloured, picture.split)]
        else:
            lines = _in_lines([_Panel(frame.points, coloured, named=coloured.classes) for coloured in shades])
        inches = SIDE_INCHES if len(shades) == 1 and not picture.split else SHARED_SIDE_INCHES
        figure = _figure_of(lines, inches, picture, frame.notice, labels_axes=True)
        _save(figure, path, suffix)


def write_contact_sheet(
    path: Path, panels: list[tuple[str, NDArray]], n_columns: int, picture: Picture, report: Report
) -> None:
    """Each panel is a title and coordinates. `picture` is of the first, and gives all of them their colours."""
    with _styled(report):
        colouring = next(iter(picture.colourings), None)
        coloured = colour_points(_in_the_plane(picture.coordinates.values, report), colouring)
        drawn = [
            _Panel(_in_the_plane(values, report), coloured, title, has_key=number == n_columns - 1)
            for number, (title, values) in enumerate(panels)
        ]
        _save(_figure_of(_in_lines(drawn, n_columns), SHEET_SIDE_INCHES, picture, "", labels_axes=False), path, ".png")


def _split(points: NDArray[np.float32], coloured: PointColours, split: Colouring) -> list[list[_Panel]]:
    """The last panel of the first line has the key."""
    assert isinstance(split.values, Categories)
    codes = split.values.codes
    names = [*split.values.names, split.missing]
    titles = {code: f"{split.name}: {on_one_line(names[code], MAX_TITLE_LENGTH)}" for code in np.unique(codes)}
    panels = []
    for code, title in titles.items():
        is_shown = codes == code
        named = coloured.classes and coloured.classes.among(is_shown, points)
        panels.append(_Panel(points, coloured.of_only(is_shown), title, has_key=False, named=named))
    lines = _in_lines(panels)
    lines[0][-1] = lines[0][-1]._replace(has_key=True)
    return lines


def _in_lines(panels: list[_Panel], n_columns: int | None = None) -> list[list[_Panel]]:
    """By default about as many lines as columns, but three panels are one line."""
    n_columns = n_columns or (len(panels) if len(panels) <= MAX_SINGLE_LINE else math.ceil(math.sqrt(len(panels))))
    return [panels[first : first + n_columns] for first in range(0, len(panels), n_columns)]


def _figure_of(lines: list[list[_Panel]], inches: float, picture: Picture, notice: str, labels_axes: bool) -> Figure:
    """The figure is as large as its first panel. The others lie beyond it, and saving takes in them all."""
    style = picture.style
    figure = Figure((inches, inches), style.dpi)
    as_image = not labels_axes or sum(len(panel.points) for line in lines for panel in line) > MAX_VECTOR_POINTS
    grid = [[_add_panel(figure, panel, style, as_image) for panel in line] for line in lines]
    if labels_axes:
        _label_axes(grid, picture)
    gap = PANEL_GAP_INCHES / inches
    if sum(map(len, grid)) > 1:
        _spread_out(grid, gap)
    if style.title:
        has_panel_titles = bool(lines[0][0].title)
        figure.text(0, 1 + gap * (1.2 if has_panel_titles else 0.4), drawable(style.title), fontsize=TITLE_FONT_SIZE)
    if style.has_footer:
        footer = drawable(f"{picture.caption}\n{notice}".strip())
        bottom = -(len(grid) - 1) * (1 + 2 * gap) - 1.2 * gap
        figure.text(0, bottom, footer, fontsize=legend.SMALL_FONT_SIZE, color=CAPTION_COLOUR, va="top")
    return figure


def _label_axes(grid: list[list[Axes]], picture: Picture) -> None:
    for line in grid:
        line[0].set_ylabel(drawable(picture.axis_label(1)) or "(random)")
        for axes in line:
            axes.set_xlabel(drawable(picture.axis_label(0)))


def _spread_out(grid: list[list[Axes]], gap: float) -> None:
    """Each column is as wide as its widest panel with that one's key. The gap is a share of a panel's side."""
    left = 0.0
    for column in range(len(grid[0])):
        members = {number: line[column] for number, line in enumerate(grid) if column < len(line)}
        boxes = (axes.get_tightbbox() or axes.bbox for axes in members.values())
        width = max(box.x1 for box in boxes) / grid[0][0].bbox.width
        for number, axes in members.items():
            axes.set_position((left, -number * (1 + 2 * gap), 1, 1))
        left += width + gap / 2


def _add_panel(figure: Figure, panel: _Panel, style: Style, as_image: bool) -> Axes:
    inches = figure.get_figwidth()
    axes = figure.add_axes((0, 0, 1, 1))
    draw_points(axes, panel.points, panel.coloured, inches, as_image, style.point_size)
    axes.set_title(drawable(panel.title), fontsize=PANEL_FONT_SIZE)
    if panel.named:
        name_classes(axes, panel.points, panel.named, inches * TYPOGRAPHIC_POINTS_PER_INCH)
    if panel.has_key:
        legend.add_key(axes, panel.coloured, inches)
    return axes


def _save(figure: Figure, path: Path, suffix: str) -> None:
    """To find the bounds itself matplotlib draws everything twice, which for pixels is slow."""
    bounds = figure.get_tightbbox().padded(MARGIN_INCHES) if suffix == ".png" else "tight"
    figure.savefig(path, format=suffix.removeprefix("."), bbox_inches=bounds, metadata=NO_DATES.get(suffix))


def _in_the_plane(values: NDArray[np.float32], report: Report) -> NDArray[np.float32]:
    n_rows, n_dimensions = values.shape
    if n_dimensions == 1:
        heights = np.random.default_rng(0).random(n_rows, np.float32) * np.ptp(values) * STRIP_HEIGHT
        return np.column_stack([values, heights])
    if n_dimensions > 2:
        report.note(f"Drawing the first 2 of {n_dimensions} dimensions.")
    return values[:, :2]


@contextmanager
def _styled(report: Report) -> Iterator[None]:
    """The caller's settings come back afterwards."""
    with _drawing, matplotlib.rc_context(), warnings.catch_warnings(record=True, action="always") as caught:
        matplotlib.rcParams["font.size"] = legend.FONT_SIZE
        matplotlib.rcParams["text.parse_math"] = False  # a label with $ signs stays text
        matplotlib.rcParams["text.usetex"] = False
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["svg.hashsalt"] = "umapcli"
        matplotlib.rcParams["pdf.fonttype"] = 42  # TrueType, which editors can change
        yield
    if any("Glyph" in str(warning.message) for warning in caught):
        report.warn("The font lacks some letters of the labels. SVG and HTML show them with the viewer's fonts.")
