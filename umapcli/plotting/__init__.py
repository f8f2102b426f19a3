"""Pictures of layouts. matplotlib and plotly are slow to import, and load only when one is drawn."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Coordinates
from umapcli.columns.categories import Categories
from umapcli.report import Report

SUFFIXES = (".png", ".svg", ".pdf", ".html")


class Colouring(NamedTuple):
    name: str
    values: Categories | NDArray[np.float64]


class Picture(NamedTuple):
    coordinates: Coordinates
    colouring: Colouring | None
    caption: str
    title: str | None = None
    dpi: int = 300


def draw(path: Path, suffix: str, picture: Picture, report: Report) -> None:
    if suffix == ".html":
        from umapcli.plotting.page import write_page

        write_page(path, picture, report)
    else:
        from umapcli.plotting.figure import write_figure

        write_figure(path, suffix, picture, report)


def caption_for(n_rows: int, parameters: dict[str, Any], seed: int | None) -> str:
    shown = ["n_neighbors", "metric", "min_dist", "spread", "n_epochs", "init", "target"]
    settings = [f"{name} {parameters[name]}" for name in shown if parameters.get(name) is not None]
    settings += ["densMAP"] * bool(parameters.get("densmap"))
    return ", ".join([f"{n_rows:,} rows", *settings, *([] if seed is None else [f"seed {seed}"])])
