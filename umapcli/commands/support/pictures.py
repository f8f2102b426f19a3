"""What the commands that draw share: the picture's path and its colours."""

from pathlib import Path
from typing import Any

from umapcli import plotting
from umapcli.artifacts import Rows
from umapcli.columns import categories
from umapcli.commands.support import coordinates_file as layouts
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.source import Source
from umapcli.plotting import Colouring
from umapcli.report import Report


def check_picture_path(path: Path, option: str) -> str:
    coordinates.check_suffix(path, plotting.SUFFIXES, option)
    return path.suffix.lower()


def colouring_for(name: str | None, kind: str, rows: Rows, sources: list[tuple[Source, Any]]) -> Colouring | None:
    if name is None:
        return None
    column, is_gene = layouts.find_column(name, "--color", rows, sources)
    is_score = name in coordinates.SCORE_COLUMNS
    return Colouring(
        Path(name).name if name.endswith(".npy") else name,
        categories.interpret(column, name, "continuous" if kind == "auto" and (is_gene or is_score) else kind),
    )


def colouring_of_input(name: str | None, rows: Rows, source: Source | None, report: Report) -> Colouring | None:
    """For a command that has the data open. Without --color, the first kept column colours the picture."""
    if name is None and (name := next((name for name, kept in rows.kept.items() if not kept.type.num_fields), None)):
        report.note(f"Colouring the picture by {name!r}; see --color.")
    if name and source is None and name not in rows.kept:
        raise UsageError(f"--color {name}: the graph has no such kept column.")
    return colouring_for(name, "auto", rows, [(source, rows.numbers)] if source else [])
