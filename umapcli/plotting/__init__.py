"""Pictures of layouts. matplotlib is slow to import, and loads only when it is needed.

picture    what is to be drawn; colouring says how a column is, and framing how far the picture reaches
colours    for classes and for scales; places finds each class's core, and which classes touch
figure     PNG, SVG and PDF, from points, names and legend
page       HTML: packing puts the rows into it, and the JavaScript in viewer/ shows them
"""

from pathlib import Path

from umapcli.plotting.colouring import Colouring
from umapcli.plotting.picture import Picture, Style, TrueNeighbors, caption_for
from umapcli.report import Report

__all__ = ["PAGE_SUFFIX", "SUFFIXES", "Colouring", "Picture", "Style", "TrueNeighbors", "caption_for", "draw"]

PAGE_SUFFIX = ".html"
SUFFIXES = (".png", ".svg", ".pdf", PAGE_SUFFIX)


def draw(path: Path, suffix: str, picture: Picture, report: Report) -> None:
    """The suffix chooses the format, whatever the path is called."""
    if suffix == PAGE_SUFFIX:
        from umapcli.plotting.page import write_page

        write_page(path, picture, report)
    else:
        from umapcli.plotting.figure import write_figure

        write_figure(path, suffix, picture, report)
