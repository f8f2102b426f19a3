"""An array of any number of dimensions as a matrix: its first axis is the rows, and the others are flattened."""

import math

from umapcli.io.source import MatrixInfo
from umapcli.report import counted
from umapcli.types import REAL_KINDS

# Real numbers, text and bytes.
COLUMN_KINDS = REAL_KINDS + "US"


def as_candidate(name: str, shape: tuple[int, ...], type_name: str) -> MatrixInfo:
    n_rows = shape[0] if shape else 1
    return MatrixInfo(name=name, shape=(n_rows, math.prod(shape[1:])), dtype=type_name)


def flattening_notes(shape: tuple[int, ...]) -> tuple[str, ...]:
    if len(shape) == 2:
        return ()
    return (f"Reading the {shape} array as rows of {counted(math.prod(shape[1:]), 'value')}.",)
