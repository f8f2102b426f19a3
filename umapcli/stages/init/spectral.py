"""The Laplacian eigenmap of one connected component, by Chebyshev-filtered subspace iteration.

The work is done on f with (I - W / degree) f = theta f. The eigenvectors of the normalised Laplacian are then
sqrt(degree) f. A block of eight vectors costs one SIMD operation an edge, hardly more than a single vector.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.jit import F32, F32x2, kernel
from umapcli.numerics.jit.lanes import element, load, splat, store
from umapcli.numerics.linalg import eigen, multiply, multiply_transposed, small_product, whitening

LANES = 8
MIN_SPARE_VECTORS = 3
# Between orthogonalisations the filter may favour one direction this much; more, and float32 loses the others.
MAX_GROWTH = 100
MAX_DEGREE = 100
# Stop when the residual bounds the sine of the angle to the true eigenvectors by this.
TOLERANCE = 0.03
# That bound holds only once the block's highest value, which stands for the rest of the spectrum, has stopped falling.
SETTLED_CUT = 0.75
RESIDUAL_NOISE = 1e-7
# Passes over the edges: at least the first figure, and more on small graphs, up to the second.
MIN_PASS_BUDGET, MAX_PASS_BUDGET, EDGE_BUDGET = 300, 2000, 100_000_000
BLOCK_ROWS = 1 << 15


class Component(NamedTuple):
    edges: Csr  # of the whole graph
    degrees: F32  # of the whole graph
    start: int  # the component's first vertex


def block_width(n_dimensions: int) -> int:
    return -(-(1 + n_dimensions + MIN_SPARE_VECTORS) // LANES) * LANES


def eigenmap(component: Component, guess: NDArray[np.float32], n_dimensions: int) -> tuple[NDArray[np.float32], bool]:
    """The first non-trivial eigenvectors, and whether they converged. `guess` is (vertices, `block_width`)."""
    size = len(guess)
    roots = np.sqrt(component.degrees[component.start :][:size, None])
    if size <= 2 * guess.shape[1]:
        return _solve_directly(component, roots, n_dimensions), True
    n_edges = component.edges.indptr[component.start + size] - component.edges.indptr[component.start]
    budget = min(max(MIN_PASS_BUDGET, EDGE_BUDGET // n_edges), MAX_PASS_BUDGET)
    block, spare, cut = guess, np.zeros_like(guess), 0.5
    while True:
        degree = min(_safe_degree(cut), budget)
        block, spare = _filter(component, block, spare, cut, degree)
        budget -= degree
        block, values, residuals = _rayleigh_ritz(component, block, spare, roots)
        before, cut = cut, min(max(values[-1], 1e-6), 1.5)
        is_close = residuals <= TOLERANCE * (cut - values) + RESIDUAL_NOISE
        converged = bool(cut >= SETTLED_CUT * before and is_close[1 : n_dimensions + 1].all())
        if converged or budget == 0:
            return block[:, 1 : n_dimensions + 1] * roots, converged


def _solve_directly(component: Component, roots: NDArray[np.float32], n_dimensions: int) -> NDArray[np.float32]:
    size, edges = len(roots), component.edges
    indptr = edges.indptr[component.start :][: size + 1]
    span, dense = slice(indptr[0], indptr[-1]), np.zeros((size, size))
    dense[np.arange(size).repeat(np.diff(indptr)), edges.indices[span] - component.start] = edges.data[span]
    vectors = eigen(np.eye(size) - dense / roots / roots.T)[1][:, 1 : n_dimensions + 1]
    return np.pad(vectors, [(0, 0), (0, n_dimensions - vectors.shape[1])]).astype(np.float32, order="C")


def _safe_degree(cut: float) -> int:
    """The highest degree at which the filter's value at theta = 0 stays within bounds."""
    x = (2 + cut) / (2 - cut)
    before, value, degree = 1.0, x, 1
    while degree < MAX_DEGREE and 2 * x * value - before <= MAX_GROWTH:
        before, value, degree = value, 2 * x * value - before, degree + 1
    return degree


def _filter(
    component: Component, block: NDArray[np.float32], spare: NDArray[np.float32], cut: float, degree: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Apply the Chebyshev polynomial that is small for theta in [cut, 2] and grows fastest below."""
    steps = _step.bind(component, block, spare), _step.bind(component, spare, block)
    slope, shift = 2 / (2 - cut), cut / (2 - cut)
    steps[0](len(block), slope, shift, 0, grain=_grain(block))
    for done in range(1, degree):
        steps[done % 2](len(block), 2 * slope, 2 * shift, -1, grain=_grain(block))
    return (spare, block) if degree % 2 else (block, spare)


def _rayleigh_ritz(
    component: Component, block: NDArray[np.float32], spare: NDArray[np.float32], roots: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.float64]]:
    """The best eigenvectors within the block's span, the constant first; their values; and their residual norms."""
    block[:, 0] = 1
    _step.over(len(block), component, block, spare, -1, 1, 0, grain=_grain(block))

    def moments(part: slice) -> NDArray[np.float64]:
        both = np.hstack([block[part], spare[part]]) * roots[part]
        return multiply_transposed(both, both)

    width, gram = block.shape[1], np.sum(parallel.each_block(moments, len(block), BLOCK_ROWS), axis=0)
    basis = whitening(gram[:width, :width])[0]

    def within_basis(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        return small_product(basis.T, small_product(matrix, basis))

    values, vectors = eigen(within_basis(gram[:width, width:])[1:, 1:])
    basis[:, 1:] = small_product(basis[:, 1:], vectors)
    values = np.append(0, values)
    residuals = np.sqrt(np.abs(within_basis(gram[width:, width:]).diagonal() - values * values))
    return multiply(block, basis), values, residuals


def _grain(block: NDArray[np.float32]) -> int:
    return 1 + 32_768 // block.shape[1]


@kernel
def _step(
    component: Component, block: F32x2, out: F32x2, mean: float, own: float, old: float, first: int, last: int
) -> None:
    """out = mean * (the weighted mean of the neighbours' values) + own * block + old * out."""
    edges, width = component.edges, block.shape[1]
    for local in range(first, last):
        vertex = component.start + local
        for column in range(0, width, LANES):
            origin, sums = column - component.start * width, splat(0.0, LANES)
            for at in range(element(edges.indptr, vertex), element(edges.indptr, vertex + 1)):
                sums += element(edges.data, at) * load(block, origin + element(edges.indices, at) * width, LANES)
            here = local * width + column
            sums = sums * (mean / element(component.degrees, vertex)) + own * load(block, here, LANES)
            store(out, here, sums + old * load(out, here, LANES))
