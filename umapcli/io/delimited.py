"""The lines and fields of delimited text, without numpy or Arrow.

The `csv` module does not serve: its limit on a field is a global, and it lets a stray quote swallow rows.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from umapcli.errors import InputError
from umapcli.io.formats import open_text

# In order of preference: a comma may also be a decimal mark, and a space part of a name.
SEPARATORS = "\t;,| "
COMMENT = "#"
# How text starts that a spreadsheet would run as a formula.
FORMULA = r"^[=+\-@\t\r]"
# Room for a few million columns.
MAX_LINE_LENGTH = 64 << 20
HEAD_LINES = 20
# The separator is told from at most this much text, or else from a few lines.
HEAD_LENGTH = 1 << 16
MIN_HEAD_LINES = 4
MAX_COMMENT_LINES = 1000
# Prose does not have the same number of commas on this many lines in a row.
MIN_LINES_ALIKE = 5
# Text between these cannot do without quoting, whereas tabs and spaces are often written with none.
CSV_SEPARATORS = ",;"

# A number with either decimal mark, and a cell that holds one or several.
NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?\s*")
NUMBER_LIST = re.compile(r"\s*[\[{(][-+\d.,eE\s]*[\]})]\s*|[-+\d.eE]+(?:(?:, ?| )[-+\d.eE]+){2,}")
# What is left of the row `item 5,0.1,0.2` if it is cut at the space.
NUMBERED_NAME_END = re.compile(r"\d+,[-+]?\d*\.")
QUOTED_TEXT = r'[^"]*(?:""[^"]*)*'
UNCLOSED_FIELD = re.compile(f' *"{QUOTED_TEXT}')
# R and Spark put a backslash before a quote.
ESCAPED_TEXT = r'[^"\\]*(?:\\.[^"\\]*)*'


class Line(NamedTuple):
    number: int
    text: str  # with its line end


class Row(NamedTuple):
    line: int  # the one that it starts on
    fields: list[str]


def rows(path: Path) -> Iterator[Row]:
    """The line number and the fields of each row that is not blank."""
    return read_rows(path, 0, find_separator(path))


def read_lines(path: Path, skipped: int = 0) -> Iterator[Line]:
    try:
        with open_text(path) as file:
            for number, text in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if len(text) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}: line {number} is longer than the limit of {MAX_LINE_LENGTH >> 20} MiB. "
                        "Check that each row has a line of its own, or save the table as Parquet."
                    )
                if number > skipped:
                    yield Line(number, text)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8 (in Excel, 'CSV UTF-8').") from error


def read_rows(path: Path, skipped: int, separator: str, width: int = 0, with_empty: bool = False) -> Iterator[Row]:
    """Like `split_rows`, but lines that may be rows or one quoted field are settled by the whole file, or refused."""
    uses_quoting = cache(partial(_uses_quoting, path, skipped, separator))

    def are_one_row(lines: list[Line]) -> bool:
        verdict = uses_quoting()
        if verdict is not None:
            return verdict
        if separator in CSV_SEPARATORS and len(lines) <= MIN_LINES_ALIKE:
            return True
        raise InputError(
            f"{path}: lines {lines[0].number} to {lines[-1].number} may be one row with a quoted field, or rows with "
            "stray quotes. If they are rows, remove those two quotes. Otherwise save the table with every field "
            "quoted (csv.QUOTE_ALL), or as Parquet."
        )

    return split_rows(read_lines(path, skipped), separator, width, with_empty, are_one_row)


def split_rows(
    lines: Iterable[Line],
    separator: str,
    width: int = 0,
    with_empty: bool = False,
    are_one_row: Callable[[list[Line]], bool] = lambda _: False,
) -> Iterator[Row]:
    """A quote that starts a field protects separators and line breaks. Any other quote is an ordinary character.

    `width` is the number of fields that the first row should have, if that is known. Blank lines are skipped, and
    without `with_empty` so are rows of empty fields. `are_one_row` is asked about lines that may be one row or several.
    """
    queue = _LineQueue(lines)
    padding = separator + " \t\r\n"
    for line in queue:
        if not line.text.lstrip(padding):
            if with_empty and separator != " " and line.text.count(separator) == width - 1 > 0:
                yield Row(line.number, [""] * width)
            continue
        fields = split_line(line.text, separator)
        if '"' in line.text:
            fields = _settle_quotes(line, fields, queue, separator, width, are_one_row)
        width = len(fields)
        yield Row(line.number, fields)


def split_line(text: str, separator: str) -> list[str]:
    """The separator " " stands for any run of spaces and tabs."""
    text = _trimmed(text, separator)
    if '"' not in text:
        return _split_plainly(text, separator)
    end = _end_of_quotes(text, separator)
    matches = _field_pattern(separator).findall(text[:end] + separator)
    fields = [quoted.replace('""', '"') or escaped.replace('\\"', '"') or plain for quoted, escaped, plain in matches]
    return fields + _split_plainly(text[end + 1 :], separator) if end < len(text) else fields


def are_rows(texts: list[str], separator: str) -> bool:
    """Whether the lines from one quote to the next look like rows of their own."""
    first, *others = (split_line(text, separator) for text in texts if text.strip())
    alike = [fields for fields in others if len(fields) == len(first)]
    if 2 * len(alike) <= len(others) or len(others[-1]) != len(first):
        return False
    if len(first) == 1:
        return separator == "\t" and not first[0].startswith('"[')
    if any(2 * sum(map(holds_numbers, column)) > len(column) for column in zip(first, *alike, strict=True)):
        return True
    # A number on just the first or the last line belongs to the one row that they all make.
    if any(map(holds_numbers, first + others[-1])):
        return False
    return separator == "\t" or (separator != " " and len(alike) >= MIN_LINES_ALIKE)


def starts_like_comment(row: Row) -> bool:
    return row.fields[0].lstrip().startswith(COMMENT)


def holds_numbers(field: str) -> bool:
    return bool(NUMBER.fullmatch(field) or NUMBER_LIST.fullmatch(field))


def first_rows(found: Iterable[Row], at_least: int, at_most: int, length: int) -> list[Row]:
    """As many as hold about `length` characters, within the bounds."""
    head = []
    for row in islice(found, at_most):
        head.append(row)
        length -= sum(map(len, row.fields)) + len(row.fields)
        if length < 0 and len(head) >= at_least:
            break
    return head


def usual_width(head: list[Row]) -> int:
    """The commonest number of fields. In a tie the later rows decide, as titles come first."""
    return Counter(len(row.fields) for row in reversed(head)).most_common(1)[0][0]


def find_separator(path: Path, skipped: int = 0) -> str:
    """The one that cuts the first rows equally wide and leaves their numbers whole."""
    named = "," if ".csv" in path.name.lower() else "\t"
    fits = {separator: _fit(path, skipped, separator, named) for separator in SEPARATORS}
    plausible = {separator: fit for separator, fit in fits.items() if fit}
    if plausible:
        return max(plausible, key=plausible.__getitem__)
    # One column. Unquoted vectors may hold commas, but no tabs.
    head = sample_rows(path, skipped, "\t")
    return "\t" if head and NUMBER_LIST.fullmatch(head[-1].fields[0]) else named


class _Fit(NamedTuple):
    """How well a separator suits a file. Earlier fields count first."""

    regular_share: float  # of the rows
    is_tab: bool  # which is hardly ever part of a value
    numeric_length: int  # the characters in fields that hold numbers


def _fit(path: Path, skipped: int, separator: str, named: str) -> _Fit | None:
    """None if it cannot be the separator. `named` is the one that the file's name suggests."""
    head = sample_rows(path, skipped, separator)
    width = usual_width(head) if head else 0
    if width < 2:
        return None
    regular = [row.fields for row in head if len(row.fields) == width]
    last = regular[-1]
    has_lone_name = separator != named and len(head[0].fields) == 1 and "." in last[0]
    if (has_lone_name or last[0].startswith(("[", "{"))) and NUMBER_LIST.fullmatch(separator.join(last)):
        return None  # each line is one vector
    numbers = [field for field in last if holds_numbers(field) and not NUMBERED_NAME_END.match(field)]
    # R's header is one field short. One that fits is better still.
    has_short_header = len(head[0].fields) == width - 1 and bool(numbers)
    regular_share = (len(regular) + has_short_header / 2) / len(head)
    if separator == " " and ".txt" not in path.name.lower() and len(numbers) < 2:
        return None
    if separator != named and not numbers and len(regular) < len(head) - (width > 2):
        return None
    return _Fit(regular_share, separator == "\t", sum(len(field) + 1 for field in numbers))


def sample_rows(path: Path, skipped: int, separator: str) -> list[Row]:
    """The first rows that are no comments."""
    found = islice(split_rows(read_lines(path, skipped), separator), MAX_COMMENT_LINES)
    uncommented = (row for row in found if not starts_like_comment(row))
    head = first_rows(uncommented, MIN_HEAD_LINES, HEAD_LINES, HEAD_LENGTH)
    if len(head) > 1:
        return head
    # The rows themselves start like comments, as hashtags, colours and Markdown do.
    return first_rows(split_rows(read_lines(path, skipped), separator), MIN_HEAD_LINES, HEAD_LINES, HEAD_LENGTH)


class _LineQueue:
    """Lines that can be put back after a look ahead."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._unread = iter(lines)
        self._returned = deque[Line]()

    def __iter__(self) -> _LineQueue:
        return self

    def __next__(self) -> Line:
        return self._returned.popleft() if self._returned else next(self._unread)

    def put_back(self, lines: list[Line]) -> None:
        self._returned.extendleft(reversed(lines))


def _uses_quoting(path: Path, skipped: int, separator: str) -> bool | None:
    """False if the file has a quote that quoting cannot explain, True if only quoting explains one, else None."""
    verdict = None
    queue = _LineQueue(read_lines(path, skipped))
    for line in queue:
        if '"' not in line.text:
            continue
        taken = [line]
        is_closed = not _ends_in_quotes(line.text, separator) or _take_quoted_lines(taken, queue, separator)
        texts = [text for _, text in taken]
        fields = _field_pattern(separator).findall(_trimmed("".join(texts), separator) + separator)
        if not is_closed or any('"' in plain for _, _, plain in fields):
            if line.text.startswith(COMMENT):
                continue
            return False
        widths = {len(split_line(text, separator)) for text in texts if text.strip() and not text.startswith(COMMENT)}
        one_liners = (quoted for quoted, _, _ in fields if "\n" not in quoted and "\r" not in quoted)
        if (
            any('""' in quoted for quoted, _, _ in fields)
            or any(separator in quoted for quoted in one_liners)
            or (len(fields) > 1 and all(quoted for quoted, _, _ in fields))
            or len(widths) > 1
            or (len(texts) > 1 and not are_rows(texts, separator))
        ):
            verdict = True
    return verdict


def _settle_quotes(
    line: Line,
    fields: list[str],
    queue: _LineQueue,
    separator: str,
    width: int,
    are_one_row: Callable[[list[Line]], bool],
) -> list[str]:
    """The fields of a row whose first line has quotes. `fields` are that line's, and `width` the last row's."""
    if not _ends_in_quotes(line.text, separator):
        if len(fields) < width and separator in "\t ":
            unquoted = _split_plainly(_trimmed(line.text, separator), separator)
            return unquoted if len(unquoted) == width else fields
        return fields
    taken = [line]
    if _take_quoted_lines(taken, queue, separator):
        texts = [text for _, text in taken]
        joined = split_line("".join(texts), separator)
        does_width_tell = width and len(joined) != len(fields)
        is_stray = len(fields) == width if does_width_tell else are_rows(texts, separator)
        if not is_stray or (len(joined) == len(fields) and are_one_row(taken)):
            return joined
    queue.put_back(taken[1:])
    return fields


def _take_quoted_lines(taken: list[Line], queue: _LineQueue, separator: str) -> bool:
    """Add lines until the row's quotes are closed. False if they are not closed at the end of a field."""
    length = 0
    for line in queue:
        taken.append(line)
        length += len(line.text)
        if length > MAX_LINE_LENGTH:
            return False
        if '"' in line.text and not _ends_in_quotes('"' + line.text, separator):
            return bool(re.match(_quoted_field(separator), '"' + _trimmed(line.text, separator) + separator))
    return False


def _ends_in_quotes(text: str, separator: str) -> bool:
    text = _trimmed(text, separator)
    for field in _field_pattern(separator).finditer(text[: _end_of_quotes(text, separator)] + separator):
        if field["plain"] and '"' in field["plain"] and UNCLOSED_FIELD.fullmatch(text, field.start()):
            return True
    return False


def _end_of_quotes(text: str, separator: str) -> int:
    """Where the field with the last quote ends. The rest of the line can be split the quick way."""
    return (text + separator).index(separator, text.rindex('"'))


def _trimmed(text: str, separator: str) -> str:
    return text.strip(" \t\r\n") if separator == " " else text.rstrip("\r\n")


def _split_plainly(text: str, separator: str) -> list[str]:
    if separator == " ":
        return list(filter(None, text.replace("\t", " ").split(" ")))
    return text.split(separator)


def _quoted_field(separator: str) -> str:
    """A pattern for a field in quotes, with the separator after it."""
    quoted = f'"(?:({QUOTED_TEXT})|({ESCAPED_TEXT}))"'
    return f"{quoted}[ \t]+" if separator == " " else f" *{quoted} *{re.escape(separator)}"


@cache
def _field_pattern(separator: str) -> re.Pattern[str]:
    """Its groups are a field in quotes, one in quotes with backslashes, and a plain one."""
    mark = re.escape(separator)
    plain = "(?P<plain>[^ \t]+)[ \t]+" if separator == " " else f"(?P<plain>[^{mark}]*){mark}"
    return re.compile(f"{_quoted_field(separator)}|{plain}", re.DOTALL)
