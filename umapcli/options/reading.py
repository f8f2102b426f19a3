"""The options that say how a file is read, and what is taken from it."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from umapcli.errors import UsageError
from umapcli.options.declaring import Option, Options, split_names

CONDITION = re.compile(r"(?P<column>.+?)(?P<operator>!=|<=|>=|=|<|>)(?P<value>.*)", re.DOTALL)
COLUMN_RANGE = re.compile(r"(?:(?P<first>[0-9]{1,10}):)?(?P<last>[0-9]{1,10})")
# What --assume can say of data that would otherwise be refused as doubtful.
ASSUMPTIONS = {
    "rows": "the table's rows are what is to be mapped, although it looks transposed",
    "features": "a square matrix holds features, although it looks like distances",
    "distances": "the values are distances, although they look like similarities",
    "similarities": "the values are similarities, to be turned into distances",
    "symmetric": "a half-filled matrix stands for its mirror image too",
    "bytes": "each byte is one feature, not eight",
    "counts": "the values are counts, although they look normalised",
    "cells": "every row is a cell, although most look like empty droplets",
    "overlap": "the features that several inputs share are enough, although they are under half",
}


class Condition(NamedTuple):
    """One --where."""

    column: str
    operator: str  # =, !=, <, <=, > or >=
    value: str

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{self.value}"


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How a file is laid out. Every command that reads one takes these."""

    id: Annotated[str | None, Option("Reading", "The column that names the rows.", "COL")] = None
    transpose: Annotated[bool, Option("Reading", "The rows of the file are features.")] = False
    header: Annotated[
        Literal["yes", "no"] | None, Option("Reading", "Whether a text table starts with column names.", "yes|no")
    ] = None
    skip_lines: Annotated[int, Option("Reading", "Lines above a text table.", "N", bounds=(0, 10_000))] = 0
    decimal: Annotated[Literal[".", ","], Option("Reading", "The decimal mark in a text table.", "MARK")] = "."


@dataclass(frozen=True, kw_only=True)
class SelectOptions(ReadOptions):
    """Also which of its matrices, columns and rows are taken."""

    use: Annotated[
        str | None, Option("Selecting", "The matrix: X, raw, layers/NAME, obsm/NAME, or a named array.", "NAME")
    ] = None
    dims: Annotated[
        int | str | None, Option("Selecting", "Only the first N columns, or columns A to B, counted from 1.", "N|A:B")
    ] = None
    columns: Annotated[
        str | None, Option("Selecting", "The table columns or genes to embed, by name or glob.", "GLOB,...")
    ] = None
    keep: Annotated[
        str | None,
        Option("Selecting", "Columns to carry to the output; '*' for all that are not embedded.", "GLOB,..."),
    ] = None
    where: Annotated[
        list[str] | None,
        Option("Selecting", "Only rows that meet this test: =, !=, <, <=, > or >=. Repeat it for more.", "COL=VALUE"),
    ] = None
    drop_invalid: Annotated[bool, Option("Selecting", "Leave out rows with missing or infinite values.")] = False
    feature_type: Annotated[
        str | None, Option("Selecting", "The feature types to take instead of genes, or 'all'.", "TYPE,...")
    ] = None
    unpack_bits: Annotated[bool, Option("Selecting", "Each byte holds eight features.")] = False
    assume: Annotated[
        list[str] | None, Option("Selecting", f"What doubtful data holds: {', '.join(ASSUMPTIONS)}.", "WHAT")
    ] = None

    def check(self) -> None:
        for test in self.where or []:
            _parse_condition(test)
        if self.dims is not None:
            _parse_column_range(self.dims)
        for assumption in self.assumptions:
            if assumption not in ASSUMPTIONS:
                raise UsageError(f"--assume takes any of {', '.join(ASSUMPTIONS)}, not {assumption!r}.")

    def assumes(self, assumption: str) -> bool:
        return assumption in self.assumptions

    @property
    def assumptions(self) -> list[str]:
        return split_names(",".join(self.assume or []))

    @property
    def conditions(self) -> list[Condition]:
        return [_parse_condition(test) for test in self.where or []]

    @property
    def column_range(self) -> slice | None:
        """What --dims takes, counted from 0."""
        return None if self.dims is None else _parse_column_range(self.dims)

    @property
    def takes_subset(self) -> bool:
        return bool(self.where or self.drop_invalid)


def _parse_condition(test: str) -> Condition:
    match = CONDITION.fullmatch(test)
    if not match:
        raise UsageError(f"--where takes COL=VALUE, or the same with !=, <, <=, > or >=, not {test!r}.")
    return Condition(match["column"], match["operator"], match["value"])


def _parse_column_range(dims: int | str) -> slice:
    match = COLUMN_RANGE.fullmatch(str(dims))
    if not match or not 1 <= int(match["first"] or 1) <= int(match["last"]):
        raise UsageError(f"--dims takes N, or A:B with A from 1 to B, not {dims!r}.")
    return slice(int(match["first"] or 1) - 1, int(match["last"]))
