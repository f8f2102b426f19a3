"""PNG, SVG and PDF through matplotlib."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from umapcli.plotting import legend
from umapcli.plotting.picture import Picture, drawable
from umapcli.plotting.points import colour_points, draw_points
from umapcli.report import Report

SIDE_INCHES = 6.0
PANEL_INCHES = 2.6
PANEL_GAP_INCHES = 0.35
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


def write_figure(path: Path, suffix: str, picture: Picture, report: Report) -> None:
    points = _in_the_plane(picture.coordinates.values, report)
    with _styled(report):
        figure = Figure((SIDE_INCHES, SIDE_INCHES), picture.dpi)
        axes = figure.add_axes((0, 0, 1, 1))
        coloured = colour_points(points, picture.colouring)
        draw_points(axes, points, coloured, SIDE_INCHES, as_image=len(points) > MAX_VECTOR_POINTS)
        axes.set_xlabel(drawable(picture.axis_label(0)))
        axes.set_ylabel(drawable(picture.axis_label(1)) or "(random)")
        axes.set_title(drawable(picture.title or ""), loc="left", fontsize=11)
        if coloured.classes and coloured.classes.is_numbered:
            legend.tag_classes(axes, coloured.classes)
        legend.add_key(figure, coloured)
        caption = drawable(picture.caption)
        figure.text(0, -0.05, caption, fontsize=legend.SMALL_FONT_SIZE, color=CAPTION_COLOUR, va="top")
        _save(figure, path, suffix)


def write_contact_sheet(
    path: Path, panels: list[tuple[str, NDArray]], n_columns: int, picture: Picture, report: Report
) -> None:
    """Each panel is a title and coordinates. `picture` is of the first, and gives all of them their colours."""
    n_rows = math.ceil(len(panels) / n_columns)
    step = PANEL_INCHES + PANEL_GAP_INCHES
    width = PANEL_INCHES / step / n_columns
    height = PANEL_INCHES / step / n_rows
    with _styled(report):
        figure = Figure((n_columns * step, n_rows * step), picture.dpi)
        coloured = colour_points(_in_the_plane(picture.coordinates.values, report), picture.colouring)
        for number, (title, values) in enumerate(panels):
            row, column = divmod(number, n_columns)
            axes = figure.add_axes((column / n_columns, 1 - (row + 1) / n_rows, width, height))
            draw_points(axes, _in_the_plane(values, report), coloured, PANEL_INCHES, as_image=True)
            axes.set_title(title, fontsize=9)
        legend.add_key(figure, coloured)
        figure.text(0, -0.1 / figure.get_figheight(), drawable(picture.caption), color=CAPTION_COLOUR, va="top")
        _save(figure, path, ".png")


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
