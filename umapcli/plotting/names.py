"""The classes' names on a figure. Each sits on its class's core, or at the end of a short line, or is left out."""

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from umapcli.plotting.colours import ColouredClasses
from umapcli.plotting.picture import on_one_line

MAX_NAME_LENGTH = 26
# The font's size, up to so many names.
FONT_SIZES = {15: 8.0, 50: 6.5, np.inf: 5.0}
# In units of the font's size: the room around a name, and how far the spiral of places to try advances.
PADDING = 0.3
SPIRAL_STEP = 0.45
SPIRAL_PLACES = 120
GOLDEN_ANGLE = 2.4


def name_classes(axes: Axes, points: NDArray, classes: ColouredClasses, side_points: float) -> None:
    """The largest choose first. The axes are `side_points` typographic points wide."""
    codes = classes.local_codes
    font = FontProperties(size=next(size for count, size in FONT_SIZES.items() if len(codes) <= count), weight="bold")
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    unit = np.ptp(limits[0]) / side_points
    height = font.get_size() * unit
    spiral = height * _spiral()
    cores = points[classes.places.cores]
    hidden_easily = cores[classes.places.radii < height / 3]
    halo = [patheffects.withStroke(linewidth=font.get_size() / 4, foreground="white")]
    centres = np.empty((0, 2))
    reaches = np.empty((0, 2))
    for code in codes:
        text = on_one_line(classes.names[code], MAX_NAME_LENGTH)
        width = text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] * unit
        reach = (np.array([width, height]) + PADDING * height) / 2
        tried = np.clip(cores[code] + spiral, limits[:, 0] + reach, limits[:, 1] - reach)
        is_free = _miss(tried, centres, reaches + reach)
        if not is_free.any():
            continue
        hides_nothing = is_free & _miss(tried, hidden_easily, reach + height / 4)
        centre = tried[(hides_nothing if hides_nothing.any() else is_free).argmax()]
        centres = np.vstack([centres, centre])
        reaches = np.vstack([reaches, reach])
        nearest_edge = np.clip(cores[code], centre - reach, centre + reach)
        if np.linalg.norm(nearest_edge - cores[code]) > height / 2:
            axes.plot(*np.column_stack([cores[code], nearest_edge]), color="0.3", linewidth=0.3)
        axes.text(centre[0], centre[1], text, ha="center", va="center", fontproperties=font, path_effects=halo)


def _spiral() -> NDArray[np.float64]:
    """A sunflower's."""
    turns = np.arange(SPIRAL_PLACES)
    angles = turns * GOLDEN_ANGLE
    return SPIRAL_STEP * np.sqrt(turns)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _miss(tried: NDArray, centres: NDArray, reaches: NDArray) -> NDArray[np.bool_]:
    """Whether each place lies outside all the boxes."""
    return (np.abs(tried[:, None] - centres) >= reaches).any(axis=2).all(axis=1)
