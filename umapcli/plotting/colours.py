"""Colours that people with colour-vision deficiency can tell apart, and an order of drawing that hides no class."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.errors import UsageError
from umapcli.options.declaring import split_names
from umapcli.plotting.colouring import MAX_CLASSES
from umapcli.plotting.places import Places, places_of

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

# Okabe and Ito's colours without black, then four of Paul Tol's muted ones.
PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#332288",
    "#882255",
    "#999933",
    "#44AA99",
)
GREY = "#BBBBBB"
SCALE = "viridis"
# A colour map of more colours than this is a gradient. Classes get this many from it, and a page's scale this many.
MAX_LISTED_COLOURS = 32
COLOURS_FROM_GRADIENT = 12
RAMP_COLOURS = 64
# A colour scale leaves out this share of the values at each end.
CLIPPED_SHARE = 0.005
# Heights are sorted as 16-bit integers, which numpy does in linear time.
N_HEIGHTS = 65_000


class ColouredClasses(NamedTuple):
    """Missing values and those past the limit, if there are any, make one more class: the last, which is grey."""

    codes: NDArray[np.int64]
    names: list[str]
    colours: list[str]
    sizes: NDArray[np.int64]  # of those with a colour
    places: Places  # of the same
    n_present: int

    @property
    def n_coloured(self) -> int:
        return len(self.sizes)

    @property
    def local_codes(self) -> NDArray[np.int64]:
        """Those that can be named on the map, the largest first."""
        ranking = np.argsort(-self.sizes, kind="stable")
        return ranking[self.places.is_local[ranking]]

    def among(self, is_shown: NDArray[np.bool_], points: NDArray) -> ColouredClasses:
        """With the places that they have among some of the rows."""
        codes = np.where(is_shown & (self.codes < self.n_coloured), self.codes, -1)
        return colour_classes(Categories(codes, self.names), points, missing="", palette=None)


def colour_classes(categories: Categories, points: NDArray, missing: str, palette: str | None) -> ColouredClasses:
    sizes = np.bincount(categories.codes + 1, minlength=len(categories.names) + 1)[1:]
    n_present = int(np.count_nonzero(sizes))
    n_coloured = min(MAX_CLASSES, n_present)
    coloured = np.sort(np.argsort(-sizes, kind="stable")[:n_coloured])
    new_codes = np.full(len(sizes) + 1, n_coloured)  # the extra entry is for -1, a missing value
    new_codes[coloured] = np.arange(n_coloured)
    codes = new_codes[categories.codes]

    places = places_of(points, codes, sizes[coloured])
    names = [categories.names[code] for code in coloured]
    colours = _distinct_from_neighbours(points[places.cores], places, _listed_colours(palette))
    if (codes == n_coloured).any():
        n_others = n_present - n_coloured
        names.append(f"({n_others:,} other values)" if n_others else missing)
        colours.append(GREY)
    return ColouredClasses(codes, names, colours, sizes[coloured], places, n_present)


def plain_colour(palette: str | None) -> str:
    return _listed_colours(palette)[0]


def colour_map(palette: str | None) -> Colormap:
    """A list of colours makes a gradient through them."""
    import matplotlib
    from matplotlib.colors import LinearSegmentedColormap

    if palette is None or palette in matplotlib.colormaps:
        return matplotlib.colormaps[palette or SCALE]
    chosen = _listed_colours(palette)
    return LinearSegmentedColormap.from_list("chosen", chosen if len(chosen) > 1 else ["0.88", *chosen])


def ramp_of(palette: str | None, count: int = RAMP_COLOURS) -> list[str]:
    from matplotlib.colors import to_hex

    return [to_hex(colour) for colour in colour_map(palette)(np.linspace(0, 1, count))]


def _listed_colours(palette: str | None) -> list[str]:
    if palette is None:
        return list(PALETTE)
    import matplotlib
    from matplotlib.colors import is_color_like, to_hex

    if palette in matplotlib.colormaps:
        count = matplotlib.colormaps[palette].N
        return ramp_of(palette, count if count <= MAX_LISTED_COLOURS else COLOURS_FROM_GRADIENT)
    names = split_names(palette)
    if not names or not all(map(is_color_like, names)):
        raise UsageError(
            f"--palette takes a colour map such as tab20 or magma, or colours such as red,#0072B2; not {palette!r}."
        )
    return [to_hex(name) for name in names]


def order_by_class(classes: ColouredClasses) -> NDArray[np.int64]:
    """Shuffled, but the rarer a class the nearer the top its rows tend to be."""
    sizes = np.bincount(classes.codes)
    max_depths = np.sqrt(sizes / sizes.max())
    heights = 1 - _random_shares(len(classes.codes)) * max_depths[classes.codes]
    return _bottom_to_top(heights, is_grey=classes.codes == classes.n_coloured)


def order_on_scale(values: NDArray[np.float64], has_high_on_top: bool) -> NDArray[np.int64]:
    low, high = value_range(values)
    heights = (
        np.nan_to_num((values - low) / (high - low)).clip(0, 1) if has_high_on_top else _random_shares(len(values))
    )
    return _bottom_to_top(heights, is_grey=np.isnan(values))


def value_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Without the far tails, unless they are all there is to see."""
    known = values[~np.isnan(values)]
    if len(known) == 0:
        return 0.0, 1.0
    low, high = np.quantile(known, [CLIPPED_SHARE, 1 - CLIPPED_SHARE])
    if low == high:
        low = known.min()
        high = known.max()
    return float(low), float(high if high > low else low + 1)


def _random_shares(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random(count, np.float32)


def _bottom_to_top(heights: NDArray, is_grey: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Heights run from 0 to 1. Grey rows go underneath."""
    levels = (1 + heights * N_HEIGHTS).astype(np.uint16)
    return np.argsort(levels * ~is_grey, kind="stable")


def _distinct_from_neighbours(cores: NDArray, places: Places, palette: list[str]) -> list[str]:
    """With more classes than colours, each takes the colour that it touches least, and then whose use is furthest."""
    if len(cores) <= len(palette):
        return palette[: len(cores)]
    contacts = np.zeros((len(cores), len(palette)))
    to_nearest_use = np.full(contacts.shape, np.inf)
    colours = [""] * len(cores)
    for code in np.argsort(-np.count_nonzero(places.contacts, axis=1), kind="stable"):
        choice = np.lexsort([-to_nearest_use[code], contacts[code]])[0]
        colours[code] = palette[choice]
        contacts[:, choice] += places.contacts[code]
        to_nearest_use[:, choice] = np.minimum(to_nearest_use[:, choice], np.square(cores - cores[code]).sum(axis=1))
    return colours
