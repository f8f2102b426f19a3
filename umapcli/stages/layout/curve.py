"""Fitting a and b, so that 1 / (1 + a r^(2b)) is flat out to `min_dist` and then falls off over `spread`."""

from functools import cache

import numpy as np

from umapcli.stages.layout.forces import Curve

ITERATIONS = 60
# numpy's powers differ between CPUs in their last bits; this many decimals do not.
DECIMALS = 5


@cache
def unit_curve(min_dist: float, spread: float) -> Curve:
    """The least-squares fit with distances in units of `spread`, by damped Gauss-Newton steps on (log a, b)."""
    radii, flat = np.linspace(0, 3, 300)[1:], min_dist / spread
    wanted, logs = np.minimum(1, np.exp(flat - radii)), np.log(radii)
    log_a, b = 0.0, 1.0
    for _ in range(ITERATIONS):
        q = 1 / (1 + np.exp(log_a + 2 * b * logs))
        slopes = -q * (1 - q) * np.array([np.ones_like(logs), 2 * logs])
        log_a, b = (log_a, b) + 0.5 * np.linalg.solve(slopes @ slopes.T, slopes @ (wanted - q))
    return Curve(round(float(np.exp(log_a)), DECIMALS), round(float(b), DECIMALS))


def in_layout_units(curve: Curve, spread: float) -> Curve:
    return Curve(float(f"{curve.a / spread ** (2 * curve.b):.6g}"), curve.b)
