"""Colours that people with colour-vision deficiency can tell apart, and an order of drawing that hides no class."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.numerics.grouping import evenly_spaced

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
PLAIN = PALETTE[0]
GREY = "#BBBBBB"
# Past the first seven, colour alone is not enough, and classes are numbered on the picture.
MAX_UNNUMBERED = 7
MAX_COLOURED_CLASSES = 120
# A colour scale leaves out this share of the values at each end.
CLIPPED_SHARE = 0.005
# So many of a class's rows are enough to find its core.
CORE_SAMPLE = 200
# Heights are sorted as 16-bit integers, which numpy does in linear time.
N_HEIGHTS = 65_000


class ColouredClasses(NamedTuple):
    """Missing and rare values, if there are any, make one more class: the last, which is grey and has no core."""

    codes: NDArray[np.int64]
    names: list[str]
    colours: list[str]
    cores: NDArray  # (n_coloured, 2): a place inside each class's main part
    core_radii: NDArray  # (n_coloured,): a third of the class lies this close to it

    @property
    def n_coloured(self) -> int:
        return len(self.cores)

    @property
    def is_numbered(self) -> bool:
        return self.n_coloured > MAX_UNNUMBERED


def colour_classes(categories: Categories, points: NDArray, missing: str) -> ColouredClasses:
    sizes = np.bincount(categories.codes + 1, minlength=len(categories.names) + 1)[1:]
    n_present = int(np.count_nonzero(sizes))
    n_coloured = min(MAX_COLOURED_CLASSES, n_present)
    coloured = np.sort(np.argsort(-sizes, kind="stable")[:n_coloured])
    new_codes = np.full(len(sizes) + 1, n_coloured)  # the extra entry is for -1, a missing value
    new_codes[coloured] = np.arange(n_coloured)
    codes = new_codes[categories.codes]

    cores, radii = _find_cores(points, codes, sizes[coloured])
    names = [categories.names[code] for code in coloured]
    colours = _distinct_from_neighbours(cores)
    if (codes == n_coloured).any():
        n_rare = n_present - n_coloured
        names.append(f"({n_rare:,} rarer values)" if n_rare else missing)
        colours.append(GREY)
    return ColouredClasses(codes=codes, names=names, colours=colours, cores=cores, core_radii=radii)


def order_by_class(classes: ColouredClasses) -> NDArray[np.int64]:
    """Shuffled, but the rarer a class the nearer the top its rows tend to be."""
    sizes = np.bincount(classes.codes)
    max_depths = np.sqrt(sizes / sizes.max())
    heights = 1 - _random_shares(len(classes.codes)) * max_depths[classes.codes]
    return _bottom_to_top(heights, is_grey=classes.codes == classes.n_coloured)


def order_at_random(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return _bottom_to_top(_random_shares(len(values)), is_grey=np.isnan(values))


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


def _find_cores(points: NDArray, codes: NDArray[np.int64], sizes: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """For each class, the member that is closest to a third of the others, and how close that is."""
    *members, _grey = np.split(np.argsort(codes.astype(np.uint8), kind="stable"), np.cumsum(sizes))
    cores = np.empty((len(sizes), 2), np.float32)
    radii = np.empty(len(sizes), np.float32)
    for code, rows in enumerate(members):
        sample = points[rows[evenly_spaced(len(rows), CORE_SAMPLE)]]
        squares = np.square(sample[:, None] - sample).sum(axis=2)
        to_a_third = np.sqrt(np.sort(squares, axis=1)[:, len(sample) // 3])
        cores[code] = sample[to_a_third.argmin()]
        radii[code] = to_a_third.min()
    return cores, radii


def _distinct_from_neighbours(cores: NDArray) -> list[str]:
    """With more classes than colours, each takes the colour whose nearest use is furthest away."""
    if len(cores) <= len(PALETTE):
        return list(PALETTE[: len(cores)])
    to_nearest_use = np.full((len(cores), len(PALETTE)), np.inf)
    colours = []
    for code, core in enumerate(cores):
        choice = to_nearest_use[code].argmax()
        colours.append(PALETTE[choice])
        to_nearest_use[:, choice] = np.minimum(to_nearest_use[:, choice], np.square(cores - core).sum(axis=1))
    return colours
