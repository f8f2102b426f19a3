"""What is to be drawn, and the text that goes with it."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates
from umapcli.plotting.colouring import Colouring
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


class Style(NamedTuple):
    title: str | None = None
    dpi: int = 300
    palette: str | None = None  # one of matplotlib's colour maps, or colours between commas
    point_size: float = 1.0  # as a multiple of the usual
    has_footer: bool = True


class TrueNeighbors(NamedTuple):
    indices: NDArray[np.int32]  # (n, k): each row's nearest in the data; -1 pads
    kept_shares: NDArray[np.float64]  # (n,): of those, that are among its k nearest in the layout


class Picture(NamedTuple):
    coordinates: Coordinates  # a page shows their rows' kept columns
    colourings: list[Colouring]  # a figure has a panel for each, and a page offers each
    caption: str
    parameters: JsonDict
    style: Style = Style()
    axis_labels: tuple[str, ...] = ("UMAP 1", "UMAP 2", "UMAP 3")
    split: Colouring | None = None  # of classes, each of which gets panels of its own
    neighbors: TrueNeighbors | None = None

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


def on_one_line(text: str, max_length: int) -> str:
    shortened = text if len(text) <= max_length else text[: max_length - 1] + "…"
    return drawable(" ".join(shortened.split()))
