"""All that a command has to put into its main output."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from umapcli.artifacts import CLUSTER, CLUSTER_NAME, Clusters, Coordinates, Features, Graph, Marker
from umapcli.stages.prepare import Prepared
from umapcli.types import Column, JsonDict

SIGNIFICANT_DIGITS = 4


class Results(NamedTuple):
    """A table takes only the coordinates and the clusters, and an AnnData everything."""

    coordinates: Coordinates  # they have no axes if there was no layout
    graph: Graph | None  # None if there is none, or the file has it already
    parameters: JsonDict
    seed: int
    key: str | None
    features: Features | None  # of the same rows; they become X in a new AnnData
    prepared: Prepared | None = None  # what was made of them
    clusters: Clusters | None = None

    @property
    def table(self) -> Coordinates:
        if self.clusters is None:
            return self.coordinates
        return replace(self.coordinates, scores=self.coordinates.scores | self.clusters.columns())


def has_by_products(parameters: JsonDict) -> bool:
    """Whether the preprocessing computed anything that an AnnData keeps."""
    return bool(parameters.get("pca") or parameters.get("integrate") or parameters.get("preprocess") == "lognorm")


def keyed(key: str | None, name: str) -> str:
    """What something is called in an AnnData under --key."""
    return f"{key}_{name}" if key else name


def summary_of(clusters: Clusters) -> dict[str, Column]:
    """A row for each marker of each cluster, or one for a cluster without any."""
    from umapcli.columns import arrow

    markers = clusters.markers or [[] for _ in range(clusters.count)]
    n_lines = np.array([max(len(some), 1) for some in markers], np.int64)
    owners = np.arange(clusters.count, dtype=np.int32).repeat(n_lines)
    columns = {CLUSTER: arrow.from_numpy(owners), "size": arrow.from_numpy(clusters.sizes[owners])}
    if clusters.names is None:
        return columns

    columns[CLUSTER_NAME] = arrow.from_strings([clusters.names[owner].encode() for owner in owners])
    has_marker = np.array([bool(some) for some in markers], bool)[owners]
    places = arrow.from_codes(np.where(has_marker, np.cumsum(has_marker) - 1, -1))
    found = [marker for some in markers for marker in some]
    name_field, *figures = Marker._fields
    columns[name_field] = arrow.from_strings([marker.marker.encode() for marker in found]).take(places)
    for field in figures:
        rounded = [float(f"{getattr(marker, field):.{SIGNIFICANT_DIGITS}g}") for marker in found]
        columns[field] = arrow.from_numpy(np.array(rounded)).take(places)
    return columns
