"""Which columns of a table name its rows, and which are features. Decided from names, types and the first rows."""

import fnmatch
import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from umapcli.columns import arrow
from umapcli.errors import InputError
from umapcli.report import listed

INDEX_NAME = re.compile(
    r"|unnamed: \d+|__index_level_\d+__|index|idx|level_0|row[ _.]?(names?|number|num|no|nr)?", re.I
)
ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|barcode)|event[ _]?(number|num|no))|.*[a-z]I[dD]")
LABEL_NAME = re.compile(
    r"(.*[ _.-])?(labels?|class(es)?|targets?|clusters?|category|cell[ _.]?type|leiden|louvain)([ _.-]\d[\d.]*)?", re.I
)
TIME_NAME = re.compile(r"(acq(uisition)?[ _.-]?|event[ _.-]?)?time([ _.-]?stamp)?", re.I)
NUMBER_TEXT = re.compile(r"\s*[-+\u2212]?([0-9][0-9.,' \xa0]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*%?")
# An integer column among floats may be a code if it has at most this many values, each of them repeated this often.
MAX_CODES, MIN_REPEATS = 100, 4
# With fewer rows than this, being all different says nothing of a column.
MIN_ROWS_FOR_IDS = 20


def may_be_feature(name: str) -> bool:
    return not any(rule.fullmatch(name) for rule in (INDEX_NAME, ID_NAME, LABEL_NAME, TIME_NAME))


def is_wanted(name: str, patterns: list[str]) -> bool:
    return name in patterns or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def stored_index(schema: Any) -> list[str]:
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    return [name for name in index if isinstance(name, str) and name in schema.names]


def id_column(head: Any, is_wide: bool) -> str | None:
    """A column called id; else a stored index; else one without repeats that is named like an id or is leading text."""
    names = [
        field.name for field in head.schema if not pa.types.is_nested(getattr(field.type, "storage_type", field.type))
    ]
    ranked = [name for name in names if name.lower() == "id"] + stored_index(head.schema)[:1]
    if ranked and not INDEX_NAME.fullmatch(ranked[0]):
        return ranked[0]
    guesses = (
        [name for name in names if ID_NAME.fullmatch(name)]
        + ranked
        + [name for name in names if INDEX_NAME.fullmatch(name)]
    )
    if (
        is_wide
        and names
        and arrow.is_text(head[names[0]].type)
        and not LABEL_NAME.fullmatch(names[0])
        and not is_numeric_text(head[names[0]])
    ):
        guesses.append(names[0])
    return next((name for name in guesses if len(set(head[name].to_pylist())) == head.num_rows), None)


def feature_columns(head: Any, reserved: Iterable[str | None], path: str) -> list[str]:
    """The numeric columns that measure something. Refuses where that cannot be told."""
    excluded = {*reserved, *stored_index(head.schema)}
    names = [name for name in head.column_names if name not in excluded and may_be_feature(name)]
    kinds = dict(zip(head.column_names, head.schema.types, strict=True))
    numeric = [name for name in names if arrow.is_number(kinds[name])]
    for name in names:
        if arrow.is_text(kinds[name]) and is_numeric_text(head[name]):
            raise InputError(
                f"{path}: column {name!r} holds numbers as text. Store them as numbers, or leave it out with "
                + _suggestion(numeric, head.column_names)
            )
    whole = {
        name: arrow.to_numpy(head[name])
        for name in numeric
        if pa.types.is_integer(kinds[name]) or pa.types.is_boolean(kinds[name])
    }
    n_floats = len(numeric) - len(whole)
    counters = [name for name, values in whole.items() if len(values) > 2 and (np.diff(values) == 1).all()]
    features = [name for name in numeric if name not in counters]
    doubtful = (
        [name for name, values in whole.items() if name not in counters and _may_be_code(values)] if n_floats else []
    )
    if doubtful:
        raise InputError(
            f"{path}: integer column {listed(map(repr, doubtful), 3)} among floats may be a code or an id, not a "
            "feature. "
            "To leave it out pass "
            f"{_suggestion([name for name in features if name not in doubtful], head.column_names)} "
            "(or --keep it); to embed it, add it to that list."
        )
    return features


def _may_be_code(values: np.ndarray) -> bool:
    n_distinct = len(np.unique(values))
    is_few = n_distinct <= min(MAX_CODES, max(2, len(values) // MIN_REPEATS)) and bool(values.any())
    return is_few or n_distinct == len(values) >= MIN_ROWS_FOR_IDS


def is_numeric_text(column: Any) -> bool:
    """Digits with leading zeros are codes that somebody took care to store as text."""
    texts = [text for text in column.slice(0, 200).to_pylist() if text]
    return 2 * sum(bool(NUMBER_TEXT.fullmatch(text)) for text in texts) > len(texts) and not all(
        map(str.isdecimal, texts)
    )


def _suggestion(wanted: list[str], names: list[str]) -> str:
    """A --columns that selects just those, with a glob for each run of numbered names."""
    patterns, chosen = list[str](), set(wanted)
    for prefix in dict.fromkeys(re.sub(r"\d+$", "", name) for name in wanted):
        run = [name for name in wanted if re.sub(r"\d+$", "", name) == prefix]
        glob = f"{prefix}*" if prefix else "[0-9]*"
        patterns += [glob] if len(run) > 2 and chosen.issuperset(fnmatch.filter(names, glob)) else run
    return f"--columns {shlex.quote(','.join(patterns) or 'NAME,...')}"
