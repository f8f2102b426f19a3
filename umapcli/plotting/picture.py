"""What is to be drawn, and the text that goes with it."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates
from umapcli.columns.categories import Categories
from umapcli.report import printable
from umapcli.types import JsonDict

CAPTION_PARAMETERS = (
    "n_neighbors",
    "metric",
    "min_dist",
    "spread",
    "n_epochs",
    "init",
    "target",
    "integrate",
    "resolution",
)
# Control characters but the line break, and what else XML cannot hold.
UNDRAWABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Colouring(NamedTuple):
    name: str
    values: Categories | NDArray[np.float64]
    missing: str = "(missing)"  # what the rows without a class are called


class Picture(NamedTuple):
    coordinates: Coordinates
    colouring: Colouring | None
    caption: str
    title: str | None = None
    dpi: int = 300
    axis_labels: tuple[str, ...] = ("UMAP 1", "UMAP 2", "UMAP 3")

    def axis_label(self, axis: int) -> str:
        """Counted from 0. An axis that the coordinates lack has none."""
        return self.axis_labels[axis] if axis < self.coordinates.values.shape[1] else ""


def caption_for(n_rows: int, parameters: JsonDict, seed: int | None) -> str:
    parts = [f"{n_rows:,} rows"]
    parts += [f"{name} {parameters[name]}" for name in CAPTION_PARAMETERS if parameters.get(name) is not None]
    if parameters.get("densmap"):
        parts.append("densMAP")
    if seed is not None:
        parts.append(f"seed {seed}")
    return ", ".join(parts)


def drawable(text: str) -> str:
    """With control characters spelled out."""
    return text if text.isprintable() else UNDRAWABLE.sub(lambda match: printable(match[0]), text)


def shortened(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
