"""`batch`'s summary: a line for each data set."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from umapcli.errors import InputError
from umapcli.io import delimited
from umapcli.io.records import files
from umapcli.io.records.record import beside

DONE = "done"
UP_TO_DATE = "up to date"
FAILED = "failed"


class SummaryLine(NamedTuple):
    """Its fields are the columns."""

    name: str
    input: str
    status: str
    rows: int | None
    seconds: float | None
    message: str
    output: str


def write(path: Path, lines: list[SummaryLine]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(SummaryLine._fields)
        writer.writerows([_as_cell(value) for value in line] for line in lines)


def is_unedited(path: Path) -> bool:
    """For a summary that has no record, as none had in umapcli 0.1. The records of its data sets vouch for it."""
    with suppress(ValueError, csv.Error), path.open(newline="", encoding="utf-8") as file:
        reader = csv.DictReader(file)
        if reader.fieldnames == list(SummaryLine._fields):
            return all(_is_as_written(cells, path.parent) for cells in reader)
    return False


def _is_as_written(cells: dict[str, str], folder: Path) -> bool:
    if None in cells or None in cells.values():  # more cells than columns, or fewer
        return False
    if not cells["output"].rpartition(".umap.")[0].endswith(cells["name"].removeprefix("'")):
        return False
    if cells["status"] == FAILED:
        return True
    if cells["status"] not in (DONE, UP_TO_DATE):
        return False
    if not cells["message"]:
        return True
    with suppress(InputError):
        record = files.read(beside(folder / Path(cells["output"]).name))
        return cells["message"] == _as_cell(" ".join(record.content["diagnostics"]["warnings"]))
    return False


def _as_cell(value: object) -> str:
    """The stray bytes of a file name that is not UTF-8 are spelled out, so that any CSV reader opens the file."""
    text = "" if value is None else str(value)
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{text}" if re.match(delimited.FORMULA, text) else text
