"""A metric fitted to a data set: it turns rows into `Points`, and the families' scores into distances."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.errors import DataError, TooLargeError
from umapcli.numerics import linalg, storage
from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.numerics.grouping import evenly_spaced
from umapcli.numerics.rowwise import reciprocal, scale_columns, values_of
from umapcli.stages.metrics import domains, families, mahalanobis, wide
from umapcli.stages.metrics.families import BIT_FAMILIES, BITS_PER_WORD, Constants, Points
from umapcli.stages.metrics.table import CUSTOM, METRICS, MetricDefinition
from umapcli.types import JsonDict, Matrix

type Arguments = dict[str, float | NDArray[np.float64]]

# Sparse rows are expanded, for the quicker dense search, only if that takes little memory or little more than they do.
MAX_EXPANDED_BYTES = 256 << 20
MAX_EXPANSION = 2
# Very wide rows that are emptier than this stay sparse however few they are.
MIN_EXPANDED_DENSITY = 1 / 256
WORD_BYTES = 4
STORED_VALUE_BYTES = 8
# The scale of very wide rows is judged on this many.
SCALE_SAMPLE_ROWS = 255
DEGREE = np.pi / 180
NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


class MetricSpec(NamedTuple):
    """A metric as the user asked for it."""

    name: str  # a key of METRICS, "precomputed", or where a custom function lives
    arguments: Arguments
    function: Callable[..., float] | None = None
    source_sha256: str | None = None

    @property
    def argument_summary(self) -> list[str] | None:
        """As NAME=VALUE, with a digest in place of an array."""
        return [f"{name}={_summary_of(value)}" for name, value in self.arguments.items()] or None

    @property
    def plain_arguments(self) -> JsonDict:
        return {name: np.asarray(value).tolist() for name, value in self.arguments.items()}

    @property
    def custom_arguments(self) -> JsonDict:
        """What must be stored to call a custom metric again. A built-in one's arguments are fitted into it."""
        return self.plain_arguments if self.function else {}


@dataclass(frozen=True, eq=False)
class FittedMetric:
    metric: str
    n_features: int
    conditioning: Conditioning = field(default_factory=Conditioning)
    weights: Matrix | None = None  # one for each column; for very wide rows, as a single sparse row
    mixing: NDArray[np.float64] | None = None  # (features, directions), applied on the right
    unit: float = 1.0  # one unit of the transformed rows, in the metric's own units
    power: float = 2.0
    is_sparse: bool = False

    @property
    def definition(self) -> MetricDefinition:
        return METRICS.get(self.metric, CUSTOM)

    @property
    def constants(self) -> Constants:
        return self.definition.constants._replace(power=self.power, n_features=self.n_features)

    def points(self, rows: Matrix, function: Callable[..., float] | None = None) -> Points:
        """Of rows that `transform` has made."""
        centres_itself = self.is_sparse and self.metric == "correlation"
        family = families.CENTRED_SQUARES if centres_itself else self.definition.family
        return Points(rows, family, self.constants, function)

    def transform(self, matrix: Matrix) -> Matrix:
        """Refuses rows outside the metric's domain."""
        self._check_domain(matrix)
        if self.is_sparse:
            import scipy.sparse

            return self._transform_block(scipy.sparse.csr_array(matrix))
        is_plain = self.definition.transform is None and self.weights is None and self.mixing is None
        if is_plain and isinstance(matrix, np.ndarray):
            return self.conditioning.apply(matrix)
        return storage.map_rows(self._transform_block, matrix)

    def distances(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Infinite where rows share nothing, or where the score was."""
        definition = self.definition
        is_present = np.isfinite(scores)
        finished = definition.finish(np.where(is_present, scores, 0).astype(np.float64), self.constants)
        for _ in range(definition.scale_power):
            finished *= self.unit
        if finished.max(initial=0) > np.finfo(np.float32).max:
            raise DataError(f"{self.metric} distances are too large for float32. Rescale the data.")
        is_present &= ~definition.shares_nothing(finished)
        return np.where(is_present, finished, np.inf).astype(np.float32)

    def _check_domain(self, matrix: Matrix) -> None:
        domain = self.definition.domain
        if domains.has_forbidden_negatives(matrix, domain):
            raise DataError(
                f"some values are negative, as read or after preprocessing, and {self.metric} compares {domain}. "
                "Correct them, or fit with another --metric."
            )
        in_degrees = self.weights is not None
        if domain == "places" and not domains.are_places(matrix, in_degrees):
            units = "degrees" if in_degrees else "radians"
            raise DataError(f"some places lie beyond the poles. Give latitude, then longitude, in {units}.")

    def _transform_block(self, block: Matrix) -> Matrix:
        if self.definition.transform:
            return self.definition.transform(block if self.weights is None else block * self.weights)
        block = self.conditioning.block(block) if isinstance(block, np.ndarray) else self.conditioning.apply(block)
        if isinstance(self.weights, np.ndarray):
            block = scale_columns(block, self.weights)
        elif self.weights is not None:
            block = wide.scale_columns(block, self.weights)
        return block if self.mixing is None else linalg.multiply(block, self.mixing)


def fit_metric(matrix: Matrix, spec: MetricSpec) -> FittedMetric:
    arguments = spec.arguments
    power = float(arguments.get("p", 2))
    fitted = FittedMetric(_quickest_equivalent(spec.name, power, matrix), matrix.shape[1], power=power)
    fitted = replace(fitted, is_sparse=_stays_sparse(matrix, fitted))
    if spec.name == "haversine":
        return _fit_haversine(fitted, matrix, in_degrees=bool(np.any(arguments.get("degrees"))))
    if fitted.definition.transform:
        return fitted
    if spec.name == "mahalanobis":
        return _fit_mahalanobis(fitted, matrix, arguments.get("vinv"))
    fitted = _conditioned(fitted, matrix)
    if "w" in arguments:
        return _weighted(fitted, _per_column(arguments, "w", matrix) ** (1 / power))
    if "sigma" in arguments:
        return _weighted(fitted, reciprocal(np.sqrt(_per_column(arguments, "sigma", matrix))))
    if spec.name == "seuclidean":
        return replace(fitted, weights=_inverse_deviations(matrix, fitted), unit=1.0)
    return fitted


def _summary_of(argument: float | NDArray[np.float64]) -> object:
    is_array = np.ndim(argument) > 0
    return f"sha256:{hashlib.sha256(np.asarray(argument).tobytes()).hexdigest()}" if is_array else argument


def _quickest_equivalent(name: str, power: float, matrix: Matrix) -> str:
    """A metric that gives the same distances on these rows."""
    if name == "hamming" and is_binary(matrix):
        return "matching"
    if name in ("minkowski", "wminkowski"):
        return NAMED_POWERS.get(power, name)
    return name


def is_binary(matrix: Matrix) -> bool:
    values = values_of(matrix)
    return all(storage.each_row_block(lambda rows: ((values[rows] == 0) | (values[rows] == 1)).all(), values))


def _stays_sparse(matrix: Matrix, fitted: FittedMetric) -> bool:
    if isinstance(matrix, np.ndarray):
        return False
    n_values = math.prod(matrix.shape)
    values_per_word = BITS_PER_WORD if fitted.definition.family in BIT_FAMILIES else 1
    expanded_bytes = n_values * WORD_BYTES / values_per_word
    is_nearly_empty = wide.is_very_wide(matrix) and matrix.nnz < MIN_EXPANDED_DENSITY * n_values
    if not fitted.definition.needs_dense:
        stored_bytes = STORED_VALUE_BYTES * matrix.nnz
        return is_nearly_empty or bool(expanded_bytes > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * stored_bytes))
    if is_nearly_empty and expanded_bytes > runtime.limits().memory:
        raise TooLargeError(
            f"{fitted.metric} needs dense rows, and {matrix.shape[1]:,} columns of them exceed the memory. "
            "Pass --metric cosine, which keeps them sparse."
        )
    return False


def _conditioned(fitted: FittedMetric, matrix: Matrix) -> FittedMetric:
    if fitted.is_sparse and wide.is_very_wide(matrix):
        matrix = wide.without_unused_columns(matrix[evenly_spaced(matrix.shape[0], SCALE_SAMPLE_ROWS)])
    always_scale = fitted.definition.family is families.POWERS
    conditioning = Conditioning.fit(matrix, always_scale=always_scale, may_fill=not fitted.is_sparse)
    return replace(fitted, conditioning=conditioning, unit=1 / conditioning.scale)


def _per_column(arguments: Arguments, name: str, matrix: Matrix) -> NDArray[np.float64]:
    values = np.atleast_1d(arguments[name])
    if values.shape != (matrix.shape[1],) or values.min() < 0 or values.max() == 0:
        raise DataError(
            f"--metric-arg {name} needs {matrix.shape[1]} values, one a column: none negative, not all zero."
        )
    return values


def _weighted(fitted: FittedMetric, weights: NDArray[np.float64]) -> FittedMetric:
    """Weights are held near one, whatever their scale, so that the rows stay well conditioned."""
    return replace(fitted, weights=weights / weights.max(), unit=fitted.unit * float(weights.max()))


def _inverse_deviations(matrix: Matrix, fitted: FittedMetric) -> Matrix:
    """Zero for a column that does not vary."""
    rows = fitted.conditioning.apply(matrix)
    used = wide.used_columns(rows) if fitted.is_sparse else None
    _, variances = column_moments(rows if used is None else used.select(rows))
    weights = reciprocal(np.sqrt(variances))
    return weights if used is None else used.as_row(weights, rows.shape[1])


def _fit_haversine(fitted: FittedMetric, matrix: Matrix, in_degrees: bool) -> FittedMetric:
    if doubt := domains.doubt_about_places(matrix, in_degrees):
        raise DataError(doubt)
    return replace(fitted, weights=np.full(2, DEGREE)) if in_degrees else fitted


def _fit_mahalanobis(fitted: FittedMetric, matrix: Matrix, inverse: float | NDArray | None) -> FittedMetric:
    n_columns = matrix.shape[1]
    if n_columns > mahalanobis.MAX_COLUMNS:
        raise DataError(f"mahalanobis takes at most {mahalanobis.MAX_COLUMNS} columns, not {n_columns}. Pass --pca 50.")
    fitted = _conditioned(fitted, matrix)
    if inverse is None:
        whitening = mahalanobis.fit_whitening(matrix, fitted.conditioning)
        return replace(fitted, conditioning=whitening.conditioning, mixing=whitening.mixing, unit=1.0)
    mixing = mahalanobis.root_of_inverse(np.asarray(inverse, np.float64), n_columns)
    largest = float(np.abs(mixing).max())
    return replace(fitted, mixing=mixing / largest, unit=fitted.unit * largest)
