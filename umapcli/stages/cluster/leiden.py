"""The Leiden algorithm (Traag, Waltman and van Eck, 2019) for modularity, with the same result on any threads.

A pass settles the vertices into communities, cuts those into connected pieces, and goes on with a graph of the pieces.
It departs from the paper in that a vertex joins the best piece rather than a random good one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import coarsening
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import row_numbers, sums_by
from umapcli.stages.cluster import moves
from umapcli.stages.cluster.moves import Network

# Each pass starts from the last one's communities, until one gains less modularity than this.
MIN_PASS_GAIN = 5e-4
MAX_PASSES = 10


class Communities(NamedTuple):
    labels: NDArray[np.int32]  # of each vertex, from 0
    modularity: float


def communities_of(
    edges: Csr, degrees: NDArray[np.float64], resolution: float, rng: np.random.Generator
) -> Communities:
    """Each is connected. A degree may exceed the weight of the vertex's edges, by that of its loops."""
    network = Network(edges, degrees, price=resolution / float(degrees.sum()))
    best = Communities(row_numbers(len(degrees)), -np.inf)
    for _ in range(MAX_PASSES):
        found = _improved(network, best.labels, rng)
        gain = found.modularity - best.modularity
        best = found if gain > 0 else best
        if gain < MIN_PASS_GAIN:
            break
    return best


def _improved(network: Network, labels: NDArray[np.int32], rng: np.random.Generator) -> Communities:
    """The communities are the vertices of the last graph, in which no two are worth joining."""
    pieces_by_level = []
    while True:
        labels = _renumbered(moves.settled(network, labels, rng))
        pieces = _renumbered(moves.refined(network, labels, rng))
        n_pieces = int(pieces.max()) + 1
        if n_pieces == len(pieces):
            break
        pieces_by_level.append(pieces)
        coarser = coarsening.contracted(network.edges, pieces, n_pieces)
        network = network._replace(edges=coarser.edges, degrees=sums_by(pieces, network.degrees))
        labels = labels[coarser.groups.members[coarser.groups.starts[:-1]]]

    labels = row_numbers(len(labels))
    for pieces in reversed(pieces_by_level):
        labels = labels[pieces]
    return Communities(labels, _modularity_of_vertices(network))


def _renumbered(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """From 0 without gaps, in the same order."""
    is_used = np.zeros(int(labels.max()) + 1, bool)
    is_used[labels] = True
    return (np.cumsum(is_used, dtype=np.int32) - np.int32(1))[labels]


def _modularity_of_vertices(network: Network) -> float:
    """With each vertex as a community: the share of the weight within them, less that expected by chance."""
    edges = network.edges
    owners = row_numbers(len(network.degrees)).repeat(np.diff(edges.indptr))
    between = edges.data[edges.indices != owners].sum(dtype=np.float64)
    by_chance = network.price * np.square(network.degrees).sum()
    return float(1 - (between + by_chance) / network.degrees.sum())
