"""Fitting a and b, so that q = 1 / (1 + a r^(2b)) is flat out to `min_dist` and then falls off over `spread`."""

from functools import cache
from typing import NamedTuple

import numpy as np

# The fit is made where umap-learn makes it: at this many radii, out to this many spreads.
N_RADII = 300
MAX_RADIUS = 3
ITERATIONS = 60
# The share of each Gauss-Newton step that is taken.
DAMPING = 0.5
# numpy's powers differ between CPUs in their last bits; this many decimals do not.
DECIMALS = 5


class Curve(NamedTuple):
    a: float
    b: float


@cache
def unit_curve(min_dist: float, spread: float) -> Curve:
    """The least-squares fit with distances in units of `spread`, by damped Gauss-Newton steps on (log a, b)."""
    radii = np.linspace(0, MAX_RADIUS, N_RADII)[1:]  # every curve is 1 at radius 0
    log_radii = np.log(radii)
    wanted = np.minimum(1, np.exp(min_dist / spread - radii))
    log_a = 0.0
    b = 1.0
    for _ in range(ITERATIONS):
        q = 1 / (1 + np.exp(log_a + 2 * b * log_radii))
        slopes = -q * (1 - q) * np.array([np.ones_like(radii), 2 * log_radii])
        log_a_step, b_step = np.linalg.solve(slopes @ slopes.T, slopes @ (wanted - q))
        log_a += DAMPING * log_a_step
        b += DAMPING * b_step
    return Curve(a=round(float(np.exp(log_a)), DECIMALS), b=round(float(b), DECIMALS))


def in_layout_units(curve: Curve, spread: float) -> Curve:
    return curve._replace(a=significant(curve.a / spread ** (2 * curve.b)))


def significant(value: float) -> float:
    """To six digits, so that a record shows no rounding noise."""
    return float(f"{value:.6g}")
