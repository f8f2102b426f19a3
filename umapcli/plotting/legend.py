"""What a panel's colours mean: a legend or a colour bar beside it."""

import math

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from umapcli.plotting.colours import ColouredClasses
from umapcli.plotting.picture import drawable, on_one_line
from umapcli.plotting.points import PointColours

FONT_SIZE = 8
SMALL_FONT_SIZE = 6.5
# A legend of more entries than this is set in the small font, and has this many rows to each inch of its panel.
MAX_LARGE_ENTRIES = 20
ROWS_PER_INCH = 7
# Past this many, a legend would be larger than its picture, and only counts the classes.
MAX_ENTRIES = 170
MAX_LABEL_LENGTH = 42
# The colour bar's left, bottom, width and height, as shares of its panel.
BAR = (1.025, 0.55, 0.025, 0.4)


def add_key(axes: Axes, coloured: PointColours, inches: float) -> None:
    title = drawable(coloured.key_title)
    if coloured.scale:
        axes.figure.colorbar(coloured.scale, axes.inset_axes(BAR)).set_label(title)
    elif coloured.classes and len(coloured.classes.names) > MAX_ENTRIES:
        count = f"{title}\n{coloured.classes.n_present:,} classes"
        axes.text(BAR[0], 1, count, transform=axes.transAxes, va="top")
    elif coloured.classes:
        _add_legend(axes, coloured.classes, title, inches)


def _add_legend(axes: Axes, classes: ColouredClasses, title: str, inches: float) -> None:
    dots = [
        Line2D([], [], marker="o", linestyle="", color=colour, markersize=5, markeredgewidth=0)
        for colour in classes.colours
    ]
    axes.legend(
        dots,
        [on_one_line(name, MAX_LABEL_LENGTH) for name in classes.names],
        title=title,
        alignment="left",
        loc="upper left",
        bbox_to_anchor=(1.005, 1),
        ncols=math.ceil(len(dots) / (ROWS_PER_INCH * inches)),
        fontsize=SMALL_FONT_SIZE if len(dots) > MAX_LARGE_ENTRIES else FONT_SIZE,
        frameon=False,
        borderaxespad=0,
        handletextpad=0.1,
        columnspacing=0.6,
    )
