"""Candidate neighbours from pynndescent, which takes seconds to import and so is loaded only here."""

import os
import warnings
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.stages.metrics.families import BIT_FAMILIES, POWERS, Points
from umapcli.stages.metrics.table import unpack_bits

# pynndescent draws one random stream for each thread that it sees, so it is always shown this many.
STREAMS = 16
# Its recall is poor with short lists.
MIN_LENGTH = 24


@numba.njit
def _streams() -> int:
    return STREAMS


def candidates(points: Points, members: NDArray[np.int32], name: str, length: int, seed: int) -> NDArray[np.int32]:
    """For each member, at least `length` rows that may be its neighbours; -1 pads."""
    os.environ["LOKY_MAX_CPU_COUNT"] = str(runtime.limits().threads)  # its trees are built on joblib's threads
    import pynndescent

    data: Any = points.rows[members]
    if points.is_sparse:
        import scipy.sparse

        data = scipy.sparse.csr_matrix(data)
    elif points.family in BIT_FAMILIES:
        data = unpack_bits(data)[:, : int(points.constants.n_features)]
    with patch.object(numba, "get_num_threads", _streams), warnings.catch_warnings(action="ignore"):
        found = pynndescent.NNDescent(
            data,
            metric=points.function or name,
            metric_kwds={"p": points.constants.power} if points.family is POWERS else None,
            n_neighbors=min(max(length, MIN_LENGTH), len(members)),
            random_state=seed,
        ).neighbor_graph[0]
    found.sort(axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
    return np.where(found >= 0, members[found], np.int32(-1))
