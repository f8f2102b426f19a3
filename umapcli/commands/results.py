"""Writing coordinates in whichever format the output's suffix asks for."""

from pathlib import Path

from umapcli.artifacts import Coordinates, Graph, Rows
from umapcli.commands.job import Job
from umapcli.commands.layouts import places_in
from umapcli.errors import UsageError
from umapcli.io import coordinates
from umapcli.io.source import Purpose, Source


class Destination:
    """Settles before the work that the rows can be written there, and which rows of the data they are."""

    def __init__(self, job: Job, path: Path, rows: Rows, source: Source | None, key: str | None) -> None:
        coordinates.check_writable(path, rows)
        self.job, self.path, self.source, self.key = job, path, source, key
        self.places = rows.numbers
        if is_h5ad(path) and source is not None and source.path != job.source:
            self.places = places_in(source, rows, "the graph")

    def write(self, result: Coordinates, graph: Graph | None, seed: int, purpose: Purpose) -> None:
        report = self.job.report
        if is_h5ad(self.path):
            from umapcli.io import scanpy

            results = scanpy.Results(result, graph, report.parameters, seed, self.key, purpose)
            self.job.write(
                self.path, "output", lambda partial: scanpy.write(partial, results, self.source, self.places, report)
            )
            return
        if (
            (columns := [*result.rows.kept, *result.scores])
            and self.path.suffix.lower() == ".npy"
            and self.job.command != "init"
        ):
            report.warn(f"An NPY file holds only coordinates; to get {', '.join(columns)} too, write Parquet or CSV.")
        self.job.write(
            self.path, "output", lambda partial: coordinates.write(partial, self.path.suffix.lower(), result, report)
        )


def is_h5ad(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad"


def check_output(path: Path | None, takes_subset: bool, key: str | None) -> None:
    if key and (not (path and is_h5ad(path)) or "/" in key or key == "."):
        raise UsageError("--key takes a name without slashes, and needs -o with .h5ad.")
    if path:
        coordinates.check_suffix(path)
        coordinates.check_names_rows(path, takes_subset)
