"""Counts that the reference has no explanation for, in any gene.

A cell type that the reference lacks shows mostly in genes that hardly vary there, which preprocessing drops. So a
model of counts also keeps each gene's total. A row's *excess* is the mean, over its counts, of the logarithm of how
much commoner the gene is in the row than in the reference, where it is. One count of each gene is put down to chance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics import storage
from umapcli.numerics.conditioning import column_moments
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import LN2, WIDTH, log2
from umapcli.numerics.jit import F32, kernel
from umapcli.numerics.jit.lanes import element, load, put, scratch, store
from umapcli.types import Matrix

ROWS_PER_TASK = 256
# Keeps the ratio of two excesses steady where rows have next to none.
FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Profile:
    totals: NDArray[np.float64]  # (features,): over the training rows
    excess: NDArray[np.float32]  # (n,): each training row's, against all the others
    far_above: float = 1.0  # the ratio to their neighbours' excess that few familiar rows exceed

    @classmethod
    def of(cls, counts: Matrix, earlier: Profile | None = None) -> Profile:
        """Of those rows, after any that came earlier."""
        totals = column_moments(counts).means * counts.shape[0] + (earlier.totals if earlier else 0)
        excess = excess_of(counts, totals, is_included=True)
        return cls(totals, np.append(earlier.excess, excess) if earlier else excess)


def excess_of(counts: Matrix, totals: NDArray[np.float64], is_included: bool = False) -> NDArray[np.float32]:
    """`is_included` says that the rows are among those of the totals."""
    excess = np.empty(counts.shape[0], np.float32)
    rows = Csr.of(storage.as_sparse(counts))
    whole = float(np.cumsum(totals)[-1]) + 1  # unlike `sum`, adds in one order on every CPU
    _excess.over(len(excess), rows, totals.astype(np.float32), whole, int(is_included), excess, grain=ROWS_PER_TASK)
    return excess


@kernel
def _excess(rows: Csr, totals: F32, whole: float, is_included: int, out: F32, first: int, last: int) -> None:
    ratios = scratch(WIDTH, np.float32)
    for row in range(first, last):
        stop = rows.indptr[row + 1]
        depth = 0.0
        for at in range(rows.indptr[row], stop):
            depth += element(rows.data, at)
        summed = 0.0
        for start in range(rows.indptr[row], stop, WIDTH):
            for lane in range(WIDTH):
                at = min(start + lane, stop - 1)
                count = element(rows.data, at)
                elsewhere = max(element(totals, element(rows.indices, at)) - is_included * count, 0) + 1
                put(ratios, lane, (count - 1) * whole / (elsewhere * depth) if count > 1 else 1)
            store(ratios, 0, log2(load(ratios, 0, WIDTH)))
            for lane in range(min(WIDTH, stop - start)):
                summed += element(rows.data, start + lane) * max(element(ratios, lane), 0)
        out[row] = FLOOR + (summed * LN2 / depth if depth > 0 else 0)
