"""Sharing out the probes among the rows: one on the border of its cell visits more cells than one deep inside.

A probe's price is its rank in the row's route, times how much further its centre is than that of the home cell. Every
row makes the probes up to one common price, which is set so that the rows make a given number on average.
"""

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.grouping import evenly_spaced, quantile
from umapcli.stages.neighbors.cells import Routes

# Cells that are as near as the home cell are priced as if this much further, and so by their rank.
MIN_CONTRAST = 0.01
# No row makes less than this share of the mean. One that is alone in its cell lies at the very centre.
MIN_SHARE = 0.5
# The common price is read off this many rows.
SAMPLE_ROWS = 1024


def efforts_of(routes: Routes, ranks: NDArray[np.int64], typical: Routes) -> NDArray[np.float64]:
    """The mean number of probes at which each row makes that of its rank. `typical` rows give the going prices."""
    width = routes.cells.shape[1]
    prices = _prices(routes)[np.arange(len(ranks)), np.minimum(ranks, width - 1)]
    by_price = np.searchsorted(np.sort(_prices(typical), axis=None), prices, side="right") / len(typical.cells)
    return np.where(ranks < width, np.minimum(by_price, (ranks + 1) / MIN_SHARE), width + 1)


def probes_of(routes: Routes, order: NDArray[np.int32], mean_probes: float, width: int) -> NDArray[np.int32]:
    """The cells that the rows visit, in that order and at most `width` each, as a `Join` holds them."""
    typical = routes.take(evenly_spaced(len(order), SAMPLE_ROWS), width)
    common_price = quantile(_prices(typical), mean_probes / width)
    n_granted = int(mean_probes * MIN_SHARE)
    probes = storage.allocate((len(order), width), np.int32)

    def fill(slots: slice) -> None:
        some = routes.take(order[slots], width)
        is_made = _prices(some) <= common_price
        is_made[:, :n_granted] = True
        probes[slots] = np.where(is_made, some.cells, -1)

    storage.each_row_block(fill, probes)
    return probes


def _prices(routes: Routes) -> NDArray[np.float32]:
    """They rise along each route."""
    scores = np.clip(routes.scores, np.finfo(np.float32).tiny, np.finfo(np.float32).max)
    contrasts = np.maximum(1 - scores[:, :1] / scores, np.float32(MIN_CONTRAST))
    return contrasts * np.arange(scores.shape[1], dtype=np.float32)
