"""Exact search among sparse rows, which stay sparse.

A block of members is spread out over the columns, one member in each lane. A query then only has to correct, at its
own non-zero columns, the members' sums against a row of zeros.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.jit import F32, I32, helper, variants
from umapcli.numerics.jit.lanes import as_int, bitmask, element, greatest, load, lowest_bit, scratch, splat, store
from umapcli.stages.metrics import wide
from umapcli.stages.metrics.families import MAXIMUM, SPARSE_FAMILIES, Constants, Family, Points
from umapcli.stages.neighbors.rescore import rescore
from umapcli.stages.neighbors.scan import BLOCK
from umapcli.stages.neighbors.shortlist import Shortlist, offer
from umapcli.stages.neighbors.visits import Visits
from umapcli.types import SparseMatrix

# Members that are compared with a batch of queries at once, where that is done pair by pair.
PAIRWISE_RUN = 256


@dataclass(frozen=True, eq=False)
class SparseScanner:
    """Has no cells: every query sees every member."""

    points: Points
    members: NDArray[np.int32]
    used_columns: wide.UsedColumns | None = None  # if given, `points` is renumbered by them, and queries must be

    @classmethod
    def of(cls, points: Points, members: NDArray[np.int32]) -> SparseScanner:
        used = None if points.family is MAXIMUM else wide.used_columns(points.rows)
        if used is None:
            return cls(points, members)
        return cls(points._replace(rows=used.renumber(points.rows)), members, used)

    def scan(self, matrix: SparseMatrix, visits: Visits, shortlist: Shortlist) -> None:
        points = self.points
        if points.family is MAXIMUM:  # a maximum cannot be corrected afterwards
            for start in range(0, len(self.members), PAIRWISE_RUN):
                run = self.members[start : start + PAIRWISE_RUN]
                rescore(points, matrix, visits.rows, np.tile(run, (len(visits.rows), 1)), shortlist)
            return
        queries = matrix[visits.rows]
        if self.used_columns:
            queries = self.used_columns.renumber(queries)
        members = np.pad(self.members, (0, -len(self.members) % BLOCK), constant_values=-1)
        spread = np.zeros(points.rows.shape[1] * BLOCK, np.float32)
        _scan[points.family](Csr.of(points.rows), members, points.constants, Csr.of(queries), shortlist, spread)


@helper
def _spread(rows: Csr, members: I32, slot: int, spread: F32, factor: float) -> None:
    """Write a block's values, or with a factor of zero clear them. Adding zero turns -0.0 into 0.0."""
    for lane in range(BLOCK):
        row = members[slot + lane]
        if row >= 0:
            for at in range(rows.indptr[row], rows.indptr[row + 1]):
                spread[rows.indices[at] * BLOCK + lane] = rows.data[at] * factor + 0.0


@helper
def _gather_rank(rows: Csr, members: I32, slot: int, counts: F32, rank: int, out: F32) -> bool:
    """Write each member's stored value of that rank, or zero. Returns whether any member had one."""
    has_any = False
    for lane in range(BLOCK):
        has_any |= rank < counts[lane]
        start = rows.indptr[max(members[slot + lane], 0)]
        out[lane] = rows.data[start + rank] if rank < counts[lane] else 0
    return has_any


@helper
def _offer_block(best: Shortlist, query: int, scores: F32, members: I32, slot: int) -> None:
    is_close = as_int(load(scores, 0, BLOCK)) <= element(best.bounds, query)
    wanted = bitmask(is_close & (load(members, slot, BLOCK) >= 0))
    while wanted:
        lane = lowest_bit(wanted)
        offer(best, query, element(members, slot + lane), as_int(element(scores, lane)))
        wanted &= wanted - 1


@variants(family for family in SPARSE_FAMILIES if family is not MAXIMUM)
def _scan(family: Family) -> Callable[..., None]:
    step = family.step
    score = family.score

    def scan(rows: Csr, members: I32, constants: Constants, queries: Csr, best: Shortlist, spread: F32) -> None:
        zero = splat(0.0, BLOCK)
        values = scratch(BLOCK, np.float32)
        counts = scratch(BLOCK, np.float32)
        for slot in range(0, len(members), BLOCK):
            _spread(rows, members, slot, spread, 1.0)
            for lane in range(BLOCK):
                row = max(members[slot + lane], 0)
                counts[lane] = rows.indptr[row + 1] - rows.indptr[row]
            against_zeros = (zero, zero)
            rank = 0
            while _gather_rank(rows, members, slot, counts, rank, values):
                against_zeros = step(against_zeros, zero, load(values, 0, BLOCK), constants)
                rank += 1
            for query in range(len(queries.indptr) - 1):
                right = (zero, zero)
                wrong = (zero, zero)
                for at in range(queries.indptr[query], queries.indptr[query + 1]):
                    theirs = load(spread, element(queries.indices, at) * BLOCK, BLOCK)
                    right = step(right, splat(element(queries.data, at), BLOCK), theirs, constants)
                    wrong = step(wrong, zero, theirs, constants)
                sums = (right[0] + (against_zeros[0] - wrong[0]), right[1] + (against_zeros[1] - wrong[1]))
                our_facts = (np.float32(queries.indptr[query + 1] - queries.indptr[query]), np.float32(0))
                their_facts = (load(counts, 0, BLOCK), zero)
                store(values, 0, greatest(score(sums, our_facts, their_facts, constants), 0))
                _offer_block(best, query, values, members, slot)
            _spread(rows, members, slot, spread, 0.0)

    return scan
