"""Products and small decompositions whose sums run in a fixed order: BLAS and LAPACK vary with the CPU.

A matrix gives the same bytes whether it is stored dense or sparse, since adding a zero changes nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import WIDTH
from umapcli.numerics.jit import F32, F32x2, F64x2, helper, kernel
from umapcli.numerics.jit.lanes import element, load, load_some, splat, store_some
from umapcli.types import Matrix

# A transposed product is summed in at most this many stripes of rows, whose partial sums must fit in memory.
MAX_STRIPES = 128
MIN_STRIPE_ROWS = 1024
MAX_STRIPE_WORDS = 1 << 26
# Within a stripe, sums stay in a register for this many rows.
ROWS_PER_PASS = 16
MAX_JACOBI_SWEEPS = 30
# An entry this small beside its two diagonal entries needs no rotation.
JACOBI_TOLERANCE = 1e-13
# A column that keeps less of its squared norm than this lies in the span of the earlier ones.
MIN_REMAINDER_FRACTION = 1e-12
# A rotation is not well defined if a squared singular value is this small beside the largest.
MIN_SINGULAR_FRACTION = 1e-10
# Products summed in float32 cannot tell a smaller remainder from zero.
MIN_PIVOT_FRACTION = 2e-6
MIN_PIVOT = 1e-60
OPERATIONS_PER_TASK = 1 << 21


class Eigensystem(NamedTuple):
    values: NDArray[np.float64]  # ascending
    vectors: NDArray[np.float64]  # as columns


def multiply(matrix: Matrix, right: NDArray) -> NDArray[np.float32]:
    """matrix @ right, for a tall float32 matrix, dense or CSR."""
    if matrix.shape[1] != len(right):
        raise ValueError(f"cannot multiply {matrix.shape} by {right.shape}")
    out = np.empty((matrix.shape[0], right.shape[1]), np.float32)
    grain = 1 + OPERATIONS_PER_TASK * len(out) // max(matrix.size * right.shape[1], 1)
    if isinstance(matrix, np.ndarray):
        _dense_times.over(len(out), matrix, _with_overhang(right), out, grain=grain)
    else:
        _sparse_times.over(len(out), Csr.of(matrix), _with_overhang(right), out, grain=grain)
    return out


def _with_overhang(matrix: NDArray) -> NDArray[np.float32]:
    """Flat, and with room to read whole lanes from any of its values on. Kernels drop the surplus lanes."""
    flat = np.zeros(matrix.size + WIDTH, np.float32)
    flat[: matrix.size].reshape(matrix.shape)[:] = matrix
    return flat


def multiply_transposed(matrix: Matrix, right: NDArray[np.float32]) -> NDArray[np.float64]:
    """matrix.T @ right, for two tall float32 matrices, the first dense or CSR."""
    n_rows, n_columns = matrix.shape
    width = right.shape[1]
    n_stripes = max(1, min(MAX_STRIPES, n_rows // MIN_STRIPE_ROWS, MAX_STRIPE_WORDS // (n_columns * width)))
    partial = np.zeros((n_stripes, n_columns * width), np.float32)
    grain = 1 + OPERATIONS_PER_TASK * n_stripes // max(matrix.size * max(width, WIDTH), 1)
    if isinstance(matrix, np.ndarray):
        _dense_transposed_times.over(n_stripes, matrix, right, partial, grain=grain)
    else:
        _sparse_transposed_times.over(n_stripes, Csr.of(matrix), right, partial, grain=grain)
    return partial.sum(axis=0, dtype=np.float64).reshape(n_columns, width)


def small_product(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
    """left @ right, in float64."""
    if left.shape[1] != len(right):
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    out = np.zeros((left.shape[0], right.shape[1]))
    _small_product(np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right, np.float64), out)
    return out


def eigen(symmetric: NDArray[np.float64]) -> Eigensystem:
    """Of a small matrix."""
    work = np.ascontiguousarray(symmetric + symmetric.T) / 2
    vectors = np.eye(len(symmetric))
    _jacobi(work, vectors)
    order = np.argsort(work.diagonal(), kind="stable")
    return Eigensystem(values=work.diagonal()[order], vectors=vectors[order].T)


def orthonormal(columns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Modified Gram-Schmidt. A column that the earlier ones already span becomes zero."""
    rows = np.array(columns.T, order="C")
    floor = MIN_REMAINDER_FRACTION * (rows * rows).sum(axis=1)
    for at, row in enumerate(rows):
        square = (row * row).sum()
        row *= 1 / math.sqrt(square) if square > floor[at] else 0
        rows[at + 1 :] -= (rows[at + 1 :] * row).sum(axis=1, keepdims=True) * row
    return rows.T


def whitening(gram: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Upper-triangular B with B.T @ gram @ B = I, and which columns that holds for. The others are merely finite."""
    basis = np.eye(len(gram))
    rest = gram.copy()
    independent = np.empty(len(gram), bool)
    for at in range(len(gram)):
        floor = max(MIN_PIVOT_FRACTION * gram[at, at], MIN_PIVOT)
        independent[at] = rest[at, at] > floor
        pivot = max(rest[at, at], floor)
        factors = rest[at, at + 1 :] / pivot
        basis[: at + 1, at + 1 :] -= basis[: at + 1, at, None] * factors
        rest[at + 1 :, at + 1 :] -= rest[at + 1 :, at, None] * factors
        basis[:, at] /= math.sqrt(pivot)
    return basis, independent


def nearest_rotation(cross: NDArray[np.float64]) -> NDArray[np.float64]:
    """The orthogonal R that brings A @ R closest to B, given A.T @ B. The identity if that is not well defined."""
    values, vectors = eigen(small_product(cross.T, cross))
    if values[0] <= MIN_SINGULAR_FRACTION * values[-1]:
        return np.eye(len(cross))
    return small_product(cross, small_product(vectors / np.sqrt(values), vectors.T))


@helper
def _add_multiple(out: F32x2, at: int, factor: float, right: F32x2, row: int) -> None:
    """Add a multiple of one row of `right` to `out`, from offset `at` on."""
    width = right.shape[1]
    for column in range(0, width, WIDTH):
        sums = load_some(out, at + column, width - column, WIDTH)
        terms = factor * load_some(right, row * width + column, width - column, WIDTH)
        store_some(out, at + column, width - column, sums + terms)


@kernel
def _dense_times(matrix: F32x2, right: F32, out: F32x2, first: int, last: int) -> None:
    inner = matrix.shape[1]
    width = out.shape[1]
    for row0 in range(first, last, 4):  # four rows at once, to overlap their chains of additions
        row1 = min(row0 + 1, last - 1)
        row2 = min(row0 + 2, last - 1)
        row3 = min(row0 + 3, last - 1)
        for column in range(0, width, WIDTH):
            sums0 = sums1 = sums2 = sums3 = splat(0.0, WIDTH)
            for at in range(inner):
                factors = load(right, at * width + column, WIDTH)
                sums0 += element(matrix, row0 * inner + at) * factors
                sums1 += element(matrix, row1 * inner + at) * factors
                sums2 += element(matrix, row2 * inner + at) * factors
                sums3 += element(matrix, row3 * inner + at) * factors
            store_some(out, row0 * width + column, width - column, sums0)
            store_some(out, row1 * width + column, width - column, sums1)
            store_some(out, row2 * width + column, width - column, sums2)
            store_some(out, row3 * width + column, width - column, sums3)


@kernel
def _sparse_times(matrix: Csr, right: F32, out: F32x2, first: int, last: int) -> None:
    width = out.shape[1]
    for row in range(first, last):
        for column in range(0, width, WIDTH):
            sums = splat(0.0, WIDTH)
            for at in range(matrix.indptr[row], matrix.indptr[row + 1]):
                factors = load(right, element(matrix.indices, at) * width + column, WIDTH)
                sums += element(matrix.data, at) * factors
            store_some(out, row * width + column, width - column, sums)


@kernel
def _dense_transposed_times(matrix: F32x2, right: F32x2, partial: F32x2, first: int, last: int) -> None:
    n_rows, n_columns = matrix.shape
    width = right.shape[1]
    for stripe in range(first, last):
        start = n_rows * stripe // len(partial)
        stop = n_rows * (stripe + 1) // len(partial)
        for top in range(start, stop, ROWS_PER_PASS):
            for inner in range(n_columns):
                for column in range(0, width, WIDTH):
                    at = (stripe * n_columns + inner) * width + column
                    sums = load_some(partial, at, width - column, WIDTH)
                    for row in range(top, min(top + ROWS_PER_PASS, stop)):
                        start_of_row = row * width + column  # lanes past its end are dropped when the sums are stored
                        factors = load_some(right, start_of_row, right.size - start_of_row, WIDTH)
                        sums += element(matrix, row * n_columns + inner) * factors
                    store_some(partial, at, width - column, sums)


@kernel
def _sparse_transposed_times(matrix: Csr, right: F32x2, partial: F32x2, first: int, last: int) -> None:
    n_rows, width = right.shape
    for stripe in range(first, last):
        for row in range(n_rows * stripe // len(partial), n_rows * (stripe + 1) // len(partial)):
            for at in range(matrix.indptr[row], matrix.indptr[row + 1]):
                target = stripe * partial.shape[1] + element(matrix.indices, at) * width
                _add_multiple(partial, target, element(matrix.data, at), right, row)


@kernel
def _small_product(left: F64x2, right: F64x2, out: F64x2) -> None:
    for row in range(len(left)):
        for inner in range(len(right)):
            for column in range(right.shape[1]):
                out[row, column] += left[row, inner] * right[inner, column]


@helper
def _rotate_rows(matrix: F64x2, p: int, q: int, cosine: float, sine: float) -> None:
    for at in range(len(matrix)):
        upper = matrix[p, at]
        lower = matrix[q, at]
        matrix[p, at] = cosine * upper - sine * lower
        matrix[q, at] = sine * upper + cosine * lower


@kernel
def _jacobi(matrix: F64x2, vectors: F64x2) -> None:
    """Cyclic Jacobi rotations. Leaves the eigenvalues on the diagonal and the eigenvectors in the rows."""
    for _ in range(MAX_JACOBI_SWEEPS):
        settled = True
        for p in range(len(matrix)):
            for q in range(p + 1, len(matrix)):
                pp = matrix[p, p]
                qq = matrix[q, q]
                pq = matrix[p, q]
                if abs(pq) <= JACOBI_TOLERANCE * (abs(pp) + abs(qq)):
                    continue
                settled = False
                ratio = (qq - pp) / (2 * pq)
                tangent = (1.0 if ratio >= 0 else -1.0) / (abs(ratio) + math.sqrt(ratio * ratio + 1))
                cosine = 1 / math.sqrt(tangent * tangent + 1)
                _rotate_rows(vectors, p, q, cosine, tangent * cosine)
                _rotate_rows(matrix, p, q, cosine, tangent * cosine)
                for at in range(len(matrix)):
                    matrix[at, p] = matrix[p, at]
                    matrix[at, q] = matrix[q, at]
                matrix[p, p] = pp - tangent * pq
                matrix[q, q] = qq + tangent * pq
                matrix[p, q] = matrix[q, p] = 0
        if settled:
            return
