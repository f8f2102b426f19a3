"""CSV and TSV, plain or gzipped. The standard library names the separator, and Arrow does the reading."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.io import delimited
from umapcli.io.delimited import HEAD_LINES, SEPARATORS
from umapcli.io.tables import columns
from umapcli.io.tables.table import as_typed
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions

BLOCK_BYTES, MIN_BLOCK_LINES = 1 << 20, 512
NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.I)
MISSING = pyarrow.csv.ConvertOptions().null_values


def read_table(path: Path, select: SelectOptions) -> tuple[Any, tuple[str, ...]]:
    """The table, and any choice that was made for the user."""
    head = list(islice(delimited.lines(path, select.skip_lines), HEAD_LINES))
    if not head:
        raise InputError(f"{path}: the file holds no table. Check the step that wrote it.")
    separator = delimited.separator(path, [line for _, line in head])
    first = delimited.cells(head[0][1], separator)
    filled = [sum(map(bool, delimited.cells(line, separator))) for _, line in head]
    if 2 * filled[0] < max(filled):
        table_line = next(number for (number, _), count in zip(head, filled, strict=True) if 2 * count >= max(filled))
        raise InputError(
            f"{path}: line {head[0][0]} ({_shown(head[0][1])}) looks like a title above the table. "
            f"Pass --skip-lines {table_line - 1}."
        )
    has_header = select.header == "yes" if select.header else _is_header(path, first, head[0][0])
    names = [name.strip() for name in first] if has_header else [f"f{at}" for at in range(len(first))]
    names = [name or ("" if at == 0 else f"Unnamed: {at}") for at, name in enumerate(names)]
    # Read as text whatever may name a row, so that 007 is not taken for 7.
    is_first_a_fraction = re.fullmatch(r"-?\d+\.\d+", delimited.cells(head[-1][1], separator)[0])
    as_text = {
        None if is_first_a_fraction else names[0],
        select.id,
        *split_names(select.keep),
        *filter(columns.ID_NAME.fullmatch, names),
    } & {*names}
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                skip_rows=head[0][0] - 1 + has_header,
                column_names=names,
                block_size=max(BLOCK_BYTES, MIN_BLOCK_LINES * len(head[-1][1])),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=any('"' in line for _, line in head[1:]),
                invalid_row_handler=_skip_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(as_text, pa.string()), decimal_point=select.decimal, timestamp_parsers=["%%"]
            ),
        )
    except pa.ArrowInvalid as error:
        raise _explain(path, select, separator, error) from error
    table = _without_blank_rows(table)
    if table.num_rows and TOTAL.fullmatch(last := str(table[0][-1].as_py())):
        raise InputError(
            f"{path}: the last line starts with {last!r}, so it looks like a total, not a row. Remove or rename it."
        )
    for at, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        if name in as_text or pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            table = table.set_column(at, name, _settled(column, name, path, select))
    return table, () if has_header or select.header else ("The first line holds only numbers, so it is read as data.",)


def _is_header(path: Path, cells: list[str], line: int) -> bool:
    """Names are not numbers, unless they count the columns as pandas writes them."""
    numbers = [cell.strip() for cell in cells if re.match(NUMBER, cell.replace(",", "."))]
    is_counted = any(numbers == [str(at) for at in range(start, start + len(numbers))] for start in (0, 1))
    if 2 * len(numbers) < len(cells) or (is_counted and len(numbers) > 1):
        return True
    values = [float(number.replace(",", ".")) for number in numbers]
    is_series = len(values) > 4 and sorted(set(values)) in (values, values[::-1])  # such as wavelengths or years
    if len(numbers) == len(cells) and not is_series:
        return False
    raise InputError(
        f"{path}: line {line} ({_shown(', '.join(cells))}) is mostly numbers, so the header may be missing. "
        "Pass --header no if it is data, or --header yes if it names the columns."
    )


def _skip_blank(row: Any) -> str:
    return "error" if row.text.strip(SEPARATORS) else "skip"


def _without_blank_rows(table: Any) -> Any:
    """A spreadsheet writes an empty row as a line of separators."""
    is_blank = None
    for column in table.columns:
        is_empty = (
            pc.equal(column, arrow.from_strings([b""])[0]) if pa.types.is_string(column.type) else column.is_null()
        )
        is_blank = is_empty if is_blank is None else pc.and_(is_blank, is_empty)
        if not pc.any(is_blank).as_py():
            return table
    return table.filter(pc.invert(is_blank))


def _settled(texts: Any, name: str, path: Path, select: SelectOptions) -> Any:
    """A text column as numbers if it holds nothing else. One that is mostly numbers is refused, not dropped."""
    if pa.types.is_binary(texts.type):
        raise InputError(f"{path}: column {name!r} is not UTF-8 text. Save the file again as UTF-8.")
    is_id = name == select.id or any(rule.fullmatch(name) for rule in (columns.ID_NAME, columns.INDEX_NAME))
    if is_id or pc.any(pc.match_substring_regex(texts, r"^(0\d+|\d{19,})$")).as_py():
        return as_typed(texts)
    plain = pc.utf8_trim_whitespace(texts if select.decimal == "." else pc.replace_substring(texts, ",", "."))
    if not any(columns.NUMBER_TEXT.fullmatch(text) for text in texts.slice(0, 200).to_pylist()):
        return texts
    is_missing = pc.is_in(plain, arrow.from_strings([text.encode() for text in MISSING]))
    is_odd = pc.invert(pc.or_(is_missing, pc.match_substring_regex(plain, NUMBER + r"|^[-+]?(?i:inf(inity)?)$")))
    if not pc.any(is_odd).as_py():
        plain = pc.if_else(is_missing, pa.nulls(len(plain), pa.string()), plain)
        is_whole = pc.all(pc.match_substring_regex(plain, r"^-?\d{1,18}$")).as_py()
        return plain.cast(pa.int64() if is_whole else pa.float64())
    wanted = split_names(select.columns)
    is_feature = (
        columns.is_wanted(name, wanted)
        if wanted
        else columns.may_be_feature(name) and name not in split_names(select.keep)
    )
    if not is_feature or not columns.is_numeric_text(texts):
        return texts
    row = pc.indices_nonzero(is_odd)[0].as_py()
    value = texts[row].as_py()
    remedy = (
        "For decimal commas pass --decimal ,"
        if re.fullmatch(r"\s*-?\d*,\d+(e.*)?", value, re.I)
        else "Correct it, or pass --columns without it."
    )
    line = next(
        (number for number, line in islice(delimited.lines(path, select.skip_lines), row, None) if value in line),
        row + 2,
    )
    raise InputError(f"{path}: line {line} has {value!r} in the numeric column {name!r}. {remedy}")


def _explain(path: Path, select: SelectOptions, separator: str, error: Exception) -> InputError:
    """Find the first line whose number of fields is not the first line's."""
    rows = (
        (number, line, len(delimited.cells(line, separator)))
        for number, line in delimited.lines(path, select.skip_lines)
    )
    first_number, _, expected = next(rows)
    for position, (number, line, count) in enumerate(rows):
        if count == expected:
            continue
        is_row_names = position == 0 and count == expected + 1
        remedy = (
            "If rows start with a name, add one for that column to the header."
            if is_row_names
            else "Correct or remove it."
        )
        return InputError(
            f"{path}: line {number} ({_shown(line)}) has {count} fields, but line {first_number} has {expected}. "
            f"{remedy}"
        )
    if "Empty CSV" in str(error) or "Could not skip" in str(error):
        return InputError(f"{path}: the table has no rows. Check the step that wrote it.")
    return InputError(
        f"{path}: not a readable table ({_shown(str(error), 120)}). Check its quoting, and that it is UTF-8."
    )


def _shown(text: str, length: int = 40) -> str:
    return repr(text if len(text) <= length else text[:length] + "...")
