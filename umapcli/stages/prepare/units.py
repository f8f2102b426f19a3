"""Whether one column would decide the distances between rows by its unit alone."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.types import Matrix

MAX_SPREAD_RATIO = 10
NUMBER = re.compile(r"[0-9]{1,18}")
# More columns than this that differ only in a number are a family, whatever the numbers: probes, wavelengths, taxa.
MAX_IRREGULAR_FAMILY = 50
# A smaller family may lack a few of its members. CD3, CD4, CD8 and CD19 are none.
MIN_FILLED_SHARE = 0.75


class DominantColumn(NamedTuple):
    name: str
    ratio: float  # of its standard deviation to the median one


def find_dominant_column(matrix: Matrix, names: list[str]) -> DominantColumn | None:
    """The members of a numbered family share a unit, so in a table of mostly those, one that dominates is meant to.

    A whole family can still dominate the others: area1, area2, area3 beside radius1, radius2, radius3.
    """
    families = _numbered_families(names)
    _, variances = column_moments(matrix, Conditioning.fit(matrix).apply)
    spreads = np.sqrt(variances)
    if not (spreads > 0).any():
        return None
    widest = int(spreads.argmax())
    typical = _median_spread(spreads)
    own_family = next((family for family in families if widest in family), [widest])
    are_most_in_families = 2 * sum(map(len, families)) > len(names)
    if 2 * len(own_family) > len(names):
        return None
    judged = _median_spread(spreads[own_family]) if are_most_in_families else spreads[widest]
    if judged <= MAX_SPREAD_RATIO * typical:
        return None
    return DominantColumn(names[widest], ratio=float(spreads[widest] / typical))


def are_one_family(names: list[str]) -> bool:
    return [len(family) for family in _numbered_families(names)] == [len(names)]


def in_numbered_family(names: list[str]) -> NDArray[np.bool_]:
    """For each name, whether it has one."""
    in_family = np.zeros(len(names), bool)
    for family in _numbered_families(names):
        in_family[family] = True
    return in_family


def _numbered_families(names: list[str]) -> list[list[int]]:
    """The places of each series of names, such as PC_1, PC_2; or 0, 1, 2; or pixel_0_0, pixel_0_1."""
    alike = defaultdict(list)
    for place, name in enumerate(names):
        alike[tuple(NUMBER.split(name))].append(place)
    return [places for places in alike.values() if _is_family([names[place] for place in places])]


def _median_spread(spreads: NDArray[np.float64]) -> float:
    """Constant columns add to no distance. Of two middle ones the lower counts, or neither of a pair could dominate."""
    varying = np.sort(spreads[spreads > 0])
    return float(varying[(len(varying) - 1) // 2])


def _is_family(names: list[str]) -> bool:
    """For names that differ only in their numbers."""
    if len(names) > MAX_IRREGULAR_FAMILY:
        return True
    numbers = np.array([[int(number) for number in NUMBER.findall(name)] for name in names])
    return len(names) > 1 and any(_is_series(np.unique(column)) for column in numbers.T)


def _is_series(ascending: NDArray[np.int64]) -> bool:
    steps = np.diff(ascending)
    if not len(steps):
        return False
    is_evenly_stepped = len(steps) > 1 and (steps == steps[0]).all()
    return bool(is_evenly_stepped or len(ascending) >= MIN_FILLED_SHARE * (steps.sum() + 1))
