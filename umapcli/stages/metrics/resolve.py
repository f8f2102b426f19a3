"""From a metric's name, or a user's function, and its arguments to a checked `MetricSpec`."""

import difflib
import inspect
import math
from annotationlib import Format
from collections.abc import Callable

import numpy as np

from umapcli.errors import UsageError
from umapcli.report import listed
from umapcli.stages.metrics.fitted import Arguments, MetricSpec
from umapcli.stages.metrics.table import ALIASES, ARGUMENT_ALIASES, METRICS, PRECOMPUTED

# Beyond this, powers of ordinary differences leave float32's range.
MIN_POWER = 0.1
MAX_POWER = 10


def built_in(name: str, arguments: Arguments) -> MetricSpec:
    name = ALIASES.get(name.lower(), name.lower())
    known = [*METRICS, PRECOMPUTED]
    if name not in known:
        close = difflib.get_close_matches(name, METRICS, n=1)
        remedy = f"Is it {close[0]}?" if close else f"Choose from: {', '.join(known)}, or FILE.py:FUNC."
        raise UsageError(f"--metric {name} is unknown. {remedy}")
    allowed = METRICS[name].arguments if name in METRICS else ()
    arguments = {ARGUMENT_ALIASES.get(key, key): value for key, value in arguments.items()}
    unknown = [key for key in arguments if key not in allowed]
    if unknown:
        raise UsageError(f"--metric {name} has no argument {unknown[0]!r}. Its arguments: {listed(allowed)}")
    power = arguments.get("p", 2)
    if np.ndim(power) or not _is_usable_power(float(power), name):
        raise UsageError(f"--metric-arg p must be from {MIN_POWER} to {MAX_POWER}. For more, use --metric chebyshev.")
    return MetricSpec(name, arguments)


def custom(name: str, function: Callable[..., float], arguments: Arguments, source_sha256: str) -> MetricSpec:
    from umapcli.stages.metrics.custom import compile_distance

    try:
        # The user's annotations may name what only a type checker imports.
        signature = inspect.signature(getattr(function, "py_func", function), annotation_format=Format.FORWARDREF)
        bound = signature.bind(None, None, **arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(f"--metric {name} must take two rows, then the --metric-arg names: {error}.") from error
    bound.apply_defaults()
    compiled = compile_distance(function, bound.args[2:])
    return MetricSpec(name, arguments, function=compiled, source_sha256=source_sha256)


def _is_usable_power(power: float, metric: str) -> bool:
    return MIN_POWER <= power <= MAX_POWER or (power == math.inf and metric == "minkowski")
