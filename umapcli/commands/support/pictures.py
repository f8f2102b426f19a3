"""What the commands that draw share: the picture's path and its colours."""

from pathlib import Path

from umapcli import plotting
from umapcli.artifacts import CLUSTER, Clusters, Rows
from umapcli.columns import categories
from umapcli.commands.support.job import Job
from umapcli.commands.support.joins import FoundColumn, JoinedFile, find_column
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.source import Source
from umapcli.options.declaring import without_folder
from umapcli.plotting import Colouring
from umapcli.report import Report


def check_picture_path(path: Path, option: str) -> str:
    """Returns its suffix."""
    coordinates.check_suffix(path, plotting.SUFFIXES, option)
    return path.suffix.lower()


def claim_picture(job: Job, path: Path | None) -> None:
    if path:
        check_picture_path(path, "--plot")
        job.claim(path, "--plot")


def colouring_by(name: str, found: FoundColumn, kind: str = "auto") -> Colouring:
    if kind == "auto" and (found.is_gene or name in coordinates.SCORE_COLUMNS):
        kind = "continuous"
    return Colouring(without_folder(name), categories.interpret(found.values, name, kind))


def colouring_of_clusters(clusters: Clusters) -> Colouring:
    numbers = [str(number) for number in range(clusters.count)]
    names = [f"{number}: {name}" for number, name in zip(numbers, clusters.names or [], strict=False)]
    return Colouring(CLUSTER, categories.Categories(clusters.labels.astype("int64"), names or numbers))


def colouring_of_input(name: str | None, rows: Rows, source: Source | None, report: Report) -> Colouring | None:
    """For a command that has the data open. Without --color, the first kept column colours the picture."""
    if name is None:
        name = next((kept for kept, column in rows.kept.items() if not column.type.num_fields), None)
        if name is None:
            return None
        report.note(f"Colouring the picture by {name!r}; see --color.")
    if source is None and name not in rows.kept:
        raise UsageError(f"--color {name}: the graph has no such kept column.")
    files = [JoinedFile(source, rows.numbers)] if source else []
    return colouring_by(name, find_column(name, "--color", rows, files))
