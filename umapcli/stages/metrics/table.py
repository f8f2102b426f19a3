"""The table of metrics. Each is a row transform, a kernel family and a function that finishes the family's score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from umapcli.numerics.elementary import LN2
from umapcli.numerics.rowwise import like
from umapcli.stages.metrics import families, row_transforms
from umapcli.stages.metrics.families import BITS_PER_WORD, Constants, Family
from umapcli.types import Matrix

# What a metric takes the values for.
type Domain = Literal["numbers", "abundances", "sets", "codes", "places"]

# A float32 with exactly one bit set, which is how sparse rows hold a member of a set.
ONE_BIT = 2.0
# Rounding keeps the greatest possible distance from being met exactly, except where bits are counted.
FARTHEST_TOLERANCE = 1e-6


def pack_bits(block: Matrix) -> Matrix:
    """A set bit for each value that is not zero."""
    if not isinstance(block, np.ndarray):
        return like(block, np.full(block.nnz, ONE_BIT, np.float32))
    packed = np.packbits(block != 0, axis=1, bitorder="little")
    words = np.zeros((len(block), math.ceil(block.shape[1] / BITS_PER_WORD)), np.float32)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words


def unpack_bits(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.unpackbits(rows.view(np.uint8), axis=1, bitorder="little").astype(np.float32)


def _unchanged(scores: NDArray, constants: Constants) -> NDArray:
    return scores


def _square_root(scores: NDArray, constants: Constants) -> NDArray:
    return np.sqrt(scores)


def _root_of_power(scores: NDArray, constants: Constants) -> NDArray:
    return scores ** (1 / constants.power)


def _half(scores: NDArray, constants: Constants) -> NDArray:
    """Between unit rows, half the squared distance is one minus the cosine."""
    return scores / 2


def _root_of_half(scores: NDArray, constants: Constants) -> NDArray:
    return np.sqrt(scores / 2)


def _arc(squared_chords: NDArray, constants: Constants) -> NDArray:
    return 2 * np.arcsin(np.minimum(np.sqrt(squared_chords) / 2, 1))


def _per_feature(scores: NDArray, constants: Constants) -> NDArray:
    return scores / constants.n_features


@dataclass(frozen=True, kw_only=True)
class MetricDefinition:
    family: Family
    transform: Callable[[Matrix], Matrix] | None = None  # of a block of rows; without one they are only conditioned
    finish: Callable[[NDArray, Constants], NDArray] = _unchanged  # from the family's scores to distances
    constants: Constants = field(default_factory=Constants)
    arguments: tuple[str, ...] = ()  # that --metric-arg may name
    domain: Domain = "numbers"
    scale_power: int = 0  # distances grow as this power of the data's scale
    farthest: float = math.inf  # rows this far apart share nothing, and get no edge
    zero_is_void: bool = False  # a row that transforms to zeros has no distance to any other
    needs_dense: bool = False
    in_pynndescent: str = "euclidean"  # a metric that ranks the transformed rows alike

    def shares_nothing(self, distances: NDArray) -> NDArray[np.bool_]:
        tolerance = 0 if self.family in families.BIT_FAMILIES else FARTHEST_TOLERANCE
        return distances >= self.farthest * (1 - tolerance)


_EUCLIDEAN = MetricDefinition(family=families.SQUARES, finish=_square_root, scale_power=1)
_MINKOWSKI = MetricDefinition(
    family=families.POWERS, finish=_root_of_power, arguments=("p",), scale_power=1, in_pynndescent="minkowski"
)
_COSINE = MetricDefinition(
    family=families.SQUARES,
    transform=row_transforms.directions,
    finish=_half,
    farthest=2,
    zero_is_void=True,
    in_pynndescent="cosine",
)
# Two kinds of set metric: a feature that both rows lack either counts as agreement, or does not.
_SETS = MetricDefinition(family=families.SETS, transform=pack_bits, domain="sets", in_pynndescent="hamming")
_OVERLAP = replace(_SETS, farthest=1, zero_is_void=True, in_pynndescent="jaccard")
_ROGERS_TANIMOTO = replace(_SETS, constants=Constants(shared=0.5, neither_below=0.5))

METRICS = {
    "euclidean": _EUCLIDEAN,
    "sqeuclidean": MetricDefinition(family=families.SQUARES, scale_power=2),
    "manhattan": MetricDefinition(family=families.ABSOLUTES, scale_power=1, in_pynndescent="manhattan"),
    "chebyshev": MetricDefinition(family=families.MAXIMUM, scale_power=1, in_pynndescent="chebyshev"),
    "minkowski": _MINKOWSKI,
    "wminkowski": replace(_MINKOWSKI, arguments=("w", "p")),
    "seuclidean": replace(_EUCLIDEAN, arguments=("sigma",)),
    "mahalanobis": replace(_EUCLIDEAN, arguments=("vinv",), needs_dense=True),
    "canberra": MetricDefinition(
        family=families.CANBERRA, transform=row_transforms.as_float32, in_pynndescent="canberra"
    ),
    "braycurtis": MetricDefinition(
        family=families.BRAY_CURTIS,
        transform=row_transforms.as_float32,
        domain="abundances",
        zero_is_void=True,
        in_pynndescent="braycurtis",
    ),
    "cosine": _COSINE,
    "correlation": replace(_COSINE, transform=row_transforms.standardised, in_pynndescent="correlation"),
    "spearman": replace(_COSINE, transform=row_transforms.standardised_ranks, needs_dense=True),
    "hellinger": replace(
        _COSINE, transform=row_transforms.root_shares, finish=_root_of_half, domain="abundances", farthest=1
    ),
    "jensenshannon": MetricDefinition(
        family=families.JENSEN_SHANNON,
        transform=row_transforms.shares,
        finish=_square_root,
        domain="abundances",
        farthest=math.sqrt(LN2),
        zero_is_void=True,
        in_pynndescent="hellinger",
    ),
    "haversine": MetricDefinition(
        family=families.SQUARES,
        transform=row_transforms.on_sphere,
        finish=_arc,
        arguments=("degrees",),
        domain="places",
        needs_dense=True,
    ),
    "hamming": MetricDefinition(
        family=families.MISMATCHES, finish=_per_feature, domain="codes", in_pynndescent="hamming"
    ),
    "jaccard": _OVERLAP,
    "dice": replace(_OVERLAP, constants=Constants(shared=2)),
    "sokalsneath": replace(_OVERLAP, constants=Constants(shared=0.5)),
    "matching": replace(_SETS, constants=Constants(neither_below=1)),
    "rogerstanimoto": _ROGERS_TANIMOTO,
    "sokalmichener": _ROGERS_TANIMOTO,
    "russellrao": replace(_OVERLAP, constants=Constants(neither_below=1, neither_above=1), in_pynndescent="russellrao"),
    "yule": replace(_SETS, family=families.YULE, in_pynndescent="yule"),
}
# What a user's function is given, and how its results are read.
CUSTOM = MetricDefinition(family=families.SQUARES, transform=row_transforms.as_float32, needs_dense=True)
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
