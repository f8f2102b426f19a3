"""Recognising training rows by their values.

A search cannot do this. Under some metrics many rows are as near to a row as it is to itself, or it is at no
distance at all, and an approximate search may miss it.
"""

import numpy as np
from numpy.typing import NDArray

from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import duplicates
from umapcli.types import Matrix

ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1
# Follows all keys, with a salt that no row has.
END_KEY = np.iinfo(np.uint64).max


class KnownRows:
    def __init__(self, points: Points) -> None:
        self._rows = points.rows
        # A key is a row's salt, which is a hash of its values, above its number. So equal rows sort together, in order.
        salts = duplicates.hash_rows(points).salts
        self._keys = np.append(_first_keys(salts) | np.arange(len(salts), dtype=np.uint64), np.uint64(END_KEY))
        self._keys.sort()

    def find(self, queries: Matrix, salts: NDArray[np.int32]) -> NDArray[np.int64]:
        """For each query the first equal training row, or -1."""
        found = np.full(len(salts), -1)
        pending = np.arange(len(salts))
        places = np.searchsorted(self._keys, _first_keys(salts))
        while True:
            shares_salt = self._keys[places[pending]] >> ROW_BITS == salts[pending]
            pending = pending[shares_salt]
            if len(pending) == 0:
                return found
            candidates = (self._keys[places[pending]] & ROW_MASK).astype(np.int64)
            is_equal = _are_equal(self._rows[candidates], queries[pending])
            found[pending[is_equal]] = candidates[is_equal]
            pending = pending[~is_equal]
            places[pending] += 1


def _first_keys(salts: NDArray[np.int32]) -> NDArray[np.uint64]:
    return salts.astype(np.uint64) << np.uint64(ROW_BITS)


def _are_equal(left: Matrix, right: Matrix) -> NDArray[np.bool_]:
    if not isinstance(left, np.ndarray):
        return (left != right).sum(axis=1) == 0
    has_same_bits = left.view(np.int32) == right.view(np.int32)  # packed bits may read as NaN
    return ((left == right) | has_same_bits).all(axis=1)
