"""A metric fitted to a data set: it turns rows into `Points`, and the families' scores into distances."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError
from umapcli.numerics import linalg, storage
from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.numerics.rowwise import reciprocal, scale_columns, values_of
from umapcli.stages.metrics import families
from umapcli.stages.metrics.families import BIT_FAMILIES, Constants, Points
from umapcli.stages.metrics.table import CUSTOM, METRICS, MetricDefinition

# Sparse rows are expanded, for the quicker dense search, only if that takes little memory or little more than they do.
MAX_EXPANDED_BYTES, MAX_EXPANSION = 256 << 20, 2
MAX_MAHALANOBIS_COLUMNS = 4096
# Rounding keeps the greatest possible distance from being met exactly.
FARTHEST_TOLERANCE = 1e-6
DEGREE = np.pi / 180


class MetricSpec(NamedTuple):
    name: str  # a key of METRICS, "precomputed", or where a custom function lives
    arguments: dict[str, Any]
    function: Callable[..., float] | None = None
    source_sha256: str | None = None

    @property
    def argument_summary(self) -> list[str] | None:
        """As NAME=VALUE, with a digest in place of an array."""
        shown = {
            name: f"sha256:{hashlib.sha256(value.tobytes()).hexdigest()}" if np.ndim(value) else value
            for name, value in self.arguments.items()
        }
        return [f"{name}={value}" for name, value in shown.items()] or None

    @property
    def plain_arguments(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in self.arguments.items()}


@dataclass(frozen=True, eq=False)
class FittedMetric:
    metric: str
    n_features: int
    conditioning: Conditioning = field(default_factory=Conditioning)
    weights: NDArray[np.float64] | None = None  # of the columns
    mixing: NDArray[np.float64] | None = None  # (features, features), applied on the right
    unit: float = 1.0  # one unit of the transformed rows, in the metric's own units
    power: float = 2.0
    is_sparse: bool = False

    @property
    def definition(self) -> MetricDefinition:
        return METRICS.get(self.metric, CUSTOM)

    @property
    def constants(self) -> Constants:
        return self.definition.constants._replace(power=self.power, n_features=self.n_features)

    def points(self, rows: Any, function: Callable[..., float] | None = None) -> Points:
        """Of rows that `transform` has made."""
        centres_itself = self.is_sparse and self.metric == "correlation"
        family = families.CENTRED_SQUARES if centres_itself else self.definition.family
        return Points(rows, family, self.constants, function)

    def transform(self, matrix: Any) -> Any:
        if self.is_sparse:
            import scipy.sparse

            return self._block(scipy.sparse.csr_array(matrix))
        is_plain = self.definition.transform is None and self.weights is None and self.mixing is None
        if is_plain and isinstance(matrix, np.ndarray):
            return self.conditioning.apply(matrix)
        return storage.map_rows(self._block, matrix)

    def distances(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Infinite where rows share nothing, or where the score was."""
        metric, present = self.definition, np.isfinite(scores)
        finished = metric.finish(np.where(present, scores, 0).astype(np.float64), self.constants)
        for _ in range(metric.scale_power):
            finished *= self.unit
        if finished.max(initial=0) > np.finfo(np.float32).max:
            raise DataError(f"{self.metric} distances are too large for float32. Rescale the data.")
        present &= finished < metric.farthest * (1 - FARTHEST_TOLERANCE)
        return np.where(present, finished, np.inf).astype(np.float32)

    def _block(self, block: Any) -> Any:
        if self.definition.transform:
            return self.definition.transform(block if self.weights is None else block * self.weights)
        block = self.conditioning.block(block) if isinstance(block, np.ndarray) else self.conditioning.apply(block)
        if self.weights is not None:
            block = scale_columns(block, self.weights)
        return block if self.mixing is None else linalg.multiply(block, self.mixing)


def fit_metric(matrix: Any, choice: MetricSpec) -> FittedMetric:
    name, arguments = choice.name, choice.arguments
    power = float(arguments.get("p", 2))
    if name == "hamming" and _is_binary(matrix):
        name = "matching"  # the same distances, from packed bits
    elif name in ("minkowski", "wminkowski"):
        name = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(power, name)
    space = FittedMetric(name, matrix.shape[1], power=power)
    space = replace(space, is_sparse=_stays_sparse(matrix, space))
    if name == "haversine" and arguments.get("degrees"):
        return replace(space, weights=np.full(matrix.shape[1], DEGREE))
    if space.definition.transform:
        return space
    conditioning = Conditioning.fit(matrix, space.definition.family is families.POWERS, not space.is_sparse)
    space = replace(space, conditioning=conditioning, unit=1 / conditioning.scale)
    if choice.name == "wminkowski":
        weights = _per_column(arguments, "w", matrix)
        return _weighted(space, np.where(weights > 0, weights ** (1 / power), 0))
    if name == "seuclidean" and "sigma" in arguments:
        return _weighted(space, reciprocal(np.sqrt(_per_column(arguments, "sigma", matrix))))
    if name == "seuclidean":
        variances = column_moments(conditioning.apply(matrix))[1]
        return replace(space, weights=reciprocal(np.sqrt(variances)), unit=1.0)
    return _mahalanobis(space, matrix, arguments.get("vinv")) if name == "mahalanobis" else space


def _stays_sparse(matrix: Any, space: FittedMetric) -> bool:
    if isinstance(matrix, np.ndarray) or space.definition.needs_dense or space.metric == "mahalanobis":
        return False
    expanded = matrix.shape[0] * matrix.shape[1] * (1 / 8 if space.definition.family in BIT_FAMILIES else 4)
    return bool(expanded > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * 8 * matrix.nnz))


def _is_binary(matrix: Any) -> bool:
    values = values_of(matrix)
    return all(storage.each_row_block(lambda rows: ((values[rows] == 0) | (values[rows] == 1)).all(), values))


def _per_column(arguments: dict[str, Any], name: str, matrix: Any) -> NDArray[np.float64]:
    values = np.atleast_1d(arguments.get(name, np.ones(matrix.shape[1])))
    if values.shape != (matrix.shape[1],) or values.min() < 0 or values.max() == 0:
        raise DataError(
            f"--metric-arg {name} needs {matrix.shape[1]} values, one a column: none negative, not all zero."
        )
    return values


def _weighted(space: FittedMetric, weights: NDArray[np.float64]) -> FittedMetric:
    """Weights are held near one, whatever their scale, so that the rows stay well conditioned."""
    return replace(space, weights=weights / weights.max(), unit=space.unit * float(weights.max()))


def _mahalanobis(space: FittedMetric, matrix: Any, inverse: NDArray[np.float64] | None) -> FittedMetric:
    width = matrix.shape[1]
    if width > MAX_MAHALANOBIS_COLUMNS:
        raise DataError(f"mahalanobis takes at most {MAX_MAHALANOBIS_COLUMNS} columns, not {width}. Pass --pca 50.")
    if inverse is None:
        means = column_moments(narrowed := space.conditioning.apply(matrix))[0].astype(np.float32)
        centred = storage.map_rows(lambda block: block - means, narrowed)
        basis, independent = linalg.whitening(linalg.multiply_transposed(centred, centred) / max(len(centred) - 1, 1))
        return replace(space, mixing=basis * independent, unit=1.0)
    if np.size(inverse) != width * width:
        raise DataError(f"--metric-arg vinv needs a {width} x {width} matrix, not {np.size(inverse)} values.")
    inverse = np.reshape(inverse, (width, width))
    basis, independent = linalg.whitening(inverse := (inverse + inverse.T) / 2)
    mixing = linalg.small_product(inverse, basis * independent)
    if not np.allclose(mixing @ mixing.T, inverse, atol=1e-4 * np.abs(inverse).max()) or not mixing.any():
        raise DataError("--metric-arg vinv is not positive semi-definite. Pass the inverse of a covariance matrix.")
    return replace(space, mixing=mixing / np.abs(mixing).max(), unit=space.unit * float(np.abs(mixing).max()))
