"""Rows with a value that is missing, infinite or beyond float32."""

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.numerics import storage
from umapcli.numerics.rowwise import values_of
from umapcli.report import Report, counted, listed
from umapcli.stages.validate.facts import ReadingFacts
from umapcli.stages.validate.subset import take_rows

LARGEST = float(np.finfo(np.float32).max)
MAX_LISTED_IN_RECORD = 10_000


def find_rows(features: Features, facts: ReadingFacts) -> NDArray[np.int64]:
    """The rows that would have to go."""
    n_invalid = _count_by_row(features, facts)
    n_rows, n_columns = features.matrix.shape
    is_invalid = n_invalid > 0
    # A point whose distances are all unknown leaves a gap in every other row, and those rows need not go with it.
    is_unknown = n_invalid > n_columns / 2
    is_square = facts.holds_distances and features.kind != "neighbors" and n_rows == n_columns
    if is_square and is_unknown.any() and not is_unknown.all():
        others = np.flatnonzero(~is_unknown)
        is_invalid[others] = _count_by_row(take_rows(features, others, holds_distances=True), facts) > 0
    return np.flatnonzero(is_invalid)


def doubt(features: Features, invalid: NDArray[np.int64], facts: ReadingFacts) -> str:
    more = f", and {counted(len(invalid) - 1, 'more row')} like it" if len(invalid) > 1 else ""
    fact = f"{features.rows.describe(invalid[0])} has {_fault_of(features, int(invalid[0]), facts)}{more}"
    if len(invalid) == features.rows.count:
        return f"{fact}, so no valid row is left. Correct the data, or leave out the columns that have gaps."
    if features.kind == "neighbors":
        return f"{fact}. Correct the data."
    return f"{fact}. Correct the data, or pass --drop-invalid."


def report_dropped(features: Features, invalid: NDArray[np.int64], report: Report) -> None:
    labels = [features.rows.label(row) for row in invalid[:MAX_LISTED_IN_RECORD]]
    ids = [label if isinstance(label, int) else str(label) for label in labels]
    report.warn(f"Leaving out {counted(len(invalid), 'invalid row')}: {listed(ids)}.")
    report.diagnostics |= {"n_dropped_rows": len(invalid), "dropped_rows": ids}


def _count_by_row(features: Features, facts: ReadingFacts) -> NDArray[np.int32]:
    matrix = features.matrix
    values = values_of(matrix)
    counts = np.zeros(matrix.shape[0], np.int32)
    if values.dtype.kind != "f":
        return counts

    def find_suspect(part: slice) -> slice | None:
        """Two quick passes clear nearly every block. NaN fails both."""
        block = values[part]
        is_clear = float(block.min()) >= -LARGEST and float(block.max()) <= LARGEST
        return None if is_clear else part

    for part in filter(None, storage.each_row_block(find_suspect, values)):
        is_invalid = _is_invalid(features, values[part], part, facts)
        if isinstance(matrix, np.ndarray):
            counts[part] = is_invalid.sum(axis=1)
        else:
            places = part.start + np.flatnonzero(is_invalid)
            np.add.at(counts, np.searchsorted(matrix.indptr, places, side="right") - 1, 1)
    return counts


def _is_invalid(features: Features, block: NDArray, rows: slice, facts: ReadingFacts) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):  # widening a signalling NaN, or narrowing a long double
        is_invalid = ~(np.abs(block.astype(np.float64)) <= LARGEST)
    if facts.holds_distances:
        is_invalid &= ~np.isposinf(block)
    if features.neighbor_indices is not None:  # padding may hold anything
        is_invalid &= features.neighbor_indices[rows] >= 0
    return is_invalid


def _fault_of(features: Features, row: int, facts: ReadingFacts) -> str:
    numbers = features.rows.numbers
    known = (facts.faults or {}).get(row if numbers is None else int(numbers[row]))
    if known:
        return known
    rows = slice(row, row + 1)
    block = features.matrix[rows]
    values = block if isinstance(block, np.ndarray) else block.toarray()
    column = int(_is_invalid(features, values, rows, facts).argmax())
    value = values[0, column]
    what = "a missing value or NaN" if np.isnan(value) else f"{value} (infinite, or beyond float32)"
    return f"{what} in column {repr(features.names[column]) if features.names else column}"
