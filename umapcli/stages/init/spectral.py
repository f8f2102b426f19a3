"""The Laplacian eigenmap of one connected component, by Chebyshev-filtered subspace iteration.

The work is done on f with (I - W / degree) f = theta f, where theta lies between 0 and 2. The eigenvectors of the
normalised Laplacian are then sqrt(degree) f. Each round applies to a block of vectors a polynomial that damps every
theta above a cut, takes the best eigenvectors within the block's span, and lowers the cut to the highest of their
values. A block of eight vectors costs one SIMD operation an edge, hardly more than a single vector.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.jit import F32, F32x2, kernel
from umapcli.numerics.jit.lanes import element, load, splat, store
from umapcli.numerics.linalg import eigen, multiply, multiply_transposed, small_product, whitening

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
EDGE_BUDGET = 100_000_000
MIN_PASSES = 300
MAX_PASSES = 2000
# Sums over the vertices are taken in blocks of a fixed size, so that the threads do not change them.
SUMMED_ROWS = 1 << 15
VALUES_PER_TASK = 1 << 15


class Component(NamedTuple):
    edges: Csr  # of the whole graph
    degrees: F32  # of the whole graph
    start: int  # the component's first vertex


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


def eigenmap(component: Component, guess: NDArray[np.float32], n_dimensions: int) -> Eigenmap:
    """The first non-trivial eigenvectors. `guess` is (vertices, `block_width`), and is overwritten."""
    size, width = guess.shape
    root_degrees = np.sqrt(component.degrees[component.start : component.start + size, None])
    if size <= 2 * width:
        return Eigenmap(_solve_directly(component, root_degrees, n_dimensions), has_converged=True)

    indptr = _indptr_of(component, size)
    passes_left = min(max(MIN_PASSES, EDGE_BUDGET // (indptr[-1] - indptr[0])), MAX_PASSES)
    wanted = slice(1, 1 + n_dimensions)
    block = guess
    spare = np.zeros_like(guess)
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
            return Eigenmap(block[:, wanted] * root_degrees, has_converged)


def _indptr_of(component: Component, size: int) -> NDArray[np.int64]:
    return component.edges.indptr[component.start : component.start + size + 1]


def _solve_directly(component: Component, root_degrees: NDArray[np.float32], n_dimensions: int) -> NDArray[np.float32]:
    """Axes beyond the number of eigenvectors are zero."""
    size = len(root_degrees)
    indptr = _indptr_of(component, size)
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
    passes = [_pass_over_edges.bind(component, block, spare), _pass_over_edges.bind(component, spare, block)]
    for n_done in range(degree):
        blend = next_term if n_done else first_term
        passes[n_done % 2](len(block), *blend, grain=_grain(block))
    return (spare, block) if degree % 2 else (block, spare)


def _rayleigh_ritz(
    component: Component, block: NDArray[np.float32], spare: NDArray[np.float32], root_degrees: NDArray[np.float32]
) -> _Estimates:
    """The best eigenvectors within the block's span. Overwrites `spare` with the Laplacian of the block."""
    size, width = block.shape
    block[:, 0] = 1
    _pass_over_edges.over(size, component, block, spare, LAPLACIAN, grain=_grain(block))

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


def _grain(block: NDArray[np.float32]) -> int:
    return 1 + VALUES_PER_TASK // block.shape[1]


@kernel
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
