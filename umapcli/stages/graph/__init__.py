"""The fuzzy graph: from each row's neighbours to symmetric, weighted edges."""

from umapcli.artifacts import CoarseStructure, Neighbors, Target
from umapcli.numerics.csr import Csr
from umapcli.options.groups import GraphOptions
from umapcli.stages.graph.diagnosis import diagnose
from umapcli.stages.graph.supervision import supervise
from umapcli.stages.graph.target import read_target
from umapcli.stages.graph.union import fuzzy_edges

__all__ = ["diagnose", "edges_of", "read_target"]


def edges_of(neighbors: Neighbors, coarse: CoarseStructure, target: Target | None, options: GraphOptions) -> Csr:
    edges = fuzzy_edges(neighbors, coarse, options)
    if target is None or neighbors.k == 1:
        return edges
    return supervise(edges, coarse, target, neighbors.k, options.target_weight)
