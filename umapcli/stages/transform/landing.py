"""Where the far rows of a `transform` have landed, in a line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import categories
from umapcli.numerics.grouping import evenly_spaced
from umapcli.report import counted
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.placing import Placed

# Rows have landed together if they are within this share of the picture's width of one of them.
NEAR_SHARE = 0.1
TRIED_ROWS = 200


def in_words(placed: Placed, model: Model, labels: Sequence[str]) -> str:
    far = np.flatnonzero(placed.is_far)
    n_rows = len(placed.is_far)
    count = f"Far from the training data: {counted(len(far), 'row')} of {n_rows:,} ({len(far) / n_rows:.1%})"
    if len(far) == 0:
        return f"{count}."
    centre, is_near = _busiest_place(placed.positions[far], NEAR_SHARE * float(np.ptp(model.coordinates[:, 0])))
    place = ", ".join(f"{value:.1f}" for value in centre[:3])
    among = _commonest_class(model, placed.nearest[far[is_near]], labels)
    return f"{count}. The largest group of them, {np.count_nonzero(is_near):,}, landed near ({place}){among}."


def _busiest_place(positions: NDArray[np.float32], radius: float) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    def is_near(rows: NDArray[np.float32], centre: NDArray[np.float32]) -> NDArray[np.bool_]:
        return np.square(rows - centre).sum(axis=1) <= radius * radius

    tried = positions[evenly_spaced(len(positions), TRIED_ROWS)]
    centre = max(tried, key=lambda row: np.count_nonzero(is_near(tried, row)))
    return centre, is_near(positions, centre)


def _commonest_class(model: Model, rows: NDArray[np.int32], labels: Sequence[str]) -> str:
    """Among those training rows, by the first of the labels, or else the first kept column that is one."""
    from umapcli.columns import arrow

    kept = model.rows.kept if model.rows else {}
    for name in [*labels, *kept]:
        column = kept[name].take(arrow.from_codes(rows))
        if column.type.num_fields:
            continue
        classes = categories.interpret(column, name, "categorical" if name in labels else "auto")
        if isinstance(classes, categories.Categories) and classes.names:
            sizes = np.bincount(classes.codes + 1)[1:]
            if sizes.max() > 1 or name in labels:
                return f", {sizes.max():,} of them nearest to {name} {classes.names[sizes.argmax()]!r}"
    return ""
