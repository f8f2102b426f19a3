"""Putting parts of matrices one below the other, without holding them all twice."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import csr, storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import offsets
from umapcli.numerics.jit import I32, I64, kernel
from umapcli.numerics.jit.lanes import element, put
from umapcli.types import Matrix, SparseMatrix

ROWS_PER_TASK = 256


class Block(NamedTuple):
    """Those rows and columns of a matrix, in that order."""

    matrix: Matrix
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]


def stacked(blocks: list[Block]) -> Matrix:
    """The list is emptied as it goes, so that each matrix is freed once it is copied. One sparse makes all sparse."""
    if all(isinstance(block.matrix, np.ndarray) for block in blocks):
        return _stacked_dense(blocks)
    for position in range(len(blocks)):
        blocks[position] = blocks[position]._replace(matrix=storage.as_sparse(blocks[position].matrix))
    return _stacked_sparse(blocks)


def one_below_other(upper: Matrix, lower: Matrix) -> Matrix:
    """For two of one type and width."""
    if not isinstance(upper, np.ndarray):
        return csr.stacked([Csr.of(upper), Csr.of(lower)]).to_scipy(upper.shape[1])
    whole = storage.allocate((len(upper) + len(lower), upper.shape[1]), upper.dtype)
    storage.copy_rows(upper, whole)
    storage.copy_rows(lower, whole[len(upper) :])
    return whole


def take_rows(matrix: Matrix, rows: NDArray[np.integer]) -> Matrix:
    """`matrix[rows]` on all threads, in a scratch file if it is large."""
    if isinstance(matrix, np.ndarray) or matrix.shape[1] > matrix.nnz:  # a table of the columns would cost more
        return storage.take_rows(matrix, rows)
    return stacked([Block(matrix, np.asarray(rows, np.int64), np.arange(matrix.shape[1]))])


def _stacked_dense(blocks: list[Block]) -> NDArray:
    starts = offsets(np.array([len(block.rows) for block in blocks]))
    dtype = np.result_type(*(block.matrix.dtype for block in blocks))
    whole = storage.allocate((int(starts[-1]), len(blocks[0].columns)), dtype)
    for start, stop in itertools.pairwise(starts):
        _copy_dense(blocks.pop(0), whole[start:stop])
    return whole


def _copy_dense(block: Block, out: NDArray) -> None:
    takes_all = np.array_equal(block.columns, np.arange(block.matrix.shape[1]))
    columns = slice(None) if takes_all else block.columns

    def copy(some: slice) -> None:
        rows = block.rows[some]
        out[some] = block.matrix[rows][:, columns]
        storage.release_passed(block.matrix, slice(rows[0], rows[-1] + 1))

    storage.each_row_block(copy, out)


def _stacked_sparse(blocks: list[Block]) -> SparseMatrix:
    width = len(blocks[0].columns)
    is_in_order = all((np.diff(block.columns) > 0).all() for block in blocks)
    indptr = offsets(np.concatenate([_row_lengths(block) for block in blocks]))
    shape = (int(indptr[-1]),)
    whole = Csr(indptr, storage.allocate(shape, np.int32), storage.allocate(shape, np.float32))
    for first_row in offsets(np.array([len(block.rows) for block in blocks]))[:-1]:
        _copy_sparse(blocks.pop(0), whole._replace(indptr=indptr[first_row:]))
    matrix = whole.to_scipy(width)
    if not is_in_order:
        matrix.sort_indices()
    return matrix


def _new_numbers(block: Block) -> NDArray[np.int32]:
    """Of each of the matrix's columns; -1 for one that is left out."""
    numbers = np.full(block.matrix.shape[1], -1, np.int32)
    numbers[block.columns] = np.arange(len(block.columns))
    return numbers


def _row_lengths(block: Block) -> NDArray[np.int64]:
    matrix = Csr.of(block.matrix)
    lengths = np.diff(matrix.indptr)[block.rows]
    if len(block.columns) < block.matrix.shape[1]:
        _count_kept.over(len(lengths), matrix, block.rows, _new_numbers(block), lengths, grain=ROWS_PER_TASK)
    return lengths


def _copy_sparse(block: Block, out: Csr) -> None:
    _copy_kept.over(len(block.rows), Csr.of(block.matrix), block.rows, _new_numbers(block), out, grain=ROWS_PER_TASK)


@kernel
def _count_kept(matrix: Csr, rows: I64, numbers: I32, lengths: I64, first: int, last: int) -> None:
    for slot in range(first, last):
        n_kept = 0
        for at in range(matrix.indptr[rows[slot]], matrix.indptr[rows[slot] + 1]):
            n_kept += element(numbers, element(matrix.indices, at)) >= 0
        lengths[slot] = n_kept


@kernel
def _copy_kept(matrix: Csr, rows: I64, numbers: I32, out: Csr, first: int, last: int) -> None:
    place = out.indptr[first]
    for slot in range(first, last):
        for at in range(matrix.indptr[rows[slot]], matrix.indptr[rows[slot] + 1]):
            number = element(numbers, element(matrix.indices, at))
            if number >= 0:
                put(out.indices, place, number)
                put(out.data, place, element(matrix.data, at))
                place += 1
