"""Reading an Arrow column as classes or as measurements: for targets, labels and colours alike."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError

# Whole numbers with more distinct values than this are measurements rather than labels.
MAX_NUMERIC_LABELS = 120


class Categories(NamedTuple):
    codes: NDArray[np.int64]  # -1 where the value is missing
    names: list[str]  # in natural order


def interpret(column: Any, name: str, kind: str = "auto") -> Categories | NDArray[np.float64]:
    """Measurements have NaN where they are missing. `kind` is auto, categorical or continuous."""
    import pyarrow as pa

    from umapcli.columns import arrow

    if column.type.num_fields or (kind == "continuous" and not arrow.is_number(column.type)):
        raise DataError(f"column {name!r} holds {column.type}, which cannot serve here. Name another column.")
    if not arrow.is_number(column.type) or pa.types.is_boolean(column.type):
        encoded = arrow.as_text(column).combine_chunks().dictionary_encode()
        names = encoded.dictionary.to_pylist()
        order = sorted((at for at, text in enumerate(names) if text), key=lambda at: natural_key(names[at]))
        codes = np.full(len(names) + 1, -1)
        codes[order] = np.arange(len(order))
        return Categories(
            codes[np.nan_to_num(arrow.to_numpy(encoded.indices), nan=-1).astype(int)], [names[at] for at in order]
        )
    values = arrow.to_numpy(column).astype(np.float64)
    is_known = np.isfinite(values)
    distinct = np.unique(values[is_known]) if kind != "continuous" else values
    is_few_and_whole = len(distinct) <= MAX_NUMERIC_LABELS and (distinct == np.rint(distinct)).all()
    if kind == "categorical" or (kind == "auto" and is_few_and_whole):
        return Categories(
            np.where(is_known, np.searchsorted(distinct, values), -1), [f"{value:.15g}" for value in distinct]
        )
    return np.where(is_known, values, np.nan)


def natural_key(text: str) -> list[Any]:
    """Sorts 2 before 10."""
    return [
        (len(digits := part.lstrip("0")), digits) if at % 2 else part
        for at, part in enumerate(re.split(r"([0-9]+)", text))
    ]
