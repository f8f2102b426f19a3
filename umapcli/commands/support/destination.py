"""Writing coordinates in whichever format the output's suffix asks for."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from umapcli import runtime
from umapcli.artifacts import Coordinates, Rows
from umapcli.commands.support.coordinates_file import places_in
from umapcli.commands.support.job import Job
from umapcli.errors import OutputError, UsageError
from umapcli.io import coordinates
from umapcli.io.results import Results
from umapcli.io.source import Source
from umapcli.options.groups import STDOUT


class Destination:
    """Settles before the work that the rows can be written there, and which rows of the data they are."""

    def __init__(self, job: Job, path: Path, rows: Rows, source: Source | None) -> None:
        coordinates.check_writable(Path("stdout.csv") if path == STDOUT else path, rows)
        self.job = job
        self.path = path
        self.source = source
        self.places = rows.numbers
        if is_h5ad(path) and source is not None and source.path != job.source:
            self.places = places_in(source, rows, "the graph")

    def write(self, results: Results) -> None:
        if self.path == STDOUT:
            self._print(results.table)
        elif is_h5ad(self.path):
            self.job.write(self.path, "output", partial(self._write_anndata, results=results))
        else:
            self._write_table(results.table)

    def _write_anndata(self, path: Path, results: Results) -> None:
        from umapcli.io import new_anndata
        from umapcli.io.single_cell import keys, scanpy
        from umapcli.io.single_cell.annotated import AnnDataSource

        report = self.job.report
        if isinstance(self.source, AnnDataSource):
            placement = scanpy.copy_rows(self.source, path, self.places, report)
        else:
            new_anndata.create(path, results, self.source, report)
            placement = keys.Placement(results.coordinates.rows.count)
        scanpy.add_results(path, results, placement, report)

    def _write_table(self, result: Coordinates) -> None:
        suffix = self.path.suffix.lower()
        report = self.job.report
        columns = [*result.rows.kept, *result.scores]
        if columns and suffix == ".npy" and self.job.command != "init":
            report.warn(f"An NPY file holds only coordinates; to get {', '.join(columns)} too, write Parquet or CSV.")
        self.job.write(
            self.path, "output", partial(coordinates.write, suffix=suffix, coordinates=result, report=report)
        )

    def _print(self, result: Coordinates) -> None:
        """Through a scratch file, so that nothing is printed unless all can be."""
        with self.job.report.stage("write"), tempfile.NamedTemporaryFile(dir=runtime.limits().tmp_dir) as scratch:
            coordinates.write(Path(scratch.name), ".csv", result, self.job.report)
            self.job.staging.check_inputs()
            try:
                sys.stdout.flush()
                shutil.copyfileobj(scratch, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                raise
            except OSError as error:
                raise OutputError(f"stdout: cannot be written ({error.strerror}). Pass -o with a file.") from error


def is_h5ad(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad"


def check_output(path: Path | None, takes_subset: bool, key: str | None, is_annotated: bool = False) -> None:
    """Refuses what is wrong whatever the data. `is_annotated` says that an AnnData in memory gets the results."""
    if key and ("/" in key or key == "."):
        raise UsageError("--key takes a name without slashes.")
    if key and not is_annotated and not (path and is_h5ad(path)):
        raise UsageError("--key needs -o with .h5ad.")
    if path == STDOUT and sys.stdout is None:
        raise OutputError("stdout: is closed. Pass -o with a file.")
    if path and path != STDOUT:
        coordinates.check_suffix(path)
        coordinates.check_names_rows(path, takes_subset)
