"""What a square matrix or neighbour lists appear to hold, judged on a sample that may have gaps."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.numerics.grouping import evenly_spaced
from umapcli.stages.metrics import pairwise
from umapcli.stages.metrics.pairwise import ROUNDING, Entries

SQUARE_SAMPLE_ROWS = 160
LIST_SAMPLE_ROWS = 48
SAMPLED_NEIGHBORS = 12
# The share of the sample that must show a trait.
MOST = 0.75
# A diagonal counts as zero up to this share of the other values.
MAX_DIAGONAL_SHARE = 10 * ROUNDING
# Small matrices, and those of a few distinct values such as one-hot rows, can be symmetric without being about pairs.
MIN_SYMMETRIC_ROWS = 6
MIN_DISTINCT_VALUES = 5
# In a graph of nearest neighbours, at least this share of the entries has a mirror image.
MIN_MUTUAL_SHARE = 0.2
# Similarities in up to forty even groups reach this skew, and random values in this many rows stay far below it.
MIN_SKEW = 0.15
MIN_SKEW_ROWS = 30
# A correlation counts if it is this large, and this many standard errors from zero.
MIN_CORRELATION = 0.2
MIN_STANDARD_ERRORS = 4


@dataclass(frozen=True, kw_only=True)
class Appearance:
    is_half_filled: bool  # the other traits are then those of the whole
    is_symmetric: bool  # and not by chance
    larger_is_nearer: bool
    has_diagonal: bool  # of values other than zero
    has_negatives: bool


def appearance_of(features: Features) -> Appearance:
    matrix = features.matrix
    skip_zeros = pairwise.zero_means_absent(features)
    if features.neighbor_indices is None and isinstance(matrix, np.ndarray) and not skip_zeros:
        rows = evenly_spaced(len(matrix), SQUARE_SAMPLE_ROWS)
        return _of_every_pair(matrix[np.ix_(rows, rows)].astype(np.float64))
    return _of_some_pairs(features, skip_zeros)


def _of_every_pair(square: NDArray[np.float64]) -> Appearance:
    n_rows = len(square)
    is_filled = np.isfinite(square) & (square != 0)
    is_half_filled = _is_one_sided(np.triu(is_filled, 1).sum(), np.tril(is_filled, -1).sum(), n_rows)
    if is_half_filled:
        square = pairwise.filled_from(square.T, square)
    is_known = np.isfinite(square) & ~np.eye(n_rows, dtype=bool)
    known = square[is_known]
    is_mutual = is_known & is_known.T
    gaps = np.abs(square[is_mutual] - square.T[is_mutual])
    has_diagonal = _is_far_from_zero(square.diagonal(), known)
    is_nearest_to_itself = _mostly_exceeds_its_row(square.diagonal(), square, is_known)
    return Appearance(
        is_half_filled=is_half_filled,
        is_symmetric=gaps.max(initial=0) <= ROUNDING * _spread(known) and _is_varied(square[is_mutual], n_rows),
        larger_is_nearer=is_nearest_to_itself or _skew_of_structure(square, is_known) > MIN_SKEW,
        has_diagonal=has_diagonal,
        has_negatives=pairwise.has_negatives(known),
    )


def _of_some_pairs(features: Features, skip_zeros: bool) -> Appearance:
    n_rows = features.rows.count
    rows = evenly_spaced(n_rows, LIST_SAMPLE_ROWS)
    entries = pairwise.entries_of(features, rows, skip_zeros)
    values = entries.values.astype(np.float64)
    is_present = (entries.others >= 0) & (entries.others < n_rows) & np.isfinite(values)
    is_own = is_present & (entries.others == rows[:, None])
    is_known = is_present & ~is_own
    known = Entries(others=np.where(is_known, entries.others, -1), values=values)
    own = np.where(is_own.any(axis=1), np.where(is_own, values, 0).sum(axis=1), np.nan)
    is_matrix = features.neighbor_indices is None
    n_above = int((known.others > rows[:, None]).sum())
    is_half_filled = is_matrix and _is_one_sided(n_above, int(is_known.sum()) - n_above, len(rows))
    is_varied = is_matrix and _is_varied(values[is_known], n_rows)
    if is_own.any(axis=1).mean() >= MOST:
        larger_is_nearer = _mostly_exceeds_its_row(own, values, is_known)
    else:
        is_best_first = not is_matrix and _mostly_descends(known)
        larger_is_nearer = is_best_first or _rises_with_shared_neighbors(features, known, skip_zeros)
    return Appearance(
        is_half_filled=is_half_filled,
        is_symmetric=is_varied and (is_half_filled or _is_mutual(features, rows, known)),
        larger_is_nearer=larger_is_nearer,
        has_diagonal=is_matrix and _is_far_from_zero(own, values[is_known]),
        has_negatives=pairwise.has_negatives(values[is_known]),
    )


def _is_one_sided(n_above: int, n_below: int, n_rows: int) -> bool:
    return bool(min(n_above, n_below) == 0 and max(n_above, n_below) >= n_rows)


def _spread(values: NDArray) -> float:
    return float(np.ptp(values)) if values.size else 0


def _is_varied(values: NDArray, n_rows: int) -> bool:
    return n_rows >= MIN_SYMMETRIC_ROWS and len(np.unique(values)) >= MIN_DISTINCT_VALUES


def _is_far_from_zero(diagonal: NDArray, others: NDArray) -> bool:
    largest = np.abs(diagonal[np.isfinite(diagonal)]).max(initial=0)
    return bool(others.any() and largest > MAX_DIAGONAL_SHARE * np.abs(others).max())


def _mostly_exceeds_its_row(own: NDArray, values: NDArray, is_known: NDArray[np.bool_]) -> bool:
    """Whether rows have a greater value with themselves than with the others, on average."""
    is_judged = np.isfinite(own) & is_known.any(axis=1)
    if not is_judged.any():
        return False
    means = np.where(is_known, values, 0).sum(axis=1)[is_judged] / is_known.sum(axis=1)[is_judged]
    margin = ROUNDING * np.abs(means).max()
    return bool((own[is_judged] > means + margin).mean() >= MOST)


def _skew_of_structure(square: NDArray[np.float64], is_known: NDArray[np.bool_]) -> float:
    """Of the eigenvalues, once the diagonal and each row's own level are gone.

    Groups and gradients give similarities a few large positive eigenvalues, and distances a few large negative ones.
    """
    n_rows = len(square)
    if n_rows < MIN_SKEW_ROWS or is_known.mean() < MOST or not _spread(square[is_known]):
        return 0
    known = square[is_known]
    scaled = np.where(is_known, (square - known.mean()) / _spread(known), 0)
    scaled = (scaled + scaled.T) / 2
    levels = scaled.sum(axis=1) / (n_rows - 2)  # this divisor allows for the missing diagonal
    structure = scaled - levels - levels[:, None]
    np.fill_diagonal(structure, 0)
    if np.abs(structure).max() < ROUNDING:
        return 0
    return float(((structure @ structure) * structure).sum() / np.square(structure).sum() ** 1.5)


def _mostly_descends(known: Entries) -> bool:
    """Searches list the best first."""
    is_step = (known.others[:, 1:] >= 0) & (known.others[:, :-1] >= 0)
    steps = np.where(is_step, np.diff(np.where(known.others >= 0, known.values, 0), axis=1), 0)
    falls = (steps < 0).any(axis=1)
    rises = (steps > 0).any(axis=1)
    return bool(falls.any() and (falls & ~rises).sum() >= MOST * (falls | rises).sum())


def _rises_with_shared_neighbors(features: Features, known: Entries, skip_zeros: bool) -> bool:
    """The nearer two rows are, the more neighbours they share."""
    by_value = []
    by_sharing = []
    for others, values in zip(known.others, known.values, strict=True):
        places = np.flatnonzero(others >= 0)
        sampled = places[evenly_spaced(len(places), SAMPLED_NEIGHBORS)]
        if _spread(values[sampled]):
            theirs = pairwise.entries_of(features, others[sampled], skip_zeros).others
            by_value.append(_standard_scores(values[sampled]))
            by_sharing.append(_standard_scores(np.isin(theirs, others[places]).sum(axis=1)))
    if not by_value:
        return False
    products = np.concatenate(by_value) * np.concatenate(by_sharing)
    return bool(products.mean() > max(MIN_CORRELATION, MIN_STANDARD_ERRORS / math.sqrt(len(products))))


def _standard_scores(values: NDArray) -> NDArray[np.float64]:
    return (values - values.mean()) / (values.std() or 1)


def _is_mutual(features: Features, rows: NDArray[np.int64], known: Entries) -> bool:
    """Whether many entries equal their mirror images."""
    at, place = np.nonzero(known.others >= 0)
    sampled = evenly_spaced(len(at), LIST_SAMPLE_ROWS * SAMPLED_NEIGHBORS)
    entry = (at[sampled], place[sampled])
    mirrors = features.matrix[known.others[entry], rows[at[sampled]]]
    is_equal = np.isclose(known.values[entry], mirrors, rtol=ROUNDING, atol=0)
    # Equal counts meet by chance, but among measurements nearly every value is another.
    n_distinct = len(np.unique(mirrors[is_equal]))
    is_by_chance = n_distinct < max(MIN_DISTINCT_VALUES, MIN_MUTUAL_SHARE * is_equal.sum())
    return bool(is_equal.mean() > MIN_MUTUAL_SHARE and not is_by_chance)
