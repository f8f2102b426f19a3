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
    """The members of a numbered family share a unit, so in a table of mostly those, one that dominates is meant to."""
    in_family = in_numbered_family(names)
    if in_family.all():
        return None
    _, variances = column_moments(matrix, Conditioning.fit(matrix).apply)
    spreads = np.sqrt(variances)
    widest = int(spreads.argmax())
    if in_family[widest] and in_family.mean() > 1 / 2:
        return None
    # Constant columns add to no distance. Of two middle ones the lower counts, or neither of a pair could dominate.
    varying = np.sort(spreads[spreads > 0])
    if not len(varying):
        return None
    ratio = float(spreads[widest] / varying[(len(varying) - 1) // 2])
    return DominantColumn(names[widest], ratio) if ratio > MAX_SPREAD_RATIO else None


def in_numbered_family(names: list[str]) -> NDArray[np.bool_]:
    """For each name, whether it is one of a series such as PC_1, PC_2; or 0, 1, 2; or pixel_0_0, pixel_0_1."""
    alike = defaultdict(list)
    for place, name in enumerate(names):
        alike[tuple(NUMBER.split(name))].append(place)
    in_family = np.zeros(len(names), bool)
    for places in alike.values():
        if len(places) > MAX_IRREGULAR_FAMILY:
            in_family[places] = True
        elif len(places) > 1:
            numbers = np.array([[int(number) for number in NUMBER.findall(names[place])] for place in places])
            in_family[places] = any(_is_series(np.unique(column)) for column in numbers.T)
    return in_family


def _is_series(ascending: NDArray[np.int64]) -> bool:
    steps = np.diff(ascending)
    if not len(steps):
        return False
    is_evenly_stepped = len(steps) > 1 and (steps == steps[0]).all()
    return bool(is_evenly_stepped or len(ascending) >= MIN_FILLED_SHARE * (steps.sum() + 1))
