"""Which rows of a column meet one --where. A missing value meets no test."""

import operator
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.errors import DataError
from umapcli.options.reading import Condition
from umapcli.report import listed
from umapcli.types import Column

ARROW_ORDERINGS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
NUMPY_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# Such dates are in order as text too.
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?([T ].*)?")
# Rows from which a message takes its examples.
EXAMPLE_ROWS = 100_000
MAX_EXAMPLES = 8


def rows_meeting(column: Column, condition: Condition) -> NDArray[np.bool_]:
    column = _interpreted(arrow.decoded(column), condition.value.strip())
    if column.type.num_fields:
        raise DataError(f"column {condition.column!r} holds {column.type}, which --where cannot test. Name another.")
    numbers = arrow.as_numbers(column)
    if condition.operator in ARROW_ORDERINGS:
        return _in_order(column, numbers, condition)
    is_equal = _equal_to_any(column, numbers, condition.value)
    if condition.operator == "=":
        return is_equal
    if numbers is not None and not is_equal.any() and condition.value.strip().lower() not in arrow.MISSING_MARKS:
        for item in condition.value.split(","):
            _required_number(item, column, condition)
    return _is_present(column, numbers) & ~is_equal


def describe_values(column: Column) -> str:
    """For a message: the range of measurements, or else some of the values."""
    numbers = arrow.as_numbers(column)
    distinct = arrow.as_text(column.slice(0, EXAMPLE_ROWS)).unique().drop_null()
    if numbers is None or len(distinct) <= MAX_EXAMPLES:
        return listed(distinct.to_pylist(), MAX_EXAMPLES)
    return f"numbers from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}"


def _interpreted(column: Column, value: str) -> Column:
    """Text that spells truth values or times is tested as those are in a format with types."""
    is_truth_value = value.lower() in ("true", "false")
    if not arrow.is_text(column.type) or not (is_truth_value or ISO_DATE.fullmatch(value)):
        return column
    kind = pa.bool_() if is_truth_value else pa.timestamp("ns")
    try:
        arrow.typed_value(value, kind)
        return arrow.without_missing_marks(arrow.as_text(column)).cast(kind)
    except pa.ArrowInvalid:
        return column


def _equal_to_any(column: Column, numbers: NDArray | None, value: str) -> NDArray[np.bool_]:
    """The value as a whole if some row has it, since text can hold commas; else any of the values between them."""
    is_equal = _equal_to(column, numbers, value)
    if not is_equal.any():
        for item in value.removeprefix("=").split(","):  # == is a habit from most languages
            is_equal |= _equal_to(column, numbers, item.strip())
    return is_equal


def _equal_to(column: Column, numbers: NDArray | None, value: str) -> NDArray[np.bool_]:
    """Text is compared as a number only if no row is spelled that way, so that 1.1 and 1.10 can be told apart."""
    is_equal = arrow.equal_to(arrow.as_text(column) if arrow.is_bytes(column.type) else column, value)
    number = _parse_number(value)
    # Beyond that limit a float stands for several integers, which may be different ids.
    if is_equal.any() or numbers is None or number is None or abs(number) >= arrow.MAX_EXACT_FLOAT:
        return is_equal
    return numbers == _rounded_like(column, number)


def _in_order(column: Column, numbers: NDArray | None, condition: Condition) -> NDArray[np.bool_]:
    """In the column's own type where it has the value, so that large integers and dates compare exactly."""
    value = condition.value.strip()
    is_text = arrow.is_text(column.type)
    if not is_text or (numbers is None and ISO_DATE.fullmatch(value)):
        typed = arrow.as_text(column) if is_text else column
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            meets = pc.call_function(ARROW_ORDERINGS[condition.operator], [typed, arrow.typed_value(value, typed.type)])
            return arrow.to_mask(meets) & _is_present(column, numbers)
    if numbers is None:
        raise DataError(
            f"--where {condition} needs numbers or dates on both sides, and that column holds: "
            f"{describe_values(column)}. Correct the value or the column, or test with = or !=."
        )
    number = _required_number(value, column, condition)
    return NUMPY_ORDERINGS[condition.operator](numbers, _rounded_like(column, number))


def _is_present(column: Column, numbers: NDArray | None) -> NDArray[np.bool_]:
    if numbers is not None:
        return ~np.isnan(numbers)
    is_valid = arrow.to_mask(column.is_valid())
    return is_valid & ~arrow.equal_to(column, "") if arrow.is_text(column.type) else is_valid


def _rounded_like(column: Column, number: float) -> float:
    """As the column would store it: 0.1 in half precision is not 0.1."""
    if not pa.types.is_floating(column.type):
        return number
    with np.errstate(over="ignore"):
        return float(column.type.to_pandas_dtype()(number))


def _required_number(text: str, column: Column, condition: Condition) -> float:
    number = _parse_number(text)
    if number is None and pa.types.is_boolean(column.type) and text.strip().lower() in ("true", "false"):
        return float(text.strip().lower() == "true")
    if number is None:
        raise DataError(
            f"--where {condition} compares {text!r} with a column that holds: {describe_values(column)}. Give a number."
        )
    return number


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
