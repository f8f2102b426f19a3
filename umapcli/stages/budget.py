"""How much memory a job needs. Large arrays go to scratch files, so only those that stay resident count."""

from typing import NamedTuple

from umapcli import runtime
from umapcli.errors import TooLargeError
from umapcli.numerics import storage
from umapcli.stages.init.spectral import block_width
from umapcli.stages.layout.forces import SLOTS
from umapcli.stages.neighbors.sketch import SKETCH_WIDTH

# Python and its libraries; and each thread's batch of queries, shortlists and decoded rows.
BASE_BYTES, THREAD_BYTES = 150 << 20, 32 << 20
# Hashes, orders, offsets, ids and other arrays of a number or two for each row.
BOOKKEEPING_BYTES_PER_ROW = 120
# Undirected edges stored in a row, for each neighbour.
EDGES_PER_NEIGHBOR = 1.6


class Size(NamedTuple):
    n_rows: int
    n_values: int  # in the matrix as it is stored
    n_prepared: int  # columns that are searched
    k: int
    n_components: int
    is_mapped: bool = False  # whether the input needs no copy


def estimate(size: Size) -> tuple[int, int]:
    """Bytes of memory at the peak, and bytes of scratch files."""
    n, edges = size.n_rows, 4 * size.n_rows * size.k * EDGES_PER_NEIGHBOR
    lists, prepared = [4.0 * n * size.k] * 2, 4.0 * min(n * size.n_prepared, 2 * size.n_values)
    data = [] if size.is_mapped else [4.0 * size.n_values] * (1 if size.n_values >= n * size.n_prepared else 2)
    searching = [*data, prepared, prepared / 2, *lists]
    laying_out = [*lists, *[edges] * 4, 4.0 * n * SLOTS, *[4.0 * n * size.n_components] * 3]
    per_row = BOOKKEEPING_BYTES_PER_ROW + 4 * (2 * SKETCH_WIDTH + 3 * block_width(size.n_components))
    resident = max(sum(filter(storage.is_resident, arrays)) for arrays in (searching, laying_out))
    scratch = max(
        sum(array for array in arrays if not storage.is_resident(array)) for arrays in (searching, laying_out)
    )
    return int(BASE_BYTES + THREAD_BYTES * runtime.limits().threads + n * per_row + resident), int(scratch)


def limits_for(size: Size) -> runtime.Limits:
    """The limits to run a job of that size under. Refuses one that cannot fit."""
    limits = runtime.limits()
    needed = estimate(size)[0]
    if needed > limits.memory:
        raise TooLargeError(
            f"{size.n_rows:,} rows need about {in_words(needed)} of memory, but the limit is "
            f"{in_words(limits.memory)}. Raise --max-memory or the job's allotment, or embed fewer rows."
        )
    return limits


def in_words(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:.0f} MiB"
