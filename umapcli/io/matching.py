"""Pairing the rows of two files: by id where both have ids, else by position."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Rows
from umapcli.errors import InputError
from umapcli.report import counted


def locate(wanted: Rows, offered: Rows, path: Path | str | None, owner: str) -> NDArray[np.int64] | None:
    """Where each wanted row is among those that `path` offers; None if they are the same rows in the same order.

    `owner` says whose rows are wanted, for the message.
    """
    if wanted.ids is not None and offered.ids is not None:
        return _by_id(wanted, offered, path, owner)
    if wanted.ids is None and offered.ids is None and offered.numbers is not None:
        return _by_id(wanted, offered, path, owner)
    if wanted.count == offered.count:
        return None
    if (
        wanted.numbers is not None
        and offered.numbers is None
        and wanted.numbers.max() < offered.count
        and wanted.ids is None
    ):
        return wanted.numbers
    raise InputError(
        f"{path}: has {counted(offered.count, 'row')}, but {owner} has {wanted.count:,}. "
        "Pass files made from the same rows."
    )


def _by_id(wanted: Rows, offered: Rows, path: Path | str | None, owner: str) -> NDArray[np.int64] | None:
    from umapcli.columns import arrow

    ours, theirs = wanted.ids_or_numbers(), offered.ids_or_numbers()
    if ours.equals(theirs):
        return None
    import pyarrow.compute as pc

    if ours.type != theirs.type or not arrow.is_number(ours.type):
        ours, theirs = arrow.as_text(ours), arrow.as_text(theirs)
    if ours.equals(theirs):
        return None
    # Row numbers settle ids that repeat, if they still lead to the same ids.
    if wanted.numbers is not None and wanted.numbers.max() < offered.count and theirs.take(wanted.numbers).equals(ours):
        return wanted.numbers
    places = pc.index_in(ours, theirs.combine_chunks())
    if places.null_count:
        first = wanted.describe(int(arrow.to_numpy(places.is_null()).argmax()))
        raise InputError(
            f"{path}: lacks {places.null_count:,} of the rows of {owner}, such as {first}. "
            "Pass files made from the same rows."
        )
    if (
        pc.count_distinct(theirs, mode="all").as_py() < offered.count
        or pc.count_distinct(ours, mode="all").as_py() < wanted.count
    ):
        raise InputError(
            f"{path}: its rows cannot be matched with those of {owner}, because ids repeat. "
            "Keep one order, or use unique ids."
        )
    return arrow.to_numpy(places).astype(np.int64)
