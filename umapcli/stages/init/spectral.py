"""The Laplacian eigenmap of one connected component, by Chebyshev-filtered subspace iteration.

The work is done on f with (I - W / degree) f = theta f, where theta lies between 0 and 2. The eigenvectors of the
normalised Laplacian are then sqrt(degree) f. Each round applies to a block of vectors a polynomial that damps every
theta above a cut, takes the best eigenvectors within the block's span, and lowers the cut to the highest of their
values. A block of eight vectors costs one SIMD operation an edge, hardly more than a single vector.

Most rounds are made on the coarsest version of the graph. Its vectors are carried down and smoothed level by level,
and the graph itself then needs only a few.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel, storage
from umapcli.numerics.coarsening import Level
from umapcli.numerics.csr import Csr
from umapcli.numerics.jit import F32, F32x2, helper, kernel
from umapcli.numerics.jit.lanes import element, load, scratch, splat, store
from umapcli.numerics.linalg import eigen, multiply, multiply_transposed, small_product, whitening
from umapcli.numerics.lockstep import STATE_SIZE, Rounds, arrive, await_round, run_rounds, take_task

LANES = 8
# Vectors beyond those wanted keep the cut away from the wanted values, which is what makes them converge.
MIN_SPARE_VECTORS = 3
FIRST_CUT = 0.5
# The polynomial needs some of the spectrum on either side of the cut.
MIN_CUT = 1e-6
MAX_CUT = 1.5
# Between orthogonalisations the filter may favour one direction this much; more, and float32 loses the others.
MAX_GROWTH = 100
MAX_DEGREE = 100
# Stop when the residual bounds the sine of the angle to the true eigenvectors by this.
TOLERANCE = 0.03
# That bound holds only once the cut, which stands for the rest of the spectrum, keeps this share of its last value.
SETTLED_CUT = 0.75
RESIDUAL_NOISE = 1e-7
# The work bound: as many passes over the edges as visit so many of them, within these limits.
EDGE_BUDGET = 30_000_000
MIN_PASSES = 16
MAX_PASSES = 2000
# A coarse graph stands for a component only if it has this many vertices for each vector.
MIN_VERTICES_PER_VECTOR = 8
# Passes that take the steps out of vectors that are constant on each group.
SMOOTHING_PASSES = 4
# Sums over the vertices are taken in blocks of a fixed size, so that the threads do not change them.
SUMMED_ROWS = 1 << 15
ROWS_PER_TASK = 512
TASKS_PER_THREAD = 2


class Component(NamedTuple):
    edges: Csr  # of the whole graph
    degrees: F32  # of the whole graph
    start: int  # the component's first vertex
    size: int


class Eigenmap(NamedTuple):
    vectors: NDArray[np.float32]  # (vertices, dimensions)
    has_converged: bool


class _Estimates(NamedTuple):
    vectors: NDArray[np.float32]  # (vertices, width); the constant vector first
    values: NDArray[np.float64]  # (width,), ascending
    residuals: NDArray[np.float64]  # (width,)


class _Blend(NamedTuple):
    """What `_pass_over_edges` writes for a vertex, as the factors of three terms."""

    neighbors: float  # the weighted mean of its neighbours' values
    own: float  # its own value
    earlier: float  # what the output held for it


LAPLACIAN = _Blend(neighbors=-1, own=1, earlier=0)


def block_width(n_dimensions: int) -> int:
    """The constant vector, the wanted ones and the spare ones, in whole runs of lanes."""
    return math.ceil((1 + n_dimensions + MIN_SPARE_VECTORS) / LANES) * LANES


def eigenmap(levels: list[Level], vertices: slice, n_dimensions: int, rng: np.random.Generator) -> Eigenmap:
    """The first non-trivial eigenvectors of the component with those vertices in the first level."""
    width = block_width(n_dimensions)
    components = _on_each_level(levels, vertices, least_size=MIN_VERTICES_PER_VECTOR * width)
    if components[0].size <= 2 * width:
        return Eigenmap(_solve_directly(components[0], n_dimensions), has_converged=True)

    coarser = components.pop()
    block, has_converged = _iterate(coarser, rng.random((coarser.size, width), np.float32) - 0.5, n_dimensions)
    while components:
        finer = components.pop()
        parents = levels[len(components) + 1].parents[finer.start : finer.start + finer.size]
        block = storage.take_rows(block, parents - coarser.start)
        if components:
            block, _ = _filter(finer, block, np.zeros_like(block), FIRST_CUT, SMOOTHING_PASSES)
        else:
            block, _ = _iterate(finer, block, n_dimensions)
        coarser = finer
    return Eigenmap(block[:, 1 : 1 + n_dimensions] * _root_degrees(coarser), has_converged)


def _on_each_level(levels: list[Level], vertices: slice, least_size: int) -> list[Component]:
    """From the finest on."""
    components = [Component(levels[0].edges, levels[0].degrees, vertices.start, vertices.stop - vertices.start)]
    for level in levels[1:]:
        finer = components[-1]
        after = finer.start + finer.size
        start = int(level.parents[finer.start])
        stop = int(level.parents[after]) if after < len(level.parents) else len(level.degrees)
        if stop - start < least_size:
            break
        components.append(Component(level.edges, level.degrees, start, stop - start))
    return components


def _iterate(component: Component, block: NDArray[np.float32], n_dimensions: int) -> Eigenmap:
    """Improve a guess, which is overwritten, until its leading vectors settle or the work is spent."""
    root_degrees = _root_degrees(component)
    indptr = _indptr_of(component)
    passes_left = min(max(MIN_PASSES, EDGE_BUDGET // (indptr[-1] - indptr[0])), MAX_PASSES)
    wanted = slice(1, 1 + n_dimensions)
    spare = np.zeros_like(block)
    cut = FIRST_CUT
    while True:
        degree = min(_safe_degree(cut), passes_left)
        passes_left -= degree
        block, spare = _filter(component, block, spare, cut, degree)
        estimates = _rayleigh_ritz(component, block, spare, root_degrees)
        block = estimates.vectors

        last_cut = cut
        cut = min(max(estimates.values[-1], MIN_CUT), MAX_CUT)
        is_close = estimates.residuals <= TOLERANCE * (cut - estimates.values) + RESIDUAL_NOISE
        has_converged = bool(cut >= SETTLED_CUT * last_cut and is_close[wanted].all())
        if has_converged or passes_left == 0:
            return Eigenmap(block, has_converged)


def _indptr_of(component: Component) -> NDArray[np.int64]:
    return component.edges.indptr[component.start : component.start + component.size + 1]


def _root_degrees(component: Component) -> NDArray[np.float32]:
    return np.sqrt(component.degrees[component.start : component.start + component.size, None])


def _solve_directly(component: Component, n_dimensions: int) -> NDArray[np.float32]:
    """Axes beyond the number of eigenvectors are zero."""
    size = component.size
    root_degrees = _root_degrees(component)
    indptr = _indptr_of(component)
    entries = slice(indptr[0], indptr[-1])
    rows = np.arange(size).repeat(np.diff(indptr))
    columns = component.edges.indices[entries] - component.start
    weights = np.zeros((size, size))
    weights[rows, columns] = component.edges.data[entries]

    _, all_vectors = eigen(np.eye(size) - weights / root_degrees / root_degrees.T)
    vectors = all_vectors[:, 1 : 1 + n_dimensions]
    return np.pad(vectors, [(0, 0), (0, n_dimensions - vectors.shape[1])]).astype(np.float32, order="C")


def _safe_degree(cut: float) -> int:
    """The highest degree at which the filter's value at theta = 0 stays within bounds, by Chebyshev's recurrence."""
    x = (2 + cut) / (2 - cut)
    previous = 1.0
    value = x
    for degree in range(1, MAX_DEGREE):
        following = 2 * x * value - previous
        if following > MAX_GROWTH:
            return degree
        previous = value
        value = following
    return MAX_DEGREE


def _filter(
    component: Component, block: NDArray[np.float32], spare: NDArray[np.float32], cut: float, degree: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Apply the Chebyshev polynomial that is small for theta from `cut` to 2, and grows fastest below.

    The two arrays take turns to hold the latest term. Returns the one with the result, and then the other.
    """
    slope = 2 / (2 - cut)
    shift = cut / (2 - cut)
    first_term = _Blend(neighbors=slope, own=shift, earlier=0)
    next_term = _Blend(neighbors=2 * slope, own=2 * shift, earlier=-1)
    _make_passes(component, block, spare, first_term, next_term, degree)
    return (spare, block) if degree % 2 else (block, spare)


def _rayleigh_ritz(
    component: Component, block: NDArray[np.float32], spare: NDArray[np.float32], root_degrees: NDArray[np.float32]
) -> _Estimates:
    """The best eigenvectors within the block's span. Overwrites `spare` with the Laplacian of the block."""
    size, width = block.shape
    block[:, 0] = 1
    _make_passes(component, block, spare, LAPLACIAN, LAPLACIAN, count=1)

    def inner_products(rows: slice) -> NDArray[np.float64]:
        both = np.hstack([block[rows], spare[rows]]) * root_degrees[rows]
        return multiply_transposed(both, both)

    products = np.sum(parallel.each_block(inner_products, size, SUMMED_ROWS), axis=0)
    basis, _ = whitening(products[:width, :width])
    laplacian = _in_basis(products[:width, width:], basis)
    values, rotation = eigen(laplacian[1:, 1:])  # the constant vector is known to have the value 0
    values = np.append(0, values)
    basis[:, 1:] = small_product(basis[:, 1:], rotation)

    squared_laplacian = _in_basis(products[width:, width:], basis)
    residuals = np.sqrt(np.abs(squared_laplacian.diagonal() - values * values))
    return _Estimates(vectors=multiply(block, basis), values=values, residuals=residuals)


def _in_basis(matrix: NDArray[np.float64], basis: NDArray[np.float64]) -> NDArray[np.float64]:
    return small_product(basis.T, small_product(matrix, basis))


def _make_passes(
    component: Component,
    block: NDArray[np.float32],
    spare: NDArray[np.float32],
    first: _Blend,
    later: _Blend,
    count: int,
) -> None:
    """The first reads `block` and writes `spare`, and then the two take turns."""
    n_tasks = math.ceil(component.size / ROWS_PER_TASK)
    run_rounds(_passes, (component, block, spare, first, later), range(count), n_threads=n_tasks // TASKS_PER_THREAD)


@helper
def _pass_over_edges(component: Component, block: F32x2, out: F32x2, blend: _Blend, first: int, last: int) -> None:
    edges = component.edges
    width = block.shape[1]
    for row in range(first, last):
        vertex = component.start + row
        for column in range(0, width, LANES):
            origin = column - component.start * width  # where vertex 0 would be
            sums = splat(0.0, LANES)
            for at in range(element(edges.indptr, vertex), element(edges.indptr, vertex + 1)):
                sums += element(edges.data, at) * load(block, origin + element(edges.indices, at) * width, LANES)
            here = row * width + column
            blended = sums * (blend.neighbors / element(component.degrees, vertex))
            blended += blend.own * load(block, here, LANES)
            blended += blend.earlier * load(out, here, LANES)
            store(out, here, blended)


@kernel
def _passes(component: Component, even: F32x2, odd: F32x2, first: _Blend, later: _Blend, rounds: Rounds) -> None:
    n_tasks = (component.size + ROWS_PER_TASK - 1) // ROWS_PER_TASK
    state = scratch(STATE_SIZE, np.int64)
    arrive(rounds, state)
    for number in range(rounds.first, rounds.last):
        read = odd if number % 2 else even
        written = even if number % 2 else odd
        task = take_task(rounds, state, number, n_tasks)
        while task >= 0:
            stop = min((task + 1) * ROWS_PER_TASK, component.size)
            _pass_over_edges(component, read, written, later if number else first, task * ROWS_PER_TASK, stop)
            task = take_task(rounds, state, number, n_tasks)
        await_round(rounds, state, n_tasks)
