"""Which of a table's scalar columns are features, and what is in doubt about that."""

import fnmatch
import re
import shlex
from typing import NamedTuple

import numpy as np

from umapcli.columns.names import is_acquisition_time
from umapcli.io.tables import ids, numerals, whole_numbers
from umapcli.io.tables.table import Misfit, Table
from umapcli.report import listed

DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+(e[-+]?\d+)?\s*", re.I)
THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
# A longer --columns is no help in a message.
MAX_OFFER_LENGTH = 300
MIN_NAMES_FOR_GLOB = 3
MAX_FACTS_SHOWN = 3
SHOWN_LENGTH = 40


class Selection(NamedTuple):
    names: list[str]
    doubts: dict[str, str]  # why each of some other columns may or may not be a feature


def select(table: Table, reserved: set[str]) -> Selection:
    """The numeric columns that measure something."""
    names = [name for name in numeric_names(table, reserved) if not is_acquisition_time(name)]
    named = whole_numbers.excluded_by_name(table)
    numbered = whole_numbers.find_ids(table, ids.plain_numeric_names(table))
    names = [name for name in names if name not in named or not whole_numbers.is_whole(table, name)]
    names = [name for name in names if name not in numbered.evident]
    doubts = _unreadable(table, names)
    names = [name for name in names if name not in doubts]
    for name in [*numbered.doubtful, *whole_numbers.find_codes(table, names)]:
        if name in names:
            doubts[name] = f"the whole numbers in column {name!r} may be codes or ids, not measurements"
    return Selection([name for name in names if name not in doubts], doubts)


def select_all(table: Table, reserved: set[str]) -> Selection:
    """Every numeric column, whatever it is called: they stand for cells, or for the table's own rows."""
    names = numeric_names(table, reserved)
    doubts = _unreadable(table, names)
    return Selection([name for name in names if name not in doubts], doubts)


def numeric_names(table: Table, reserved: set[str]) -> list[str]:
    """The columns that hold numbers, as numbers or as text, and are neither empty, reserved nor an index."""
    head = table.head()
    starts_empty = set(head.names_where(np.all(np.isnan(head.values), axis=0)))

    def holds_numbers(name: str) -> bool:
        if name in head.numbers:
            return name not in starts_empty or not np.isnan(table.numbers(name)).all() or bool(table.misfit(name))
        if name not in head.texts:
            return False
        texts = table.sample_texts(name)
        # Digits that are declared to be text are codes.
        are_codes = numerals.are_digits(texts) if table.declares_types else numerals.are_codes(texts)
        return numerals.are_numbers(texts) and not are_codes

    others = reserved.union(table.index_names)
    return [name for name in table.names if name not in others and holds_numbers(name)]


def describe_misfit(table: Table, name: str, misfit: Misfit) -> str:
    text = misfit.text if len(misfit.text) <= SHOWN_LENGTH else misfit.text[:SHOWN_LENGTH] + "..."
    return f"{table.describe_row(misfit.row)} has {text!r} in the numeric column {name!r}"


def decimal_remedy(table: Table, name: str) -> str | None:
    """What to do if the column has commas in place of decimal points."""
    misfit = table.misfit(name)
    if misfit is None or not DECIMAL_COMMA.fullmatch(misfit.text) or not whole_numbers.is_whole(table, name):
        return None
    if THOUSANDS.fullmatch(misfit.text):
        return "Remove the commas if they separate thousands. For decimal commas pass --decimal ,"
    return "For decimal commas pass --decimal ,"


def describe_doubts(table: Table, selection: Selection, kept: list[str]) -> str:
    """All of them with one remedy, as a second --columns would replace the first. `kept` is what --keep has."""
    facts = list(selection.doubts.values())
    shown = "; ".join(dict.fromkeys(facts[:MAX_FACTS_SHOWN]))
    more = list(selection.doubts)[MAX_FACTS_SHOWN:]
    if more:
        shown += f"; and so for {listed(map(repr, more))}"
    if not selection.names:
        return f"{shown}. {_embedding_remedy(table, selection)}"
    columns = _patterns_for(selection.names, table.names)
    keep = shlex.quote(",".join([*kept, *map(_escaped, selection.doubts)]))
    offer = f"--columns {columns} (or --keep {keep})" if len(columns) <= MAX_OFFER_LENGTH else f"--keep {keep}"
    them = "it" if len(facts) == 1 else "them"
    return f"{shown}. To leave {them} out pass {offer}. {_embedding_remedy(table, selection)}"


def _embedding_remedy(table: Table, selection: Selection) -> str:
    if any(map(table.misfit, selection.doubts)):
        return "To embed such a column, correct its values."
    wanted = {*selection.names, *selection.doubts}
    columns = _patterns_for([name for name in table.names if name in wanted], table.names)
    if len(columns) > MAX_OFFER_LENGTH:
        return "To embed such a column, name it in --columns with the other features."
    return f"To embed all pass --columns {columns}."


def _unreadable(table: Table, names: list[str]) -> dict[str, str]:
    """The columns that do not simply hold numbers, and why."""
    if table.declares_types:
        return {name: f"column {name!r} holds numbers as text" for name in names if name in table.head().texts}
    misfits = {name: misfit for name in names if (misfit := table.misfit(name))}
    # Finding a line takes a pass over the file, and only the first few are shown.
    facts = dict.fromkeys(misfits, "")
    for name in list(misfits)[:MAX_FACTS_SHOWN]:
        facts[name] = describe_misfit(table, name, misfits[name])
    return facts


def _patterns_for(wanted: list[str], names: list[str]) -> str:
    """A --columns that selects just those, with a glob for each run of numbered names."""
    runs: dict[str, list[str]] = {}
    for name in wanted:
        runs.setdefault(re.split(r"\d", name, maxsplit=1)[0], []).append(name)
    chosen = set(wanted)
    patterns: list[str] = []
    for prefix, run in runs.items():
        globs = [f"{_escaped(prefix)}*", f"{_escaped(prefix)}[0-9]*"] if len(run) >= MIN_NAMES_FOR_GLOB else []
        exact = (glob for glob in globs if set(run) <= set(fnmatch.filter(names, glob)) <= chosen)
        glob = next(exact, None)
        patterns += [glob] if glob else map(_escaped, run)
    return shlex.quote(",".join(patterns))


def _escaped(name: str) -> str:
    """As a pattern. A comma would end it, a quote is awkward in the shell, and spaces around it are dropped."""
    return re.sub(r"[,']|^\s|\s$", "?", re.sub(r"[*?\[]", r"[\g<0>]", name))
