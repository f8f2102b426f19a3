"""Exact search among sparse rows, which stay sparse.

A block of members is spread out over the columns, one member in each lane. A query then only has to correct, at its
own non-zero columns, the members' sums against a row of zeros.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.jit import F32, I32, helper, variants
from umapcli.numerics.jit.lanes import element, greatest, load, scratch, splat, store
from umapcli.stages.metrics.families import MAXIMUM, SPARSE_FAMILIES, Constants, Family, Points
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.scan import BLOCK, Visits, offer_lanes
from umapcli.stages.neighbors.shortlist import Shortlist

PAIRWISE_RUN = 256


@dataclass(frozen=True, eq=False)
class SparseScanner:
    """Has no cells: every query sees every member."""

    points: Points
    members: NDArray[np.int32]

    def scan(self, queries: Any, visits: Visits, shortlist: Shortlist) -> None:
        points = self.points
        if points.family is MAXIMUM:  # a maximum cannot be corrected afterwards
            for start in range(0, len(self.members), PAIRWISE_RUN):
                run = self.members[start : start + PAIRWISE_RUN]
                rescore(points, queries, np.tile(run, (queries.shape[0], 1)), shortlist)
            return
        members = np.pad(self.members, (0, -len(self.members) % BLOCK), constant_values=-1)
        spread = np.zeros(points.rows.shape[1] * BLOCK, np.float32)
        _scan[points.family](Csr.of(points.rows), members, points.constants, Csr.of(queries), shortlist, spread)


@helper
def _spread(rows: Csr, members: I32, slot: int, spread: F32, factor: float) -> None:
    for lane in range(BLOCK):
        row = members[slot + lane]
        if row >= 0:
            for at in range(rows.indptr[row], rows.indptr[row + 1]):
                spread[rows.indices[at] * BLOCK + lane] = rows.data[at] * factor + 0.0


@variants(family for family in SPARSE_FAMILIES if family is not MAXIMUM)
def _scan(family: Family) -> Callable[..., None]:
    step, score = family.step, family.score

    def scan(rows: Csr, members: I32, constants: Constants, queries: Csr, best: Shortlist, spread: F32) -> None:
        zero = splat(0.0, BLOCK)
        values, counts = scratch(BLOCK, np.float32), scratch(BLOCK, np.float32)
        for slot in range(0, len(members), BLOCK):
            _spread(rows, members, slot, spread, 1.0)
            for lane in range(BLOCK):
                row = max(members[slot + lane], 0)
                counts[lane] = rows.indptr[row + 1] - rows.indptr[row]
            alone, rank, remaining = (zero, zero), 0, True
            while remaining:  # the members' sums against zeros, taking every member's next value together
                remaining = False
                for lane in range(BLOCK):
                    remaining |= rank < counts[lane]
                    start = rows.indptr[max(members[slot + lane], 0)]
                    values[lane] = rows.data[start + rank] if rank < counts[lane] else 0
                alone, rank = step(alone, zero, load(values, 0, BLOCK), constants), rank + 1
            for query in range(len(queries.indptr) - 1):
                right = wrong = (zero, zero)
                for at in range(queries.indptr[query], queries.indptr[query + 1]):
                    theirs = load(spread, element(queries.indices, at) * BLOCK, BLOCK)
                    right = step(right, splat(element(queries.data, at), BLOCK), theirs, constants)
                    wrong = step(wrong, zero, theirs, constants)
                sums = right[0] + (alone[0] - wrong[0]), right[1] + (alone[1] - wrong[1])
                ours = np.float32(queries.indptr[query + 1] - queries.indptr[query]), np.float32(0)
                store(values, 0, greatest(score(sums, ours, (load(counts, 0, BLOCK), zero), constants), 0))
                offer_lanes(best, query, values, 0, members, slot)
            _spread(rows, members, slot, spread, 0.0)

    return scan
