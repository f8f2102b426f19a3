"""Other methods' layouts of the same rows under the same metric, to put a score in proportion."""

import importlib.util

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.errors import MissingExtraError
from umapcli.numerics.grouping import row_numbers
from umapcli.quality.geometry import Geometry
from umapcli.stages.prepare import recipes

PERPLEXITY = 30


def require(names: list[str]) -> None:
    if "tsne" in names and importlib.util.find_spec("openTSNE") is None:
        raise MissingExtraError("openTSNE")


def lay_out(name: str, data: Geometry, n_components: int, seed: int) -> NDArray[np.float32]:
    vectors = data.vectors(row_numbers(data.count))
    components = recipes.fit(vectors, recipes.Preparation(), n_components if name == "pca" else 2, 0)[1]
    if name == "pca":
        return components
    from openTSNE import TSNE, affinity, initialization, nearest_neighbors

    found, distances = data.nearest_of_all(min(3 * PERPLEXITY, data.count - 1))
    neighbors = nearest_neighbors.PrecomputedNeighbors(found, distances.astype(np.float64))
    threads = runtime.limits().threads
    affinities = affinity.PerplexityBasedNN(
        knn_index=neighbors, perplexity=min(PERPLEXITY, found.shape[1] / 3), n_jobs=threads
    )
    start = initialization.jitter(initialization.rescale(components.astype(np.float64)), random_state=seed)
    return np.array(
        TSNE(n_jobs=threads, random_state=seed).fit(affinities=affinities, initialization=start), np.float32
    )
