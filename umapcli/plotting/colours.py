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
# Past the first seven, colour alone is not enough, and classes are numbered on the picture.
MAX_UNNUMBERED = 7
MAX_CLASSES = 120
PLAIN, MISSING = "#0072B2", "#BBBBBB"
CLIPPED_SHARE = 0.005
HOME_SAMPLE = 200


class Classes(NamedTuple):
    codes: NDArray[np.int64]  # the last class may be the grey one of missing and rare values
    names: list[str]
    colours: list[str]
    homes: NDArray  # (classes that have a colour, 2): a place inside each
    radii: NDArray  # within which a third of each lies from there

    @property
    def is_numbered(self) -> bool:
        return len(self.homes) > MAX_UNNUMBERED


def classes_of(categories: Categories, points: NDArray) -> Classes:
    sizes = np.bincount(categories.codes + 1, minlength=len(categories.names) + 1)[1:]
    shown = np.sort(np.argsort(-sizes, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(sizes))])
    renumbered = np.full(len(sizes) + 1, len(shown))
    renumbered[shown] = np.arange(len(shown))
    codes, names = renumbered[categories.codes], [categories.names[at] for at in shown]
    groups = np.split(
        np.argsort(codes.astype(np.uint8), kind="stable"), np.cumsum(np.bincount(codes, minlength=len(shown)))
    )
    cores = np.array(
        [_core(points[group[evenly_spaced(len(group), HOME_SAMPLE)]]) for group in groups[: len(shown)]]
    ).reshape(-1, 3)
    homes = cores[:, :2]
    colours, n_rare = _distinct_from_neighbours(homes), np.count_nonzero(sizes) - len(shown)
    if (codes == len(shown)).any():
        names, colours = [*names, f"({n_rare:,} rarer values)" if n_rare else "(missing)"], [*colours, MISSING]
    return Classes(codes, names, colours, homes, cores[:, 2])


def drawing_order(count: int, classes: Classes | None, is_missing: NDArray | None = None) -> NDArray[np.int64]:
    """Shuffled, but the rarer a class the nearer the top its rows tend to be. Grey rows go underneath."""
    heights = np.random.default_rng(0).random(count, np.float32)
    if classes is not None:
        sizes = np.bincount(classes.codes)
        heights, is_missing = (
            1 - heights * np.sqrt(sizes / sizes.max())[classes.codes],
            classes.codes == len(classes.homes),
        )
    levels = (1 + heights * 65_000).astype(np.uint16)
    return np.argsort(levels if is_missing is None else levels * ~is_missing, kind="stable")


def value_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Without the far tails, unless they are all there is to see."""
    known = values[~np.isnan(values)]
    if len(known) == 0:
        return 0.0, 1.0
    low, high = np.quantile(known, [CLIPPED_SHARE, 1 - CLIPPED_SHARE])
    low, high = (low, high) if high > low else (known.min(), known.max())
    return float(low), float(high if high > low else low + 1)


def _core(points: NDArray) -> list[float]:
    """The member closest to a third of the others, which is inside the class's main part; and how close that is."""
    radii = np.sqrt(np.sort(np.square(points[:, None] - points).sum(axis=2), axis=1)[:, len(points) // 3])
    return [*points[radii.argmin()], radii.min()]


def _distinct_from_neighbours(homes: NDArray) -> list[str]:
    """With more classes than colours, each takes the colour whose nearest use is furthest away."""
    if len(homes) <= len(PALETTE):
        return list(PALETTE[: len(homes)])
    nearest_use, colours = np.full((len(homes), len(PALETTE)), np.inf), []
    for at, home in enumerate(homes):
        colours.append(PALETTE[choice := nearest_use[at].argmax()])
        nearest_use[:, choice] = np.minimum(nearest_use[:, choice], np.square(homes - home).sum(axis=1))
    return colours
