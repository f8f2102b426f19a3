"""Tiles: runs of vertices that kernels move together, one vertex in each SIMD lane.

A kernel transposes a tile into scratch space, so that each axis is a run of TILE values. Each lane then moves just as
a lone vertex would, and no sum is ever reordered.
"""

import math

from umapcli.numerics.jit import F32, I32, F32x2, Kernel, helper
from umapcli.numerics.jit.lanes import Lanes, element, evens, joined, load, odds, splat, store

# Enough independent work to hide the latency of each vertex's chain of moves.
TILE = 128
# The vertices of a tile that one operation covers.
LANES = 32
# Rows are transposed this many at a time, and so many of their columns. An array of rows and a tile's scratch space
# both need room for whole such runs of columns.
GATHERED_ROWS = 8
GATHERED_COLUMNS = 4
# Keeps r^(2b) a normal float32 for every b, and the forces finite at r = 0.
MIN_SQUARE = 1e-12
ANY_DIMENSION = 0
# Kernels are compiled once for the plane, with their loops over the axes unrolled, and once for any other space.
COMPILED_DIMENSIONS = (2, ANY_DIMENSION)


def count_tiles(n_vertices: int) -> int:
    return math.ceil(n_vertices / TILE)


def for_dimensions(kernels: dict[int, Kernel], n_dimensions: int) -> Kernel:
    return kernels.get(n_dimensions, kernels[ANY_DIMENSION])


@helper
def tile_space(n_columns: int) -> int:
    return (n_columns + GATHERED_COLUMNS - 1) * TILE


@helper
def _two_pairs(rows: F32x2, origin: int, names: I32, at: int) -> Lanes:
    first = load(rows, origin + 2 * element(names, at), 2)
    return joined(first, load(rows, origin + 2 * element(names, at + 1), 2))


@helper
def _two_quads(rows: F32x2, origin: int, names: I32, at: int, n_columns: int) -> Lanes:
    first = load(rows, origin + element(names, at) * n_columns, GATHERED_COLUMNS)
    return joined(first, load(rows, origin + element(names, at + 4) * n_columns, GATHERED_COLUMNS))


@helper
def gather(rows: F32x2, first_row: int, names: I32, start: int, n_columns: int, out: F32) -> None:
    """Transpose the TILE rows that are named from `start` on, counted from `first_row`: each column becomes a run."""
    origin = first_row * n_columns
    if n_columns == 2:
        for lane in range(0, TILE, GATHERED_ROWS):
            at = start + lane
            left = joined(_two_pairs(rows, origin, names, at), _two_pairs(rows, origin, names, at + 4))
            right = joined(_two_pairs(rows, origin, names, at + 2), _two_pairs(rows, origin, names, at + 6))
            store(out, lane, evens(left, right))
            store(out, TILE + lane, odds(left, right))
        return
    for column in range(0, n_columns, GATHERED_COLUMNS):
        for lane in range(0, TILE, GATHERED_ROWS):
            row0 = _two_quads(rows, origin + column, names, start + lane, n_columns)
            row1 = _two_quads(rows, origin + column, names, start + lane + 1, n_columns)
            row2 = _two_quads(rows, origin + column, names, start + lane + 2, n_columns)
            row3 = _two_quads(rows, origin + column, names, start + lane + 3, n_columns)
            at = column * TILE + lane
            store(out, at, evens(evens(row0, row1), evens(row2, row3)))
            store(out, at + TILE, evens(odds(row0, row1), odds(row2, row3)))
            store(out, at + 2 * TILE, odds(evens(row0, row1), evens(row2, row3)))
            store(out, at + 3 * TILE, odds(odds(row0, row1), odds(row2, row3)))


@helper
def name_in_order(names: I32) -> None:
    """So that `gather` takes a tile's own rows."""
    for lane in range(TILE):
        names[lane] = lane


@helper
def squared_gap(own: F32, others: F32, at: int, n_dimensions: int) -> Lanes:
    """Between the lanes of two tiles."""
    square = splat(MIN_SQUARE, LANES)
    for axis in range(n_dimensions):
        offset = load(own, axis * TILE + at, LANES) - load(others, axis * TILE + at, LANES)
        square += offset * offset
    return square


@helper
def move(own: F32, others: F32, at: int, n_dimensions: int, factor: Lanes) -> None:
    """Move those lanes away from those of the other tile, by `factor` times the offset between them."""
    for axis in range(n_dimensions):
        position = load(own, axis * TILE + at, LANES)
        offset = position - load(others, axis * TILE + at, LANES)
        store(own, axis * TILE + at, position + factor * offset)
