"""How much memory a job needs. Large arrays go to scratch files, so only those that stay resident count."""

import math
from dataclasses import replace
from typing import NamedTuple

from umapcli import runtime
from umapcli.errors import TooLargeError
from umapcli.numerics import storage
from umapcli.report import counted
from umapcli.runtime import MIB
from umapcli.stages.init.spectral import block_width
from umapcli.stages.layout.sampling import SLOTS
from umapcli.stages.neighbors.finder import shortlist_length
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH
from umapcli.stages.neighbors.tuning import USUAL_PROBES

GIB = 1 << 30
WORD_BYTES = 4  # of a float32 or an int32
KEY_BYTES = 8
# Python and its libraries.
BASE_BYTES = 150 * MIB
# Each thread's batch of queries, shortlists and decoded rows.
THREAD_BYTES = 32 * MIB
# Hashes, orders, offsets, ids and other arrays of a number or two for each row.
BOOKKEEPING_BYTES_PER_ROW = 120
# Undirected edges stored in a row, for each neighbour.
EDGES_PER_NEIGHBOR = 1.6
# The edges of all coarse levels, beside those of the graph.
COARSE_EDGE_SHARE = 0.8


class Size(NamedTuple):
    n_rows: int
    n_values: int  # in the matrix as it is stored
    n_prepared: int  # columns that are searched
    k: int
    n_components: int
    is_mapped: bool = False  # whether the input needs no copy


class Estimate(NamedTuple):
    memory: int  # bytes at the peak
    scratch: int  # bytes of scratch files


def estimate(size: Size) -> Estimate:
    """Under the current limits, which decide the threads and what stays resident."""
    resident = 0.0
    scratch = 0.0
    for arrays in (_arrays_of_search(size), _arrays_of_layout(size)):
        in_memory = sum(filter(storage.is_resident, arrays))
        resident = max(resident, in_memory)
        scratch = max(scratch, sum(arrays) - in_memory)
    sketch_and_start = WORD_BYTES * (2 * SKETCH_WIDTH + 3 * block_width(size.n_components))
    for_rows = size.n_rows * (BOOKKEEPING_BYTES_PER_ROW + sketch_and_start)
    for_threads = THREAD_BYTES * runtime.limits().threads
    return Estimate(memory=int(BASE_BYTES + for_threads + for_rows + resident), scratch=int(scratch))


def limits_for(size: Size) -> runtime.Limits:
    """The current limits, with no more threads than fit beside a job of that size. Refuses one that cannot fit."""
    limits = runtime.limits()
    needed = _on_one_thread(size, limits.memory)
    if needed.memory > limits.memory:
        raise TooLargeError(
            f"{size.n_rows:,} rows need about {in_words(needed.memory)} of memory, but the limit is "
            f"{in_words(limits.memory)}. {_remedy(size)}"
        )
    n_fitting = 1 + (limits.memory - needed.memory) // THREAD_BYTES
    if runtime.address_space():
        n_fitting = min(n_fitting, _threads_in_address_space(size, needed))
    if n_fitting >= limits.threads:
        return limits
    runtime.announce(f"Using {counted(n_fitting, 'thread')} of {limits.threads}, as no more fit in the memory.")
    return replace(limits, threads=n_fitting)


def in_words(n_bytes: float) -> str:
    return f"{n_bytes / GIB:.1f} GiB" if n_bytes >= GIB else f"{n_bytes / MIB:.0f} MiB"


def _arrays_of_search(size: Size) -> list[float]:
    """The bytes of each large array that is alive while neighbours are searched for."""
    n_dense_values = size.n_rows * size.n_prepared
    is_sparse = size.n_values < n_dense_values  # then each value has an index beside it
    data = [WORD_BYTES * size.n_values] * (2 if is_sparse else 1)
    prepared = WORD_BYTES * min(n_dense_values, 2 * size.n_values)
    shortlists = KEY_BYTES * size.n_rows * shortlist_length(size.k - 1)
    probes = [WORD_BYTES * size.n_rows * USUAL_PROBES] * 2  # by row, and by cell
    return [*([] if size.is_mapped else data), prepared, shortlists, *probes, *_neighbor_lists(size)]


def _arrays_of_layout(size: Size) -> list[float]:
    column = WORD_BYTES * size.n_rows
    edges = [column * size.k * EDGES_PER_NEIGHBOR] * 4  # ends and weights, of the graph and of its adjacency
    coarse_edges = [edges[0] * COARSE_EDGE_SHARE] * 2
    drawn_edges = column * SLOTS
    positions = [column * size.n_components] * 3  # the start, the last step's and the next
    return [*_neighbor_lists(size), *edges, *coarse_edges, drawn_edges, *positions]


def _neighbor_lists(size: Size) -> list[float]:
    """Indices and distances."""
    return [WORD_BYTES * size.n_rows * size.k] * 2


def _on_one_thread(size: Size, memory: int) -> Estimate:
    with runtime.within(runtime.Limits(threads=1, memory=memory)):
        return estimate(size)


def _threads_in_address_space(size: Size, needed: Estimate) -> int:
    """Unlike the other limits, `ulimit -v` counts mapped files too."""
    mapped = needed.scratch + (WORD_BYTES * size.n_values if size.is_mapped else 0)
    space = runtime.address_space()
    if needed.memory + mapped > space:
        wanted = needed.memory + mapped + runtime.LIBRARY_ADDRESS_BYTES
        raise TooLargeError(
            f"{size.n_rows:,} rows need about {in_words(wanted)} of address space, but `ulimit -v` allows "
            f"{in_words(space)}. Raise that limit, or embed fewer rows."
        )
    spare = space - runtime.LIBRARY_ADDRESS_BYTES - needed.memory - mapped
    return 1 + max(spare, 0) // (THREAD_BYTES + runtime.THREAD_ADDRESS_BYTES)


def _remedy(size: Size) -> str:
    """A higher limit keeps more arrays in memory, so the limit that suffices is found by trying."""
    enough = runtime.limits().memory
    while (needed := _on_one_thread(size, enough).memory) > enough:
        enough = math.ceil(needed / MIB) * MIB
    if enough <= runtime.allotted_memory():
        return f"Pass --max-memory {enough // MIB}M, or embed fewer rows."
    return f"Give the job {enough // MIB} MiB or more, or embed fewer rows."
