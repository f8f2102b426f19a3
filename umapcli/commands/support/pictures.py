"""What the commands that draw share: the picture's path, its colours, and its rows' true neighbours."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli import plotting
from umapcli.artifacts import CLUSTER, CLUSTER_NAME, Coordinates, Features, Neighbors, Rows
from umapcli.columns import categories
from umapcli.commands.support.job import Job
from umapcli.commands.support.joins import FoundColumn, JoinedFile, find_column
from umapcli.errors import TooLargeError, UsageError
from umapcli.io import coordinates
from umapcli.io.source import Source
from umapcli.numerics import storage
from umapcli.options.declaring import without_folder
from umapcli.plotting import Colouring, Picture, TrueNeighbors
from umapcli.plotting.colouring import colouring_of, is_free_text
from umapcli.report import Report
from umapcli.stages.prepare.recipes import Preparation
from umapcli.types import Column, JsonDict

MAX_PAGE_ROWS = 5_000_000
# A page gets the true neighbours unasked up to this many rows. They take about 50 bytes for each.
MAX_UNASKED_NEIGHBOR_ROWS = 100_000
MAX_SHOWN_NEIGHBORS = 30


class Preprocessed(NamedTuple):
    """What the run did to its features, so that one is drawn as the run saw it."""

    parameters: JsonDict
    columns: list[str] | None = None  # of a table, those that were embedded

    @classmethod
    def of(cls, parameters: JsonDict, features: Features) -> Preprocessed:
        return cls(parameters, features.names if features.kind == "table" else None)


def check_picture_path(path: Path, option: str) -> str:
    """Returns its suffix."""
    coordinates.check_suffix(path, plotting.SUFFIXES, option)
    return path.suffix.lower()


def is_page(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == plotting.PAGE_SUFFIX


def claim_picture(job: Job, path: Path | None) -> None:
    if path:
        check_picture_path(path, "--plot")
        job.claim(path, "--plot")


def check_size(path: Path | None, n_rows: int) -> None:
    if is_page(path) and n_rows > MAX_PAGE_ROWS:
        raise TooLargeError(f"has {n_rows:,} rows, and a page holds at most {MAX_PAGE_ROWS:,}. Draw a PNG instead.")


def colouring_by(name: str, found: FoundColumn, kind: str = "auto", run: Preprocessed | None = None) -> Colouring:
    from umapcli.columns import arrow

    is_feature = found.gene is not None or name in ((run and run.columns) or ())
    is_score = name in coordinates.SCORE_COLUMNS or name.endswith("_confidence")
    values = arrow.as_numbers(found.values) if is_feature and kind != "categorical" else None
    if values is None:
        return colouring_of(without_folder(name), found.values, "continuous" if kind == "auto" and is_score else kind)
    values, scale = _as_the_run_saw(np.where(np.isfinite(values), values, np.nan), found, run)
    is_expression = found.gene is not None or bool(scale)
    return Colouring(f"{name} ({scale})" if scale else name, values, has_high_on_top=is_expression)


def _as_the_run_saw(
    values: NDArray[np.float64], found: FoundColumn, run: Preprocessed | None
) -> tuple[NDArray[np.float64], str]:
    """With the scale's name."""
    parameters = run.parameters if run else {}
    gene = found.gene
    is_runs_matrix = gene is None or gene.matrix in (parameters.get("use"), "")
    method = parameters.get("preprocess") if is_runs_matrix else None
    if method == "arcsinh":
        scaled = Preparation(method, cofactor=parameters["cofactor"]).normalise(np.nan_to_num(values)[:, None])[:, 0]
        return np.where(np.isnan(values), np.nan, scaled), f"arcsinh, cofactor {parameters['cofactor']:g}"
    if gene is None:
        return values, ""
    if gene.totals is None:
        return values, gene.matrix and f"as in {gene.matrix}"
    # Components and scaled values come from normalised counts too.
    is_normalised = method in ("lognorm", "tfidf") or (not is_runs_matrix and "use" in parameters)
    if not is_normalised or not (gene.totals > 0).any():
        return values, "counts"
    shares = values / np.where(gene.totals > 0, gene.totals, 1)
    logarithms = np.log1p(shares * np.median(gene.totals[gene.totals > 0]))
    return logarithms.astype(np.float32).astype(np.float64), "log-normalised"


def default_colouring(columns: Iterable[tuple[str, Column]], report: Report) -> Colouring | None:
    """By the first of them that holds classes."""
    for name, column in columns:
        if not is_free_text(column):
            colouring = colouring_by(name, FoundColumn(column))
            if isinstance(colouring.values, categories.Categories) and colouring.values.names:
                report.note(f"Colouring the picture by {name!r}; see --color.")
                return colouring
    return None


def clusters_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != CLUSTER_NAME, name != CLUSTER))


def colouring_of_input(
    name: str | None, rows: Rows, source: Source | None, run: Preprocessed, report: Report
) -> Colouring | None:
    """For a command that has the data open."""
    if name is None:
        return default_colouring(((kept, rows.kept[kept]) for kept in clusters_first(rows.kept)), report)
    if source is None and name not in rows.kept:
        raise UsageError(f"--color {name}: the graph has no such kept column.")
    files = [JoinedFile(source, rows.numbers)] if source else []
    return colouring_by(name, find_column(name, "--color", rows, files, run.parameters.get("use")), run=run)


def true_neighbors(
    lists: Neighbors, values: NDArray[np.float32], places: NDArray[np.int64] | None = None
) -> TrueNeighbors | None:
    """`places` says which of the graph's rows are drawn, unless all are, in order."""
    from umapcli.quality.geometry import MetricGeometry

    indices = lists.indices[:, 1 : 1 + MAX_SHOWN_NEIGHBORS]
    if places is not None:
        drawn_as = np.full(len(indices) + 1, -1, np.int32)  # padding reads the last
        drawn_as[places] = np.arange(len(places))
        indices = drawn_as[indices[places]]
    width = min(indices.shape[1], len(values) - 1)
    if width == 0:
        return None
    nearest = MetricGeometry(values).nearest_of_all(width).indices

    def share_kept(rows: slice) -> NDArray[np.float64]:
        true = indices[rows]
        # A list names only the first of equal rows, and they all share its place.
        radii = np.square(values[nearest[rows, -1]] - values[rows]).sum(axis=1)
        is_kept = (np.square(values[true] - values[rows, None]).sum(axis=2) <= radii[:, None]) & (true >= 0)
        n_true = (true >= 0).sum(axis=1)
        return np.divide(is_kept.sum(axis=1), n_true, out=np.full(len(true), np.nan), where=n_true > 0)

    return TrueNeighbors(indices, np.concatenate(storage.each_row_block(share_kept, indices)))


def picture_of(table: Coordinates, colouring: Colouring | None, parameters: JsonDict, seed: int) -> Picture:
    """Of a command's own result, all of whose columns a page shows."""
    rows = replace(table.rows, kept=table.rows.kept | table.scores)
    caption = plotting.caption_for(rows.count, parameters, seed)
    return Picture(
        Coordinates(table.values, rows), [colouring] if colouring else [], caption, parameters | {"seed": seed}
    )


def draw(job: Job, path: Path, picture: Picture) -> None:
    job.write(path, "plot", partial(plotting.draw, suffix=path.suffix.lower(), picture=picture, report=job.report))
