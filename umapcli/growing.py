"""The stages for rows that are added to a model, in order.

Model, new rows -> prepare -> neighbors -> graph -> layout -> the next Model
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from umapcli import digests
from umapcli.artifacts import CoarseStructure, Lineage, Neighbors, Rows
from umapcli.errors import DataError
from umapcli.numerics import stacking, storage
from umapcli.numerics.csr import Csr
from umapcli.numerics.grouping import evenly_spaced, row_numbers
from umapcli.options.groups import GraphOptions, LayoutOptions
from umapcli.options.values import inherit
from umapcli.report import Report, counted
from umapcli.stages import graph, stage_rng, transform
from umapcli.stages.layout.growing import Growth, lay_out_new
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.neighbors import growing as search
from umapcli.stages.transform import NewRows, novelty
from umapcli.stages.transform.excess import Profile
from umapcli.stages.transform.model import Model
from umapcli.stages.transform.rows import followed_by

GRAPH_PARAMETERS = ("recall", "local_connectivity", "set_op_mix_ratio")
MEASURED_ROWS = 100_000
DECIMALS = 4
# Of the layout's radius. A small map that gains many rows must grow by more.
MAX_USUAL_SHIFT = 0.1


def check_can_grow(model: Model) -> tuple[Rows, Neighbors]:
    """Returns its rows and their neighbours."""
    rows, neighbors = model.rows_and_neighbors("`update`")
    if batches := model.lineage.parameters.get("integrate"):
        raise DataError(
            f"was integrated over {batches!r}, and a new batch would form islands of its own. Place the rows with "
            "`transform`, or `run` all samples again with the old coordinates as --init."
        )
    return rows, neighbors


def update(model: Model, new: NewRows, metric: MetricSpec, seed: int, report: Report) -> Model:
    old_rows, old_neighbors = check_can_grow(model)
    options = _graph_options(model, old_neighbors.k)
    with report.stage("prepare"):
        added = transform.matching(new, model, metric, report)(new.features.matrix)
        points = model.metric.points(stacking.one_below_other(model.points, model.points_of(added)), metric.function)
    with report.stage("neighbors"):
        before = search.Searched(model.cells, old_neighbors)
        found = search.grow(points, model.metric, before, options, stage_rng(seed, "neighbors"))
    rows = followed_by(old_rows, new.features.rows)
    lineage = _next_lineage(model.lineage, new, found, seed)
    with report.stage("fuzzy"):
        edges = _edges_of(found, options)
    with report.stage("layout"):
        values = _coordinates(model, found, edges, seed)
    with report.stage("model"):
        spacing = novelty.spacing_of(found.neighbors)
        limits = novelty.limits_after_growth(model, found.neighbors, spacing, found.cells.members)
        profile = model.profile and novelty.with_limit(
            Profile.of(added, model.profile), found.neighbors, found.cells.members
        )

    shift = _median_shift(model.coordinates, values)
    facts = {"n_new_rows": new.features.rows.count, "median_shift": shift, "data_sha256": lineage.data_sha256}
    report.absorb(lineage.parameters, facts | {"rows_have_ids": rows.ids is not None})
    if len(found.cells.members) == len(model.cells.members):
        report.warn("Every new row equals one that the model has, or is empty. They may have been added before.")
    say = report.warn if shift > MAX_USUAL_SHIFT else report.note
    say(
        f"Added {counted(new.features.rows.count, 'row')} to {old_rows.count:,}, "
        f"which moved by a median of {shift:.1%} of the layout's radius."
    )
    return replace(
        model,
        points=points.rows,
        cells=found.cells,
        coordinates=values,
        spacing=spacing,
        far_above=limits.novelty,
        far_distance=limits.distance,
        lineage=lineage,
        rows=rows,
        neighbors=found.neighbors,
        profile=profile,
    )


def _edges_of(found: search.Grown, options: GraphOptions) -> Csr:
    """Among the distinct rows, numbered in their order, which keeps neighbours together in memory."""
    order = found.coarse.order
    vertices = np.append(_vertices_of(found.coarse), np.int32(-1))  # padding reads the last
    lists = found.neighbors
    renumbered = Neighbors(storage.take_rows(lists.indices, order), storage.take_rows(lists.distances, order))
    indices = renumbered.indices
    storage.each_row_block(lambda block: np.copyto(indices[block], vertices.take(indices[block])), indices)
    in_order = row_numbers(len(order))
    return graph.edges_of(renumbered, CoarseStructure(in_order, in_order), None, options)


def _coordinates(model: Model, found: search.Grown, edges: Csr, seed: int) -> NDArray[np.float32]:
    """The graph has no target and the steps no density term. They would undo either, so such old rows stay put."""
    parameters = model.lineage.parameters
    old = model.coordinates
    order = found.coarse.order
    is_new = order >= len(old)
    moves_old = not (parameters["target"] or parameters.get("densmap"))
    growth = Growth(edges, storage.take_rows(old, np.where(is_new, 0, order)), is_new, moves_old)
    by_vertex = lay_out_new(growth, inherit(LayoutOptions(), parameters), seed)
    values = storage.take_rows(by_vertex, _vertices_of(found.coarse))
    if not moves_old:
        values[: len(old)] = old  # the target may have parted equal rows
    return values


def _vertices_of(coarse: CoarseStructure) -> NDArray[np.int32]:
    """Of each row. Copies share their original's."""
    vertices = np.empty(len(coarse.originals), np.int32)
    vertices[coarse.order] = row_numbers(len(coarse.order))
    return vertices.take(coarse.originals)


def _graph_options(model: Model, k: int) -> GraphOptions:
    """A k that equals the number of rows may have been clamped, so it is raised to at least the default."""
    options = inherit(GraphOptions(), {name: model.lineage.parameters[name] for name in GRAPH_PARAMETERS})
    return replace(options, n_neighbors=max(k, options.n_neighbors) if k == len(model.coordinates) else k)


def _next_lineage(old: Lineage, new: NewRows, found: search.Grown, seed: int) -> Lineage:
    method = "exact" if found.cells.centres is None else "cells"
    added = new.features.sha256
    return replace(
        old,
        data_sha256=digests.of_json([old.data_sha256, added]),
        digest=digests.of_json([old.digest, added, seed]),
        parameters=old.parameters | {"n_neighbors": found.neighbors.k, "knn": method},
    )


def _median_shift(old: NDArray[np.float32], values: NDArray[np.float32]) -> float:
    """As a share of the old layout's root-mean-square radius."""
    sample = evenly_spaced(len(old), MEASURED_ROWS)
    before = old[sample].astype(np.float64)
    radius = np.sqrt(before.var(axis=0).sum())
    shifts = np.sqrt(np.square(values[sample] - before).sum(axis=1))
    return round(float(np.median(shifts) / (radius or 1)), DECIMALS)
