"""What preprocessing computed on the way, under the keys that scanpy and muon give it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Features
from umapcli.columns.names import places_among
from umapcli.io.results import keyed
from umapcli.numerics.conditioning import Conditioning, column_moments
from umapcli.stages.prepare import Prepared
from umapcli.stages.prepare.recipes import Preparation


class Components(NamedTuple):
    """By their locations."""

    of_rows: dict[str, NDArray]  # the last is the one that was searched
    others: dict[str, object]


def components_of(prepared: Prepared, features: Features, var_names: list[str], key: str | None) -> Components:
    """`var_names` are the AnnData's. With a `key`, it stands in front of each name, in place of the X."""
    preparation = prepared.preparation
    front = key or "X"
    of_rows: dict[str, NDArray] = {}
    others = _of_variables(preparation, _places_of(features, var_names), len(var_names), key)
    is_from_obsm = features.selection.startswith("obsm/")
    basis = f"{front}_{features.selection.removeprefix('obsm/').removeprefix('X_')}" if is_from_obsm else front
    if preparation.projection is not None:
        method = "lsi" if preparation.method == "tfidf" else "pca"
        basis = f"{basis}_{method}"
        scores = prepared.matrix if prepared.uncorrected is None else prepared.uncorrected
        of_rows[f"obsm/{basis}"] = scores
        if method == "pca" and not is_from_obsm:
            others[f"uns/{keyed(key, method)}"] = _pca_settings(prepared, scores)
    if prepared.uncorrected is not None:
        of_rows[f"obsm/{basis}_harmony"] = prepared.matrix
    return Components(of_rows, others)


def _places_of(features: Features, var_names: list[str]) -> NDArray[np.int64] | None:
    """Where the features stand among the variables; -1 for one that only `raw` has. None if they are no variables."""
    if features.selection.startswith("obsm/"):
        return None
    if features.names is not None:
        return places_among(var_names, features.names)
    return np.arange(len(var_names)) if len(var_names) == features.matrix.shape[1] else None


def _of_variables(
    preparation: Preparation, places: NDArray[np.int64] | None, n_variables: int, key: str | None
) -> dict[str, object]:
    if places is None:
        return {}
    used = places if preparation.columns is None else places[preparation.columns]
    if (used < 0).any():
        return {}
    entries: dict[str, object] = {}
    if preparation.method == "lognorm":
        entries[f"var/{keyed(key, 'highly_variable')}"] = np.isin(np.arange(n_variables), used)
    if preparation.projection is not None:
        axes = preparation.projection.axes
        loadings = np.zeros((n_variables, axes.shape[1]), np.float32)
        loadings[used] = axes
        entries[f"varm/{keyed(key, 'LSI' if preparation.method == 'tfidf' else 'PCs')}"] = loadings
    return entries


def _pca_settings(prepared: Prepared, scores: NDArray[np.float32]) -> dict[str, object]:
    """scanpy's `ingest` and its plots of the components read these."""
    variances = column_moments(scores, Conditioning().apply).variances
    params = {"zero_center": True, "use_highly_variable": prepared.preparation.method == "lognorm"}
    settings = {"params": params, "variance": variances}
    return settings | {"variance_ratio": variances / prepared.total_variance} if prepared.total_variance else settings
