"""A user's own distance function, compiled by numba. It may allocate, so it is not a kernel and is not cached."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError, UsageError
from umapcli.stages.metrics.families import Points

# Rounding can put a distance such as 1 - cosine slightly below zero.
NEGATIVE_TOLERANCE = 1e-5


def compile_distance(function: Callable[..., Any], arguments: tuple[object, ...]) -> Callable[..., float]:
    """`function(x, y, *arguments)` as a compiled function of two float32 rows."""
    row = numba.types.Array(numba.float32, 1, "C", readonly=True)
    try:
        inner = numba.njit(_detached(getattr(function, "py_func", function)), error_model="numpy")
        distance = numba.njit(lambda x, y: inner(x, y, *arguments))
        distance.compile((row, row))
    except (numba.core.errors.NumbaError, TypeError) as error:
        reasons = (line for line in str(error).splitlines() if line and not line.startswith("Failed in"))
        reason = next(reasons, "")
        raise UsageError(f"--metric: numba cannot compile {function.__name__}(x, y): {reason.strip()}") from error
    returned = distance.nopython_signatures[0].return_type
    if isinstance(returned, numba.types.BaseTuple):  # umap-learn's metrics may return their gradient too
        return compile_distance(lambda x, y: distance(x, y)[0], ())
    if not isinstance(returned, numba.types.Number | numba.types.Boolean | numba.types.Optional):
        raise UsageError(f"--metric: {function.__name__}(x, y) returns {returned}. Make it return one number.")
    return distance


def distances(points: Points, queries: NDArray[np.float32], candidates: NDArray[np.int32]) -> NDArray[np.float32]:
    """From each query to its row of `candidates`, or to their only row."""
    out = np.zeros((len(queries), candidates.shape[1]), np.float32)
    try:
        _compile_loop(points.function)(_read_only(points.rows), _read_only(queries), candidates, out)
    except Exception as error:
        raise DataError(f"the custom metric raised {error!r}. Correct it.") from error
    if not (np.isfinite(out) & (out >= -NEGATIVE_TOLERANCE)).all():
        raise DataError("the custom metric returned a negative, infinite or NaN distance. Guard its special cases.")
    return np.maximum(out, 0)


def _detached(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy that no module names. numba sends that to pynndescent's process whole, not as a name to import."""
    if not isinstance(function, FunctionType):
        return function
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)


def _read_only(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    view = np.asarray(rows).view()
    view.flags.writeable = False
    return view


@cache
def _compile_loop(distance: Callable[..., float]) -> Callable[..., None]:
    @numba.njit(nogil=True)
    def loop(rows: NDArray, queries: NDArray, candidates: NDArray, out: NDArray) -> None:
        for query in range(len(queries)):
            for place in range(candidates.shape[1]):
                row = candidates[min(query, len(candidates) - 1), place]
                if row >= 0:
                    out[query, place] = distance(queries[query], rows[row])

    return loop
