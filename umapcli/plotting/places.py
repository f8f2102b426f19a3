"""Where classes lie in the plane: the densest part of each, and which of them touch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.grouping import evenly_spaced

# A core is a disc that holds this share of a class, and of a small one up to this many rows.
CORE_SHARE = 0.2
MIN_CORE_ROWS = 10
# So many of a class's rows are enough to find its core, and so many of all to tell who lives there.
CLASS_SAMPLE = 200
SAMPLE_ROWS = 30_000
# A class has a place of its own if it holds this share of the rows in its core. A batch in a mixed map has none.
MIN_OWN_SHARE = 0.4
# Or this many times its share of all rows, whichever is less. A class whose share is over half of MIN_OWN_SHARE
# must get halfway from that share to the whole core.
MIN_ENRICHMENT = 10
# Classes touch if they share a cell of a grid with this many to a side, or one of the next.
GRID_CELLS = 40


class Places(NamedTuple):
    """Of each class."""

    cores: NDArray[np.int64]  # the member at the centre of its smallest core
    radii: NDArray[np.float32]  # of that core
    is_local: NDArray[np.bool_]
    contacts: NDArray[np.float32]  # (classes, classes): the cells that two share


def places_of(points: NDArray[np.float32], codes: NDArray[np.int64], sizes: NDArray[np.int64]) -> Places:
    """Codes from `len(sizes)` on are of no class."""
    *members, _ = np.split(np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(sizes))
    samples = [rows[evenly_spaced(len(rows), CLASS_SAMPLE)] for rows in members]
    others = evenly_spaced(len(points), SAMPLE_ROWS)
    others = others[codes[others] < len(sizes)]
    across, up = np.ascontiguousarray(points[others, :2].T)
    other_codes = codes[others]
    places = Places(
        np.empty(len(sizes), np.int64),
        np.empty(len(sizes), np.float32),
        np.empty(len(sizes), bool),
        _contacts(points[:, :2], samples),
    )
    for code, rows in enumerate(samples):
        own = points[rows, :2]
        rank = max(int(CORE_SHARE * len(rows)), min(len(rows) // 2, MIN_CORE_ROWS))
        squared_radii = np.partition(np.square(own[:, None] - own).sum(axis=2), rank, axis=1)[:, rank]
        x, y = own[squared_radii.argmin()]
        near = other_codes[np.square(across - x) + np.square(up - y) <= squared_radii.min()]
        overall = sizes[code] / sizes.sum()
        needed = max(
            min(MIN_OWN_SHARE, MIN_ENRICHMENT * overall), (1 + overall) / 2 if overall > MIN_OWN_SHARE / 2 else 0
        )
        places.cores[code] = rows[squared_radii.argmin()]
        places.radii[code] = np.sqrt(squared_radii.min())
        places.is_local[code] = len(sizes) > 1 and np.count_nonzero(near == code) >= needed * len(near)
    return places


def _contacts(points: NDArray[np.float32], samples: list[NDArray[np.int64]]) -> NDArray[np.float32]:
    low = np.array([axis.min() for axis in points.T])
    cell = (max(np.ptp(axis) for axis in points.T) or 1) / GRID_CELLS
    is_present = np.zeros((len(samples), GRID_CELLS + 2, GRID_CELLS + 2), np.float32)
    for code, rows in enumerate(samples):
        columns, lines = ((points[rows] - low) / cell).astype(np.int64).T
        for right, up in ((0, 0), (0, 1), (1, 0), (1, 1)):
            is_present[code, columns + right, lines + up] = 1
    flat = is_present.reshape(len(samples), (GRID_CELLS + 2) ** 2)
    return flat @ flat.T  # whole numbers, so any CPU gives the same
