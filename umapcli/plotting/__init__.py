"""Pictures of layouts. matplotlib and plotly are slow to import, and load only when one is drawn."""

from pathlib import Path

from umapcli.plotting.picture import Colouring, Picture, caption_for
from umapcli.report import Report

__all__ = ["PAGE_SUFFIX", "SUFFIXES", "Colouring", "Picture", "caption_for", "draw"]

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
