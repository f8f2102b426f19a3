"""The inner loop of every dense search: compare queries with all members of some cells.

Members are stored transposed in blocks, so one instruction advances a query's sums against many members, each in
its own lane and in column order. The block width can therefore suit the CPU without changing any result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.grouping import Groups, offsets
from umapcli.numerics.jit import F32, I64, F32x2, helper, variants
from umapcli.numerics.jit.cache import cpu
from umapcli.numerics.jit.lanes import (
    Lanes,
    as_float,
    element,
    greatest,
    load,
    prefetch,
    put,
    scratch,
    splat,
    store,
)
from umapcli.stages.metrics.families import Points, Sums
from umapcli.stages.neighbors.comparisons import CODES, COMPARISONS, Comparison, Packing, comparison_for
from umapcli.stages.neighbors.offering import Measure, Run, offering
from umapcli.stages.neighbors.rescore import PREFETCHED_WORDS, prefetch_columns
from umapcli.stages.neighbors.shortlist import BOUND_LANES, HIDDEN, Shortlist
from umapcli.stages.neighbors.visits import Visits

# Two registers of members against four queries keep the arithmetic units busy without spilling.
BLOCK = 32 if cpu().has("avx512bw") else 16
QUERIES = 4
N_FACTS = 2
# A query is scored against this many members before any is offered to it.
RUN_LENGTH = 1024
RUN_STRIDE = RUN_LENGTH + BOUND_LANES
CELLS_PER_TASK = 8
# Rows are packed out of storage order, so ask for each this many rows early.
LOOKAHEAD = 4


class Blocks(NamedTuple):
    """The members of some cells, BLOCK at a time."""

    cells: Groups
    origins: F32x2  # (cells, columns): what codes are measured from
    first: I64  # (cells + 1,): each cell's first block
    words: F32  # (blocks, words, BLOCK)
    facts: F32x2  # (N_FACTS, blocks * BLOCK)
    packing: Packing


@dataclass(frozen=True, eq=False)
class DenseScanner:
    points: Points
    comparison: Comparison
    blocks: Blocks
    is_exact: bool  # whether no rough score is trusted

    @classmethod
    def pack(cls, points: Points, cells: Groups, origins: NDArray[np.float32], is_exact: bool) -> DenseScanner:
        comparison = comparison_for(points)
        packing = comparison.packing(points.rows.shape[1])
        first = offsets((cells.sizes + BLOCK - 1) // BLOCK)
        n_lanes = first[-1] * BLOCK
        words = storage.allocate((n_lanes * packing.n_words,), np.float32)
        blocks = Blocks(cells, origins, first, words, storage.allocate((N_FACTS, n_lanes), np.float32), packing)

        def pack_span(start: int, stop: int) -> None:
            _pack[comparison.encode](points.rows, blocks, np.empty(packing.n_words + WIDTH, np.float32), start, stop)

        parallel.each_span(pack_span, len(origins), grain=CELLS_PER_TASK)
        return cls(points, comparison, blocks, is_exact)

    def scan(self, matrix: NDArray[np.float32], visits: Visits, shortlist: Shortlist) -> None:
        doubt = self.comparison.doubt(matrix.shape[1], self.is_exact)
        measure = Measure(self.points.rows, matrix, self.points.constants, doubt)
        encoded = np.zeros((QUERIES, self.blocks.packing.n_words + WIDTH), np.float32)
        _scan[self.comparison](self.blocks, measure, visits, shortlist, encoded)


@variants(dict.fromkeys(comparison.encode for comparison in COMPARISONS))
def _pack(encode: Callable[..., Sums]) -> Callable[..., None]:
    def pack(rows: F32x2, blocks: Blocks, encoded: F32, first: int, last: int) -> None:
        cells = blocks.cells
        n_words, chunk_words = blocks.packing
        for cell in range(first, last):
            for slot in range(cells.starts[cell], cells.starts[cell + 1]):
                prefetch_columns(
                    rows, cells.members[min(slot + LOOKAHEAD, len(cells.members) - 1)], 0, PREFETCHED_WORDS
                )
                facts = encode(rows, cells.members[slot], blocks.origins, cell, chunk_words, encoded, 0)
                lane = blocks.first[cell] * BLOCK + slot - cells.starts[cell]
                blocks.facts[0, lane] = facts[0]
                blocks.facts[1, lane] = facts[1]
                start = lane // BLOCK * n_words * BLOCK + lane % BLOCK
                for word in range(n_words):
                    put(blocks.words, start + word * BLOCK, element(encoded, word))

    return pack


def _block_scorer(comparison: Comparison) -> Callable[..., None]:
    step = comparison.step
    close_chunk = comparison.close_chunk
    family_score = comparison.family.score
    lowered_score = comparison.lowered_score
    is_rough = comparison.is_rough
    n_closing_words = int(comparison is CODES)

    @helper
    def word_of(encoded: F32x2, query: int, word: int) -> Lanes:
        return splat(element(encoded, query * encoded.shape[1] + word), BLOCK)

    @helper
    def finished(sums: Sums, facts: F32, query: int, theirs: Sums, measure: Measure) -> Lanes:
        ours = (element(facts, N_FACTS * query), element(facts, N_FACTS * query + 1))
        if is_rough:
            return greatest(lowered_score(sums, ours, theirs, measure.doubt.lowered_by), 0)
        return greatest(family_score(sums, ours, theirs, measure.constants), 0)

    @helper
    def score_block(
        blocks: Blocks, block: int, measure: Measure, encoded: F32x2, facts: F32, out: F32, at: int
    ) -> None:
        """The four queries are written out, so that each one's sums stay in registers."""
        n_words, chunk_words = blocks.packing
        constants = measure.constants
        sums0 = sums1 = sums2 = sums3 = (splat(0.0, BLOCK), splat(0.0, BLOCK))
        for start in range(0, n_words, max(chunk_words, 1)):
            stop = min(start + chunk_words, n_words) - n_closing_words
            for word in range(start, stop):
                members = load(blocks.words, (block * n_words + word) * BLOCK, BLOCK)
                sums0 = step(sums0, word_of(encoded, 0, word), members, constants)
                sums1 = step(sums1, word_of(encoded, 1, word), members, constants)
                sums2 = step(sums2, word_of(encoded, 2, word), members, constants)
                sums3 = step(sums3, word_of(encoded, 3, word), members, constants)
            if n_closing_words:
                members = load(blocks.words, (block * n_words + stop) * BLOCK, BLOCK)
                sums0 = close_chunk(sums0, word_of(encoded, 0, stop), members)
                sums1 = close_chunk(sums1, word_of(encoded, 1, stop), members)
                sums2 = close_chunk(sums2, word_of(encoded, 2, stop), members)
                sums3 = close_chunk(sums3, word_of(encoded, 3, stop), members)
        second_facts = blocks.facts.shape[1]
        theirs = (load(blocks.facts, block * BLOCK, BLOCK), load(blocks.facts, second_facts + block * BLOCK, BLOCK))
        store(out, at, finished(sums0, facts, 0, theirs, measure))
        store(out, RUN_STRIDE + at, finished(sums1, facts, 1, theirs, measure))
        store(out, 2 * RUN_STRIDE + at, finished(sums2, facts, 2, theirs, measure))
        store(out, 3 * RUN_STRIDE + at, finished(sums3, facts, 3, theirs, measure))

    return score_block


@helper
def _prefetch_queries(queries: F32x2, visits: Visits, visit: int, start: int, stop: int) -> None:
    """Some columns of the queries from that visit on."""
    for at in range(visit, min(visit + QUERIES, len(visits.queries))):
        prefetch_columns(queries, element(visits.rows, element(visits.queries, at)), start, stop)


@helper
def _prefetch_lists(best: Shortlist, visits: Visits, visit: int) -> None:
    for at in range(visit, min(visit + QUERIES, len(visits.queries))):
        query = element(visits.queries, at)
        prefetch(visits.rows, query)
        prefetch(visits.probes, query * visits.probes.shape[1])
        prefetch(best.bounds, query)
        prefetch(best.salts, query)
        prefetch(best.keys, query * best.keys.shape[1])
        prefetch(best.keys, (query + 1) * best.keys.shape[1] - 1)


@variants(COMPARISONS)
def _scan(comparison: Comparison) -> Callable[..., None]:
    encode = comparison.encode
    score_block = _block_scorer(comparison)
    offer_members, offer_query = offering(comparison)

    def scan(blocks: Blocks, measure: Measure, visits: Visits, best: Shortlist, encoded: F32x2) -> None:
        facts = scratch(N_FACTS * QUERIES, np.float32)
        scores = scratch(QUERIES * RUN_STRIDE, np.float32)
        minima = scratch(WIDTH, np.int32)
        masks = scratch(RUN_LENGTH // BOUND_LANES, np.int64)
        hidden = as_float(splat(np.int32(HIDDEN), BOUND_LANES))
        cells = blocks.cells
        is_join = len(visits.probes) > 0
        for cell in range(len(visits.starts)):
            first_slot = cells.starts[cell]
            size = cells.starts[cell + 1] - first_slot
            # The next queries are fetched bit by bit, while these ones are compared.
            fetched = (measure.queries.shape[1] // max(size // BLOCK, 1) // WIDTH + 1) * WIDTH
            for visit in range(visits.starts[cell], visits.stops[cell], QUERIES):
                n_queries = min(QUERIES, visits.stops[cell] - visit)
                _prefetch_lists(best, visits, visit + 2 * QUERIES)
                for q in range(n_queries):
                    row = visits.rows[visits.queries[visit + q]]
                    at = q * encoded.shape[1]
                    ours = encode(measure.queries, row, blocks.origins, cell, blocks.packing.chunk_words, encoded, at)
                    facts[N_FACTS * q] = ours[0]
                    facts[N_FACTS * q + 1] = ours[1]

                for start in range(0, size, RUN_LENGTH):
                    count = min(RUN_LENGTH, size - start)
                    first_block = blocks.first[cell] + start // BLOCK
                    for block in range((count + BLOCK - 1) // BLOCK):
                        if start == 0:
                            _prefetch_queries(
                                measure.queries, visits, visit + QUERIES, block * fetched, (block + 1) * fetched
                            )
                        score_block(blocks, first_block + block, measure, encoded, facts, scores, block * BLOCK)
                    for q in range(n_queries):
                        query = int(element(visits.queries, visit + q))
                        run = Run(
                            query=query,
                            row=int(element(visits.rows, query)),
                            unit=element(facts, N_FACTS * q + 1),
                            scores=scores,
                            at=q * RUN_STRIDE,
                            length=count,
                            members=cells.members,
                            slot=first_slot + start,
                            units=blocks.facts,
                            unit_at=blocks.facts.shape[1] + first_block * BLOCK,
                        )
                        store(scores, run.at + count, hidden)
                        if is_join and not first_slot <= query < first_slot + size:
                            offer_query(best, run, measure, visits.probes)
                        elif is_join and run.slot <= query < run.slot + count:
                            put(scores, run.at + query - run.slot, as_float(np.int32(HIDDEN)))
                        offer_members(best, run, measure, masks, minima)

    return scan
