"""Naming clusters after their markers: features of their rows, or words of their texts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Clusters, Features, Marker
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.group_sums import GroupSums
from umapcli.numerics.grouping import Groups, evenly_spaced, group_by, offsets, row_numbers
from umapcli.options.groups import PrepareOptions
from umapcli.report import Report
from umapcli.stages.cluster import markers
from umapcli.stages.prepare import recipes
from umapcli.stages.prepare.choosing import choose_cofactor, choose_transformation
from umapcli.stages.prepare.values import MIN_GENES, ValueSample
from umapcli.types import Column, Matrix

# A name is made of some of the first few markers.
MAX_CANDIDATES = 10
MARKERS_IN_NAME = 3
# A name takes further markers, up to this many, while another cluster has the same.
MAX_MARKERS_IN_NAME = 6
# So many of a cluster's texts are read.
MAX_TEXTS = 1000


class Measurements(NamedTuple):
    """Named features, among whose rows are those of the graph."""

    features: Features
    places: NDArray[np.int64] | None  # of the graph's rows, unless they are all of them, in order
    prepare: PrepareOptions  # that the graph was built with, if it was built from these


def named(clusters: Clusters, evidence: Column | Measurements, report: Report) -> Clusters:
    if clusters.count == 0:
        return replace(clusters, names=[], markers=[])
    if isinstance(evidence, Measurements):
        found = _marker_features(clusters, evidence, report)
        telling = [sorted(some[:MAX_CANDIDATES], key=_commonness) for some in found]
    else:
        found = telling = _marker_words(clusters, evidence)
    names = distinct_names([[item.marker for item in some] for some in telling])
    return replace(clusters, names=names, markers=found)


def _commonness(marker: Marker) -> float:
    """A gene that is on in the cluster and off elsewhere says more than one that is merely higher."""
    return marker.share_elsewhere - marker.share_in_cluster


def _marker_features(clusters: Clusters, measured: Measurements, report: Report) -> list[list[Marker]]:
    features = measured.features
    assert features.names is not None
    rows = row_numbers(len(clusters.labels)) if measured.places is None else measured.places.astype(np.int32)
    normalise, scale = _normaliser(measured)
    sums = GroupSums(features.matrix, group_by(clusters.labels, clusters.count, rows), normalise)
    are_genes = features.kind == "expression" and len(features.names) >= MIN_GENES
    if are_genes and not scale and ValueSample(features).has_negatives:
        report.warn("The genes are scaled, so rare ones pass for markers. Give `cluster` their counts with --data.")
    report.note(f"Naming the clusters by their markers among {len(features.names):,} features{scale}.")
    return markers.markers_of(sums, clusters.count, features.names, markers.welch_scores)


def _marker_words(clusters: Clusters, texts: Column) -> list[list[Marker]]:
    from umapcli.columns import arrow
    from umapcli.stages.cluster import words

    sample = _sample_of(clusters)
    table = words.word_table(texts.take(arrow.from_numpy(sample.members)))
    if not table.words:
        return [[] for _ in range(clusters.count)]
    by_cluster = Groups(sample.starts, row_numbers(len(sample.members)))
    sums = GroupSums(table.presence.to_scipy(len(table.words)), by_cluster, transform=lambda block: block)
    return markers.markers_of(sums, clusters.count, table.words, words.word_scores)


def _normaliser(measured: Measurements) -> tuple[Callable[[Matrix], Matrix], str]:
    """For blocks of rows; and what it does, in words. Counts are normalised whatever the graph was built from."""
    features = measured.features
    method = choose_transformation(features, measured.prepare, "euclidean").name
    if method not in ("arcsinh", *recipes.COUNT_METHODS):
        method = choose_transformation(features, PrepareOptions(), "euclidean").name
        method = method if method in recipes.COUNT_METHODS else "none"
    if method == "none":
        return Conditioning().apply, ""
    if method == "arcsinh":
        cofactor = choose_cofactor(features, measured.prepare)
        return recipes.Preparation(method, cofactor=cofactor).normalise, ", after arcsinh"
    row_total = recipes.median_total(features.matrix, measured.places)
    return recipes.Preparation("lognorm", row_total=row_total).normalise, ", normalised and logged"


def _sample_of(clusters: Clusters) -> Groups:
    groups = group_by(clusters.labels, clusters.count, row_numbers(len(clusters.labels)))
    slots = [start + evenly_spaced(size, MAX_TEXTS) for start, size in zip(groups.starts, groups.sizes, strict=False)]
    return Groups(offsets(np.minimum(groups.sizes, MAX_TEXTS)), groups.members[np.concatenate(slots)])


def distinct_names(candidates: list[list[str]]) -> list[str]:
    """From each cluster's markers, the best first. The same markers in another order would tell a reader nothing."""
    chosen = [own[:MARKERS_IN_NAME] for own in candidates]
    for _ in range(MAX_MARKERS_IN_NAME - MARKERS_IN_NAME):
        uses = Counter(map(frozenset, chosen))
        chosen = [
            own[: len(some) + 1] if uses[frozenset(some)] > 1 else some
            for own, some in zip(candidates, chosen, strict=True)
        ]
    names = [", ".join(some) for some in chosen]
    repeats = Counter(names)
    return [
        name if name and repeats[name] == 1 else f"{name} (cluster {number})".lstrip()
        for number, name in enumerate(names)
    ]
