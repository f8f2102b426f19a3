"""Ever coarser versions of a graph, in which a vertex stands for a group of the finer one's.

Each vertex joins the neighbour that it is most closely tied to, so no group spans a weak link. A group keeps its inner
edges as a loop. Its degree is therefore its members', and its ties to other groups weigh as little as they did.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.adjacency import roots_of
from umapcli.numerics.csr import Csr, stacked
from umapcli.numerics.elementary import mix
from umapcli.numerics.grouping import Groups, group_by, row_numbers
from umapcli.numerics.jit import F32, I32, kernel
from umapcli.numerics.jit.lanes import element, prefetch, put

# A graph is not made coarser if it has no more vertices than this, or if that would keep more than this share.
FEWEST_VERTICES = 300
MAX_KEPT_SHARE = 0.7
# Breaks ties between edges. Otherwise all the vertices of a lattice would choose alike, and form long chains.
TIE_NOISE = 2.0**-73
VERTICES_PER_TASK = 2048
EDGES_PER_TASK = 1 << 17
LOOKAHEAD = 4
# A vertex joins no neighbour whose edge has less than this share of its degree.
MIN_SHARE = 0.003


@dataclass(frozen=True, eq=False)
class Level:
    edges: Csr
    degrees: NDArray[np.float32]  # (vertices,): the sum of each one's weights
    # (finer vertices,): the vertex that stands for each. Vertices are in the order of their first members.
    parents: NDArray[np.int32]
    groups: Groups  # the finer vertices that each stands for


def levels_of(edges: Csr, degrees: NDArray[np.float32]) -> list[Level]:
    """From the graph itself to the coarsest. Only the vertices that have `degrees` take part."""
    levels = [Level(edges, degrees, parents=row_numbers(0), groups=Groups(np.zeros(1, np.int64), row_numbers(0)))]
    while len(levels[-1].degrees) > FEWEST_VERTICES:
        finer = levels[-1]
        parents = _parents_of(finer)
        n_groups = int(parents.max()) + 1
        if n_groups > MAX_KEPT_SHARE * len(parents):
            break
        levels.append(contracted(finer.edges, parents, n_groups))
    return levels


def _parents_of(level: Level) -> NDArray[np.int32]:
    vertices = row_numbers(len(level.degrees))
    partners = np.empty_like(vertices)
    _choose_partners.over(len(vertices), level.edges, level.degrees, partners, grain=VERTICES_PER_TASK)
    ties = Csr(indptr=np.arange(len(vertices) + 1), indices=partners, data=level.degrees)
    roots = roots_of(ties, vertices, is_symmetric=False)
    firsts = np.flatnonzero(roots == vertices)
    numbers = np.empty_like(vertices)
    numbers[firsts] = row_numbers(len(firsts))
    return storage.map_rows(numbers.take, roots)


def contracted(edges: Csr, parents: NDArray[np.int32], n_groups: int) -> Level:
    """The graph of the groups. `parents` has each vertex's."""
    groups = group_by(parents, n_groups, row_numbers(len(parents)))
    indptr = edges.indptr
    degrees = np.empty(n_groups, np.float32)

    def contract(some: slice) -> Csr:
        ours = groups.some(some)
        members = groups.members[ours.starts[0] : ours.starts[-1]]
        room = 1 + int((indptr.take(members + 1) - indptr.take(members)).sum())
        out = Csr(np.ones(len(ours.starts), np.int64), np.empty(room, np.int32), np.zeros(room, np.float32))
        _contract(edges, parents, ours, np.zeros(n_groups, np.int32), out, degrees[some])
        used = out.some_rows(slice(0, len(ours.sizes)))
        return used._replace(indices=used.indices.copy(), data=used.data.copy())  # lets go of the spare room

    groups_per_task = 1 + EDGES_PER_TASK * n_groups // len(edges.data)
    return Level(stacked(parallel.each_block(contract, n_groups, groups_per_task)), degrees, parents, groups)


@kernel
def _choose_partners(edges: Csr, degrees: F32, partners: I32, first: int, last: int) -> None:
    """The tie is the edge's share of the neighbour's degree, so that hubs and large groups do not take all."""
    for vertex in range(first, last):
        closest = np.float32(0)
        partner = np.int32(vertex)
        for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
            other = element(edges.indices, at)
            weight = element(edges.data, at)
            tie = weight / element(degrees, other) * np.float32(1 + mix(vertex + other) * TIE_NOISE)
            is_closer = (tie > closest) & (other != vertex) & (weight > MIN_SHARE * element(degrees, vertex))
            closest = tie if is_closer else closest
            partner = other if is_closer else partner
        partners[vertex] = partner


@kernel
def _contract(edges: Csr, parents: I32, groups: Groups, places: I32, out: Csr, degrees: F32) -> None:
    """`places` has where each group last went in the output, which begins at 1 so that zero means nowhere."""
    end = 1
    for group in range(len(degrees)):
        start = end
        degree = np.float32(0)
        for slot in range(groups.starts[group], groups.starts[group + 1]):
            upcoming = edges.indptr[groups.members[min(slot + LOOKAHEAD, len(groups.members) - 1)]]
            prefetch(edges.indices, upcoming)
            prefetch(edges.data, upcoming)
            member = groups.members[slot]
            for at in range(edges.indptr[member], edges.indptr[member + 1]):
                other = element(parents, element(edges.indices, at))
                is_new = element(places, other) < start
                place = end if is_new else element(places, other)
                end += is_new
                put(places, other, place)
                put(out.indices, place, other)
                put(out.data, place, element(out.data, place) + element(edges.data, at))
                degree += element(edges.data, at)
        out.indptr[group + 1] = end
        degrees[group] = degree
