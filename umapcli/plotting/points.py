"""The points of a figure. Many are painted into an image, which matplotlib would be slow to do."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.plotting import colours
from umapcli.plotting.colouring import Colouring
from umapcli.plotting.colours import ColouredClasses

# The margin around the points, as a share of their extent.
PADDING = 0.03
# A point's diameter is this share of the gap between evenly spread points, within two limits.
DIAMETER_SHARE = 0.35
MIN_DIAMETER_INCHES = 0.004
MIN_DIAMETERS_ACROSS = 130
TYPOGRAPHIC_POINTS_PER_INCH = 72
# Without this many pixels added to its radius, a small disc comes out as a cross.
ROUNDING_PIXELS = 0.25
MAX_BYTE = 255
# Of the rows that belong to another panel.
BACKDROP = "#E8E8E8"


class PointColours(NamedTuple):
    order: NDArray[np.int64]  # the rows from the bottom to the top
    rgba: NDArray[np.uint8]  # (n, 4), in that order
    key_title: str = ""
    classes: ColouredClasses | None = None
    scale: ScalarMappable | None = None

    def of_only(self, is_shown: NDArray[np.bool_]) -> PointColours:
        """The other rows lie underneath, as a backdrop."""
        is_kept = is_shown[self.order]
        backdrop = _as_bytes([BACKDROP]).repeat(np.count_nonzero(~is_kept), axis=0)
        order = np.append(self.order[~is_kept], self.order[is_kept])
        return self._replace(order=order, rgba=np.vstack([backdrop, self.rgba[is_kept]]))


def colour_points(points: NDArray, colouring: Colouring | None, palette: str | None = None) -> PointColours:
    if colouring is None:
        return PointColours(
            np.arange(len(points)), _as_bytes([colours.plain_colour(palette)]).repeat(len(points), axis=0)
        )
    values = colouring.values
    if isinstance(values, Categories):
        classes = colours.colour_classes(values, points, colouring.missing, palette)
        order = colours.order_by_class(classes)
        rgba = _as_bytes(classes.colours).take(classes.codes[order], axis=0)
        return PointColours(order, rgba, colouring.name, classes=classes)
    shades = colours.colour_map(palette).with_extremes(bad=colours.GREY)
    scale = ScalarMappable(Normalize(*colours.value_range(values)), shades)
    order = colours.order_on_scale(values, colouring.has_high_on_top)
    return PointColours(order, scale.to_rgba(values[order], bytes=True), colouring.name, scale=scale)


def draw_points(
    axes: Axes, points: NDArray, coloured: PointColours, inches: float, as_image: bool, point_size: float = 1
) -> None:
    """Fills square axes that are so many inches wide."""
    low = np.array([axis.min() for axis in points.T], np.float64)
    high = np.array([axis.max() for axis in points.T], np.float64)
    side = ((high - low).max() or 1) * (1 + 2 * PADDING)
    corner = (low + high - side) / 2
    left, bottom = corner
    right, top = corner + side

    points = points.take(coloured.order, axis=0)
    gap = inches / math.sqrt(len(points))
    diameter = point_size * float(np.clip(DIAMETER_SHARE * gap, MIN_DIAMETER_INCHES, inches / MIN_DIAMETERS_ACROSS))
    if as_image:
        dpi = axes.figure.dpi
        n_pixels = round(inches * dpi)
        image = _paint((points - corner) / side * n_pixels, coloured.rgba, n_pixels, diameter * dpi)
        axes.imshow(image, origin="lower", interpolation="none", extent=(left, right, bottom, top))
    else:
        area = (TYPOGRAPHIC_POINTS_PER_INCH * diameter) ** 2
        axes.scatter(points[:, 0], points[:, 1], s=area, c=coloured.rgba / MAX_BYTE, linewidths=0)
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], aspect="equal")
    for spine in axes.spines.values():
        spine.set(color="0.75", linewidth=0.5)


def _as_bytes(names: list[str]) -> NDArray[np.uint8]:
    return np.rint(to_rgba_array(names) * MAX_BYTE).astype(np.uint8)


def _paint(places: NDArray, rgba: NDArray[np.uint8], n_pixels: int, diameter: float) -> NDArray[np.uint8]:
    """A square image in which each pixel takes the colour of the last point that covers it. Lengths are in pixels."""
    radius = diameter / 2 + ROUNDING_PIXELS
    border = int(radius)
    width = n_pixels + 2 * border
    columns = places[:, 0].astype(np.int64) + border
    rows = places[:, 1].astype(np.int64) + border
    centres = rows * width + columns

    numbers = np.arange(1, len(places) + 1, dtype=np.int32)  # 0 is the paper
    topmost = np.zeros(width**2, np.int32)
    for down in range(-border, border + 1):
        for across in range(-border, border + 1):
            if math.hypot(down, across) <= radius:
                np.maximum.at(topmost, centres + down * width + across, numbers)

    inside = slice(border, border + n_pixels)
    with_paper = np.vstack([_as_bytes(["white"]), rgba])
    return with_paper.take(topmost.reshape(width, width)[inside, inside], axis=0)
