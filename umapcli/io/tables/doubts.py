"""Saying which columns are in doubt, and which options settle that."""

import re
import shlex

from umapcli.io.source import names_like
from umapcli.io.tables import numerals
from umapcli.io.tables.features import Selection
from umapcli.io.tables.table import Table, shortened
from umapcli.report import listed

DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+(e[-+]?\d+)?\s*", re.I)
THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
# A longer --columns is no help in a message.
MAX_OFFER_LENGTH = 300
MIN_NAMES_FOR_GLOB = 3


def describe(table: Table, selection: Selection, kept: list[str] | None) -> str:
    """All of them with one remedy, as a second --columns would replace the first.

    `kept` is what --keep has, or None if that option cannot name the table's columns.
    """
    facts = "; ".join(_facts(table, selection))
    if not selection.names:
        return f"{facts}. {_embedding_remedy(table, selection)}"
    offer = f"--columns {_patterns_for(selection.names, table.names)}"
    if kept is not None:
        keep = f"--keep {shlex.quote(','.join([*kept, *map(_escaped, selection.doubtful)]))}"
        offer = f"{offer} (or {keep})" if len(offer) <= MAX_OFFER_LENGTH else keep
    them = "it" if len(selection.doubtful) == 1 else "them"
    return f"{facts}. To leave {them} out pass {offer}. {_embedding_remedy(table, selection)}"


def describe_misfit(table: Table, name: str) -> str:
    """For a column that has one."""
    misfit = table.misfit(name)
    assert misfit is not None
    return f"{table.describe_row(misfit.row)} has {shortened(misfit.text)!r} in the numeric column {name!r}"


def decimal_remedy(table: Table, name: str) -> str | None:
    """What to do if the column seems to have the other decimal mark."""
    misfit = table.misfit(name)
    if misfit is None:
        return None
    if re.fullmatch(numerals.NUMBER, misfit.text.strip().lower()):
        return "Remove the points if they separate thousands. For decimal points pass --decimal ."
    if not DECIMAL_COMMA.fullmatch(misfit.text) or table.head().fractional:
        return None
    if THOUSANDS.fullmatch(misfit.text):
        return "Remove the commas if they separate thousands. For decimal commas pass --decimal ,"
    return "For decimal commas pass --decimal ,"


def _facts(table: Table, selection: Selection) -> list[str]:
    facts = []
    if selection.unreadable and table.declares_types:
        facts.append(f"column {listed(map(repr, selection.unreadable))} holds numbers as text")
    elif selection.unreadable:
        first, *others = selection.unreadable
        more = f", and there are such values in {listed(map(repr, others))}" if others else ""
        facts.append(describe_misfit(table, first) + more)
    if selection.possible_codes:
        names = listed(map(repr, selection.possible_codes))
        facts.append(f"the whole numbers in column {names} may be codes or ids, not measurements")
    if selection.nested:
        facts.append(
            f"column {listed(map(repr, selection.nested))} holds nested lists of numbers, not one vector a row"
        )
    return facts


def _embedding_remedy(table: Table, selection: Selection) -> str:
    if selection.nested:
        return "To embed nested lists, save one vector a row, such as their mean."
    if selection.unreadable and not table.declares_types:
        return "To embed such a column, correct its values."
    wanted = {*selection.names, *selection.doubtful}
    columns = _patterns_for([name for name in table.names if name in wanted], table.names)
    if len(columns) > MAX_OFFER_LENGTH:
        return "To embed such a column, name it in --columns with the other features."
    return f"To embed all pass --columns {columns}."


def _patterns_for(wanted: list[str], names: list[str]) -> str:
    """A --columns that selects just those, with a glob for each run of numbered names."""
    runs: dict[str, list[str]] = {}
    for name in wanted:
        runs.setdefault(re.split(r"\d", name, maxsplit=1)[0], []).append(name)
    chosen = set(wanted)
    patterns: list[str] = []
    for prefix, run in runs.items():
        globs = [f"{_escaped(prefix)}*", f"{_escaped(prefix)}[0-9]*"] if len(run) >= MIN_NAMES_FOR_GLOB else []
        exact = (glob for glob in globs if set(run) <= set(names_like(glob, names)) <= chosen)
        glob = next(exact, None)
        patterns += [glob] if glob else map(_escaped, run)
    return shlex.quote(",".join(patterns))


def _escaped(name: str) -> str:
    """As a pattern. A comma would end it, a quote is awkward in the shell, and spaces around it are dropped."""
    return re.sub(r"[,']|^\s|\s$", "?", re.sub(r"[*?\[]", r"[\g<0>]", name))
