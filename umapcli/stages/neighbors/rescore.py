"""Searches only propose rows. Every stored distance is computed here, one pair at a time, in a fixed order."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.grouping import row_numbers
from umapcli.numerics.jit import I32, F32x2, I32x2, helper, variants
from umapcli.numerics.jit.lanes import (
    as_int,
    element,
    greatest,
    largest,
    load_some,
    popcount,
    prefetch,
    put,
    splat,
    total,
)
from umapcli.stages.metrics.families import FAMILIES, SPARSE_FAMILIES, Constants, Family, Points
from umapcli.stages.neighbors.shortlist import Shortlist, offer_scores
from umapcli.types import Matrix

# Candidates are asked for this many words ahead, so that their cache misses overlap.
PREFETCHED_WORDS = 1024


def pair_scores(
    points: Points, matrix: Matrix, rows: NDArray[np.int32], candidates: NDArray[np.int32]
) -> NDArray[np.float32]:
    """From those rows of the matrix to their rows of `candidates`. Negative candidates are skipped, and score zero."""
    if points.function:
        from umapcli.stages.metrics import custom

        return custom.distances(points, matrix[rows], candidates)
    scores = np.zeros(candidates.shape, np.float32)
    if points.is_sparse:
        members = Csr.of(points.rows)
        queries = Csr.of(matrix[rows])
        longest_candidate = (members.indptr[candidates + 1] - members.indptr[candidates]).max(initial=0)
        aligned = np.empty((2, longest_candidate + np.diff(queries.indptr).max()), np.float32)
        _sparse[points.family](members, points.constants, queries, candidates, scores, aligned)
    else:
        _dense[points.family](points.rows, points.constants, matrix, rows, candidates, scores)
    return scores


def rescore(
    points: Points, matrix: Matrix, rows: NDArray[np.int32], candidates: NDArray[np.int32], best: Shortlist
) -> None:
    """Offer each of those rows of the matrix its candidates, at their true scores."""
    offer_scores(best, row_numbers(len(rows)), candidates, pair_scores(points, matrix, rows, candidates))


@helper
def prefetch_columns(rows: F32x2, row: int, start: int, stop: int) -> None:
    """A row need not start on a cache line, so the last one may lie past its columns."""
    for column in range(start, min(stop, rows.shape[1] + WIDTH - 1), WIDTH):
        prefetch(rows, row * rows.shape[1] + column)


def _pair_score(family: Family) -> Callable[..., float]:
    step = family.step
    merge = family.merge
    score = family.score

    @helper
    def pair_score(left: F32x2, left_at: int, right: F32x2, right_at: int, n_words: int, constants: Constants) -> float:
        zero = splat(0.0, WIDTH)
        sums = (zero, zero)
        left_bits = as_int(zero)
        right_bits = as_int(zero)
        for word in range(0, n_words, WIDTH):
            x = load_some(left, left_at + word, n_words - word, WIDTH)
            y = load_some(right, right_at + word, n_words - word, WIDTH)
            sums = step(sums, x, y, constants)
            left_bits += popcount(as_int(x))
            right_bits += popcount(as_int(y))
        left_facts = (np.float32(total(left_bits)), np.float32(0))
        right_facts = (np.float32(total(right_bits)), np.float32(0))
        return largest(greatest(score(merge(sums), left_facts, right_facts, constants), 0))

    return pair_score


PAIR_SCORES = {family: _pair_score(family) for family in SPARSE_FAMILIES}


@variants(FAMILIES)
def _dense(family: Family) -> Callable[..., None]:
    pair_score = PAIR_SCORES[family]

    def dense(rows: F32x2, constants: Constants, matrix: F32x2, queries: I32, candidates: I32x2, out: F32x2) -> None:
        n_words = rows.shape[1]
        n_places = candidates.shape[1]
        ahead = 1 + PREFETCHED_WORDS // n_words
        for query in range(len(queries)):
            ours = queries[query] * n_words
            if query + 1 < len(queries) and queries[query + 1] != queries[query]:
                prefetch_columns(matrix, queries[query + 1], 0, PREFETCHED_WORDS)
            for at in range(query * n_places, (query + 1) * n_places):
                row = element(candidates, at)
                upcoming = element(candidates, min(at + ahead, len(queries) * n_places - 1))
                if upcoming >= 0:
                    prefetch_columns(rows, upcoming, 0, PREFETCHED_WORDS)
                if row >= 0:
                    put(out, at, pair_score(matrix, ours, rows, row * n_words, n_words, constants))

    return dense


@helper
def _align(left: Csr, left_row: int, right: Csr, right_row: int, out: F32x2) -> int:
    """Write two sparse rows' values over the union of their columns, and return its size."""
    i = left.indptr[left_row]
    i_stop = left.indptr[left_row + 1]
    j = right.indptr[right_row]
    j_stop = right.indptr[right_row + 1]
    count = 0
    while i < i_stop or j < j_stop:
        take_left = j == j_stop or (i < i_stop and left.indices[i] <= right.indices[j])
        take_right = i == i_stop or (j < j_stop and right.indices[j] <= left.indices[i])
        out[0, count] = left.data[i] if take_left else 0
        out[1, count] = right.data[j] if take_right else 0
        i += take_left
        j += take_right
        count += 1
    return count


@variants(SPARSE_FAMILIES)
def _sparse(family: Family) -> Callable[..., None]:
    pair_score = PAIR_SCORES[family]

    def sparse(rows: Csr, constants: Constants, queries: Csr, candidates: I32x2, out: F32x2, aligned: F32x2) -> None:
        for query in range(len(candidates)):
            for place in range(candidates.shape[1]):
                if candidates[query, place] >= 0:
                    count = _align(queries, query, rows, candidates[query, place], aligned)
                    out[query, place] = pair_score(aligned, 0, aligned, aligned.shape[1], count, constants)

    return sparse
