"""Whether groups of rows are distinct in the data: a layout's islands, the user's classes, or our clusters.

Each is judged against the group that it shares most edges with, by the valley between their rows near the border.
"""

from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.numerics.grouping import row_numbers
from umapcli.quality.borders import GroupGraph
from umapcli.quality.geometry import Geometry
from umapcli.quality.valleys import Valley, valley_between

DISTINCT = "distinct"
CONTINUOUS = "continuous"
TOO_SMALL = "too small to tell"

# What the rows without a class are called. They may be all that a class borders on.
NO_LABEL = "(no label)"

N_NEIGHBORS = 15
# Fewer rows than this have many neighbours outside, however far apart the group lies.
MIN_ROWS = 25
# A distinct group holds this share of its rows' neighbours.
MIN_CONTAINMENT = 0.6
# Its valley is not by chance, and at most as high as that between two Gaussians 4.5 standard deviations apart.
# Bends, uneven sampling and cuts that were chosen at the thinnest place all make shallower ones.
MAX_HEIGHT = 0.2
MIN_SIGNIFICANCE = 3.3
# So many pairs of mutual neighbours are a bridge, such as the quick stretch of a lineage. It takes a deeper valley.
BRIDGE_PAIRS = 2 * N_NEIGHBORS
MAX_BRIDGED_HEIGHT = 0.1
# With a side of fewer rows than this, a valley up to this height may be a deeper one that chance has filled.
MIN_TELLING_ROWS = 100
MAX_DOUBTFUL_HEIGHT = 0.5
# Both sides are thinned alike until the smaller has at most so many rows. Of the larger, the nearest are then taken.
MAX_SMALLER_SIDE = 1000
MAX_LARGER_SIDE = 5000
# A side must still have a covariance without one of its folds.
MIN_SIDE = 4
DECIMALS = 3


class Verdict(NamedTuple):
    verdict: str
    nearest: int | None  # the group that it shares most edges with; None if it shares none
    containment: float
    valley: float  # its height


class GroupScores(NamedTuple):
    """The fields are the keys that `evaluate --json` prints."""

    label: str
    rows: int
    verdict: str
    nearest: str | None
    containment: float
    valley: float


class Judge:
    """It searches for the neighbours of all rows once, when it is first asked."""

    def __init__(self, data: Geometry) -> None:
        self._data = data

    def verdicts(self, codes: NDArray[np.integer], n_groups: int) -> list[Verdict]:
        """Equal rows count once, or their neighbours would be only each other."""
        rows, distinct = self._distinct
        graph = GroupGraph(self._neighbors, codes[rows].astype(np.int32), n_groups)
        partners = [graph.partner_of(group, MIN_ROWS) for group in range(n_groups)]
        valley_of = cache(partial(_valley, distinct, graph))
        verdicts = []
        for group, partner in enumerate(partners):
            valley = None if partner is None else valley_of(*sorted((group, partner)))
            containment = round(float(graph.containments[group]), DECIMALS)
            height = round(valley.height, DECIMALS) if valley else 0.0
            verdicts.append(Verdict(_verdict(graph, group, partner, valley), partner, containment, height))
        return verdicts

    def scores(self, classes: Categories) -> list[GroupScores]:
        names = [*classes.names, NO_LABEL]
        codes = np.where(classes.codes < 0, len(classes.names), classes.codes)
        sizes = np.bincount(codes, minlength=len(names)).tolist()
        scores = []
        for name, size, found in zip(classes.names, sizes, self.verdicts(codes, len(names)), strict=False):
            nearest = None if found.nearest is None else names[found.nearest]
            scores.append(GroupScores(name, size, found.verdict, nearest, found.containment, found.valley))
        return scores

    @cached_property
    def _distinct(self) -> tuple[NDArray[np.int32], Geometry]:
        return self._data.without_copies()

    @cached_property
    def _neighbors(self) -> NDArray[np.int32]:
        """A row fills a short list with itself."""
        _, distinct = self._distinct
        themselves = row_numbers(distinct.count)[:, None]
        if distinct.count == 1:
            return themselves
        found = distinct.nearest_of_all(min(N_NEIGHBORS, distinct.count - 1)).indices
        return np.where(found >= 0, found, themselves)


def _verdict(graph: GroupGraph, group: int, partner: int | None, valley: Valley | None) -> str:
    if graph.sizes[group] < MIN_ROWS:
        return TOO_SMALL
    if partner is None:
        return DISTINCT
    if graph.containments[group] < MIN_CONTAINMENT:
        return CONTINUOUS
    max_height = MAX_BRIDGED_HEIGHT if graph.n_mutual(group, partner) >= BRIDGE_PAIRS else MAX_HEIGHT
    if valley is None or (valley.height <= max_height and valley.significance >= MIN_SIGNIFICANCE):
        return DISTINCT
    is_small = graph.sizes[[group, partner]].min() < MIN_TELLING_ROWS
    return TOO_SMALL if is_small and valley.height <= MAX_DOUBTFUL_HEIGHT else CONTINUOUS


def _valley(data: Geometry, graph: GroupGraph, first: int, second: int) -> Valley | None:
    """None if nothing but strays joins them.

    A bend looks like a valley from afar, and a waist does from close by. So the shallower of two views counts.
    """
    pair = [first, second]
    border = graph.border_between(*pair)
    if len(border) == 0 and graph.containments[pair].min() >= MIN_CONTAINMENT:
        return None
    views = [[graph.members(side) for side in pair]]
    if len(border):
        views.append([graph.rows_near(border, side) for side in pair])
    return max((_valley_of(data, sides) for sides in views), key=lambda valley: valley.height)


def _valley_of(data: Geometry, sides: list[NDArray[np.int32]]) -> Valley:
    step = 1 + min(map(len, sides)) // (MAX_SMALLER_SIDE + 1)
    ours, theirs = (side[::step][:MAX_LARGER_SIDE] for side in sides)
    if min(len(ours), len(theirs)) < MIN_SIDE:
        return Valley(floor=0, peak=0)
    return valley_between(data.vectors(np.concatenate([ours, theirs])), np.arange(len(ours) + len(theirs)) < len(ours))
