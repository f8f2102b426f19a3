"""The table of metrics. Each is a row transform, a kernel family and a function that finishes the family's score."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics.elementary import LN2
from umapcli.numerics.rowwise import divide_rows, like, row_sums, unit_rows, values_of
from umapcli.stages.metrics import families as f
from umapcli.stages.metrics.families import Constants, Family

# A float32 with exactly one bit set, which is how sparse rows hold a member of a set.
ONE_BIT = 2.0
LATITUDE_TOLERANCE = 1e-6


def pack_bits(block: Any) -> Any:
    if not isinstance(block, np.ndarray):
        return like(block, np.full(block.nnz, ONE_BIT, np.float32))
    packed = np.zeros((len(block), -(-block.shape[1] // 32) * 4), np.uint8)
    packed[:, : -(-block.shape[1] // 8)] = np.packbits(block != 0, axis=1, bitorder="little")
    return packed.view(np.float32)


def unpack_bits(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.unpackbits(rows.view(np.uint8), axis=1, bitorder="little").astype(np.float32)


def _float32(block: Any) -> Any:
    return like(block, np.ascontiguousarray(values_of(block), np.float32))


def _directions(block: Any) -> Any:
    return unit_rows(_float32(block))


def _standardised(block: Any) -> Any:
    """Centred unit rows. Sparse rows are only scaled; their family does the centring."""
    if not isinstance(block, np.ndarray):
        sums, squares = row_sums(block := _float32(block))
        spread = squares - sums * sums / block.shape[1]
        return divide_rows(block, np.sqrt(np.where(spread > 1e-12 * squares, spread, 0)))
    wide = block.astype(np.result_type(block.dtype, np.float32), copy=False)
    block = _float32(wide - wide[:, :1])  # removes an offset before narrowing, and makes a constant row exactly zero
    return unit_rows(block - (row_sums(block)[0] / block.shape[1]).astype(np.float32)[:, None])


def _ranked(block: NDArray) -> NDArray[np.float32]:
    """Standardised ranks, with ties sharing their mean rank."""
    order = np.argsort(block, axis=1)
    ascending, places = np.take_along_axis(block, order, axis=1), np.arange(block.shape[1], dtype=np.float32)
    rises = np.pad(ascending[:, 1:] != ascending[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    first = np.maximum.accumulate(np.where(rises[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(rises[:, 1:], places, np.inf)[:, ::-1], axis=1)[:, ::-1]
    ranks = np.empty(block.shape, np.float32)
    np.put_along_axis(ranks, order, first + last, axis=1)
    return _standardised(ranks)


def _shares(block: Any) -> Any:
    if values_of(block := _float32(block)).min(initial=0) < 0:
        raise DataError("this metric compares distributions, but there are negative values. Choose another --metric.")
    return divide_rows(block, row_sums(block)[0])


def _root_shares(block: Any) -> Any:
    return like(block, np.sqrt(values_of(_shares(block))))


def _on_sphere(block: NDArray) -> NDArray[np.float32]:
    if block.shape[1] != 2:
        raise DataError(
            f"haversine needs latitude and longitude, not {block.shape[1]} columns. Pass --columns LAT,LON."
        )
    latitude, longitude = block.astype(np.float64).T
    if np.abs(latitude).max(initial=0) > math.pi / 2 + LATITUDE_TOLERANCE:
        raise DataError(
            "a latitude lies beyond the poles. Put latitude first; for degrees, pass --metric-arg degrees=1."
        )
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=1).astype(np.float32)


def _same(scores: NDArray, constants: Constants) -> NDArray:
    return scores


def _root(scores: NDArray, constants: Constants) -> NDArray:
    return np.sqrt(scores)


def _half(scores: NDArray, constants: Constants) -> NDArray:
    return scores / 2


class MetricDefinition(NamedTuple):
    family: Family
    finish: Callable[[NDArray, Constants], NDArray] = _same
    transform: Callable[[Any], Any] | None = None  # of a block of rows; without one the data is only conditioned
    scale_power: int = 0  # distances grow as this power of the data's scale
    arguments: tuple[str, ...] = ()
    farthest: float = math.inf  # rows this far apart share nothing, and get no edge
    zero_is_void: bool = False  # a row that transforms to zeros has no distance to any other
    needs_dense: bool = False
    constants: Constants = Constants()
    in_pynndescent: str = "euclidean"  # a metric that ranks the transformed rows alike


def _angular(transform: Callable[[Any], Any], in_pynndescent: str, needs_dense: bool = False) -> MetricDefinition:
    return MetricDefinition(f.SQUARES, _half, transform, 0, (), 2, True, needs_dense, in_pynndescent=in_pynndescent)


def _on_sets(name: str, family: Family = f.SETS, **weights: float) -> MetricDefinition:
    """Unless absent bits count as agreement, rows with no bit in common are as far apart as can be."""
    overlap_only = family is f.SETS and weights.get("neither_below", 0) == weights.get("neither_above", 0)
    farthest = 1 if overlap_only else math.inf
    return MetricDefinition(family, _same, pack_bits, 0, (), farthest, overlap_only, False, Constants(**weights), name)


_EUCLIDEAN = MetricDefinition(f.SQUARES, _root, scale_power=1)
_MINKOWSKI = MetricDefinition(f.POWERS, lambda s, c: s ** (1 / c.power), None, 1, ("p",), in_pynndescent="minkowski")

METRICS = {
    "euclidean": _EUCLIDEAN,
    "sqeuclidean": MetricDefinition(f.SQUARES, scale_power=2),
    "manhattan": MetricDefinition(f.ABSOLUTES, scale_power=1, in_pynndescent="manhattan"),
    "chebyshev": MetricDefinition(f.MAXIMUM, scale_power=1, in_pynndescent="chebyshev"),
    "minkowski": _MINKOWSKI,
    "wminkowski": _MINKOWSKI._replace(arguments=("w", "p")),
    "seuclidean": _EUCLIDEAN._replace(arguments=("sigma",)),
    "mahalanobis": _EUCLIDEAN._replace(arguments=("vinv",)),
    "canberra": MetricDefinition(f.CANBERRA, transform=_float32, in_pynndescent="canberra"),
    "braycurtis": MetricDefinition(f.BRAY_CURTIS, transform=_float32, zero_is_void=True, in_pynndescent="braycurtis"),
    "cosine": _angular(_directions, "cosine"),
    "correlation": _angular(_standardised, "correlation"),
    "spearman": _angular(_ranked, "cosine", needs_dense=True),
    "hellinger": _angular(_root_shares, "cosine")._replace(finish=lambda s, c: np.sqrt(s / 2), farthest=1),
    "jensenshannon": MetricDefinition(
        f.JENSEN_SHANNON, _root, _shares, 0, (), math.sqrt(LN2), True, in_pynndescent="hellinger"
    ),
    "haversine": MetricDefinition(
        f.SQUARES,
        lambda s, c: 2 * np.arcsin(np.minimum(np.sqrt(s) / 2, 1)),
        _on_sphere,
        0,
        ("degrees",),
        needs_dense=True,
    ),
    "hamming": MetricDefinition(f.MISMATCHES, lambda s, c: s / c.n_features, in_pynndescent="hamming"),
    "jaccard": _on_sets("jaccard"),
    "dice": _on_sets("jaccard", shared=2),
    "sokalsneath": _on_sets("jaccard", shared=0.5),
    "matching": _on_sets("hamming", neither_below=1),
    "rogerstanimoto": _on_sets("hamming", shared=0.5, neither_below=0.5),
    "sokalmichener": _on_sets("hamming", shared=0.5, neither_below=0.5),
    "russellrao": _on_sets("russellrao", neither_below=1, neither_above=1),
    "yule": _on_sets("yule", f.YULE),
}
# What a user's function is given, and how its results are read.
CUSTOM = MetricDefinition(f.SQUARES, transform=_float32, needs_dense=True)
PRECOMPUTED = "precomputed"

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "taxicab": "manhattan",
    "cityblock": "manhattan",
    "linf": "chebyshev",
    "linfty": "chebyshev",
    "linfinity": "chebyshev",
    "weighted_minkowski": "wminkowski",
    "standardised_euclidean": "seuclidean",
    "spearmanr": "spearman",
    "jensen_shannon": "jensenshannon",
    "jensen-shannon": "jensenshannon",
    "tanimoto": "jaccard",
}
ARGUMENT_ALIASES = {"V": "sigma", "VI": "vinv"}  # scipy's names
