"""A model's rows followed by new ones."""

from dataclasses import replace

import numpy as np

from umapcli.artifacts import Rows
from umapcli.types import Column


def followed_by(old: Rows, new: Rows) -> Rows:
    """A kept column is missing in the rows that lack it."""
    new = replace(new, kept={name: _like(old.kept.get(name), column) for name, column in new.kept.items()})
    names = dict.fromkeys([*old.kept, *new.kept])
    kept = {name: _joined([old.kept.get(name, old.count), new.kept.get(name, new.count)]) for name in names}
    both = Rows(old.count + new.count, old.id_name, kept=kept)
    if old.ids is not None or new.ids is not None:
        return replace(both, ids=_joined([old.ids_or_numbers(), new.ids_or_numbers()]))
    if old.numbers is None and new.numbers is None:
        return both
    ours, theirs = (np.arange(rows.count) if rows.numbers is None else rows.numbers for rows in (old, new))
    # Two parts of one file keep their numbers. Otherwise the new rows count on from the old.
    is_other_part = old.numbers is not None and new.numbers is not None and not np.isin(theirs, ours).any()
    return replace(both, numbers=np.append(ours, theirs if is_other_part else theirs + ours.max() + 1))


def _like(old: Column | None, new: Column) -> Column:
    """A CSV may have 3.0 where the model has 3."""
    from umapcli.columns import arrow

    if old is None or not arrow.is_text(new.type) or not arrow.is_number(old.type):
        return new
    numbers = arrow.as_numbers(new)
    return new if numbers is None else arrow.from_numbers(numbers)


def _joined(pieces: list[Column | int]) -> Column:
    """A number stands for so many missing values."""
    import pyarrow as pa

    from umapcli.columns import arrow

    return arrow.concatenated(
        [pa.chunked_array([pa.nulls(piece)]) if isinstance(piece, int) else piece for piece in pieces]
    )
