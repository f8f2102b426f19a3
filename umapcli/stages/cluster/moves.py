"""Moving single vertices between communities, to raise the modularity.

A vertex of degree k gains `w - price * k * K` from a community of total degree K to which it has edges of weight w.
The price is the resolution over the total degree of the graph.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.adjacency import prefetch_row
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import Groups, group_by, row_numbers, sums_by
from umapcli.numerics.jit import F32, F64, I32, F32x2, helper, kernel
from umapcli.numerics.jit.lanes import element, put

# Up to this many vertices move in turn. More choose their moves at once, in this many batches.
MAX_IN_TURN = 8192
N_BATCHES = 16
# The sweeps end when one has moved less than this share of the vertices. Later passes see to the rest, for less.
SETTLED_SHARE = 0.1
MAX_SWEEPS = 20
# A gain below this share of the vertex's degree is rounding error.
MIN_GAIN = 1e-6
VERTICES_PER_TASK = 256


class Network(NamedTuple):
    """Loops count towards the degrees, and are otherwise passed over."""

    edges: Csr
    degrees: F64
    price: float


class Partition(NamedTuple):
    labels: I32  # (n,): each vertex's community. That numbered n + v is spare, for vertex v to be alone in
    totals: F64  # (2n,): each community's degree

    @classmethod
    def of(cls, network: Network, labels: NDArray[np.int32]) -> Partition:
        return cls(labels.copy(), sums_by(labels, network.degrees, 2 * len(labels)))


class Moves(NamedTuple):
    vertices: I32
    targets: I32  # the community that each wants; -1 once it is known not to go
    surpluses: F32  # how much more weight its edges have there than at home

    @classmethod
    def of(cls, vertices: NDArray[np.int32]) -> Moves:
        return cls(
            np.ascontiguousarray(vertices), np.empty(len(vertices), np.int32), np.empty(len(vertices), np.float32)
        )


def settled(network: Network, labels: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
    """The labels once nearly every vertex is in the community that suits it best."""
    n_vertices = len(labels)
    partition = Partition.of(network, labels)
    ties = np.zeros((parallel.thread_count(), 2 * n_vertices), np.float32)  # only the used part takes memory
    waiting = row_numbers(n_vertices)
    for _ in range(MAX_SWEEPS):
        moved = _sweep(network, partition, waiting, ties, rng)
        if len(moved) <= SETTLED_SHARE * n_vertices:
            break
        is_waiting = np.zeros(n_vertices, np.int32)
        _alert_neighbors.over(len(moved), network.edges, partition.labels, moved, is_waiting, grain=MAX_IN_TURN)
        waiting = np.flatnonzero(is_waiting).astype(np.int32)
    return partition.labels


def refined(network: Network, labels: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
    """Connected pieces of the communities: each vertex that is still alone may join a neighbour in its own."""
    n_vertices = len(labels)
    order = np.concatenate(_batches_of(row_numbers(n_vertices), rng))
    communities = group_by(labels[order], int(labels.max()) + 1, order)
    pieces = Partition.of(network, row_numbers(n_vertices))
    has_company = np.zeros(n_vertices, np.int32)
    ties = np.zeros(2 * n_vertices, np.float32)  # threads share it, since no two communities share a piece
    grain = 1 + MAX_IN_TURN * len(communities.sizes) // n_vertices
    _refine.over(len(communities.sizes), network, labels, communities, pieces, has_company, ties, grain=grain)
    return pieces.labels


def _batches_of(vertices: NDArray[np.int32], rng: np.random.Generator) -> list[NDArray[np.int32]]:
    """Neighbours have close numbers, so a batch holds few pairs of them, and is still in the order of the memory."""
    if len(vertices) <= MAX_IN_TURN:
        return [rng.permutation(vertices)]
    return [vertices[first::N_BATCHES] for first in rng.permutation(N_BATCHES)]


def _sweep(
    network: Network, partition: Partition, vertices: NDArray[np.int32], ties: NDArray, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Offer each vertex a move, and return those that made it.

    All threads choose a batch's moves from the same state. One then makes those that still pay, in a fixed order.
    """
    moved = []
    for batch in _batches_of(vertices, rng):
        moves = Moves.of(batch)
        if len(vertices) <= MAX_IN_TURN:
            _move_in_turn(network, partition, moves, ties[0])
        else:
            n_shares = min(len(ties), len(batch) // VERTICES_PER_TASK)
            _choose_moves.over(n_shares, network, partition, moves, ties[:n_shares], grain=1)
            _make_moves(network, partition, moves)
        moved.append(batch[moves.targets >= 0])
    return np.concatenate(moved)


@helper
def _best_move(network: Network, partition: Partition, walls: I32, vertex: int, ties: F32) -> tuple[int, float]:
    """A target and its surplus. An edge between different `walls`, if there are any, does not count.

    `ties` gathers the weight of the edges to each community, and is all zeros before and after.
    """
    edges = network.edges
    home = element(partition.labels, vertex)
    for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
        label, counts = _far_end(edges, partition.labels, walls, vertex, at)
        put(ties, label, element(ties, label) + (element(edges.data, at) if counts else np.float32(0)))
    at_home = element(ties, home)
    put(ties, home, 0)

    degree = element(network.degrees, vertex)
    cost = network.price * degree
    target = home
    at_target = at_home
    best_gain = at_home - cost * (element(partition.totals, home) - degree)
    spare = np.int32(len(partition.labels) + vertex)
    if best_gain < 0 and spare != home:
        target = spare
        at_target = element(ties, spare)
        best_gain = max(best_gain, at_target - cost * element(partition.totals, spare))
    for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
        label, _ = _far_end(edges, partition.labels, walls, vertex, at)
        tie = element(ties, label)
        put(ties, label, 0)
        gain = tie - cost * element(partition.totals, label)
        is_better = (gain > best_gain) & (tie > 0)
        best_gain = gain if is_better else best_gain
        target = label if is_better else target
        at_target = tie if is_better else at_target
    return target, at_target - at_home


@helper
def _far_end(edges: Csr, labels: I32, walls: I32, vertex: int, at: int) -> tuple[int, bool]:
    """An edge's community and whether it counts. One that does not is given the vertex's own."""
    other = element(edges.indices, at)
    counts = other != vertex
    if len(walls):
        counts &= element(walls, other) == element(walls, vertex)
    return element(labels, other if counts else vertex), counts


@helper
def _try_move(network: Network, partition: Partition, vertex: int, target: int, surplus: float) -> bool:
    """Two lone neighbours may have chosen each other, so a vertex does not go where all have left."""
    home = partition.labels[vertex]
    degree = network.degrees[vertex]
    totals = partition.totals
    gain = surplus - network.price * degree * (totals[target] - totals[home] + degree)
    is_deserted = totals[target] <= MIN_GAIN * degree and target != len(partition.labels) + vertex
    if target == home or gain <= MIN_GAIN * degree or is_deserted:
        return False
    partition.labels[vertex] = target
    totals[home] -= degree
    totals[target] += degree
    return True


@kernel
def _move_in_turn(network: Network, partition: Partition, moves: Moves, ties: F32) -> None:
    for at in range(len(moves.vertices)):
        vertex = moves.vertices[at]
        target, surplus = _best_move(network, partition, moves.vertices[:0], vertex, ties)
        moves.targets[at] = target if _try_move(network, partition, vertex, target, surplus) else -1


@kernel
def _choose_moves(network: Network, partition: Partition, moves: Moves, ties: F32x2, first: int, last: int) -> None:
    """The moves are cut into a share for each row of `ties`."""
    count = len(moves.vertices)
    for at in range(count * first // len(ties), count * last // len(ties)):
        prefetch_row(network.edges, moves.vertices, at)
        vertex = moves.vertices[at]
        target, surplus = _best_move(network, partition, moves.vertices[:0], vertex, ties[first])
        moves.targets[at] = -1 if target == partition.labels[vertex] else target
        moves.surpluses[at] = surplus


@kernel
def _make_moves(network: Network, partition: Partition, moves: Moves) -> None:
    for at in range(len(moves.vertices)):
        target = moves.targets[at]
        if target >= 0 and not _try_move(network, partition, moves.vertices[at], target, moves.surpluses[at]):
            moves.targets[at] = -1


@kernel
def _alert_neighbors(edges: Csr, labels: I32, moved: I32, is_waiting: I32, first: int, last: int) -> None:
    """Those that a vertex has not joined may now do better elsewhere."""
    for visit in range(first, last):
        prefetch_row(edges, moved, visit)
        vertex = moved[visit]
        for at in range(edges.indptr[vertex], edges.indptr[vertex + 1]):
            other = element(edges.indices, at)
            put(is_waiting, other if element(labels, other) != element(labels, vertex) else vertex, 1)


@kernel
def _refine(
    network: Network,
    labels: I32,
    communities: Groups,
    pieces: Partition,
    has_company: I32,
    ties: F32,
    first: int,
    last: int,
) -> None:
    """A piece is named after its first vertex, which never leaves it. So every piece stays connected."""
    for slot in range(communities.starts[first], communities.starts[last]):
        prefetch_row(network.edges, communities.members, slot)
        vertex = communities.members[slot]
        if not has_company[vertex]:
            target, surplus = _best_move(network, pieces, labels, vertex, ties)
            if _try_move(network, pieces, vertex, target, surplus):
                has_company[target] = 1
