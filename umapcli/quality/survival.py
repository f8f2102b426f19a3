"""Which islands of a sweep's first layout are islands in all the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.quality import islands
from umapcli.report import counted, listed

CLUSTERED_ROWS = 3000
# An island is split in a layout where no island holds this share of its rows. It is merged where its rows are less
# than this share of the island that holds the most of them.
MIN_SHARE = 0.75
ISLANDS_SHOWN = 5
# A row is steady if at least this share of its neighbours in the first layout stay with it.
MIN_STABILITY = 0.8


class Fate(NamedTuple):
    """Of an island of the first layout. The fields are keys in the sweep's record."""

    island: int  # from 1
    name: str | None
    rows: int
    split_in: int  # so many layouts
    merged_in: int


class Survival(NamedTuple):
    islands: NDArray[np.integer]  # of each row, in the first layout, from 0
    fates: list[Fate]


def follow(layouts: list[NDArray[np.float32]], classes: Categories | None) -> Survival:
    first, *others = (islands.find(layout, np.random.default_rng(0), CLUSTERED_ROWS) for layout in layouts)
    count = first.n_islands
    split_in = np.zeros(count, np.int64)
    merged_in = np.zeros(count, np.int64)
    for other in others:
        pairs = first.labels * other.n_islands + other.labels
        overlaps = np.bincount(pairs, minlength=count * other.n_islands).reshape(count, -1)
        kept = overlaps.max(axis=1)
        split_in += kept < MIN_SHARE * overlaps.sum(axis=1)
        merged_in += kept < MIN_SHARE * overlaps.sum(axis=0)[overlaps.argmax(axis=1)]
    columns = (first.names(classes), first.sizes, split_in.tolist(), merged_in.tolist())
    fates = [Fate(number, *rest) for number, rest in enumerate(zip(*columns, strict=True), 1)]
    return Survival(first.of_rows, fates)


def in_words(fates: list[Fate], stability: NDArray[np.float32], n_layouts: int) -> list[str]:
    if n_layouts == 1:
        return ["One layout shows nothing of what survives. Give several values of -k, --min-dist or --seed."]
    n_others = n_layouts - 1
    lasting = [_called(fate) for fate in fates if not (fate.split_in or fate.merged_in)]
    lost = [f"{_called(fate)} {_what_befell(fate)}" for fate in fates if fate.split_in or fate.merged_in]
    if len(fates) == 1:
        lines = [f"The first layout is one piece. It comes apart in {fates[0].split_in} of the {n_others} others."]
    else:
        lines = [f"Survived in all {n_layouts} layouts: {len(lasting)} of the first one's {len(fates)} islands."]
        lines += [f"  Whole and apart: {listed(lasting, ISLANDS_SHOWN)}."] if lasting else []
        lines += [f"  Of the {n_others} other layouts: {listed(lost, ISLANDS_SHOWN)}."] if lost else []
    steady = np.count_nonzero(stability >= MIN_STABILITY) / len(stability)
    return [*lines, f"{steady:.0%} of the rows keep at least {MIN_STABILITY:.0%} of their neighbours across them."]


def _called(fate: Fate) -> str:
    return f"island {fate.island} ({fate.name or counted(fate.rows, 'row')})"


def _what_befell(fate: Fate) -> str:
    counts = {"splits": fate.split_in, "merges": fate.merged_in}
    return " and ".join(f"{verb} in {count}" for verb, count in counts.items() if count)
