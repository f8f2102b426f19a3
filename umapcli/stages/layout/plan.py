"""What follows from the options for one graph: the number of epochs, the curve and the schedule."""

from typing import NamedTuple

import numpy as np

from umapcli.options.groups import LayoutOptions
from umapcli.options.values import flatten
from umapcli.stages.layout.curve import Curve, in_layout_units, unit_curve
from umapcli.stages.layout.schedule import STEPS_PER_EPOCH, Schedule, effort_for
from umapcli.types import JsonDict

USUAL_EPOCHS = 200
# densMAP has more to do.
DENSMAP_EPOCH_FACTOR = 1.4
# On a line every pair that passes collides, which heats the layout.
ONE_DIMENSION_RATE = 0.5


class LayoutPlan(NamedTuple):
    options: LayoutOptions
    n_epochs: int
    curve: Curve  # in units of `spread`
    schedule: Schedule

    @property
    def n_steps(self) -> int:
        return self.n_epochs * STEPS_PER_EPOCH

    @property
    def parameters(self) -> JsonDict:
        curve = in_layout_units(self.curve, self.options.spread)
        knots = {f"schedule_{name}": np.asarray(values).tolist() for name, values in self.schedule._asdict().items()}
        return flatten(self.options) | curve._asdict() | {"n_epochs": self.n_epochs} | knots


def plan_layout(n_distinct: int, options: LayoutOptions, n_dimensions: int) -> LayoutPlan:
    n_epochs = _resolve_epochs(options, n_distinct)
    schedule = Schedule.of(options, n_distinct, rate_share=ONE_DIMENSION_RATE if n_dimensions == 1 else 1)
    return LayoutPlan(options, n_epochs, unit_curve(options.min_dist, options.spread), schedule)


def _resolve_epochs(options: LayoutOptions, n_rows: int) -> int:
    if options.n_epochs is not None:
        return options.n_epochs
    return round(USUAL_EPOCHS * effort_for(n_rows) * (DENSMAP_EPOCH_FACTOR if options.densmap else 1))
