"""The inner loop of every dense search: compare queries with all members of some cells.

Members are stored transposed in blocks, so one instruction advances a query's sums against many members, each in
its own lane and in column order. The block width can therefore suit the CPU without changing any result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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

# Two registers of members against four queries keep the arithmetic units busy without spilling.
BLOCK = 32 if "+avx512bw" in cpu()[1] else 16
QUERIES = 4
SCANNED = (*FAMILIES, ROUNDED_SQUARES)


class Blocks(NamedTuple):
    first: I64  # (cells + 1,): each cell's first block
    words: F32x2  # (blocks, words * BLOCK)
    facts: F32x2  # (blocks, 2 * BLOCK)
    rows: I32  # (blocks * BLOCK,): the member in each lane, or -1
    centres: F32x2  # (cells, columns)


class Visits(NamedTuple):
    """Cell c is visited by queries[starts[c]:stops[c]]."""

    starts: I64
    stops: I64
    queries: I32

    @classmethod
    def of(cls, probes: NDArray[np.int32] | None, n_queries: int, n_cells: int) -> "Visits":
        """Each query visits the cells in its row of `probes`, or all cells."""
        if probes is None:
            return cls(np.zeros(n_cells, np.int64), np.full(n_cells, n_queries), row_numbers(n_queries))
        starts, queries = group_by(probes.ravel(), n_cells, row_numbers(n_queries).repeat(probes.shape[1]))
        return cls(starts[:-1], starts[1:], queries)


class CellScanner(Protocol):
    def scan(self, queries: Any, visits: Visits, shortlist: Shortlist) -> None:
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
        first = offsets(-(-cells.sizes // BLOCK))
        words, facts = (storage.allocate((first[-1], count * BLOCK), np.float32) for count in (n_words, 2))
        blocks = Blocks(first, words, facts, np.full(first[-1] * BLOCK, -1, np.int32), centres)

        def pack_span(start: int, stop: int) -> None:
            _pack[points.family](points.rows, cells, blocks, np.empty(n_columns + WIDTH, np.float32), start, stop)

        parallel.each_span(pack_span, len(centres), grain=8)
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
                block, lane = blocks.first[cell] + member // BLOCK, member % BLOCK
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
    wanted = bitmask((as_int(load(scores, at, BLOCK)) <= worst_bits(shortlist, query)) & (load(rows, slot, BLOCK) >= 0))
    while wanted:
        lane = lowest_bit(wanted)
        offer(shortlist, query, element(rows, slot + lane), element(scores, at + lane))
        wanted &= wanted - 1


@variants(SCANNED)
def _scan(family: Family) -> Callable[..., None]:
    step, score, encode = family.step, family.score, family.encode

    def scan(blocks: Blocks, constants: Constants, queries: F32x2, visits: Visits, best: Shortlist, own: F32x2) -> None:
        facts, scores = scratch(2 * QUERIES, np.float32), scratch(QUERIES * BLOCK, np.float32)
        n_words, stride = blocks.words.shape[1] // BLOCK, own.shape[1]
        for cell in range(len(visits.starts)):
            for visit in range(visits.starts[cell], visits.stops[cell], QUERIES):
                count = min(QUERIES, visits.stops[cell] - visit)
                for q in range(count):
                    row = visits.queries[visit + q]
                    facts[2 * q], facts[2 * q + 1] = encode(queries, row, blocks.centres, cell, own, q * stride)
                for block in range(blocks.first[cell], blocks.first[cell + 1]):
                    sums0 = sums1 = sums2 = sums3 = (splat(0.0, BLOCK), splat(0.0, BLOCK))
                    for word in range(n_words):
                        members = load(blocks.words, (block * n_words + word) * BLOCK, BLOCK)
                        sums0 = step(sums0, splat(element(own, word), BLOCK), members, constants)
                        sums1 = step(sums1, splat(element(own, stride + word), BLOCK), members, constants)
                        sums2 = step(sums2, splat(element(own, 2 * stride + word), BLOCK), members, constants)
                        sums3 = step(sums3, splat(element(own, 3 * stride + word), BLOCK), members, constants)
                    at = 2 * block * BLOCK
                    theirs = load(blocks.facts, at, BLOCK), load(blocks.facts, at + BLOCK, BLOCK)
                    store(scores, 0, greatest(score(sums0, (facts[0], facts[1]), theirs, constants), 0))
                    store(scores, BLOCK, greatest(score(sums1, (facts[2], facts[3]), theirs, constants), 0))
                    store(scores, 2 * BLOCK, greatest(score(sums2, (facts[4], facts[5]), theirs, constants), 0))
                    store(scores, 3 * BLOCK, greatest(score(sums3, (facts[6], facts[7]), theirs, constants), 0))
                    for q in range(count):
                        offer_lanes(
                            best, element(visits.queries, visit + q), scores, q * BLOCK, blocks.rows, block * BLOCK
                        )

    return scan
