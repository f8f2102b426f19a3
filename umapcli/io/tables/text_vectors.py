"""Vectors that are stored as text: `[0.1, 0.2]`, `{0.1,0.2}`, numbers between commas or spaces, a string of bits."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from umapcli.columns import arrow
from umapcli.io.tables import numerals, vectors
from umapcli.io.tables.vectors import Vectors

BITS = ""  # in place of a separator
OPENING = "[{("
CLOSING = "]})"
WRAPPING = OPENING + CLOSING + ",; \t\r\n"  # a loop may leave a separator after the last number
# What Python and R print around numbers: array(..., dtype=float32), np.float32(...), tensor(...), c(...).
CALLS = r",\s*(dtype|device|grad_fn|shape)=.*|[A-Za-z][\w.]*\(|\)"
ELLIPSIS = "..."
ELEMENT = re.compile(rf"{numerals.NUMBER}|nan|na|null|none|true|false", re.I)
# Without brackets, fewer whole numbers than this may be a date, a telephone number or thousands.
MIN_BARE_WHOLE_NUMBERS = 8
# As pandas and R name the bins of a measurement.
INTERVAL = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")
BIT_STRING = re.compile(r"[01]{8,}")
# A column is judged by this many of its values, and a value by this many of its numbers.
SAMPLE_SIZE = 32


class Spelling(NamedTuple):
    """How a column writes its vectors."""

    separator: str  # " " for any white space
    has_calls: bool = False


class Appearance(NamedTuple):
    """What some values of a column show."""

    spelling: Spelling
    lengths: list[int]
    has_fractions: bool
    is_cut_short: bool


class CutShortError(ValueError):
    """A vector was printed with `...` in place of most of its numbers."""


class _Value(NamedTuple):
    spelling: Spelling
    length: int
    has_fractions: bool = False
    is_cut_short: bool = False


def examine(texts: list[str]) -> Appearance | None:
    """None unless most of them are vectors. Missing values must have been left out."""
    texts = texts[:SAMPLE_SIZE]
    values = [value for value in map(_examine_value, texts) if value]
    if 2 * len(values) <= len(texts):
        return None
    separator = Counter(value.spelling.separator for value in values).most_common(1)[0][0]
    lengths = [value.length for value in values if value.length]
    if not lengths or (separator == BITS and not all(map(BIT_STRING.fullmatch, texts[:2]))):
        return None
    return Appearance(
        spelling=Spelling(separator, has_calls=any(value.spelling.has_calls for value in values)),
        lengths=lengths,
        has_fractions=any(value.has_fractions for value in values),
        is_cut_short=2 * sum(value.is_cut_short for value in values) > len(values),
    )


def is_vector(text: str) -> bool:
    return _examine_value(text) is not None


def unpack(texts: pa.Array, spelling: Spelling) -> Vectors:
    """What is no number becomes NaN."""
    import pyarrow.compute as pc

    texts = texts.cast(pa.large_string())
    if spelling.has_calls:
        texts = pc.replace_substring_regex(texts, CALLS, "")
    texts = pc.ascii_trim(texts, WRAPPING)
    is_absent = ~(arrow.to_numpy(pc.binary_length(texts)) > 0)
    found = _unpack_bits(texts) if spelling.separator == BITS else _unpack_numbers(texts, spelling.separator)
    return found._replace(lengths=np.where(is_absent, vectors.NULL_LENGTH, found.lengths))


def _unpack_bits(texts: pa.LargeStringArray) -> Vectors:
    _, offset_buffer, text_buffer = texts.buffers()
    bounds = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    digits = np.frombuffer(text_buffer or b"", np.uint8)[bounds[0] : bounds[-1]] - ord("0")
    return Vectors(np.where(digits <= 1, digits, np.float32("nan")), bounds[:-1] - bounds[0], np.diff(bounds))


def _unpack_numbers(texts: pa.LargeStringArray, separator: str) -> Vectors:
    import pyarrow.compute as pc

    lists = pc.ascii_split_whitespace(texts) if separator == " " else pc.split_pattern(texts, separator)
    elements = lists.values if separator == " " else pc.ascii_trim_whitespace(lists.values)
    parsed = numerals.parse(elements)
    if parsed.is_misfit.any() and pc.any(pc.match_substring(texts, ELLIPSIS)).as_py():
        raise CutShortError
    bounds = arrow.to_numpy(lists.offsets).astype(np.int64)
    return Vectors(parsed.values, bounds[:-1], np.diff(bounds))


def _examine_value(text: str) -> _Value | None:
    text = text.strip()
    if BIT_STRING.fullmatch(text):
        return _Value(Spelling(BITS), len(text))
    if INTERVAL.fullmatch(text):
        return None
    has_calls = bool(re.match(r"\[?[A-Za-z][\w.]*\(", text))
    is_opened = has_calls or text.startswith(tuple(OPENING))
    inner = (re.sub(CALLS, "", text) if has_calls else text).strip(WRAPPING)
    separator = next((mark for mark in ",;|" if mark in inner), " ")
    elements = inner.split() if separator == " " else inner.split(separator)
    shown = [element.strip() for element in elements[:SAMPLE_SIZE]]
    is_cut_short = is_opened and (ELLIPSIS in inner or not text.endswith(tuple(CLOSING)))
    if is_cut_short:
        shown = shown[: min(2, len(shown) - 1)]
    if not all(map(ELEMENT.fullmatch, shown)):
        return None
    n_fractions = sum("." in element for element in shown)
    if is_opened:
        # (5) is an accountant's negative number, and [1] a footnote.
        is_plausible = len(shown) > 1 or text in ("[]", "{}")
    else:
        is_list = len(shown) >= MIN_BARE_WHOLE_NUMBERS or (len(shown) > 1 and 2 * n_fractions > len(shown))
        is_plausible = is_list and not numerals.is_numeral(text)
    if not is_plausible:
        return None
    return _Value(Spelling(separator, has_calls), len(elements), n_fractions > 0, is_cut_short)
