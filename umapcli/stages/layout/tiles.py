"""Tiles: runs of vertices that kernels move together, one vertex in each SIMD lane.

A kernel transposes a tile into scratch space, so that each axis is a run of TILE values. Each lane then moves after
every sample just as a lone vertex would, and no sum is ever reordered.
"""

import math

import numpy as np

from umapcli.numerics.jit import F32, F32x2, I32x2, Kernel, helper
from umapcli.numerics.jit.lanes import Lanes, element, load, splat, store

# Enough independent work to hide the latency of each vertex's chain of moves.
TILE = 128
# The vertices of a tile that one operation covers.
LANES = 32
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
def load_tile(rows: F32x2, tile: int, n_columns: int, out: F32) -> None:
    """Transpose a tile's rows, so that each column is a run of lanes."""
    for lane in range(TILE):
        for column in range(n_columns):
            out[np.uint64(column * TILE + lane)] = element(rows, (tile * TILE + lane) * n_columns + column)


@helper
def gather(rows: F32x2, drawn: I32x2, slot: int, n_columns: int, out: F32) -> None:
    """`load_tile` for the rows that `drawn[slot]` names."""
    for lane in range(TILE):
        start = element(drawn, slot * TILE + lane) * n_columns
        for column in range(n_columns):
            out[np.uint64(column * TILE + lane)] = element(rows, start + column)


@helper
def squared_gap(own: F32, at: int, others: F32, other_at: int, stride: int, n_dimensions: int) -> Lanes:
    """From a tile's lanes at `at` to as many other points, whose axes lie `stride` apart."""
    square = splat(MIN_SQUARE, LANES)
    for axis in range(n_dimensions):
        offset = load(own, axis * TILE + at, LANES) - load(others, axis * stride + other_at, LANES)
        square += offset * offset
    return square


@helper
def move(own: F32, at: int, others: F32, other_at: int, stride: int, n_dimensions: int, factor: Lanes) -> None:
    """Move those lanes away from those other points, by `factor` times the offset between them."""
    for axis in range(n_dimensions):
        position = load(own, axis * TILE + at, LANES)
        offset = position - load(others, axis * stride + other_at, LANES)
        store(own, axis * TILE + at, position + factor * offset)
