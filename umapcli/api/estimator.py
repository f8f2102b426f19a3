"""`UMAP`: the pipeline as a scikit-learn estimator, with umap-learn's parameter names."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from umapcli import growing
from umapcli.api import arguments
from umapcli.api.calling import library_call
from umapcli.api.parameters import PARAMETER_OF_OPTION, machine_options, parameters_of, run_options, target_of
from umapcli.artifacts import Rows
from umapcli.commands.support import dataset
from umapcli.commands.support import metric as metric_files
from umapcli.commands.support.new_rows import check_ids
from umapcli.dataset import Dataset
from umapcli.errors import UsageError
from umapcli.io import coordinates, reading, stored
from umapcli.io.arrays.memory import ArraySource
from umapcli.io.atomic import Staging
from umapcli.io.source import MatrixRequest
from umapcli.io.stored import archive
from umapcli.options.declaring import is_custom_metric
from umapcli.options.reading import SelectOptions
from umapcli.options.values import inherit
from umapcli.pipeline import Pipeline, Start
from umapcli.report import Report
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.stages.transform import NewRows, place
from umapcli.stages.transform.model import Model
from umapcli.types import JsonDict, Matrix


class UMAP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Uniform manifold approximation and projection, with the bytes that `umapcli run` gives.

    The parameters are umap-learn's, and mean what `umapcli run --help` says of the options with their names. These
    differ from both:

    - `random_state`: None stands for the seed 42, so every fit can be repeated.
    - `transform_seed`: None stands for the seed of the fit.
    - `target_metric`: "auto" takes text and integers for labels, and fractions for measurements.
    - `n_jobs` is not limited by a seed.
    - `low_memory`, `unique` and `angular_rp_forest` change nothing: memory is always spared, equal rows are always
      embedded once, and the search suits itself to the metric.
    - `knn`, `recall`, `preprocess`, `pca` and `assume` are `run`'s, and umap-learn lacks them.

    After `fit`, `embedding_` holds the coordinates and `graph_` the fuzzy graph.
    """

    embedding_: NDArray[np.float32]
    graph_: scipy.sparse.csr_matrix

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        metric: str | arguments.Distance = "euclidean",
        metric_kwds: Mapping[str, ArrayLike] | None = None,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: str | ArrayLike = "spectral",
        min_dist: float = 0.1,
        spread: float = 1.0,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        target_metric: str = "auto",
        target_weight: float = 0.5,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
        dens_var_shift: float = 0.1,
        precomputed_knn: tuple[Any, ...] | None = None,
        knn: str = "auto",
        recall: float | None = None,
        preprocess: str = "auto",
        pca: int | None = None,
        assume: str | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        transform_seed: int | None = None,
        n_jobs: int | None = -1,
        low_memory: bool = True,
        unique: bool = False,
        angular_rp_forest: bool = False,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.min_dist = min_dist
        self.spread = spread
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.target_metric = target_metric
        self.target_weight = target_weight
        self.densmap = densmap
        self.dens_lambda = dens_lambda
        self.dens_frac = dens_frac
        self.dens_var_shift = dens_var_shift
        self.precomputed_knn = precomputed_knn
        self.knn = knn
        self.recall = recall
        self.preprocess = preprocess
        self.pca = pca
        self.assume = assume
        self.random_state = random_state
        self.transform_seed = transform_seed
        self.n_jobs = n_jobs
        self.low_memory = low_memory
        self.unique = unique
        self.angular_rp_forest = angular_rp_forest
        self.verbose = verbose

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Embed `X`, which is dense, sparse or a data frame. `y` supervises; -1, None and NaN are no labels."""
        with library_call(PARAMETER_OF_OPTION) as display:
            matrix = self._validated(X, reset=True)
            metric = self._metric_to_fit()
            target = target_of(y)
            options = run_options(self.get_params(deep=False), metric.name, target)
            shaping = options.embedding
            display.run_under(options.common.machine)
            report = Report(display)

            source = self._source_to_fit(matrix, shaping.data.select)
            features, _ = dataset.read_data(
                source, shaping.data, metric.name, self.n_components, report, dataset.GivenColumns(target)
            )
            data = Dataset(features, shaping.data, metric, options.common.seed_or())
            start = None if isinstance(self.init, str) else Start(arguments.as_start(self.init))

            pipeline = Pipeline(data, report, keep={"index", "neighbors"})
            embedding = pipeline.embed(shaping.init, shaping.layout, start)
            self._model = _apart_from(pipeline.fit_model(embedding), features.matrix) if data.has_rows else None
            self._metric: MetricSpec | None = metric
            self.embedding_ = embedding.coordinates.values.copy()
            self.graph_ = scipy.sparse.csr_matrix(embedding.graph.edges.to_scipy())
        return self

    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> NDArray[np.float32]:
        return self.fit(X, y).embedding_

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Place new rows in the fitted layout. A row equal to a training row gets that row's coordinates."""
        check_is_fitted(self)
        with library_call(PARAMETER_OF_OPTION) as display:
            display.run_under(machine_options(self.get_params(deep=False)))
            report = Report(display)
            model = self._require_model("transform")
            new = self._as_new_rows(X, model, report)
            metric = self._metric or self._restored_metric(model)
            return place(new, model, metric, self._seed_for_new_rows(model), report).placed.positions

    def update(self, X: Any) -> Self:
        """Add rows as `umapcli update` does. `embedding_` then has the old rows and the new, and `graph_` is gone."""
        check_is_fitted(self)
        with library_call(PARAMETER_OF_OPTION) as display:
            display.run_under(machine_options(self.get_params(deep=False)))
            report = Report(display)
            model = self._require_model("update")
            new = self._as_new_rows(X, model, report)
            if model.rows and model.rows.ids is not None:
                new = new._replace(features=replace(new.features, rows=_named_by_index(X, model.rows)))
            metric = self._metric or self._restored_metric(model)
            self._model = growing.update(model, new, metric, self._seed_for_new_rows(model), report)
        self.embedding_ = self._model.coordinates.copy()
        if hasattr(self, "graph_"):
            del self.graph_
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `umapcli transform --model` and `load` read. It holds the training rows."""
        check_is_fitted(self)
        with library_call(PARAMETER_OF_OPTION), Staging([]) as staging:
            model = self._require_model("save")
            coordinates.check_suffix(Path(path), (".npz",), "path")
            staging.reserve(Path(path), "path")
            staging.write(Path(path), partial(archive.write, artifact=model))
            staging.commit()

    @classmethod
    def load(cls, path: str | os.PathLike[str], metric: str | arguments.Distance | None = None) -> Self:
        """Read a model that `save` or `umapcli run --model` wrote. It has no `graph_`.

        A model only names a custom metric, and code is never loaded on a file's word: pass it as `metric`.
        """
        with library_call(PARAMETER_OF_OPTION):
            model = stored.read_model(Path(path))
            estimator = cls(**parameters_of(model))
            if is_custom_metric(str(estimator.metric)) != (metric is not None):
                remedy = "Pass that function as metric." if metric is None else "Leave out metric."
                raise UsageError(f"{path}: was fitted with the metric {estimator.metric}. {remedy}")
            estimator.metric = metric or estimator.metric
            estimator._model = model
            estimator._metric = estimator._restored_metric(model)
            if metric and not metric_files.is_the_one_in(model.lineage, estimator._metric):
                raise UsageError(f"{path}: was fitted with other code than this metric. Restore that, or fit again.")
        estimator.embedding_ = model.coordinates.copy()
        estimator.n_features_in_ = model.n_features
        if model.names is not None:
            estimator.feature_names_in_ = np.array(model.names, object)
        return estimator

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == PRECOMPUTED
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> JsonDict:
        """A compiled metric is left behind, and compiled again when it is next needed."""
        state = super().__getstate__()
        return state | {"_metric": None} if "_metric" in state else state

    def _validated(self, X: Any, reset: bool) -> Matrix:
        """As scikit-learn does it, which also records or checks the columns."""
        if arguments.is_instance(X, "pandas", "DataFrame"):
            X = _with_usable_names(X)
        # Among distances, an infinite one means "not a neighbour".
        return validate_data(
            self, X, reset=reset, accept_sparse=["csr", "csc", "coo"], ensure_all_finite=self.metric != PRECOMPUTED
        )

    @property
    def _given_neighbors(self) -> tuple[Any, ...] | None:
        """Their indices and distances. umap-learn allows a search index after those, and Nones in their place."""
        if self.precomputed_knn is None or self.precomputed_knn[0] is None:
            return None
        return self.precomputed_knn[:2]

    def _metric_to_fit(self) -> MetricSpec:
        if self._given_neighbors:
            return MetricSpec(PRECOMPUTED, {})
        return arguments.metric_of(self.metric, self.metric_kwds)

    def _source_to_fit(self, matrix: Matrix, select: SelectOptions) -> ArraySource:
        if not self._given_neighbors:
            names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
            return ArraySource(matrix, select, names)
        indices, distances = self._given_neighbors
        n_rows = matrix.shape[0]
        if len(indices) != n_rows:
            raise UsageError(f"precomputed_knn has {len(indices):,} rows, but X has {n_rows:,}. Search X again.")
        return arguments.NeighborLists(indices, distances, select)

    def _as_new_rows(self, X: Any, model: Model, report: Report) -> NewRows:
        source = ArraySource(self._validated(X, reset=False), SelectOptions())
        request = MatrixRequest()
        features = reading.read_features(source, reading.choose(source, request, report), request, report)
        select = inherit(SelectOptions(), {"assume": self.assume})
        # scikit-learn has checked that the columns are the model's, in its order.
        return NewRows(replace(features, names=model.names), select.assumes("counts"))

    def _seed_for_new_rows(self, model: Model) -> int:
        return model.lineage.seed if self.transform_seed is None else self.transform_seed

    def _require_model(self, method: str) -> Model:
        if self._model is None:
            raise UsageError(f"{method} needs the rows themselves, and this estimator was fitted on their distances.")
        return self._model

    def _restored_metric(self, model: Model) -> MetricSpec:
        """A built-in metric's arguments are part of the model already."""
        name = model.lineage.parameters["metric"]
        if is_custom_metric(name):
            self._metric = arguments.metric_of(self.metric, model.metric_arguments)
            return self._metric
        return MetricSpec(name, {})


def _with_usable_names(frame: Any) -> Any:
    """scikit-learn refuses columns whose names repeat, or are only partly text, as `pandas.concat` leaves them."""
    if frame.columns.has_duplicates:
        return frame.set_axis(range(frame.shape[1]), axis="columns")
    is_text = [isinstance(name, str) for name in frame.columns]
    return frame.rename(columns=str) if any(is_text) and not all(is_text) else frame


def _named_by_index(X: Any, old: Rows) -> Rows:
    """For a model whose rows have ids, as one from the command line may."""
    if not arguments.is_instance(X, "pandas", "DataFrame") or arguments.is_instance(X.index, "pandas", "RangeIndex"):
        raise UsageError(f"The model's rows go by {old.id_name!r}. Pass a data frame with the new rows' as its index.")
    rows = Rows(len(X), old.id_name, arguments.as_column(X.index.to_series(), "X"))
    check_ids(old, rows)
    return rows


def _apart_from(model: Model, matrix: Matrix) -> Model:
    """The caller may change its array after the fit."""
    if scipy.sparse.issparse(model.points) or (
        isinstance(matrix, np.ndarray) and np.may_share_memory(model.points, matrix)
    ):
        return replace(model, points=model.points.copy())
    return model
