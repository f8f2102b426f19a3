"""Other methods' layouts of the same rows under the same metric, to put a score in proportion."""

import importlib.util
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.errors import MissingExtraError
from umapcli.numerics.grouping import row_numbers
from umapcli.quality.geometry import Geometry, principal_components

# These three are openTSNE's own defaults.
PERPLEXITY = 30
NEIGHBORS_PER_PERPLEXITY = 3
TSNE_DIMENSIONS = 2


def require(names: Sequence[str]) -> None:
    """Refuse before any work a baseline whose library is missing."""
    if "tsne" in names and importlib.util.find_spec("openTSNE") is None:
        raise MissingExtraError("openTSNE")


def lay_out(name: str, data: Geometry, n_components: int, seed: int) -> NDArray[np.float32]:
    vectors = data.vectors(row_numbers(data.count))
    if name == "pca":
        return principal_components(vectors, n_components)
    return _tsne(data, principal_components(vectors, TSNE_DIMENSIONS), seed)


def _tsne(data: Geometry, components: NDArray[np.float32], seed: int) -> NDArray[np.float32]:
    from openTSNE import TSNE, affinity, initialization, nearest_neighbors

    k = min(NEIGHBORS_PER_PERPLEXITY * PERPLEXITY, data.count - 1)
    nearest = data.nearest_of_all(k)
    threads = runtime.limits().threads
    affinities = affinity.PerplexityBasedNN(
        knn_index=nearest_neighbors.PrecomputedNeighbors(nearest.indices, nearest.distances.astype(np.float64)),
        perplexity=k / NEIGHBORS_PER_PERPLEXITY,
        n_jobs=threads,
    )
    start = initialization.jitter(initialization.rescale(components.astype(np.float64)), random_state=seed)
    layout = TSNE(n_jobs=threads, random_state=seed).fit(affinities=affinities, initialization=start)
    return np.array(layout, np.float32)
