"""Putting matrices one below the other, on the columns that they share, without holding them all twice."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import offsets
from umapcli.numerics.jit import I32, I64, kernel
from umapcli.numerics.jit.lanes import element, put
from umapcli.types import Matrix, SparseMatrix

ROWS_PER_TASK = 256


class Block(NamedTuple):
    matrix: Matrix
    columns: NDArray[np.int64]  # those of its own that the result has, in the result's order


def stacked(blocks: list[Block]) -> Matrix:
    """The list is emptied as it goes, so that each matrix is freed once it is copied. One sparse makes all sparse."""
    if all(isinstance(block.matrix, np.ndarray) for block in blocks):
        return _stacked_dense(blocks)
    for position, block in enumerate(blocks):
        blocks[position] = block._replace(matrix=storage.as_sparse(block.matrix))
    del block
    return _stacked_sparse(blocks)


def _stacked_dense(blocks: list[Block]) -> NDArray:
    starts = offsets(np.array([block.matrix.shape[0] for block in blocks]))
    dtype = np.result_type(*(block.matrix.dtype for block in blocks))
    whole = storage.allocate((int(starts[-1]), len(blocks[0].columns)), dtype)
    for start, stop in itertools.pairwise(starts):
        _copy_dense(blocks.pop(0), whole[start:stop])
    return whole


def _copy_dense(block: Block, out: NDArray) -> None:
    columns = slice(None) if _takes_all(block) else block.columns
    storage.each_row_block(lambda rows: np.copyto(out[rows], block.matrix[rows][:, columns]), block.matrix, out)


def _stacked_sparse(blocks: list[Block]) -> SparseMatrix:
    width = len(blocks[0].columns)
    is_in_order = all((np.diff(block.columns) > 0).all() for block in blocks)
    indptr = offsets(np.concatenate([_row_lengths(block) for block in blocks]))
    shape = (int(indptr[-1]),)
    whole = Csr(indptr, storage.allocate(shape, np.int32), storage.allocate(shape, np.float32))
    first_row = 0
    while blocks:
        first_row += _copy_sparse(blocks.pop(0), whole._replace(indptr=indptr[first_row:]))
    matrix = whole.to_scipy(width)
    if not is_in_order:
        matrix.sort_indices()
    return matrix


def _takes_all(block: Block) -> bool:
    return np.array_equal(block.columns, np.arange(block.matrix.shape[1]))


def _new_numbers(block: Block) -> NDArray[np.int32]:
    """Of each of its columns; -1 for one that is left out."""
    numbers = np.full(block.matrix.shape[1], -1, np.int32)
    numbers[block.columns] = np.arange(len(block.columns))
    return numbers


def _row_lengths(block: Block) -> NDArray[np.int64]:
    rows = Csr.of(block.matrix)
    lengths = np.diff(rows.indptr)
    if len(block.columns) < block.matrix.shape[1]:
        _count_kept.over(len(lengths), rows, _new_numbers(block), lengths, grain=ROWS_PER_TASK)
    return lengths


def _copy_sparse(block: Block, out: Csr) -> int:
    """Returns the number of its rows."""
    n_rows = block.matrix.shape[0]
    _copy_kept.over(n_rows, Csr.of(block.matrix), _new_numbers(block), out, grain=ROWS_PER_TASK)
    return n_rows


@kernel
def _count_kept(rows: Csr, numbers: I32, lengths: I64, first: int, last: int) -> None:
    for row in range(first, last):
        n_kept = 0
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            n_kept += element(numbers, element(rows.indices, at)) >= 0
        lengths[row] = n_kept


@kernel
def _copy_kept(rows: Csr, numbers: I32, out: Csr, first: int, last: int) -> None:
    place = out.indptr[first]
    for at in range(rows.indptr[first], rows.indptr[last]):
        number = element(numbers, element(rows.indices, at))
        if number >= 0:
            put(out.indices, place, number)
            put(out.data, place, element(rows.data, at))
            place += 1
