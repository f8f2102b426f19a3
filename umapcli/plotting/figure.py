"""PNG, SVG and PDF through matplotlib. Many points are painted into an image, which matplotlib would be slow to do."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.plotting import Colouring, Picture, colours
from umapcli.report import Report

logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it chatters about its font cache

import matplotlib  # noqa: E402
from matplotlib import cm, patheffects  # noqa: E402
from matplotlib.colors import Normalize, to_rgba_array  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.lines import Line2D  # noqa: E402

SIDE_INCHES, PANEL_INCHES, MARGIN_INCHES = 6.0, 2.6, 0.35
MAX_VECTOR_POINTS = 20_000
LEGEND_ROWS, MAX_LABEL_LENGTH = 40, 42
PADDING = 0.03
# Numbers on the picture keep this share of its side apart.
NUMBER_SPACING = 0.028
SETTINGS: Any = {
    "font.size": 8,
    "text.parse_math": False,  # a label with $ signs stays text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "umapcli",
    "pdf.fonttype": 42,
}
NO_DATES = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


class Ink:
    """The colour of every row, and the order in which they are drawn."""

    def __init__(self, points: NDArray, colouring: Colouring | None) -> None:
        self.colouring, self.classes, self.scale = colouring, None, None
        if colouring is None:
            self.order, rgba = np.arange(len(points)), to_rgba_array([colours.PLAIN]).repeat(len(points), axis=0) * 255
        elif isinstance(colouring.values, Categories):
            self.classes = colours.classes_of(colouring.values, points)
            self.order = colours.drawing_order(len(points), self.classes)
            rgba = np.rint(to_rgba_array(self.classes.colours) * 255).astype(np.uint8).take(self.classes.codes, axis=0)
        else:
            shades = matplotlib.colormaps["viridis"].with_extremes(bad=colours.MISSING)
            self.scale = cm.ScalarMappable(Normalize(*colours.value_range(colouring.values)), shades)
            self.order = colours.drawing_order(len(points), None, np.isnan(colouring.values))
            rgba = self.scale.to_rgba(colouring.values, bytes=True)
        self.rgba = rgba.astype(np.uint8).take(self.order, axis=0)


def write_figure(path: Path, suffix: str, picture: Picture, report: Report) -> None:
    points = flattened(picture.coordinates.values, report)
    with _styled(report):
        figure, ink = Figure((SIDE_INCHES, SIDE_INCHES), picture.dpi), Ink(points, picture.colouring)
        axes = figure.add_axes((0, 0, 1, 1))
        _draw_points(axes, points, ink, SIDE_INCHES, as_vectors=len(points) <= MAX_VECTOR_POINTS)
        axes.set(xlabel="UMAP 1", ylabel="UMAP 2" if picture.coordinates.values.shape[1] > 1 else "(random)")
        axes.set_title(picture.title or "", loc="left", fontsize=11)
        if ink.classes and ink.classes.is_numbered:
            _number_classes(axes, ink.classes)
        _add_key(figure, ink)
        figure.text(0, -0.05, picture.caption, fontsize=6.5, color="0.35", va="top")
        figure.savefig(path, format=suffix[1:], bbox_inches="tight", metadata=NO_DATES.get(suffix))


def write_contact_sheet(
    path: Path, panels: list[tuple[str, NDArray]], n_columns: int, picture: Picture, report: Report
) -> None:
    """`picture` is of the first panel, and gives all of them their colours."""
    n_rows, step = math.ceil(len(panels) / n_columns), PANEL_INCHES + MARGIN_INCHES
    with _styled(report):
        figure = Figure((n_columns * step, n_rows * step), picture.dpi)
        ink = Ink(flattened(panels[0][1], report), picture.colouring)
        share = PANEL_INCHES / step
        for at, (title, values) in enumerate(panels):
            axes = figure.add_axes(
                (at % n_columns / n_columns, 1 - (at // n_columns + 1) / n_rows, share / n_columns, share / n_rows)
            )
            _draw_points(axes, flattened(values, report), ink, PANEL_INCHES, as_vectors=False)
            axes.set_title(title, fontsize=9)
        _add_key(figure, ink)
        figure.text(0, -0.1 / figure.get_figheight(), picture.caption, color="0.35", va="top")
        figure.savefig(path, format="png", bbox_inches="tight")


def flattened(values: NDArray[np.float32], report: Report) -> NDArray[np.float32]:
    if values.shape[1] > 2:
        report.note(f"Drawing the first 2 of {values.shape[1]} dimensions.")
    if values.shape[1] > 1:
        return values[:, :2]
    return np.column_stack([values, np.random.default_rng(0).random(len(values), np.float32) * np.ptp(values) / 8])


@contextmanager
def _styled(report: Report) -> Iterator[None]:
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if any("Glyph" in str(warning.message) for warning in caught):
        report.warn("The font lacks some letters of the labels. SVG and HTML show them with the viewer's fonts.")


def _draw_points(axes: Any, points: NDArray, ink: Ink, inches: float, as_vectors: bool) -> None:
    low, high = (np.array([pick(points[:, 0]), pick(points[:, 1])], np.float64) for pick in (np.min, np.max))
    side = ((high - low).max() or 1) * (1 + 2 * PADDING)
    corner, points = (low + high - side) / 2, points.take(ink.order, axis=0)
    diameter = float(np.clip(inches * 0.35 / math.sqrt(len(points)), 0.004, inches / 130))  # inches
    if as_vectors:
        axes.scatter(*points.T, s=(72 * diameter) ** 2, c=ink.rgba / 255, linewidths=0)
    else:
        pixels = round(inches * axes.figure.dpi)
        image = _paint((points - corner) / side * pixels, ink.rgba, pixels, diameter * axes.figure.dpi)
        axes.imshow(
            image,
            origin="lower",
            interpolation="none",
            extent=(corner[0], corner[0] + side, corner[1], corner[1] + side),
        )
    axes.set(
        xlim=(corner[0], corner[0] + side), ylim=(corner[1], corner[1] + side), xticks=[], yticks=[], aspect="equal"
    )
    for spine in axes.spines.values():
        spine.set(color="0.75", linewidth=0.5)


def _paint(places: NDArray, rgba: NDArray[np.uint8], pixels: int, diameter: float) -> NDArray[np.uint8]:
    """Each pixel takes the colour of the last point that covers it."""
    reach = int(diameter / 2 + 0.25)
    width, top = pixels + 2 * reach, np.zeros((pixels + 2 * reach) ** 2, np.int32)
    centres = (places[:, 1].astype(np.int64) + reach) * width + places[:, 0].astype(np.int64) + reach
    numbers = np.arange(1, len(places) + 1, dtype=np.int32)
    for down in range(-reach, reach + 1):
        for across in range(-reach, reach + 1):
            if math.hypot(down, across) <= diameter / 2 + 0.25:
                np.maximum.at(top, centres + down * width + across, numbers)
    with_paper = np.vstack([np.full(4, 255, np.uint8), rgba])
    return with_paper.take(top.reshape(width, width)[reach : reach + pixels, reach : reach + pixels], axis=0)


def _number_classes(axes: Any, classes: colours.Classes) -> None:
    """Each number sits on its class; or at the end of a short line, if that place is taken or the class too small."""
    spacing, turns = NUMBER_SPACING * np.ptp(axes.get_xlim()), np.arange(200)
    spiral = spacing * 0.4 * np.sqrt(turns)[:, None] * np.column_stack([np.cos(turns * 2.4), np.sin(turns * 2.4)])
    taken, halo = np.full((1, 2), np.inf), [patheffects.withStroke(linewidth=1.6, foreground="white")]
    small = np.vstack([taken, classes.homes[classes.radii < spacing / 2]])

    def clearance(places: NDArray, others: NDArray) -> NDArray:
        return np.linalg.norm(places[:, None] - others, axis=2).min(axis=1)

    for at, home in enumerate(classes.homes):
        places = home + spiral
        place = places[((clearance(places, taken) >= spacing) & (clearance(places, small) >= 0.75 * spacing)).argmax()]
        taken = np.vstack([taken, place])
        if np.linalg.norm(place - home) > spacing / 2:
            axes.plot(*np.transpose([home, place]), color="0.3", linewidth=0.3)
        axes.text(*place, _tag(classes, at), ha="center", va="center", fontsize=6.5, weight="bold", path_effects=halo)


def _tag(classes: colours.Classes, at: int) -> str:
    """Short names stand for themselves."""
    return classes.names[at] if all(len(name) <= 3 for name in classes.names[: len(classes.homes)]) else str(at + 1)


def _add_key(figure: Any, ink: Ink) -> None:
    width, height = figure.get_size_inches()
    if ink.colouring and ink.scale:
        bar = figure.colorbar(
            ink.scale, figure.add_axes((1 + 0.15 / width, 1 - 2.8 / height, 0.14 / width, 2.4 / height))
        )
        bar.set_label(ink.colouring.name)
    if not (ink.colouring and ink.classes):
        return
    classes, labels = ink.classes, []
    for at, name in enumerate(classes.names):
        short = (
            " ".join(name.split())
            if len(name) <= MAX_LABEL_LENGTH
            else " ".join(name[: MAX_LABEL_LENGTH - 1].split()) + "…"
        )
        is_tagged = classes.is_numbered and at < len(classes.homes) and _tag(classes, at) != name
        labels.append(f"{at + 1}  {short}" if is_tagged else short)
    handles = [
        Line2D([], [], marker="o", linestyle="", color=colour, markersize=5, markeredgewidth=0)
        for colour in classes.colours
    ]
    figure.legend(
        handles,
        labels,
        title=ink.colouring.name,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1.005, 1),
        ncols=math.ceil(len(labels) / LEGEND_ROWS),
        fontsize=6.5 if len(labels) > 20 else 8,
        frameon=False,
        borderaxespad=0,
        handletextpad=0.1,
        columnspacing=0.6,
    )
