"""What a figure's colours mean: a legend or a colour bar beside it, and tags on the classes themselves."""

import math
import re

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from umapcli.plotting.colours import ColouredClasses
from umapcli.plotting.picture import drawable, shortened
from umapcli.plotting.points import PointColours

FONT_SIZE = 8
SMALL_FONT_SIZE = 6.5
# A legend of more entries than this is set in the small font.
MAX_LARGE_ENTRIES = 20
MAX_LEGEND_ROWS = 40
MAX_LABEL_LENGTH = 42
# Names no longer than this are their own tags. Otherwise the classes are numbered.
MAX_TAG_LENGTH = 3
# So is the number in front of a cluster's name.
NUMBERED = re.compile(r"[0-9]{1,3}: ")
# Tags keep this share of the picture's side apart, and a little less from a class that they would cover.
TAG_SPACING = 0.028
SMALL_CLASS_CLEARANCE = 0.75
# Places for a tag are tried along a sunflower's spiral, whose step is in units of that spacing.
SPIRAL_PLACES = 200
SPIRAL_STEP = 0.4
GOLDEN_ANGLE = 2.4
# The colour bar, in inches, from the figure's top right corner.
BAR_GAP = 0.15
BAR_DROP = 2.8
BAR_WIDTH = 0.14
BAR_HEIGHT = 2.4


def add_key(figure: Figure, coloured: PointColours) -> None:
    title = drawable(coloured.key_title)
    if coloured.scale:
        _add_colour_bar(figure, coloured.scale, title)
    if coloured.classes:
        _add_legend(figure, coloured.classes, title)


def tag_classes(axes: Axes, classes: ColouredClasses) -> None:
    """Each tag sits on its class; or at the end of a short line, if that place is taken or the class too small."""
    spacing = TAG_SPACING * np.ptp(axes.get_xlim())
    spiral = spacing * _spiral()
    small_classes = classes.cores[classes.core_radii < spacing / 2]
    halo = [patheffects.withStroke(linewidth=1.6, foreground="white")]
    taken = np.empty((0, 2))
    for core, tag in zip(classes.cores, _tags(classes), strict=True):
        places = core + spiral
        is_free = _distance_to_nearest(places, taken) >= spacing
        hides_nothing = _distance_to_nearest(places, small_classes) >= SMALL_CLASS_CLEARANCE * spacing
        place = places[(is_free & hides_nothing).argmax()]
        taken = np.vstack([taken, place])
        x, y = place
        if np.linalg.norm(place - core) > spacing / 2:
            axes.plot([core[0], x], [core[1], y], color="0.3", linewidth=0.3)
        axes.text(x, y, tag, ha="center", va="center", fontsize=SMALL_FONT_SIZE, weight="bold", path_effects=halo)


def _spiral() -> NDArray[np.float64]:
    turns = np.arange(SPIRAL_PLACES)
    angles = turns * GOLDEN_ANGLE
    return SPIRAL_STEP * np.sqrt(turns)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _distance_to_nearest(places: NDArray, others: NDArray) -> NDArray:
    return np.linalg.norm(places[:, None] - others, axis=2).min(axis=1, initial=np.inf)


def _labels(classes: ColouredClasses) -> list[str]:
    """Each on one line."""
    return [drawable(" ".join(shortened(name, MAX_LABEL_LENGTH).split())) for name in classes.names]


def _tags(classes: ColouredClasses) -> list[str]:
    labels = _labels(classes)[: classes.n_coloured]
    if all(len(label) <= MAX_TAG_LENGTH for label in labels):
        return labels
    if all(NUMBERED.match(label) for label in labels):
        return [label.partition(":")[0] for label in labels]
    return [str(number) for number in range(1, len(labels) + 1)]


def _add_colour_bar(figure: Figure, scale: ScalarMappable, title: str) -> None:
    width, height = figure.get_size_inches()
    axes = figure.add_axes((1 + BAR_GAP / width, 1 - BAR_DROP / height, BAR_WIDTH / width, BAR_HEIGHT / height))
    figure.colorbar(scale, axes).set_label(title)


def _add_legend(figure: Figure, classes: ColouredClasses, title: str) -> None:
    labels = _labels(classes)
    if classes.is_numbered:
        for code, tag in enumerate(_tags(classes)):
            if tag != labels[code].partition(":")[0]:
                labels[code] = f"{tag}  {labels[code]}"
    dots = [
        Line2D([], [], marker="o", linestyle="", color=colour, markersize=5, markeredgewidth=0)
        for colour in classes.colours
    ]
    figure.legend(
        dots,
        labels,
        title=title,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1.005, 1),
        ncols=math.ceil(len(labels) / MAX_LEGEND_ROWS),
        fontsize=SMALL_FONT_SIZE if len(labels) > MAX_LARGE_ENTRIES else FONT_SIZE,
        frameon=False,
        borderaxespad=0,
        handletextpad=0.1,
        columnspacing=0.6,
    )
