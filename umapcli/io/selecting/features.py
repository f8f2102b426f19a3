"""The options that cut or widen a loaded matrix, in the order that they act: --columns, --unpack-bits, --dims."""

import numpy as np
from numpy.typing import NDArray

from umapcli.io.source import LoadedMatrix, MatrixChoice, Source
from umapcli.numerics import storage
from umapcli.options.declaring import split_names
from umapcli.report import counted
from umapcli.types import Matrix

# sentence-transformers makes its signed bytes by subtracting this, not by reinterpreting the bits.
SIGNED_OFFSET = 128
LARGEST_BYTE = 255
BITS_PER_BYTE = 8


def select_features(source: Source, choice: MatrixChoice, loaded: LoadedMatrix) -> LoadedMatrix:
    select = source.select
    if choice.kind == "neighbors" and (select.columns or select.unpack_bits or select.dims):
        raise source.error("neighbour lists have no features. Leave out --columns, --unpack-bits and --dims.")
    if select.columns and choice.kind != "table":
        loaded = _take_named(source, choice, loaded)
    if select.unpack_bits:
        loaded = loaded._replace(matrix=_unpack_bits(source, loaded.matrix), names=None)
    wanted = select.column_range
    width = loaded.matrix.shape[1]
    if wanted is None or wanted == slice(0, width):
        return loaded
    if wanted.stop > width:
        possible = f"{wanted.start + 1}:{width}" if 0 < wanted.start < width else width
        raise source.error(f"{choice.candidate.name} has only {counted(width, 'column')}. Pass --dims {possible}.")
    return loaded._replace(matrix=loaded.matrix[:, wanted], names=loaded.names and loaded.names[wanted])


def _take_named(source: Source, choice: MatrixChoice, loaded: LoadedMatrix) -> LoadedMatrix:
    """In the file's order."""
    if loaded.names is None:
        raise source.error(
            f"the columns of {choice.candidate.name} have no names. Choose them with --dims instead of --columns."
        )
    chosen = set(source.matching(split_names(source.select.columns), loaded.names))
    places = [place for place, name in enumerate(loaded.names) if name in chosen]
    return loaded._replace(matrix=loaded.matrix[:, places], names=[loaded.names[place] for place in places])


def _unpack_bits(source: Source, matrix: Matrix) -> NDArray:
    """The highest bit comes first, as in `numpy.packbits`. A missing byte gives eight missing bits."""
    summary = storage.map_rows(_summarise_rows, matrix)
    lowest = summary["lowest"].min()
    highest = summary["highest"].max()
    offset = SIGNED_OFFSET if matrix.dtype == np.int8 or lowest < 0 else 0
    if lowest + offset < 0 or highest + offset > LARGEST_BYTE or summary["has_fraction"].any():
        raise source.error(
            f"--unpack-bits needs whole numbers from 0 to 255, or from -128 to 127, and these values from {lowest:g} "
            f"to {highest:g} are not. Leave it out."
        )
    has_gaps = summary["has_gap"].any()

    def unpack(block: NDArray) -> NDArray:
        values = block.astype(np.float32) + offset
        bits = np.unpackbits(np.nan_to_num(values).astype(np.uint8), axis=1)
        if has_gaps:
            return np.where(np.isnan(values).repeat(BITS_PER_BYTE, axis=1), np.float32("nan"), bits)
        return bits

    return storage.map_rows(unpack, matrix)


def _summarise_rows(block: NDArray) -> NDArray:
    values = block.astype(np.float64)
    is_gap = np.isnan(values)
    values[is_gap] = 0
    summary = np.empty(len(block), [("lowest", "f8"), ("highest", "f8"), ("has_fraction", "?"), ("has_gap", "?")])
    summary["lowest"] = values.min(axis=1)
    summary["highest"] = values.max(axis=1)
    summary["has_fraction"] = (values != np.rint(values)).any(axis=1)
    summary["has_gap"] = is_gap.any(axis=1)
    return summary
