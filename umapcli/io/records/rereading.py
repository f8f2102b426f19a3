"""Reading a record's data again, to compare it with the digests of what was read then.

Releases differ in the columns and ids that they choose by default, and in the types that they give to text. So if
another release wrote the record, the readings that it may have made are tried too. A digest that matches proves one.
"""

import enum
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from umapcli import digests
from umapcli.artifacts import Features, Rows
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.records.record import Record
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.report import Report
from umapcli.types import Column, JsonDict

# The note in which a record tells of a wide table's columns.
COLUMNS_NOTE = re.compile(r"Using (?P<count>[0-9][0-9,]{0,12}) numeric columns?(?P<left_out>.*)", re.DOTALL)
# Each candidate for the ids costs another digest of the matrix.
MAX_ID_CANDIDATES = 8


class Agreement(enum.IntEnum):
    NONE = 0
    DATA = 1  # the matrix and the ids, but not the kept columns or the target
    ALL = 2


def compare(record: Record, entry: JsonDict, path: Path) -> Agreement:
    """With the data as this release reads it under the recorded options."""
    options, request = recorded_reading(record, entry)
    source = reading.open_source(path, inherit(SelectOptions(), options))
    return _agreement(_load(source, request), entry)


def compare_other_readings(record: Record, entry: JsonDict, path: Path) -> Agreement:
    best = Agreement.NONE
    for features in _other_readings(record, entry, path):
        agreement = _agreement(features, entry)
        if agreement is Agreement.DATA:
            agreement = _agreement(_with_text_typed(features), entry)
        best = max(best, agreement)
        if best is Agreement.ALL:
            break
    return best


def recorded_reading(record: Record, entry: JsonDict) -> tuple[JsonDict, MatrixRequest]:
    """The options that the data was read with, by name, and what was asked of it."""
    recorded = entry["read_as"]
    purpose = record.with_moved_files(recorded["purpose"])
    known = {name: value for name, value in purpose.items() if name in MatrixRequest._fields}
    return record.with_moved_files(recorded["select"]), MatrixRequest(**known)


def _load(source: Source, request: MatrixRequest) -> Features:
    return reading.load_features(source, reading.choose(source, request, Report()), request, Report())


def _agreement(features: Features, entry: JsonDict) -> Agreement:
    if digests.of_data(features.matrix, features.neighbor_indices, features.rows.ids) != entry["data_sha256"]:
        return Agreement.NONE
    return Agreement.ALL if digests.of_columns(features) == entry.get("columns_sha256") else Agreement.DATA


def _other_readings(record: Record, entry: JsonDict, path: Path) -> Iterator[Features]:
    options, request = recorded_reading(record, entry)
    select = inherit(SelectOptions(), options)
    request = request._replace(selection=entry["selected"])
    for choice in (select, replace(select, feature_type=select.feature_type or "all")):
        with suppress(InputError, UsageError):
            source = reading.open_source(path, choice)
            features = _load(source, request._replace(features=request.features or _embedded_columns(record, source)))
            if list(features.matrix.shape) != entry["shape"]:
                continue
            for rows in _possible_rows(source, features, entry.get("has_ids", True)):
                yield replace(features, rows=rows)
            return


def _embedded_columns(record: Record, source: Source) -> list[str] | None:
    """Those of a wide table, which the record's notes tell by naming the others."""
    for note in record.content["diagnostics"]["notes"]:
        if told := COLUMNS_NOTE.match(note):
            names = [name for name in source.column_names() if repr(name) not in told["left_out"]]
            return names[: int(told["count"].replace(",", ""))]
    return None


def _possible_rows(source: Source, features: Features, has_ids: bool) -> Iterator[Rows]:
    rows = features.rows
    if not has_ids:
        yield Rows(rows.count, kept=rows.kept, numbers=rows.numbers)
        return
    yield rows
    embedded = set(features.names or ())
    for name in [name for name in source.column_names() if name not in embedded][:MAX_ID_CANDIDATES]:
        column = reading.read_column(source, name, source.n_rows(), "--id")
        ids = column if rows.numbers is None else column.take(rows.numbers)
        for id_name in dict.fromkeys([name, "id"]):
            yield replace(rows, id_name=id_name, ids=ids)
            yield replace(rows, id_name=id_name, ids=_as_numbers(ids))


def _with_text_typed(features: Features) -> Features:
    kept = {name: _as_numbers(column) for name, column in features.rows.kept.items()}
    target = None if features.target is None else _as_booleans(_as_numbers(features.target))
    return replace(features, rows=replace(features.rows, kept=kept), target=target)


def _as_booleans(column: Column) -> Column:
    import pyarrow as pa

    with suppress(pa.ArrowInvalid):
        return column.cast(pa.bool_()) if column.type == pa.string() else column
    return column


def _as_numbers(column: Column) -> Column:
    """Text that holds only numbers and gaps, as numbers. A leading zero marks a code, which stays text."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    if column.type != pa.string() or pc.any(pc.match_substring_regex(column, r"^0\d+$")).as_py():
        return column
    text = pc.utf8_trim_whitespace(column)
    is_gap = pc.is_in(text, pa.array(pyarrow.csv.ConvertOptions().null_values))
    with suppress(pa.ArrowInvalid):
        is_whole = pc.all(pc.match_substring_regex(text, r"^-?\d+$")).as_py()
        return pc.if_else(is_gap, None, text).cast(pa.int64() if is_whole else pa.float64())
    return column
