"""`batch`'s sample sheet, as people and programs write one."""

import difflib
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple, get_origin

from umapcli.errors import InputError, UsageError
from umapcli.io import delimited
from umapcli.io.formats import translating
from umapcli.options.commands import BatchOptions, EmbeddingOptions, RunOptions
from umapcli.options.declaring import Declaration, refuse_url
from umapcli.options.values import declared_options
from umapcli.report import Report, listed
from umapcli.types import JsonDict

# Of each pair, the first that is filled counts.
INPUT_COLUMNS = ("input", "path")
NAME_COLUMNS = ("name", "sample")
# What pandas calls the column of its index, when it writes one and when it has read one back.
INDEX_COLUMN = re.compile(r"(unnamed:_\d+)?")
# How pandas leaves a cell empty.
EMPTY_CELLS = ("", "nan", "NaN", "<NA>")
# How R and spreadsheets do. A sample may have such a name, but no option such a value.
EMPTY_OPTION_CELLS = (*EMPTY_CELLS, "NA", "N/A", "#N/A")
# Not 1,000, whose comma may group thousands.
DECIMAL_COMMA = re.compile(r"(?![1-9]\d*,\d{3}$)\d+,\d+([eE][-+]?\d+)?")
# A column this like an option's name, on a scale up to 1, is taken for a slip of the hand.
NEAR_MISS = 0.75
# These are as close to --min-cells and --use, but are what sheets often say of a sample.
USUAL_REMARKS = ("n_cells", "user")
# What umap-learn and scanpy call some options.
OTHER_NAMES = {"random_state": "seed", "n_pcs": "pca", "use_rep": "use", "init_pos": "init", "maxiter": "n_epochs"}

BATCH_OPTIONS = {declaration.name: declaration for declaration in declared_options(BatchOptions)}
SAMPLE_OPTIONS = {declaration.name for declaration in declared_options(EmbeddingOptions)} | {"seed"}
COMMAND_LINE_OPTIONS = {*BATCH_OPTIONS, *(declaration.name for declaration in declared_options(RunOptions))}


class Sample(NamedTuple):
    line: int
    source: Path  # found from the sheet's own folder
    name: str  # empty if the sheet gives none
    options: JsonDict


def read_samples(path: Path, report: Report) -> list[Sample]:
    with translating(path):
        rows = [(line, [cell.strip() for cell in cells]) for line, cells in delimited.rows(path)]
    titles = rows.pop(0)[1] if rows else []
    header = [_column_name(title) for title in titles]
    if not rows or not any(name in header for name in INPUT_COLUMNS):
        raise InputError(
            f"{path}: its first line must name a column `input`, and a line for each data set must follow."
        )
    _check_header(path, header)
    samples = [_sample(path, line, header, cells) for line, cells in rows]
    if remarks := [repr(title) for title in titles if _is_remark(_column_name(title))]:
        report.note(f"{path}: passing over the columns that are no options: {listed(remarks)}.")
    return samples


def _column_name(title: str) -> str:
    name = re.sub(r"[-\s]+", "_", title.lower().lstrip("-"))
    return "n_neighbors" if name == "k" else name


def _is_remark(name: str) -> bool:
    return name not in (*INPUT_COLUMNS, *NAME_COLUMNS, *SAMPLE_OPTIONS) and not INDEX_COLUMN.fullmatch(name)


def _check_header(path: Path, header: list[str]) -> None:
    """Refuses a column that was meant to have an effect, and would have none."""
    for name, count in Counter(filter(None, header)).items():
        if not _is_remark(name):
            if count > 1:
                raise UsageError(f"{path}: {count} columns set {name}. Keep one.")
            continue
        if name in COMMAND_LINE_OPTIONS:
            raise UsageError(f"{path}: a sheet cannot set the option {name!r}. Remove that column, or rename it.")
        close = difflib.get_close_matches(name, sorted(SAMPLE_OPTIONS), n=1, cutoff=NEAR_MISS)
        meant = OTHER_NAMES.get(name) or next(iter(close), None)
        if meant and name not in USUAL_REMARKS:
            raise UsageError(
                f"{path}: the column {name!r} is no option. Is it {meant}? "
                "If it holds remarks, give it a name less like that."
            )


def _sample(path: Path, line: int, header: list[str], cells: list[str]) -> Sample:
    named = header + [""] * (len(cells) - len(header))
    if any(cell and not name for name, cell in zip(named[1:], cells[1:], strict=False)):
        raise InputError(
            f"{path}: line {line} has more fields than the header names. Quote any cell that holds the separator."
        )
    by_column = dict(zip(named, cells, strict=False))
    source = _first_filled(by_column, INPUT_COLUMNS)
    name = _first_filled(by_column, NAME_COLUMNS)
    if not source or "\0" in source:
        raise InputError(f"{path}: line {line} has no input. Name one, or remove the line.")
    if "/" in name or name.startswith(".") or not name.isprintable():
        raise InputError(
            f"{path}: line {line} has the name {name!r}. Use one without slashes, line breaks or a leading dot."
        )
    refuse_url(source)
    options = {
        column: _option_value(BATCH_OPTIONS[column], cell)
        for column, cell in by_column.items()
        if column in SAMPLE_OPTIONS and cell not in EMPTY_OPTION_CELLS
    }
    return Sample(line=line, source=path.parent / source, name=name, options=options)


def _first_filled(cells: dict[str, str], columns: tuple[str, ...]) -> str:
    return next((cells[column] for column in columns if cells.get(column, "") not in EMPTY_CELLS), "")


def _option_value(declaration: Declaration, cell: str) -> str | list[str]:
    """As the command line would have it."""
    kind = declaration.types[0]
    if get_origin(kind) is list:
        return [item.strip() for item in re.split(r"[;\r\n]", cell) if item.strip()]
    if kind not in (bool, int, float):
        return cell
    number = cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell
    return number.removesuffix(".0")  # in a column with gaps, pandas writes 1 as 1.0
