"""What `cluster` and `run --cluster` share: what the clusters are named by, and their summary."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from umapcli.artifacts import Clusters, Rows
from umapcli.commands.support import dataset
from umapcli.commands.support.job import Job
from umapcli.commands.support.joins import JoinedFile, find_column
from umapcli.errors import DataError, UsageError
from umapcli.io import coordinates, reading
from umapcli.io.joining.matching import Places
from umapcli.io.results import summary_of
from umapcli.io.source import MatrixChoice, Source
from umapcli.options.groups import BY_FEATURES, PrepareOptions
from umapcli.pipeline import Evidence
from umapcli.stages.cluster.naming import Measurements
from umapcli.stages.prepare.values import ValueSample
from umapcli.types import Column


class NamingData(NamedTuple):
    """A file with the graph's rows."""

    file: JoinedFile
    measure: Callable[[], Measurements]  # reads the matrix that `run` takes from it


def claim_summary(job: Job, path: Path | None) -> None:
    if path:
        coordinates.check_suffix(path, coordinates.TABLE_SUFFIXES, "--summary")
        job.claim(path, "--summary")


def write_summary(job: Job, path: Path | None, clusters: Clusters) -> None:
    if path:
        columns = summary_of(clusters)
        job.write(
            path,
            "summary",
            partial(coordinates.write_table, suffix=path.suffix.lower(), columns=columns, report=job.report),
        )


def evidence_for(job: Job, name_by: str | None, rows: Rows, data: NamingData | None) -> Evidence | None:
    """All that could be refused is refused now. A further matrix is read only when the names are made."""
    if name_by is None:
        return None
    if data is None and (name_by == BY_FEATURES or name_by not in rows.kept):
        fact = "features" if name_by == BY_FEATURES else f"kept column {name_by!r}"
        raise UsageError(f"--name-by {name_by}: the graph holds no {fact}. Give `cluster` the data with --data INPUT.")
    if data and name_by == BY_FEATURES:
        return _features_of(job, data)
    texts = _texts_of(job, name_by, rows, data.file if data else None)
    return lambda: texts


def _texts_of(job: Job, name: str, rows: Rows, file: JoinedFile | None) -> Column:
    from umapcli.columns import arrow

    is_ids = name == rows.id_name and rows.ids is not None
    texts = rows.ids_or_numbers() if is_ids else find_column(name, "--name-by", rows, [file] if file else []).values
    kind = texts.type.field(0).type if texts.type.num_fields == 1 and hasattr(texts.type, "value_type") else texts.type
    if not arrow.is_text(kind):
        raise DataError(f"--name-by needs text, and {name!r} holds {texts.type}. Name another column, or features.")
    if file and name not in rows.kept and not is_ids:
        if file.source.has_column(name):
            dataset.add_by_bytes(job, "name_by", file.source)
        else:
            job.add_file(Path(name), "name_by")
    return texts


def _features_of(job: Job, data: NamingData) -> Evidence:
    """Those that were embedded; but of an AnnData, genes rather than components, and rather not scaled ones."""
    measured = data.measure()
    embedded = measured.features
    source = data.file.source
    offered = [info.name for info in source.candidates()]
    is_scaled = embedded.kind == "expression" and "raw" in offered and ValueSample(embedded).has_negatives
    genes = [name for name in ("raw", "X") if name in offered]
    if genes and (embedded.selection.startswith(("obsm/", "obsp/")) or is_scaled):
        other, choice = reading.other_matrix(source, genes[0], embedded)
        return partial(_read_genes, job, other, choice, data.file.places)
    if embedded.names is None:
        raise source.error(
            f"the columns of {embedded.selection} have no names to call clusters by. Give --name-by a column of text."
        )
    return lambda: measured


def _read_genes(job: Job, source: Source, choice: MatrixChoice, places: Places) -> Measurements:
    features = reading.load_unchecked(source, choice)
    if features.names is None:
        raise source.error(f"the columns of {features.selection} have no names to call clusters by. Add them to var.")
    job.report.note(f"Reading the markers from {features.selection}.")
    dataset.add_by_bytes(job, "name_by", source)
    return Measurements(features, places, PrepareOptions())
