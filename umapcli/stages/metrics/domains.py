"""Values that a metric cannot compare. Each function says what is wrong with them, and how to put it right."""

import math

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.rowwise import values_of
from umapcli.stages.metrics.table import Domain
from umapcli.types import Matrix

# A hashing vectoriser gives each word a random sign. Among so many zeros, a value of either sign is a member.
MAX_SIGNED_SET_DENSITY = 0.1
# Above this share of values that are not zero, nearly every row is the same set.
MAX_SET_DENSITY = 0.99
# Below this share of equal values between random rows, nearly every pair differs in every column.
MIN_MATCHING_SHARE = 0.02
# Fewer rows say too little of how their values are spread.
MIN_ROWS = 8
# Packed bits set a byte's highest places about as often as its lowest, while counts and codes seldom reach them.
COMPARED_BITS = 3
MIN_BIT_BALANCE = 0.33
# Fewer distinct values than single bits give are labels, such as 0 and 255.
MIN_DISTINCT_BYTES = 8
HIGH_BIT = 128
# In degrees, with room for the rounding of a pole to a few decimals of a radian. Longitude may run from 0 to 360.
MAX_LATITUDE = 90.01
MAX_LONGITUDE = 360.01


def doubt_about(sample: Matrix, metric: str, domain: Domain) -> str | None:
    """Of a sample of the rows that a metric is to be fitted to."""
    values = values_of(sample)
    density = np.count_nonzero(values) / math.prod(sample.shape)
    takes_signs = domain == "sets" and density <= MAX_SIGNED_SET_DENSITY
    if domain in ("sets", "abundances") and values.min(initial=0) < 0 and not takes_signs:
        fact = f"some values are negative, and {metric} compares {domain}."
    elif sample.shape[0] < MIN_ROWS:
        return None
    elif domain == "sets" and density > MAX_SET_DENSITY and not np.isin(values, (0, 1)).all():
        fact = f"hardly a value is zero, so under {metric} all rows are the same set."
    elif domain == "codes" and density > MAX_SET_DENSITY and _never_matches(sample):
        fact = f"the values are continuous, so under {metric} all rows are equally far apart."
    else:
        return None
    if domain == "sets" and len(np.unique(values)) == 2:
        return f"{fact} Pass --metric hamming, which counts the columns that differ."
    return f"{fact} Pass --metric cosine, or make them {domain} first."


def looks_packed(sample: Matrix) -> bool:
    """Whether each value is a byte of eight features: unsigned, or less 128 as sentence-transformers saves them."""
    values = values_of(sample).astype(np.float64).ravel()
    if values.min(initial=0) < 0:
        values += HIGH_BIT
    if not values.size or values.min() < 0 or not HIGH_BIT <= values.max() < 2 * HIGH_BIT or (values % 1).any():
        return False
    counts = np.bincount(values.astype(np.uint8))
    present = np.flatnonzero(counts)
    if len(present) < MIN_DISTINCT_BYTES or np.ptp(present) < HIGH_BIT - 1:
        return False
    set_shares = counts[present] @ np.unpackbits(present.astype(np.uint8)[:, None], axis=1) / len(values)
    rarer_shares = np.minimum(set_shares, 1 - set_shares)
    high = rarer_shares[:COMPARED_BITS].sum()
    low = rarer_shares[-COMPARED_BITS:].sum()
    return bool(min(high, low) > MIN_BIT_BALANCE * max(high, low))


def has_forbidden_negatives(matrix: Matrix, domain: Domain) -> bool:
    """Looks at every row, and judges each alone, so it also serves for new rows and for preprocessed ones."""
    if domain not in ("sets", "abundances") or matrix.dtype.kind in "bu":
        return False
    if not isinstance(matrix, np.ndarray):
        return matrix.data.min(initial=0) < 0 and _forbids_sign(matrix[_rows_with_negatives(matrix)], domain)

    def check(rows: slice) -> bool:
        block = matrix[rows]
        return block.min() < 0 and _forbids_sign(block[_rows_with_negatives(block)], domain)

    return any(storage.each_row_block(check, matrix))


def are_places(places: Matrix, in_degrees: bool) -> bool:
    """Whether the two columns can be latitude and longitude."""
    reach = np.abs(_dense(places)).max(axis=0, initial=0)
    latitude, longitude = reach if in_degrees else np.degrees(reach)
    return bool(latitude <= MAX_LATITUDE and longitude <= MAX_LONGITUDE)


def doubt_about_places(places: Matrix, in_degrees: bool) -> str | None:
    if places.shape[1] != 2:
        return f"haversine needs latitude and longitude, not {places.shape[1]} columns. Choose two with --columns."
    if are_places(places, in_degrees):
        return None
    swapped = places[:, ::-1]
    if are_places(swapped, in_degrees):
        in_units = "" if in_degrees else " If these are degrees, add --metric-arg degrees=1 instead."
        return f"the first column reaches beyond the poles. Put latitude first, as --columns can.{in_units}"
    if are_places(places, in_degrees=True):
        return "the places are in degrees, and haversine takes radians. Pass --metric-arg degrees=1."
    if are_places(swapped, in_degrees=True):
        return "the first column reaches beyond the poles. Put latitude first, and add --metric-arg degrees=1."
    return "the values are no latitudes and longitudes. Pass --metric euclidean for projected coordinates."


def _dense(matrix: Matrix) -> NDArray[np.float64]:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64)


def _never_matches(sample: Matrix) -> bool:
    """Whole numbers may be hashes, which match only between the few rows that are alike."""
    values = _dense(sample)
    shuffled = np.random.default_rng(0).permutation(values)
    return bool((values % 1).any() and (shuffled[1:] == shuffled[:-1]).mean() < MIN_MATCHING_SHARE)


def _rows_with_negatives(matrix: Matrix) -> NDArray[np.int64]:
    return np.flatnonzero((matrix < 0).sum(axis=1))


def _forbids_sign(signed_rows: Matrix, domain: Domain) -> bool:
    """A single row of signed hashes may be fuller than the whole, but is still mostly zeros."""
    return domain == "abundances" or bool(2 * (signed_rows != 0).sum(axis=1).max() > signed_rows.shape[1])
