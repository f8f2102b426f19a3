"""Numbers that are written as text."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.types import Column

# In lower case. Among numbers, these further marks of SAS, Stata and people cannot mean anything else.
MISSING = frozenset({*arrow.MISSING_MARKS, ".", "?", "-"})
TRUTH_VALUES = {"false": 0.0, "true": 1.0}
# In lower case, for both Python and Arrow.
NUMBER = r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
# What a person would take for a number: also 1,5 and 1 234.5, $5, 5% and <0.1.
NUMERAL = re.compile(
    r"[<>(]? ?[-+\u2212]?[$€£]? ?(\d+([.,' \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)([ed][-+]?\d+)?\s?[-%$€£)]?", re.I
)
# Digits with a leading zero, or more of them than an integer holds.
CODE = re.compile(r"0\d{2,}|\d{19,}")
# A cast that fails is slow, so it is tried on this many values first.
TRIAL_VALUES = 32


class Parsed(NamedTuple):
    values: NDArray[np.float64]  # NaN for what is missing or no number
    is_misfit: NDArray[np.bool_]  # neither a number nor missing


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def is_numeral(text: str) -> bool:
    return bool(NUMERAL.fullmatch(text.strip()))


def are_numbers(texts: list[str]) -> bool:
    """Whether most of them are. Missing values must have been left out."""
    return 2 * sum(map(is_numeral, texts)) > len(texts)


def are_digits(texts: list[str]) -> bool:
    """Whether those that are numbers have no sign or fraction."""
    return all(text.isdecimal() or not is_numeral(text) for text in texts)


def are_codes(texts: list[str]) -> bool:
    """Whether they are digits that would not survive as numbers, such as 007."""
    return any(map(CODE.fullmatch, texts)) and are_digits(texts)


def sample(texts: Column, count: int) -> list[str]:
    """About so many values that are not missing, evenly spread."""
    import pyarrow.compute as pc

    texts = arrow.as_text(texts)
    is_short = arrow.to_numpy(pc.binary_length(texts)) <= max(map(len, MISSING))
    is_present = arrow.to_mask(texts.is_valid())
    is_present[is_short] = ~_is_among(pc.ascii_lower(texts.filter(arrow.from_numpy(is_short))), sorted(MISSING))
    rows = np.flatnonzero(is_present)
    spread = (texts[row].as_py() for row in rows[:: max(1, len(rows) // count)].tolist())
    return [text for text in spread if not is_missing(text)]


def parse_few(texts: list[str], decimal: str = ".") -> list[float]:
    """NaN for what is no number. Either decimal mark is read if `decimal` is a comma."""
    spellings = [text.replace(decimal, ".") for text in texts] if decimal != "." else texts
    # Python alone reads 1_2 as twelve.
    if "_" not in "".join(spellings):
        with suppress(ValueError):
            return list(map(float, spellings))
    plain = (text.strip().lower() for text in spellings)
    return [float(text) if re.fullmatch(NUMBER, text) else TRUTH_VALUES.get(text, np.nan) for text in plain]


def parse(texts: Column | pa.Array, decimal: str = ".") -> Parsed:
    import pyarrow.compute as pc

    if decimal != ".":
        # A point may then separate thousands, so it must not pass for a decimal mark.
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), decimal, ".")
    numbers = _cast(texts, pa.float64())
    if numbers is not None:
        return Parsed(arrow.to_numpy(numbers), np.zeros(len(texts), bool))
    texts = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    is_number = pc.match_substring_regex(texts, f"^{NUMBER}$")
    is_known = arrow.to_mask(is_number)
    values = np.full(len(texts), np.nan)
    values[is_known] = arrow.to_numpy(pc.ascii_ltrim(texts.filter(is_number), "+").cast(pa.float64()))
    for word, value in TRUTH_VALUES.items():
        is_word = _is_among(texts, [word])
        values[is_word] = value
        is_known |= is_word
    is_absent = _is_among(texts, sorted(MISSING)) | arrow.to_mask(texts.is_null())
    return Parsed(values, ~is_known & ~is_absent)


def as_typed(texts: Column, decimal: str = ".") -> Column:
    """As numbers only if they would be written back the same, so 007 and 1.10 stay text.

    Numbers with a decimal comma get a point in either case, as that is what every later reader expects.
    """
    import pyarrow.compute as pc

    if decimal != "." and not parse(texts, decimal).is_misfit.any():
        texts = pc.replace_substring(texts, decimal, ".")
    is_empty = pc.equal(texts, arrow.typed_value("", texts.type))
    filled = pc.if_else(is_empty, pa.nulls(1, texts.type)[0], texts) if pc.any(is_empty).as_py() else texts
    if filled.null_count == len(filled):
        return texts
    for kind in (pa.int64(), pa.float64()):
        numbers = _cast(filled, kind)
        if numbers is not None and numbers.cast(texts.type).equals(filled):
            return numbers
    return texts


def _cast(texts: Column | pa.Array, kind: pa.DataType) -> Column | pa.Array | None:
    try:
        texts.slice(0, TRIAL_VALUES).cast(kind)
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def _is_among(texts: Column | pa.Array, words: list[str]) -> NDArray[np.bool_]:
    import pyarrow.compute as pc

    wanted = arrow.from_strings([word.encode() for word in words]).cast(texts.type)
    return arrow.to_mask(pc.is_in(texts, wanted.chunk(0)))
