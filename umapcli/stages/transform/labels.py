"""Labels for new rows, by a vote of their nearest training rows. Each counts by the inverse of its distance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import categories
from umapcli.errors import DataError
from umapcli.numerics.grouping import row_numbers
from umapcli.types import Column

# A far row's neighbours may all agree, and still say little of it.
FAR_CONFIDENCE = 0.5


class Votes(NamedTuple):
    """For each new row."""

    codes: NDArray[np.int64]  # -1 if no neighbour has a label
    confidences: NDArray[np.float32]


class Voters(NamedTuple):
    """The training rows. Of equal rows only the first is ever a neighbour, so it speaks for them all."""

    column: Column
    examples: NDArray[np.int64]  # (classes,): a row of each
    codes: NDArray[np.int64]  # (n,): the commonest among those equal to each row; -1 for none
    agreement: NDArray[np.float32]  # (n,): its share among them

    @classmethod
    def of(cls, column: Column, name: str, originals: NDArray[np.int32]) -> Voters:
        from umapcli.columns import arrow

        numbers = arrow.as_numbers(column)
        has_fractions = numbers is not None and (numbers % 1 > 0).any()
        if has_fractions and not isinstance(categories.interpret(column, name), categories.Categories):
            raise DataError(f"--labels needs classes, and {name!r} holds measurements. Name another column.")
        own = categories.as_classes(column, name)
        labelled = np.flatnonzero(own.codes >= 0)
        examples = np.zeros(len(own.names), np.int64)
        examples[own.codes[labelled]] = labelled

        pairs, counts = np.unique(
            np.int64(len(own.names)) * originals[labelled] + own.codes[labelled], return_counts=True
        )
        ranking = np.argsort(-counts, kind="stable")
        speakers, spoken = np.divmod(pairs[ranking], max(len(own.names), 1))
        speakers, commonest = np.unique(speakers, return_index=True)
        codes = np.full(len(originals), -1)
        codes[speakers] = spoken[commonest]
        agreement = np.zeros(len(originals), np.float32)
        agreement[speakers] = counts[ranking][commonest] / np.bincount(originals[labelled])[speakers]
        return cls(column, examples, codes[originals], agreement[originals])

    def vote(self, neighbors: NDArray[np.int32], distances: NDArray[np.float32], is_far: NDArray[np.bool_]) -> Votes:
        """The confidence is the winner's share of the vote. A neighbour without a label counts against it."""
        codes = np.where(np.isfinite(distances), self.codes[neighbors], -1)
        weights = np.divide(1, distances, out=np.zeros(distances.shape), where=distances > 0, dtype=np.float64)
        is_equal = (distances == 0) & (codes >= 0)
        weights = np.where(is_equal.any(axis=1, keepdims=True), is_equal, weights)

        support = np.zeros(distances.shape)
        total = np.zeros(len(distances))
        for column in range(distances.shape[1]):  # in one order, whatever the batch
            backing = weights[:, column] * self.agreement[neighbors[:, column]]
            support += np.where((codes == codes[:, column, None]) & (codes >= 0), backing[:, None], 0)
            total += weights[:, column]
        winners = (row_numbers(len(codes)), support.argmax(axis=1))
        shares = np.divide(support[winners], total, out=np.zeros(len(total)), where=total > 0)
        return Votes(codes[winners], (shares * np.where(is_far, FAR_CONFIDENCE, 1)).astype(np.float32))

    def values_of(self, codes: NDArray[np.int64]) -> Column:
        """In the column's own type, with null for none."""
        from umapcli.columns import arrow

        return self.column.take(arrow.from_codes(np.append(self.examples, -1)[codes]))
