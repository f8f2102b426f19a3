"""`batch`'s sample sheet and its summary."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from umapcli.errors import InputError, OutputError
from umapcli.io import delimited
from umapcli.io.formats import translating

INPUT_COLUMNS, NAME_COLUMNS = ("input", "path"), ("name", "sample")
LIST_OPTIONS = ("metric_arg", "metric-arg", "where")
SUMMARY_COLUMNS = ["name", "input", "status", "rows", "seconds", "message", "output"]


def read_samples(path: Path) -> Iterator[tuple[int, Path, str, dict[str, Any]]]:
    """Each row's line number, input, name and filled cells. Inputs are found from the sheet's own folder."""
    with translating(path):
        numbered = list(delimited.lines(path))
        separator = delimited.separator(path, [line for _, line in numbered[: delimited.HEAD_LINES]])
        rows = [(number, [cell.strip() for cell in delimited.cells(line, separator)]) for number, line in numbered]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if not any(name in header for name in INPUT_COLUMNS) or len(rows) < 2:
        raise InputError(
            f"{path}: its first line must name a column `input`, and a line for each data set must follow."
        )
    for number, values in rows[1:]:
        if len(values) > len(header) or any(value and not name for name, value in zip(header, values, strict=False)):
            raise InputError(
                f"{path}: line {number} has more fields than the header names. Quote any cell that holds {separator!r}."
            )
        cells: dict[str, Any] = {name: value for name, value in zip(header, values, strict=False) if value}
        source, name = (
            next(filter(None, [cells.pop(column, "") for column in columns]), "")
            for columns in (INPUT_COLUMNS, NAME_COLUMNS)
        )
        if not source or "/" in name or name.startswith("."):
            raise InputError(f"{path}: line {number} needs an input, and a name without slashes or a leading dot.")
        yield (
            number,
            path.parent / source,
            name,
            cells | {key: cells[key].split(";") for key in LIST_OPTIONS if key in cells},
        )


def check_is_summary(path: Path) -> None:
    if path.exists() and not path.read_bytes().startswith(",".join(SUMMARY_COLUMNS).encode()):
        raise OutputError(f"{path}: exists, and is not a summary of ours. Remove it, or pass another -o.")


def write_summary(path: Path, rows: list[list[Any]]) -> None:
    def as_text(value: Any) -> str:
        text = "" if value is None else str(value)
        return f"'{text}" if re.match(delimited.FORMULA, text) else text

    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [SUMMARY_COLUMNS, *([as_text(value) for value in row] for row in rows)]
        )
