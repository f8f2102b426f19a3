"""After the scan: true scores in the place of rough ones, and then a look at each row's neighbours' neighbours.

A pass reads a frozen copy of all lists, and each row changes only its own, so the threads do not matter. Most
neighbours' neighbours have met the row in the scan already. Only the others are measured.
"""

from typing import NamedTuple

import numpy as np

from umapcli.numerics import parallel, storage
from umapcli.numerics.grouping import Groups
from umapcli.numerics.jit import I32, I64, F32x2, I32x2, helper, kernel
from umapcli.numerics.jit.lanes import as_int, bitmask, element, load, lowest_bit, prefetch, put, scratch, splat, store
from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import cells
from umapcli.stages.neighbors.finder import recall_of
from umapcli.stages.neighbors.join import Join
from umapcli.stages.neighbors.offering import visits_cell
from umapcli.stages.neighbors.rescore import pair_scores
from umapcli.stages.neighbors.shortlist import EMPTY, KEY_LANES, Shortlist, holds, offer, offer_scores, row_at

# So many of a row's nearest neighbours lead on, each to so many of its own.
MAX_LEADS = 32
# A pass that finds less than this share of the missed neighbours is the last.
MIN_GAIN = 0.2
ROWS_PER_TASK = 4096
PAIRS_PER_BATCH = 1 << 19
# Leads come in whole runs of KEY_LANES, so their square is a multiple of this.
LEAD_LANES = KEY_LANES**2
# The size of the table by which most repeated pairs are dropped: a power of two.
RECENT_PAIRS = 1024


class Snapshot(NamedTuple):
    leads: I32x2  # (slots, whole lanes): the slots of each one's nearest neighbours; its own where there are too few
    probes: I32x2
    cells: Groups


class Pairs(NamedTuple):
    """Room for the pairs that a batch of rows has yet to measure."""

    slots: I32
    candidates: I32
    n_found: I64  # (1,)


def settle(points: Points, join: Join, best: Shortlist) -> int:
    """Turn a scan's lists into final ones. Returns the number of passes that this took."""
    _measure(points, join, best)
    missed = _missed_share(join, best)
    n_passes = 0
    while missed > 1 - join.goal and n_passes < join.max_passes:
        _refine(points, join, best)
        n_passes += 1
        missed_before = missed
        missed = _missed_share(join, best)
        if missed > missed_before * (1 - MIN_GAIN):
            break
    return n_passes


def _missed_share(join: Join, best: Shortlist) -> float:
    found = best.scores(join.tuning.slots)[:, : join.tuning.scores.shape[1]]
    return 1 - recall_of(found, join.tuning.scores)


def _measure(points: Points, join: Join, best: Shortlist) -> None:
    """Give every candidate its true score."""
    members = join.cells.members

    def measure_batch(batch: slice) -> None:
        candidates = np.empty((batch.stop - batch.start, best.length), np.int32)
        _take_out(best, candidates, batch.start)
        scores = pair_scores(points, points.rows, members[batch], candidates)
        offer_scores(best, np.arange(batch.start, batch.stop, dtype=np.int32), candidates, scores)

    cells.in_batches(measure_batch, len(members), 4 * best.length)


def _refine(points: Points, join: Join, best: Shortlist) -> None:
    """One pass, for lists with true scores."""
    members = join.cells.members
    n_leads = min(best.length, MAX_LEADS)
    leads = storage.allocate((len(members), n_leads), np.int32)
    _copy_leads.over(len(members), best, join.cells.slots(points.rows.shape[0]), leads, grain=ROWS_PER_TASK)
    snapshot = Snapshot(leads, join.probes, join.cells.groups)

    def refine_batch(batch: slice) -> None:
        room = (batch.stop - batch.start) * n_leads**2
        pairs = Pairs(
            slots=np.empty(room, np.int32), candidates=np.empty(room, np.int32), n_found=np.zeros(1, np.int64)
        )
        _find_strangers(snapshot, pairs, batch.start, batch.stop)
        slots = pairs.slots[: pairs.n_found[0]]
        candidates = pairs.candidates[: len(slots), None]
        _offer_if_new(best, slots, candidates, pair_scores(points, points.rows, members.take(slots), candidates))

    parallel.each_block(refine_batch, len(members), PAIRS_PER_BATCH // n_leads**2)


@kernel
def _take_out(best: Shortlist, candidates: I32x2, first: int) -> None:
    for at in range(len(candidates)):
        for place in range(best.length):
            put(candidates, at * best.length + place, row_at(best, first + at, place))
            put(best.keys, (first + at) * best.keys.shape[1] + place, EMPTY)


@kernel
def _copy_leads(best: Shortlist, slots: I32, leads: I32x2, first: int, last: int) -> None:
    for slot in range(first, last):
        for place in range(leads.shape[1]):
            row = row_at(best, slot, place)
            put(leads, slot * leads.shape[1] + place, element(slots, row) if row >= 0 else slot)


@helper
def _unvisited_leads(snapshot: Snapshot, slot: int, reached: I32) -> int:
    """Fill `reached` with the leads of the slot's leads that lie in no cell that it visits. Returns their number."""
    leads = snapshot.leads
    n_leads = leads.shape[1]
    for lead in range(n_leads):
        prefetch(leads, element(leads, min(slot + 1, len(leads) - 1) * n_leads + lead) * n_leads)
        theirs = element(leads, slot * n_leads + lead) * n_leads
        for place in range(0, n_leads, KEY_LANES):
            store(reached, lead * n_leads + place, load(leads, theirs + place, KEY_LANES))

    count = 0
    for start in range(0, n_leads * n_leads, LEAD_LANES):
        others = load(reached, start, LEAD_LANES)
        # Negative in the lanes that lie before or after each of the cells so far.
        outside = splat(np.int32(-1), LEAD_LANES)
        for probe in range(snapshot.probes.shape[1]):
            cell = snapshot.probes[slot, probe]
            if cell < 0:
                break
            outside &= (others - snapshot.cells.starts[cell]) | (snapshot.cells.starts[cell + 1] - 1 - others)
        wanted = bitmask(outside < 0)
        while wanted:
            other = element(reached, start + lowest_bit(wanted))
            prefetch(snapshot.probes, other * snapshot.probes.shape[1])
            prefetch(snapshot.cells.members, other)
            put(reached, count, other)
            count += 1
            wanted &= wanted - 1
    return count


@kernel
def _find_strangers(snapshot: Snapshot, pairs: Pairs, first: int, last: int) -> None:
    """Pair each slot with those of its leads' leads that it has not met. A few may come twice."""
    n_leads = snapshot.leads.shape[1]
    reached = scratch(n_leads * n_leads, np.int32)
    recent = scratch(RECENT_PAIRS, np.int64)
    for at in range(RECENT_PAIRS):
        recent[at] = -1
    n_pairs = 0
    for slot in range(first, last):
        home = snapshot.probes[slot, 0]
        for at in range(_unvisited_leads(snapshot, slot, reached)):
            other = element(reached, at)
            pair = slot << 32 | other
            is_repeated = element(recent, other & (RECENT_PAIRS - 1)) == pair
            put(recent, other & (RECENT_PAIRS - 1), pair)
            put(pairs.slots, n_pairs, slot)
            put(pairs.candidates, n_pairs, element(snapshot.cells.members, other))
            n_pairs += not (is_repeated | visits_cell(snapshot.probes, other, home))
    pairs.n_found[0] = n_pairs


@kernel
def _offer_if_new(best: Shortlist, slots: I32, candidates: I32x2, scores: F32x2) -> None:
    for at in range(len(slots)):
        slot = element(slots, at)
        row = element(candidates, at)
        bits = as_int(element(scores, at))
        if bits <= element(best.bounds, slot) and not holds(best, slot, row, bits):
            offer(best, slot, row, bits)
