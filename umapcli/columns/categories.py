"""Reading an Arrow column as classes or as measurements: for targets, labels and colours alike."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.types import Column

# Whole numbers with more distinct values than this are measurements rather than labels.
MAX_NUMERIC_LABELS = 120
# Nobody pads a measurement with zeros.
PADDED_CODE = re.compile(r"0[0-9]+")


class Categories(NamedTuple):
    codes: NDArray[np.int64]  # -1 where the value is missing
    names: list[str]  # in natural order


def interpret(column: Column, name: str, kind: str = "auto") -> Categories | NDArray[np.float64]:
    """Measurements have NaN where they are missing. `kind` is auto, categorical or continuous."""
    import pyarrow as pa

    from umapcli.columns import arrow

    numbers = arrow.as_numbers(column)
    if column.type.num_fields or (kind == "continuous" and numbers is None):
        raise DataError(f"column {name!r} holds {column.type}, which cannot serve here. Name another column.")
    if numbers is None:
        return _classes_of_text(column)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if kind == "continuous":
        return numbers
    distinct = np.unique(numbers[~np.isnan(numbers)])
    are_labels = kind == "categorical" or _are_few_and_whole(distinct)
    if pa.types.is_boolean(column.type) or pa.types.is_dictionary(column.type):
        return _classes_of_text(column)
    if are_labels and pa.types.is_integer(column.type) and np.abs(distinct).max(initial=0) >= arrow.MAX_EXACT_FLOAT:
        return _classes_of_text(column)
    if arrow.is_text(column.type):
        classes = _classes_of_text(column, is_missing=np.isnan(numbers))
        return classes if are_labels or _spelling_matters(classes.names, len(distinct)) else numbers
    return _classes_of_numbers(numbers, distinct) if are_labels else numbers


def as_classes(column: Column, name: str) -> Categories:
    """Each distinct value is one."""
    classes = interpret(column, name, "categorical")
    assert isinstance(classes, Categories)
    return classes


def as_column(classes: Categories) -> Column:
    """Their names, encoded by a dictionary, with null for none."""
    import pyarrow as pa

    from umapcli.columns import arrow

    names = arrow.from_strings([name.encode() for name in classes.names]).chunk(0)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(arrow.from_codes(classes.codes).chunk(0), names)])


def with_measurements_as_floats(column: Column) -> Column:
    """For an output with types. Text of many numbers as pandas prints floats, such as 2.0, loses nothing as floats."""
    import pyarrow as pa

    from umapcli.columns import arrow

    if column.type != pa.string():
        return column
    present = arrow.without_missing_marks(column)
    try:
        floats = present.cast(pa.float64())
    except pa.ArrowInvalid:
        return column
    spellings = present.drop_null().unique().to_pylist()
    is_measured = len(spellings) > MAX_NUMERIC_LABELS and all(repr(float(text)) == text for text in spellings)
    return floats if is_measured else column


def natural_key(text: str) -> list[str | tuple[int, str]]:
    """Sorts 2 before 10."""
    key: list[str | tuple[int, str]] = []
    for position, part in enumerate(re.split(r"([0-9]+)", text)):
        digits = part.lstrip("0")
        key.append((len(digits), digits) if position % 2 else part)
    return key


def _are_few_and_whole(distinct: NDArray[np.float64]) -> bool:
    return len(distinct) <= MAX_NUMERIC_LABELS and bool((distinct == np.rint(distinct)).all())


def _spelling_matters(names: list[str], n_numbers: int) -> bool:
    """Whether text that reads as numbers is codes: sections 1.1 and 1.10, or agent 007."""
    would_merge = n_numbers < len(names) <= MAX_NUMERIC_LABELS
    return would_merge or any(map(PADDED_CODE.fullmatch, names))


def _classes_of_numbers(numbers: NDArray[np.float64], distinct: NDArray[np.float64]) -> Categories:
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(distinct, numbers))
    return Categories(codes, [f"{value:.15g}" for value in distinct])


def _classes_of_text(column: Column, is_missing: NDArray[np.bool_] | None = None) -> Categories:
    """Nulls and empty text belong to no class."""
    from umapcli.columns import arrow

    encoded = arrow.as_text(column).combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    entries = np.nan_to_num(arrow.to_numpy(encoded.indices), nan=-1).astype(np.int64)
    present = range(len(names)) if is_missing is None else np.unique(entries[~is_missing]).tolist()
    order = sorted((entry for entry in present if names[entry]), key=lambda entry: natural_key(names[entry]))
    code_of_entry = np.full(len(names) + 1, -1)  # the last place is for nulls
    code_of_entry[order] = np.arange(len(order))
    return Categories(code_of_entry[entries], [names[entry] for entry in order])
