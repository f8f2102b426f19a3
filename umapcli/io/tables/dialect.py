"""How a text table is laid out, told from its first lines: its separator, its header, and where its rows start."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from umapcli.errors import InputError
from umapcli.io import delimited
from umapcli.io.delimited import COMMENT, Row
from umapcli.io.tables import header
from umapcli.io.tables.table import check_distinct, head_rows_for, shortened
from umapcli.options.reading import ReadOptions

# Long rows make the head shorter.
MAX_HEAD_LENGTH = 4 << 20
MIN_HEAD_ROWS = 8
# How Excel is told the separator.
SEPARATOR_HINT = re.compile(r"sep=.?", re.I)
VECTOR_START = re.compile(r"\s*[\[{](-?\d[-+\d.eE]*,?)?")
VECTOR_END = re.compile(r"\s*(-?\d[-+\d.eE]*)?[\]}]\s*")


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    first_line: int  # the number of the line on which the rows start
    head: list[list[str]]  # the fields of the first rows
    is_padded: bool  # with spaces around the separators
    notes: tuple[str, ...]


def detect(path: Path, options: ReadOptions) -> Dialect:
    separator = delimited.find_separator(path, options.skip_lines)
    sample = delimited.sample_rows(path, options.skip_lines, separator)
    if not sample:
        raise InputError(f"{path}: the file holds no table. Check the step that wrote it.")
    _check_vectors_are_quoted(path, sample[-1], separator)
    width = delimited.usual_width(sample)
    comment, rows = _read_top(path, options.skip_lines, separator, width)
    top_row = rows[0] if rows else None
    if _is_word2vec(rows, separator):
        names = None
        rows = rows[1:]
    else:
        _check_no_title(path, rows, width, options, separator)
        names, rows = _take_header(path, rows, width, options)
    if not rows:
        raise InputError(f"{path}: the table has no rows. Check the step that wrote it.")
    first_line = _line_after(top_row) if top_row and names else rows[0].line
    if names is None and options.header != "no":
        names = _names_in_comment(comment, width)
    is_said = names is not None or options.header is not None
    notes = () if is_said else (f"Line {rows[0].line} is read as data, as it is like the lines below it.",)
    is_padded = all(map(_is_padded, [names or rows[0].fields, *(row.fields for row in rows)]))
    names = _completed(names, rows, width)
    check_distinct(names, path)
    head = [row.fields for row in rows if len(row.fields) == len(names)]
    if is_padded:
        head = [[field.strip() for field in fields] for fields in head]
    return Dialect(separator, names, first_line=first_line, head=head, is_padded=is_padded, notes=notes)


def data_rows(path: Path, dialect: Dialect, with_empty: bool) -> Iterator[Row]:
    """Every row, by the slow road that takes comments, alignment and stray quotes, and knows line numbers.

    Even `with_empty`, the rows of empty fields that spreadsheets leave below a table are none of its own.
    """
    width = len(dialect.names)
    rows = delimited.read_rows(path, dialect.first_line - 1, dialect.separator, width, with_empty)
    empty_rows = []
    for row in _without_comments(rows, width):
        if with_empty and not any(row.fields):
            empty_rows.append(row)
            continue
        yield from empty_rows
        empty_rows.clear()
        if len(row.fields) < width or any(row.fields[width:]):
            raise InputError(
                f"{path}: line {row.line} ({_shown(row, dialect.separator)}) has {len(row.fields)} fields, "
                f"but the table has {width} columns. Correct or remove it."
            )
        yield Row(row.line, row.fields[:width])


def _read_top(path: Path, skipped: int, separator: str, width: int) -> tuple[Row | None, list[Row]]:
    """The last comment above the table, and the table's first rows with any header."""
    found = delimited.read_rows(path, skipped, separator)
    comment, found = _after_comments(found, width)
    count = head_rows_for(width) + 1
    return comment, delimited.first_rows(_without_comments(found, width), MIN_HEAD_ROWS, count, MAX_HEAD_LENGTH)


def _line_after(row: Row) -> int:
    return row.line + 1 + len(re.findall(r"\r\n?|\n", " ".join(row.fields)))


def _check_vectors_are_quoted(path: Path, row: Row, separator: str) -> None:
    """Otherwise their first and last numbers would pass for text, and the rest for the whole vector."""
    if any(map(VECTOR_START.fullmatch, row.fields)) and any(map(VECTOR_END.fullmatch, row.fields)):
        raise InputError(
            f"{path}: line {row.line} ({_shown(row, separator)}) has a vector that the separator {separator!r} cuts "
            "into fields. Put quotes around each vector, or tabs between the columns."
        )


def _is_comment(row: Row, width: int) -> bool:
    """A row of the table's width is a row, even if it starts with a hashtag."""
    return delimited.starts_like_comment(row) and len(row.fields) != width


def _without_comments(rows: Iterator[Row], width: int) -> Iterator[Row]:
    return (row for row in rows if not _is_comment(row, width))


def _after_comments(rows: Iterator[Row], width: int) -> tuple[Row | None, Iterator[Row]]:
    """The last comment above the table, and the table. Up here, prose is a comment whatever its width."""
    comment = None
    for row in rows:
        is_prose = row.fields[0].startswith((f"{COMMENT} ", COMMENT * 2)) or row.fields[0] == COMMENT
        has_only_numbers = width > 1 and all(map(delimited.holds_numbers, row.fields[1:]))
        if SEPARATOR_HINT.fullmatch("".join(row.fields)):
            continue
        if not _is_comment(row, width) and (has_only_numbers or not is_prose):
            return comment, chain([row], rows)
        comment = row
    return comment, rows


def _names_in_comment(comment: Row | None, width: int) -> list[str] | None:
    """numpy writes its header as a comment."""
    if comment is None:
        return None
    first, *others = comment.fields
    names = others if first == COMMENT and len(others) == width else [first.removeprefix(f"{COMMENT} "), *others]
    is_header = len(set(names)) == len(names) == width and not all(map(delimited.holds_numbers, names[1:]))
    return names if is_header else None


def _is_word2vec(rows: list[Row], separator: str) -> bool:
    """Whether the first line gives the number of words and the length of their vectors."""
    if len(rows) < 2:
        return False
    counts = " ".join(rows[0].fields).split()
    length = len(rows[1].fields) - 1
    return separator in " \t" and length > 1 and len(counts) == 2 and counts[0].isdecimal() and counts[1] == str(length)


def _check_no_title(path: Path, rows: list[Row], width: int, options: ReadOptions, separator: str) -> None:
    filled = [sum(map(bool, row.fields)) for row in rows[: delimited.HEAD_LINES]]
    is_settled = options.skip_lines or options.header

    def starts_table(position: int) -> bool:
        fields = rows[position].fields
        if len(fields) == width - 1:
            # R's header is one field short, and so is a title above a header of two names.
            return not header.is_evident(rows[position + 1 :])
        return len(fields) >= width and bool(is_settled or 2 * filled[position] >= max(filled))

    start = next(filter(starts_table, range(len(filled))), 0)
    if start:
        raise InputError(
            f"{path}: line {rows[0].line} ({_shown(rows[0], separator)}) looks like a title above the table. "
            f"Pass --skip-lines {rows[start].line - 1}."
        )


def _take_header(path: Path, rows: list[Row], width: int, options: ReadOptions) -> tuple[list[str] | None, list[Row]]:
    """The names if the first row has them, and the rows of data."""
    if not rows:
        return None, rows
    if options.header:
        is_header: bool | None = options.header == "yes"
    else:
        is_header = len(rows[0].fields) != width or header.judge(rows)
    if is_header is None:
        raise InputError(
            f"{path}: line {rows[0].line} ({_shown(rows[0], ', ')}) may be a header or a row. "
            "Pass --header no if it is data, or --header yes if it names the columns."
        )
    return (rows[0].fields, rows[1:]) if is_header else (None, rows)


def _completed(names: list[str] | None, rows: list[Row], width: int) -> list[str]:
    """A name for each column. The first is "" if the file leaves it unnamed, as it does an index."""
    if names is None:
        return [f"f{position}" for position in range(width)]
    names = [name.strip() for name in names]
    if len(names) == width - 1:
        ends_in_separator = not any(row.fields[-1] for row in rows)
        # Otherwise it is R's header, which does not name the column of row names.
        names = [*names, ""] if ends_in_separator else ["", *names]
    if not any(names[width:]):
        names = names[:width]
    return [name or (f"Unnamed: {position}" if position else "") for position, name in enumerate(names)]


def _is_padded(fields: list[str]) -> bool:
    return len(fields) > 1 and (fields[0].endswith(" ") or fields[1].startswith(" "))


def _shown(row: Row, separator: str) -> str:
    return repr(shortened(separator.join(row.fields)))
