"""Whether classes that hold together in the data do so in the layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.columns.categories import Categories
from umapcli.quality.islands import Islands
from umapcli.quality.scores import View

MAX_CLASSES = 500
CHECKED_ROWS, MIN_CHECKED_PER_CLASS = 2000, 10
# A class is split if a second island holds at least this share of it.
MIN_SPLIT_SHARE = 0.15
# A class is merged into another if this much more of its neighbours come from there in the layout than in the data.
MIN_MERGE_GAIN = 0.15


def agreement(codes: NDArray, rows: NDArray, neighbors: NDArray) -> NDArray[np.float64]:
    """For each row, the share of its labelled neighbours that have its label; NaN if there is nothing to compare."""
    theirs = codes[neighbors]
    known = np.where(codes[rows] >= 0, (theirs >= 0).sum(axis=1), 0)
    return np.divide((theirs == codes[rows, None]).sum(axis=1), known, out=np.full(len(rows), np.nan), where=known > 0)


def overall(codes: NDArray, view: View) -> float | None:
    shares = agreement(codes, view.sample.rows, view.neighbors)
    return None if np.isnan(shares).all() else round(float(np.nanmean(shares)), 4)


def by_class(
    classes: Categories, data: View, layout: View, islands: Islands, positions: NDArray, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Every class gets its own sample, so rare ones are judged too."""
    codes, n_classes = classes.codes, len(classes.names)
    quota = len(codes) if data.sample.is_exact else max(MIN_CHECKED_PER_CLASS, CHECKED_ROWS // n_classes)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1, minlength=n_classes + 1)))[
        1:-1
    ]
    rows = np.concatenate([rng.choice(group, min(quota, len(group)), replace=False) for group in groups])
    in_data, in_layout = (
        _confusion(codes, rows, view.geometry.nearest(rows, data.sample.k)[0], n_classes) for view in (data, layout)
    )
    reports = []
    for code, (name, group) in enumerate(zip(classes.names, groups, strict=True)):
        shares = np.bincount(islands.of(positions[rng.choice(group, min(len(group), 1000), replace=False)])) / min(
            len(group), 1000
        )
        homes = np.flatnonzero(shares >= MIN_SPLIT_SHARE) + 1
        gains = np.where(np.arange(n_classes) == code, 0, in_layout[code] - in_data[code])
        reports.append(
            {
                "label": name,
                "rows": len(group),
                "agreement_in_data": round(float(in_data[code, code]), 4),
                "agreement_in_layout": round(float(in_layout[code, code]), 4),
                "split_over_islands": homes.tolist() if len(homes) > 1 else [],
                "merged_with": [classes.names[other] for other in np.flatnonzero(gains >= MIN_MERGE_GAIN)],
            }
        )
    return reports


def _confusion(codes: NDArray, rows: NDArray, neighbors: NDArray, n_classes: int) -> NDArray[np.float64]:
    """The share of each class's labelled neighbours that come from each class."""
    pairs = (codes[rows, None] * n_classes + codes[neighbors])[codes[neighbors] >= 0]
    counts = np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
