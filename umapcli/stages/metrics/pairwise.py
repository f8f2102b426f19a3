"""Reading and mending distances that the user already has: a dense or sparse square matrix, or neighbour lists."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced, row_numbers
from umapcli.numerics.rowwise import like
from umapcli.types import SparseMatrix

# Distances computed through products are off by about this share of their size, also on the diagonal.
ROUNDING = 1e-3
# Similarities whose largest lies in this range are cosines, correlations or shares, so 1 stands for no distance.
UNIT_SIMILARITY_RANGE = (0.5, 1)
# A dense matrix with more zeros than this, in this many rows, may be a sparse one written out. A triangle has half.
MIN_ABSENT_SHARE = 0.6
ZERO_SAMPLE_ROWS = 32
# In fewer rows, gaps may take the shape of a triangle by chance.
MIN_TRIANGLE_ROWS = 6


class Entries(NamedTuple):
    """Of some rows, padded to a rectangle."""

    others: NDArray[np.integer]  # the rows that the values are to; -1 where there is none
    values: NDArray


class Extremes(NamedTuple):
    least: float
    greatest: float


def is_pairwise(features: Features) -> bool:
    """Whether it has the shape for it."""
    n_rows, n_columns = features.matrix.shape
    return features.neighbor_indices is not None or n_rows == n_columns


def entries_of(features: Features, rows: slice | NDArray[np.integer], skip_zeros: bool) -> Entries:
    """An infinite distance is none."""
    values = features.matrix[rows]
    if features.neighbor_indices is not None:
        others = features.neighbor_indices[rows]
    elif isinstance(values, np.ndarray):
        others = row_numbers(values.shape[1])
    else:
        others, values = _padded(values)
    is_absent = values == np.inf
    if skip_zeros:
        is_absent |= values == 0
    return Entries(others=np.where(is_absent, np.int32(-1), others), values=values)


def zero_means_absent(features: Features) -> bool:
    """Whether a dense matrix is mostly zeros that cannot be distances, since they lie between rows that differ."""
    matrix = features.matrix
    if features.neighbor_indices is not None or not isinstance(matrix, np.ndarray):
        return False
    rows = evenly_spaced(len(matrix), ZERO_SAMPLE_ROWS)
    sample = matrix[rows].astype(np.float64)
    is_zero = sample == 0
    is_zero[np.arange(len(rows)), rows] = False
    if is_zero.mean() < MIN_ABSENT_SHARE:
        return False
    supposed_copies = matrix[is_zero.argmax(axis=1)]
    return bool(((supposed_copies == 0) != (sample == 0)).any(axis=1).mean() > 1 / 2)


def has_negatives(values: NDArray) -> bool:
    """Beyond rounding."""
    if values.dtype.kind in "bu":
        return False
    least = float(values.min(initial=0))
    return least < 0 and -least > ROUNDING * float(values.max(initial=0))


def ids_as_text(features: Features) -> list[str]:
    ids = features.rows.ids
    return [] if ids is None else [str(value) for value in ids.to_pylist()]


def in_row_order(features: Features) -> Features:
    """A square table whose columns are named by its ids, with the columns in the order of the rows."""
    names = features.names
    if names is None or features.matrix.shape != (len(names), len(names)):
        return features
    ids = ids_as_text(features)
    if ids == names or sorted(ids) != sorted(set(names)):
        return features
    place_of = {name: place for place, name in enumerate(names)}
    places = [place_of[name] for name in ids]
    if isinstance(features.matrix, np.ndarray):
        matrix = storage.map_rows(lambda block: block[:, places], features.matrix)
    else:
        matrix = features.matrix[:, places].sorted_indices()
    return replace(features, matrix=matrix, names=ids)


def with_empty_column(features: Features) -> Features:
    """A triangle without its diagonal leaves the first or the last column empty, and a table is read without that."""
    matrix = features.matrix
    n_rows, n_columns = matrix.shape
    if features.names is None or not isinstance(matrix, np.ndarray) or not MIN_TRIANGLE_ROWS <= n_rows == n_columns + 1:
        return features
    if np.isnan(matrix[0]).all() and np.isnan(matrix.diagonal()).all():
        place = n_columns
    elif np.isnan(matrix[-1]).all() and np.isnan(matrix.diagonal(-1)).all():
        place = 0
    else:
        return features
    ids = ids_as_text(features)
    names = [*features.names[:place], ids[place] if ids else "", *features.names[place:]]
    return replace(features, matrix=np.insert(matrix, place, np.nan, axis=1), names=names)


def filled_from(mirror: NDArray, values: NDArray) -> NDArray:
    """The values, with their blanks taken from the mirror image. A zero that faces a blank is a true distance."""
    is_blank = ~np.isfinite(values) | ((values == 0) & np.isfinite(mirror))
    return np.where(is_blank, mirror, values)


def mirrored(features: Features) -> Features:
    """A half-filled matrix made whole."""
    matrix = features.matrix
    if not isinstance(matrix, np.ndarray):
        mirror = matrix.T.tocsr()
        whole = matrix + (mirror - mirror.multiply(matrix != 0))
        return replace(features, matrix=whole.tocsr().sorted_indices())
    whole = _map_blocks(lambda rows: filled_from(matrix[:, rows].T, matrix[rows]), matrix)
    np.fill_diagonal(whole, np.nan_to_num(whole.diagonal(), posinf=0, neginf=0))
    return replace(features, matrix=whole)


def extremes_of(features: Features) -> Extremes:
    """Of the finite values; zero if there are none."""

    def of_values(values: NDArray) -> list[float]:
        finite = values[np.isfinite(values)]
        return [float(finite.min()), float(finite.max())] if finite.size else []

    def of_block(rows: slice) -> list[float]:
        indices = features.neighbor_indices
        return of_values(matrix[rows] if indices is None else matrix[rows][indices[rows] >= 0])

    matrix = features.matrix
    parts = storage.each_row_block(of_block, matrix) if isinstance(matrix, np.ndarray) else [of_values(matrix.data)]
    found = [value for part in parts for value in part]
    return Extremes(least=min(found, default=0), greatest=max(found, default=0))


def identity_similarity(features: Features) -> float:
    """The similarity that stands for no distance."""
    greatest = extremes_of(features).greatest
    lowest, highest = UNIT_SIMILARITY_RANGE
    return highest if lowest <= greatest <= highest else greatest


def converted(features: Features, to_distances: Callable[[NDArray[np.float64]], NDArray[np.float64]]) -> Features:
    """With each value that is present converted, and a zero diagonal."""
    matrix = features.matrix
    if not isinstance(matrix, np.ndarray):
        distances = to_distances(matrix.data.astype(np.float64)).astype(np.float32)
        # A stored zero would read as no neighbour.
        return replace(features, matrix=like(matrix, np.maximum(distances, np.finfo(np.float32).tiny)))
    skip_zeros = zero_means_absent(features)

    def convert(rows: slice) -> NDArray[np.float64]:
        entries = entries_of(features, rows, skip_zeros)
        return np.where(entries.others >= 0, to_distances(entries.values.astype(np.float64)), np.inf)

    distances = _map_blocks(convert, matrix)
    if features.neighbor_indices is None:
        np.fill_diagonal(distances, 0)
    return replace(features, matrix=distances)


def _padded(block: SparseMatrix) -> Entries:
    lengths = np.diff(block.indptr)
    is_stored = np.arange(max(1, lengths.max())) < lengths[:, None]
    entries = Entries(others=np.full(is_stored.shape, -1, np.int32), values=np.full(is_stored.shape, np.inf))
    entries.others[is_stored] = block.indices
    entries.values[is_stored] = block.data
    return entries


def _map_blocks(function: Callable[[slice], NDArray], matrix: NDArray) -> NDArray[np.floating]:
    """Floats in the shape of the matrix, from a function of each block's row numbers."""
    out = storage.allocate(matrix.shape, np.result_type(matrix.dtype, np.float32))

    def fill(rows: slice) -> None:
        out[rows] = function(rows)

    storage.each_row_block(fill, out)
    return out
