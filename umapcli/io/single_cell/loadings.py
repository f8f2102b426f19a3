"""How an AnnData's principal components follow from its genes. Only a sample of its rows is read to find out."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features, Rows
from umapcli.columns import arrow
from umapcli.errors import DataError
from umapcli.io.formats import translating
from umapcli.io.single_cell import elements
from umapcli.io.single_cell.annotated import AnnDataSource, variable_names
from umapcli.io.source import MatrixRequest, Source
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.pca import Projection
from umapcli.numerics.rowwise import values_of
from umapcli.report import Report
from umapcli.stages.prepare.recipes import median_total
from umapcli.stages.prepare.values import ValueSample
from umapcli.stages.transform import basis
from umapcli.stages.transform.basis import Loadings

SAMPLE_ROWS = 500
# As in scanpy's and Seurat's tutorials.
USUAL_TOTAL = 1e4
USUAL_CLIP = 10
NO_CEILING = np.finfo(np.float32).max
# A file's own components are in the model's basis if its genes give them again, but for this share of their squares.
MAX_DISAGREEMENT = 2 * basis.MAX_UNEXPLAINED


def loadings_of(source: Source, selection: str) -> Loadings | None:
    """None unless the file has loadings, and with one of its matrices they give the components in `selection`."""
    if not isinstance(source, AnnDataSource):
        return None
    with translating(source.path):
        axes = _axes_of(source, selection)
        components = _sample_of_components(source, selection)
        if axes is None or components is None or axes.shape[1] != components.shape[1]:
            return None
        columns = source.select.column_range or slice(None)
        for genes in _samples_of_genes(source):
            for guess in _guesses(source, axes[:, columns], genes):
                if fitted := basis.fit_loadings(guess, genes, components[:, columns]):
                    return fitted
    return None


class Route(NamedTuple):
    """How a file comes to a model's components."""

    genes: str | None = None  # the matrix to compute them from, unless its own are taken
    is_confirmed: bool = False  # whether its genes give its own again


def route_for(source: Source, loadings: Loadings, selection: str) -> Route:
    if not isinstance(source, AnnDataSource):
        return Route()
    used = source.select.use and source.choose(MatrixRequest()).candidate.name
    if used and not used.startswith("obsm/"):
        return Route(used)
    with translating(source.path):
        offered = [genes for genes in _samples_of_genes(source) if loadings.accepts(genes)]
        own = _sample_of_components(source, used or selection)
    offered.sort(key=lambda genes: (-loadings.n_shared(genes), ValueSample(genes).is_logged))
    projected = {}
    for genes in offered:
        with suppress(DataError):
            projected[genes.selection] = loadings.project(genes, Report())
    unconfirmed = Route() if used else Route(next(iter(projected), offered[0].selection if offered else None))
    if own is None:
        return unconfirmed

    own = own[:, source.select.column_range or slice(None)]
    allowed = MAX_DISAGREEMENT * np.square(own).sum()
    if any(own.shape == ours.shape and np.square(own - ours).sum() <= allowed for ours in projected.values()):
        return Route(is_confirmed=True)
    if used == selection and projected:
        raise source.error(f"{used} is not in the model's basis, as its genes show. Leave out --use to project those.")
    return unconfirmed


def _axes_of(source: AnnDataSource, selection: str) -> NDArray[np.float32] | None:
    """As scanpy names them, with or without `key_added`, and as our own --key does."""
    key = selection.removeprefix("obsm/")
    for name in (key, key.removesuffix("pca") + "PCs", "PCs"):
        element = elements.find(source.root, f"varm/{name}")
        if element is not None and not elements.is_group(element) and elements.describe_matrix(element, name):
            axes = np.nan_to_num(np.asarray(elements.read_matrix(element), np.float32))
            return axes if len(axes) == elements.frame_length(source.root["var"]) and axes.any() else None
    return None


def _sample_of_components(source: AnnDataSource, selection: str) -> NDArray | None:
    element = elements.find(source.root, selection)
    if element is None or not source.describe(selection) or elements.is_group(element):
        return None
    return elements.read_matrix_rows(element, evenly_spaced(source.n_rows(), SAMPLE_ROWS))


def _samples_of_genes(source: AnnDataSource) -> Iterator[Features]:
    rows = evenly_spaced(source.n_rows(), SAMPLE_ROWS)
    for info in source.candidates():
        if not info.name.startswith(("obsm/", "obsp/")):
            other = source.using(info.name)
            other.select = replace(other.select, columns=None)
            choice = other.choose(MatrixRequest())
            loaded = other.load_sample(choice, rows)
            if loaded is None:
                whole = other.load(choice)
                loaded = whole._replace(matrix=whole.matrix[rows])
            if loaded.names and np.isfinite(values_of(loaded.matrix)).all():
                yield Features(loaded.matrix, Rows(len(rows)), loaded.names, "expression", info.name)


def _guesses(source: AnnDataSource, axes: NDArray[np.float32], genes: Features) -> Iterator[Loadings]:
    """What the usual recipes do between counts and components: a total, a logarithm, and perhaps a scaling."""
    is_used = np.count_nonzero(axes, axis=1) > 0
    names = [name for name, used in zip(variable_names(source.root["var"]), is_used, strict=True) if used]
    plain = Projection(np.ascontiguousarray(axes[is_used]), np.zeros(axes.shape[1], np.float32))
    values = ValueSample(genes)
    totals = [basis.common_total(genes.matrix)] if values.is_logged else [median_total(genes.matrix), USUAL_TOTAL]
    for total in totals:
        unscaled = Loadings(names, total, 0.0, np.full(len(names), NO_CEILING, np.float32), plain)
        yield unscaled
        if {"mean", "std"} <= set(elements.frame_columns(source.root["var"])):
            yield from _scaled(source, unscaled, is_used)


def _scaled(source: AnnDataSource, unscaled: Loadings, is_used: NDArray[np.bool_]) -> Iterator[Loadings]:
    """`scanpy.pp.scale` notes each gene's mean and deviation, but not where it clipped."""
    means, deviations = (
        arrow.as_numbers(elements.read_frame_column(source.root["var"], name)) for name in ("mean", "std")
    )
    if means is None or deviations is None or not (deviations[is_used] > 0).all() or np.isnan(means[is_used]).any():
        return
    means = means[is_used]
    deviations = deviations[is_used]
    axes = (unscaled.projection.axes / deviations[:, None]).astype(np.float32)
    scaled = replace(unscaled, projection=unscaled.projection._replace(axes=axes))
    yield replace(scaled, ceilings=(means + USUAL_CLIP * deviations).astype(np.float32))
    yield scaled
