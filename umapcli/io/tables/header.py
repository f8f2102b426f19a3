"""Whether the first row of a text table names its columns, told by how it differs from the rows below."""

import math
from itertools import pairwise
from typing import NamedTuple

from umapcli.io import delimited
from umapcli.io.delimited import HEAD_LINES, Row
from umapcli.io.tables import numerals, text_vectors

# A wide table is judged by its first columns, and a column by its first values.
MAX_COLUMNS = 200
VALUES_JUDGED = 7
# So many numbers are seldom in order by chance.
MIN_SERIES_LENGTH = 5
# A row of so few whole numbers may count 0, 1, 2 by chance.
MAX_CHANCE_COUNT = 3
# Of measurements with one decimal, a tenth happen to be whole.
MAX_WHOLE_SHARE = 0.2


class _Column(NamedTuple):
    top: str
    below: list[str]  # without missing values

    def holds_numbers(self) -> bool:
        shown = self.below[:VALUES_JUDGED]
        return 2 * sum(map(_is_value, shown)) > len(shown)

    def has_word_on_top(self) -> bool:
        return not _is_value(self.top) and not numerals.is_missing(self.top)

    def has_name_above_ids(self) -> bool:
        """Such as `sample` above S1, S2, S3."""
        has_digits = [any(map(str.isdigit, text)) for text in self.below]
        return self.top.strip().isalpha() and self.has_word_on_top() and bool(has_digits) and all(has_digits)


def is_evident(rows: list[Row]) -> bool:
    """Whether the first row has words above most of the columns of numbers."""
    numeric = [column for column in _columns(rows[:HEAD_LINES]) if column.holds_numbers()]
    return 2 * sum(column.has_word_on_top() for column in numeric) > len(numeric)


def judge(rows: list[Row]) -> bool | None:
    """True for a header, False for data, and None if it could be either."""
    if len(rows) == 1:
        return not all(map(_is_value, rows[0].fields[1:] or rows[0].fields))
    if is_evident(rows):
        return True
    columns = _columns(rows)
    numeric = [column for column in columns if column.holds_numbers()]
    if not numeric:
        return _judge_words(columns)
    if _has_unnamed_index(rows[0].fields, columns[0]):
        return True
    if any(text_vectors.is_vector(column.below[0]) for column in numeric):
        return not any(text_vectors.is_vector(column.top) for column in numeric)
    verdict = _judge_numbers(numeric, has_words=len(numeric) < len(columns))
    if verdict is False and any(column.has_name_above_ids() for column in columns):
        return None
    return verdict


def _has_unnamed_index(fields: list[str], first: _Column) -> bool:
    """pandas and R leave the name of the index empty. A missing measurement looks much the same."""
    holds_fractions = first.holds_numbers() and any("." in text for text in first.below)
    return not first.top and bool(first.below) and not holds_fractions and len(set(fields)) == len(fields)


def _judge_words(columns: list[_Column]) -> bool | None:
    """A name does not come again among its column's values."""
    n_recurrences = sum(column.below.count(column.top) for column in columns)
    if len(columns) > 1:
        return n_recurrences < 2
    if n_recurrences:
        return False
    values = columns[0].below
    return True if 2 * len(set(values)) <= len(values) else None


def _judge_numbers(columns: list[_Column], has_words: bool) -> bool | None:
    """Names that are numbers count the columns, form a series such as years, or are ids."""
    has_word_on_top = any(column.has_word_on_top() for column in columns)
    columns = [column for column in columns if numerals.is_numeral(column.top)]
    tops = _numbers([column.top for column in columns])
    bodies = [_numbers(column.below) for column in columns]
    are_distinct = len(set(tops)) == len(tops)
    are_whole = all(column.top.strip().isdecimal() for column in columns)
    is_above_fractions = any(not all(map(float.is_integer, body)) for body in bodies)
    is_only_whole_row = are_whole and any(tops) and all(_are_mostly_fractions(body) for body in bodies)
    is_counted = are_whole and len(tops) > 1 and tops[0] in (0, 1) and all(b - a == 1 for a, b in pairwise(tops))
    if is_counted:
        return True if is_above_fractions or has_word_on_top or len(tops) > MAX_CHANCE_COUNT else None
    is_apart = all(body and not min(body) <= top <= max(body) for top, body in zip(tops, bodies, strict=True))
    is_series = _is_series(tops)
    if is_series and are_whole and is_above_fractions:
        return True
    # Rows of quantiles or of running totals are all in order.
    is_only_series = is_series and not _is_series([body[0] for body in bodies if body])
    if is_only_series and (is_apart or len({b - a for a, b in pairwise(tops)}) == 1):
        return True
    may_be_ids = bool(tops) and are_whole and are_distinct and (has_words or is_above_fractions or is_apart)
    return None if is_series or may_be_ids or is_only_whole_row or has_word_on_top else False


def _is_series(values: list[float]) -> bool:
    return len(values) >= MIN_SERIES_LENGTH and sorted(set(values)) in (values, values[::-1])


def _are_mostly_fractions(values: list[float]) -> bool:
    return sum(map(float.is_integer, values)) <= MAX_WHOLE_SHARE * len(values)


def _columns(rows: list[Row]) -> list[_Column]:
    if len(rows) < 2:
        return []
    first = rows[0].fields
    others = [row.fields for row in rows[1:] if len(row.fields) == len(first)]
    return [
        _Column(top, [fields[position] for fields in others if not numerals.is_missing(fields[position])])
        for position, top in enumerate(first[:MAX_COLUMNS])
    ]


def _is_value(text: str) -> bool:
    is_truth_value = text.strip().lower() in numerals.TRUTH_VALUES
    return numerals.is_numeral(text) or is_truth_value or delimited.holds_numbers(text) or text_vectors.is_vector(text)


def _numbers(texts: list[str]) -> list[float]:
    return [value if math.isfinite(value) else 0.0 for value in numerals.parse_few(texts, decimal=",")]
