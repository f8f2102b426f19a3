"""How far a picture reaches. A few strays must not shrink the rest to a corner."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import evenly_spaced
from umapcli.report import counted

# The bulk is all but this share of the rows at each end of an axis. With fewer rows than this, it is all of them.
OUTER_SHARE = 0.005
MIN_ROWS = 50
SAMPLE_ROWS = 100_000
# A row is a stray if it lies beyond the bulk by this share of its size. The edge is this share beyond all other rows.
MAX_REACH = 0.75
MARGIN = 0.1


class Framed(NamedTuple):
    points: NDArray[np.float32]
    n_outside: int  # these now lie on the edge

    @property
    def notice(self) -> str:
        return f"Far outside, and drawn at the edge: {counted(self.n_outside, 'row')}." if self.n_outside else ""


def framed(points: NDArray[np.float32]) -> Framed:
    if len(points) < MIN_ROWS:
        return Framed(points, 0)
    sample = np.sort(points[evenly_spaced(len(points), SAMPLE_ROWS)], axis=0)
    n_outer = max(int(OUTER_SHARE * len(sample)), 1)
    low = sample[n_outer]
    high = sample[-1 - n_outer]
    size = (high - low).max()
    reach = MAX_REACH * size
    is_stray = np.logical_or.reduce(
        [(axis < least - reach) | (axis > most + reach) for axis, least, most in zip(points.T, low, high, strict=True)]
    )
    if size == 0 or not is_stray.any():
        return Framed(points, 0)
    others = points[~is_stray]
    inside = np.clip(points, others.min(axis=0) - MARGIN * size, others.max(axis=0) + MARGIN * size)
    return Framed(inside, int(np.count_nonzero((inside != points).any(axis=1))))
