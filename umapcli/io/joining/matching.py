"""Pairing the rows of two files: by ids if they share any, else by our row numbers, else by position."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.artifacts import Rows
from umapcli.errors import InputError
from umapcli.report import counted

if TYPE_CHECKING:
    from umapcli.io.joining.id_search import Searchable

# Where each wanted row is among those offered. None if they are the same rows in the same order.
type Places = NDArray[np.int64] | None

REMEDY = "Use files that were made from the same rows."


class Match(NamedTuple):
    places: Places
    basis: Literal["id", "row number", "position"]
    id_name: str | None = None  # of the offered file's column, if one served


class Parties(NamedTuple):
    """The two files, as messages name them."""

    offering: Path | str | None
    wanting: str

    def describe(self, match: Match) -> str:
        how = f"its column {match.id_name!r}" if match.id_name else match.basis
        return f"Matching the rows of {self.offering} with those of {self.wanting} by {how}."

    def error(self, fact: str, remedy: str = REMEDY) -> InputError:
        return InputError(f"{self.offering}: {fact}. {remedy}")


def locate(wanted: Rows, offered: Rows, path: Path | str | None, owner: str) -> Places:
    """Where the rows of `owner` are among those that `path` offers. Says so if no ids serve."""
    parties = Parties(offering=path, wanting=owner)
    if wanted.ids is None and offered.ids is None and not (wanted.kept and offered.kept):
        found = by_order(wanted, offered, parties)  # without loading Arrow
    else:
        from umapcli.io.joining.id_search import Searchable

        found = match(Searchable(wanted), Searchable(offered), parties)
    if found.basis != "id":
        runtime.announce(parties.describe(found))
    return found.places


def match(wanted: Searchable, offered: Searchable, parties: Parties, subset: Places = None) -> Match:
    """`subset` is the offered rows that were selected, which a layout without ids may be of."""
    from umapcli.io.joining import id_search

    ours = wanted.rows
    theirs = offered.rows
    both_have_ids = ours.ids is not None and theirs.ids is not None
    if both_have_ids and not (id_search.may_be_row_numbers(ours) or offered.has_bare_index):
        with suppress(InputError):  # another column may still hold them
            return _by_id(ours, theirs, parties)
    shared = id_search.shared_ids(wanted, offered)
    if shared:
        return _by_id(shared.wanted, shared.other, parties)
    if both_have_ids and not (_may_go_by_numbers(ours, theirs) or _is_only_numbered(offered)):
        return _by_id(ours, theirs, parties)  # which says what is lacking
    if _holds_row_numbers(theirs, ours):
        return _by_id(ours, theirs, parties)._replace(basis="row number")
    if subset is not None and _counts_only(ours, len(subset)):
        return Match(subset if ours.numbers is None else subset[ours.numbers], "position")
    return by_order(ours, theirs, parties)


def by_order(wanted: Rows, offered: Rows, parties: Parties) -> Match:
    """For rows that share no ids."""
    places = _by_row_number(wanted, offered)
    if places is not None:
        return Match(_unless_in_order(places, offered), "row number")
    if wanted.count != offered.count:
        raise parties.error(f"has {counted(offered.count, 'row')}, but {parties.wanting} has {wanted.count:,}")
    if wanted.numbers is not None and offered.numbers is not None:
        raise parties.error(f"is of other rows of the data than {parties.wanting}")
    places = np.empty(wanted.count, np.int64)
    places[_in_order_of_data(wanted)] = _in_order_of_data(offered)
    return Match(_unless_in_order(places, offered), "position")


def _by_id(wanted: Rows, offered: Rows, parties: Parties) -> Match:
    from umapcli.io.joining import ids

    theirs = offered.ids_or_numbers()
    places = ids.find(wanted.ids_or_numbers(), theirs)
    is_lacking = places == ids.MISSING
    if is_lacking.any():
        example = wanted.describe(int(is_lacking.argmax()))
        fact = f"lacks {is_lacking.sum():,} of the rows of {parties.wanting}, such as {example}"
        if not is_lacking.all():
            raise parties.error(fact)
        remedy = "Spell the ids alike; or, if the rows are in one order, remove that column to match by position."
        raise parties.error(f"{fact}; its {offered.id_name!r} begins with {offered.label(0)!r}", remedy)
    if _unless_in_order(places, offered) is None:
        return Match(None, "id", offered.id_name)
    n_uses = np.bincount(places, minlength=offered.count)
    has_unused_twins = n_uses.min() == 0 and ids.are_repeated(theirs, places)
    if n_uses.max() > 1 or has_unused_twins:
        places = _settle_repeats(wanted, offered, parties)
    return Match(places, "id", offered.id_name)


def _settle_repeats(wanted: Rows, offered: Rows, parties: Parties) -> NDArray[np.int64]:
    """Row numbers can, if they still lead to the same ids."""
    places = _by_row_number(wanted, offered)
    if places is None or not offered.take(places).ids_or_numbers().equals(wanted.ids_or_numbers()):
        fact = f"its rows cannot be matched with those of {parties.wanting}, because ids repeat"
        raise parties.error(fact, "Keep one order, or use unique ids.")
    return places


def _by_row_number(wanted: Rows, offered: Rows) -> Places:
    """None if neither has numbers, or they do not fit. Rows without them are all of their data, in its order."""
    if wanted.numbers is None and (offered.numbers is None or offered.count != wanted.count):
        return None
    ours = np.arange(wanted.count) if wanted.numbers is None else wanted.numbers
    if offered.numbers is None:
        return ours if ours.max() < offered.count else None
    order = np.argsort(offered.numbers)
    places = order[np.searchsorted(offered.numbers, ours, sorter=order).clip(max=offered.count - 1)]
    return places if np.array_equal(offered.numbers[places], ours) else None


def _may_go_by_numbers(wanted: Rows, offered: Rows) -> bool:
    """Ids that match nothing may be row numbers of ours, in a file that has lost its record."""
    from umapcli.io.joining.id_search import may_be_row_numbers

    has_numbers = may_be_row_numbers(wanted) or may_be_row_numbers(offered)
    return has_numbers and _by_row_number(wanted, offered) is not None


def _is_only_numbered(file: Searchable) -> bool:
    """Whether nothing but a bare index names its rows."""
    from umapcli.io.joining import ids

    return file.has_bare_index and not any(ids.could_name_rows(file.column(name)) for name in file.names_to_search())


def _holds_row_numbers(offered: Rows, wanted: Rows) -> bool:
    """Whether the offered ids are our row numbers too, as in another of our tables that was sorted or filtered."""
    from umapcli.io.joining import ids

    if wanted.ids is not None or wanted.numbers is None or offered.ids is None:
        return False
    theirs = ids.whole_numbers(offered.ids)
    if theirs is None:
        return False
    is_held = np.isin(wanted.numbers, theirs)
    if wanted.numbers.max() >= offered.count:
        return bool(is_held.all())
    return bool(theirs.min() == 0 and (is_held.all() or np.isin(theirs, wanted.numbers).all()))


def _counts_only(rows: Rows, count: int) -> bool:
    """Whether these are so many rows, and their numbers, if they have any, merely count them."""
    return rows.count == count and (rows.numbers is None or int(rows.numbers.max()) < count)


def _in_order_of_data(rows: Rows) -> NDArray[np.int64]:
    """Row numbers undo any sorting."""
    if rows.ids is None and rows.numbers is not None:
        return np.argsort(rows.numbers)
    return np.arange(rows.count)


def _unless_in_order(places: NDArray[np.int64], offered: Rows) -> Places:
    return None if np.array_equal(places, np.arange(offered.count)) else places
