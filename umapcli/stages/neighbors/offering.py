"""From a run of scores to shortlists. Most candidates are turned away many lanes at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.jit import F32, I32, I64, F32x2, I32x2, helper
from umapcli.numerics.jit.lanes import (
    as_int,
    bitmask,
    element,
    greatest,
    largest,
    least,
    load,
    lowest_bit,
    popcount,
    put,
    splat,
    store,
    where,
)
from umapcli.stages.metrics.families import Constants
from umapcli.stages.neighbors.comparisons import Comparison, Doubt
from umapcli.stages.neighbors.rescore import PAIR_SCORES
from umapcli.stages.neighbors.shortlist import (
    BOUND_LANES,
    HIDDEN,
    KEY_LANES,
    Shortlist,
    bits_at,
    claim,
    insert,
    offer,
    release,
)

# Of WIDTH lanes, about WIDTH * n / (n + this) hold one of a run's best n scores, with a few to spare.
LANE_CROWDING = 7


class Measure(NamedTuple):
    """What it takes to measure a pair exactly."""

    rows: F32x2  # of the members
    queries: F32x2
    constants: Constants
    doubt: Doubt


class Run(NamedTuple):
    """One query's scores against consecutive members of a cell."""

    query: int
    row: int  # the query's, in its matrix
    unit: float  # the query's
    scores: F32  # followed by HIDDEN, up to whole BOUND_LANES
    at: int  # where they start
    length: int
    members: I32
    slot: int  # of the first member
    units: F32  # of the members
    unit_at: int


@helper
def visits_cell(probes: I32x2, slot: int, cell: int) -> bool:
    width = probes.shape[1]
    matches = 0
    for at in range(slot * width, (slot + 1) * width, KEY_LANES):
        matches |= bitmask(load(probes, at, KEY_LANES) == cell)
    return matches != 0


@helper
def _within(run: Run, start: int, bound: int) -> int:
    """A bit for each of BOUND_LANES scores."""
    return bitmask(as_int(load(run.scores, run.at + start, BOUND_LANES)) <= bound)


@helper
def _guess_bound(run: Run, length: int, minima: I32) -> int:
    """A score that about `length` of the run reach, read off the least score in each lane."""
    lowest = splat(np.int32(HIDDEN), WIDTH)
    for start in range(0, run.length, WIDTH):
        lowest = least(lowest, as_int(load(run.scores, run.at + start, WIDTH)))
    store(minima, 0, lowest)
    zeros = splat(np.int32(0), WIDTH)
    ranks = zeros
    for lane in range(WIDTH):
        ranks += where(lowest > element(minima, lane), zeros + 1, zeros)
    is_low = ranks * (length + LANE_CROWDING) < WIDTH * length
    return largest(greatest(where(is_low, lowest, zeros), zeros))


def offering(comparison: Comparison) -> tuple[Callable[..., None], Callable[..., None]]:
    """The helpers that offer a run's members to its query, and its query to the members."""
    is_rough = comparison.is_rough
    error_unit = comparison.error_unit
    pair_score = PAIR_SCORES[comparison.family]

    @helper
    def settled_bits(run: Run, place: int, measure: Measure) -> int:
        """Never below the score in the run, or what is offered would depend on the bound that it had to pass."""
        score = element(run.scores, run.at + place)
        if is_rough:
            unit = error_unit(score, (0, run.unit), (0, element(run.units, run.unit_at + place)))
            if score < measure.doubt.trusted_from * unit:
                n_words = measure.rows.shape[1]
                theirs = element(run.members, run.slot + place) * n_words
                true = pair_score(measure.queries, run.row * n_words, measure.rows, theirs, n_words, measure.constants)
                return as_int(max(score, true))
            score += measure.doubt.lowered_by * unit
        return as_int(score)

    @helper
    def offer_members(best: Shortlist, run: Run, measure: Measure, masks: I64, minima: I32) -> None:
        """If many pass the bound, the best of them go first, after which few of the others do."""
        bound = element(best.bounds, run.query)
        n_masks = (run.length + BOUND_LANES - 1) // BOUND_LANES
        n_passing = 0
        for mask in range(n_masks):
            put(masks, mask, _within(run, mask * BOUND_LANES, bound))
            n_passing += popcount(element(masks, mask))
        if n_passing == 0:
            return
        is_crowded = n_passing > best.length
        limit = _guess_bound(run, best.length, minima) if is_crowded else bound
        claim(best, run.query)
        while True:
            for mask in range(n_masks):
                wanted = element(masks, mask)
                if is_crowded:
                    wanted &= _within(run, mask * BOUND_LANES, limit)
                    put(masks, mask, element(masks, mask) & ~wanted)
                while wanted:
                    place = mask * BOUND_LANES + lowest_bit(wanted)
                    insert(best, run.query, element(run.members, run.slot + place), settled_bits(run, place, measure))
                    wanted &= wanted - 1
            bound = bits_at(best, run.query, best.length - 1)
            if bound <= limit or not is_crowded:
                break
            limit = bound
        release(best, run.query)

    @helper
    def offer_query(best: Shortlist, run: Run, measure: Measure, probes: I32x2) -> None:
        """A member that visits the query's cell meets it there."""
        home = element(probes, run.query * probes.shape[1])
        for start in range(0, run.length, BOUND_LANES):
            bits = as_int(load(run.scores, run.at + start, BOUND_LANES))
            wanted = bitmask(bits <= load(best.bounds, run.slot + start, BOUND_LANES))
            while wanted:
                place = start + lowest_bit(wanted)
                if not visits_cell(probes, run.slot + place, home):
                    offer(best, run.slot + place, run.row, settled_bits(run, place, measure))
                wanted &= wanted - 1

    return offer_members, offer_query
