"""Compensation: taking out of each detector the light that other dyes spill into it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.io.fcs.channels import is_marked_compensated
from umapcli.io.fcs.events import DataSet
from umapcli.numerics import linalg

# The standard's keyword, and the ones that instruments used before it.
KEYWORDS = ("spillover", "spill", "comp")
MIN_PIVOT = 1e-9
# Evidence of earlier compensation comes from the brightest events of each dye, where it spills at least this share.
BRIGHTEST_SHARE = 0.02
MIN_BRIGHT_EVENTS = 10
MIN_TELLING_SPILL = 0.05
# The spill must stand this many times clear of the noise in the detector that it reaches.
MIN_CLEARANCE = 4


class Spillover(NamedTuple):
    places: list[int]  # of the channels
    matrix: NDArray[np.float64]  # row i is how dye i shows in each detector
    inverse: NDArray[np.float64]

    def compensated(self, observed: NDArray[np.float64]) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):  # infinities are reported with their row
            return linalg.multiply(observed.astype(np.float32), self.inverse)


def read(data_set: DataSet) -> Spillover | None:
    """None if there is nothing to undo: no matrix, the identity, or channels that are marked as compensated."""
    text = next((data_set.keywords[name] for name in KEYWORDS if data_set.keywords.get(name)), "0")
    count, *fields = [field.strip() for field in text.split(",")]
    if not count.isdecimal() or any(map(is_marked_compensated, data_set.channels)):
        return None
    n_channels = int(count)
    if n_channels == 0 or len(fields) in (n_channels, n_channels**2):  # only names, or only numbers
        return None
    try:
        matrix = np.array([float(field) for field in fields[n_channels:] if field]).reshape(n_channels, n_channels)
    except ValueError as error:
        raise _unusable(f"is not {n_channels} names and {n_channels} x {n_channels} numbers") from error
    if np.array_equal(matrix, np.eye(n_channels)):
        return None
    return Spillover([_place_of(name, data_set) for name in fields[:n_channels]], matrix, _invert(matrix))


def is_already_undone(spillover: Spillover, observed: NDArray[np.float64]) -> bool:
    """Whether events were compensated before they were saved, with the matrix left in the file.

    Compensating again would drive a dye's brightest events as far below zero in other detectors as they had been above.
    """
    observed = observed[np.isfinite(observed).all(axis=1)]
    n_bright = int(BRIGHTEST_SHARE * len(observed))
    if n_bright < MIN_BRIGHT_EVENTS:
        return False
    compensated = spillover.compensated(observed)
    lowest, lower_quartile = np.quantile(observed, [0.02, 0.25], axis=0, method="lower")
    noise = np.maximum(lower_quartile - lowest, -lowest)
    votes = []
    for dye, shares in enumerate(spillover.matrix):
        bright = compensated[np.argsort(compensated[:, dye], kind="stable")[-n_bright:]]
        spill = shares * bright[0, dye]
        is_telling = (shares >= MIN_TELLING_SPILL) & (spill > MIN_CLEARANCE * noise) & (np.arange(len(shares)) != dye)
        is_overdone = np.quantile(bright, 0.25, axis=0, method="lower") < -spill / 2
        votes += is_overdone[is_telling].tolist()
    return 2 * sum(votes) > len(votes)


def _place_of(name: str, data_set: DataSet) -> int:
    """The standard names detectors. Some instruments give labels, or numbers from 1."""
    detectors = [channel.detector for channel in data_set.channels]
    labels = [channel.label for channel in data_set.channels]
    numbers = [str(number) for number in range(1, len(detectors) + 1)]
    for names in (detectors, labels, numbers):
        if name and name in names:
            return names.index(name)
    raise _unusable(f"names the channel {name!r}, which the file lacks")


def _invert(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Gauss-Jordan elimination with partial pivoting. LAPACK's last bits would differ between CPUs."""
    if not np.isfinite(matrix).all():
        raise _unusable("has values that are not finite")
    size = len(matrix)
    work = np.hstack([matrix, np.eye(size)])
    for column in range(size):
        pivot = column + int(np.abs(work[column:, column]).argmax())
        if not abs(work[pivot, column]) > MIN_PIVOT:
            raise _unusable("is singular")
        work[[column, pivot]] = work[[pivot, column]]
        pivot_row = work[column] / work[column, column]
        work -= work[:, column, None] * pivot_row
        work[column] = pivot_row
    return work[:, size:]


def _unusable(fact: str) -> DataError:
    return DataError(f"the spillover matrix {fact}")
