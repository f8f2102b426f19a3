"""The inner loop of every dense search: compare queries with all members of some cells.

Members are stored transposed in blocks, so one instruction advances a query's sums against many members, each in
its own lane and in column order. The block width can therefore suit the CPU without changing any result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.grouping import Groups, group_by, offsets, row_numbers
from umapcli.numerics.jit import F32, I32, I64, F32x2, helper, variants
from umapcli.numerics.jit.cache import cpu
from umapcli.numerics.jit.lanes import as_int, bitmask, element, greatest, load, lowest_bit, scratch, splat, store
from umapcli.stages.metrics.families import FAMILIES, ROUNDED_SQUARES, Constants, Family, Points
from umapcli.stages.neighbors.shortlist import Shortlist, offer, worst_bits
from umapcli.types import Matrix

# Two registers of members against four queries keep the arithmetic units busy without spilling.
BLOCK = 32 if "+avx512bw" in cpu().features else 16
QUERIES = 4
N_FACTS = 2
CELLS_PER_TASK = 8
SCANNED = (*FAMILIES, ROUNDED_SQUARES)


class Blocks(NamedTuple):
    """The members of all cells, BLOCK at a time."""

    first: I64  # (cells + 1,): each cell's first block
    words: F32x2  # (blocks, words * BLOCK)
    facts: F32x2  # (blocks, N_FACTS * BLOCK)
    rows: I32  # (blocks * BLOCK,): the member in each lane, or -1
    centres: F32x2  # (cells, columns)


class Visits(NamedTuple):
    """Cell c is visited by queries[starts[c]:stops[c]]."""

    starts: I64
    stops: I64
    queries: I32

    @classmethod
    def everywhere(cls, n_queries: int, n_cells: int) -> "Visits":
        starts = np.zeros(n_cells, np.int64)
        return cls(starts=starts, stops=starts + n_queries, queries=row_numbers(n_queries))

    @classmethod
    def of_probes(cls, probes: NDArray[np.int32], n_cells: int) -> "Visits":
        """Each query visits the cells in its row of `probes`."""
        n_queries, n_probes = probes.shape
        by_cell = group_by(probes.ravel(), n_cells, row_numbers(n_queries).repeat(n_probes))
        return cls(starts=by_cell.starts[:-1], stops=by_cell.starts[1:], queries=by_cell.members)


class CellScanner(Protocol):
    def scan(self, queries: Matrix, visits: Visits, shortlist: Shortlist) -> None:
        """Offer each query the members of the cells that it visits."""


@dataclass(frozen=True, eq=False)
class DenseScanner:
    blocks: Blocks
    family: Family
    constants: Constants

    @classmethod
    def pack(cls, points: Points, cells: Groups, centres: NDArray[np.float32]) -> "DenseScanner":
        n_columns = points.rows.shape[1]
        n_words = (n_columns + 1) // 2 if points.family is ROUNDED_SQUARES else n_columns
        first = offsets((cells.sizes + BLOCK - 1) // BLOCK)
        n_blocks = first[-1]
        blocks = Blocks(
            first=first,
            words=storage.allocate((n_blocks, n_words * BLOCK), np.float32),
            facts=storage.allocate((n_blocks, N_FACTS * BLOCK), np.float32),
            rows=np.full(n_blocks * BLOCK, -1, np.int32),
            centres=centres,
        )

        def pack_span(start: int, stop: int) -> None:
            _pack[points.family](points.rows, cells, blocks, np.empty(n_columns + WIDTH, np.float32), start, stop)

        parallel.each_span(pack_span, len(centres), grain=CELLS_PER_TASK)
        return cls(blocks, points.family, points.constants)

    def scan(self, queries: NDArray[np.float32], visits: Visits, shortlist: Shortlist) -> None:
        encoded = np.zeros((QUERIES, queries.shape[1] + WIDTH), np.float32)
        _scan[self.family](self.blocks, self.constants, queries, visits, shortlist, encoded)


@variants(SCANNED)
def _pack(family: Family) -> Callable[..., None]:
    encode = family.encode

    def pack(rows: F32x2, cells: Groups, blocks: Blocks, encoded: F32, first: int, last: int) -> None:
        for cell in range(first, last):
            for member in range(cells.starts[cell + 1] - cells.starts[cell]):
                row = cells.members[cells.starts[cell] + member]
                block = blocks.first[cell] + member // BLOCK
                lane = member % BLOCK
                facts = encode(rows, row, blocks.centres, cell, encoded, 0)
                blocks.rows[block * BLOCK + lane] = row
                blocks.facts[block, lane] = facts[0]
                blocks.facts[block, BLOCK + lane] = facts[1]
                for word in range(blocks.words.shape[1] // BLOCK):
                    blocks.words[block, word * BLOCK + lane] = encoded[word]

    return pack


@helper
def offer_lanes(shortlist: Shortlist, query: int, scores: F32, at: int, rows: I32, slot: int) -> None:
    """Offer one query those of BLOCK scores that beat its worst."""
    is_close = as_int(load(scores, at, BLOCK)) <= worst_bits(shortlist, query)
    is_member = load(rows, slot, BLOCK) >= 0
    wanted = bitmask(is_close & is_member)
    while wanted:
        lane = lowest_bit(wanted)
        offer(shortlist, query, element(rows, slot + lane), element(scores, at + lane))
        wanted &= wanted - 1


@variants(SCANNED)
def _scan(family: Family) -> Callable[..., None]:
    step = family.step
    score = family.score
    encode = family.encode

    def scan(
        blocks: Blocks, constants: Constants, queries: F32x2, visits: Visits, best: Shortlist, encoded: F32x2
    ) -> None:
        """The four queries are written out, so that each one's sums stay in registers."""
        facts = scratch(N_FACTS * QUERIES, np.float32)
        scores = scratch(QUERIES * BLOCK, np.float32)
        n_words = blocks.words.shape[1] // BLOCK
        stride = encoded.shape[1]
        for cell in range(len(visits.starts)):
            for visit in range(visits.starts[cell], visits.stops[cell], QUERIES):
                count = min(QUERIES, visits.stops[cell] - visit)
                for q in range(count):
                    row = visits.queries[visit + q]
                    ours = encode(queries, row, blocks.centres, cell, encoded, q * stride)
                    facts[N_FACTS * q] = ours[0]
                    facts[N_FACTS * q + 1] = ours[1]
                for block in range(blocks.first[cell], blocks.first[cell + 1]):
                    sums0 = sums1 = sums2 = sums3 = (splat(0.0, BLOCK), splat(0.0, BLOCK))
                    for word in range(n_words):
                        members = load(blocks.words, (block * n_words + word) * BLOCK, BLOCK)
                        sums0 = step(sums0, splat(element(encoded, word), BLOCK), members, constants)
                        sums1 = step(sums1, splat(element(encoded, stride + word), BLOCK), members, constants)
                        sums2 = step(sums2, splat(element(encoded, 2 * stride + word), BLOCK), members, constants)
                        sums3 = step(sums3, splat(element(encoded, 3 * stride + word), BLOCK), members, constants)
                    at = N_FACTS * block * BLOCK
                    theirs = (load(blocks.facts, at, BLOCK), load(blocks.facts, at + BLOCK, BLOCK))
                    store(scores, 0, greatest(score(sums0, (facts[0], facts[1]), theirs, constants), 0))
                    store(scores, BLOCK, greatest(score(sums1, (facts[2], facts[3]), theirs, constants), 0))
                    store(scores, 2 * BLOCK, greatest(score(sums2, (facts[4], facts[5]), theirs, constants), 0))
                    store(scores, 3 * BLOCK, greatest(score(sums3, (facts[6], facts[7]), theirs, constants), 0))
                    for q in range(count):
                        query = element(visits.queries, visit + q)
                        offer_lanes(best, query, scores, q * BLOCK, blocks.rows, block * BLOCK)

    return scan
