"""A page's columns, as compressed blocks and a description of each. viewer/data.js reads them."""

import base64
import zlib

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.columns.categories import Categories
from umapcli.numerics import parallel
from umapcli.plotting import colours
from umapcli.plotting.colouring import Colouring
from umapcli.plotting.picture import drawable
from umapcli.types import Column, JsonDict

QUICKEST = 1


class Blocks:
    def __init__(self) -> None:
        self._arrays: list[NDArray] = []

    def add(self, values: NDArray) -> JsonDict:
        self._arrays.append(np.ascontiguousarray(values, values.dtype.newbyteorder("<")))
        return {"id": f"block{len(self._arrays) - 1}", "type": values.dtype.name}

    def as_html(self) -> str:
        """A browser neither runs nor shows a script of this type."""
        texts = parallel.each(lambda values: base64.b64encode(compressed(values)).decode(), self._arrays)
        return "".join(
            f'<script type="application/octet-stream" id="block{number}">{text}</script>\n'
            for number, text in enumerate(texts)
        )


def compressed(values: NDArray) -> bytes:
    return zlib.compress(values.data, QUICKEST)


def as_bytes(column: Column) -> NDArray[np.uint8]:
    """Its values as UTF-8, with a zero after each."""
    import pyarrow.compute as pc

    texts = arrow.as_text(column)
    texts = pc.coalesce(pc.replace_substring(texts, "\0", r"\x00"), arrow.typed_value("", texts.type))
    lengths, letters = arrow.content(texts)
    return np.insert(letters, np.cumsum(lengths), 0)


def describe_text(name: str, text: NDArray[np.uint8], blocks: Blocks) -> JsonDict:
    return {"name": drawable(name), "kind": "text", "values": blocks.add(text)}


def describe_numbers(name: str, values: NDArray[np.float64], blocks: Blocks) -> JsonDict:
    """As float32, unless that would change a value."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    is_changed = (narrow != values) & ~np.isnan(values)
    return {"name": drawable(name), "kind": "numbers", "values": blocks.add(values if is_changed.any() else narrow)}


def describe(colouring: Colouring, points: NDArray[np.float32], palette: str | None, blocks: Blocks) -> JsonDict:
    values = colouring.values
    if not isinstance(values, Categories):
        scale = {"range": colours.value_range(values), "hasHighOnTop": colouring.has_high_on_top}
        return describe_numbers(colouring.name, values, blocks) | scale
    classes = colours.colour_classes(values, points, colouring.missing, palette)
    codes = classes.codes.astype(np.uint8 if len(classes.names) <= 1 << 8 else np.uint16)
    return {
        "name": drawable(colouring.name),
        "kind": "classes",
        "values": blocks.add(codes),
        "names": [drawable(name) for name in classes.names],
        "nameCount": classes.n_coloured,
        "colours": [*classes.colours[: classes.n_coloured], None],
        "counts": np.bincount(classes.codes, minlength=len(classes.names)).tolist(),
        "cores": classes.places.cores[classes.local_codes].tolist(),
        "coreRadii": (classes.places.radii / (max(np.ptp(axis) for axis in points.T) or 1)).tolist(),
    }
