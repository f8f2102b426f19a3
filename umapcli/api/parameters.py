"""Between the estimator's parameters, which have umap-learn's names, and the options of `run`."""

from numbers import Integral

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from umapcli import runtime
from umapcli.api.arguments import as_column
from umapcli.api.embedding import TARGET_NAME
from umapcli.errors import UsageError
from umapcli.options.commands import RunOptions
from umapcli.options.groups import INIT_METHODS, MachineOptions
from umapcli.options.values import build, without_defaults
from umapcli.stages.transform.model import Model
from umapcli.types import Column, JsonDict

DENSMAP_NAMES = ("dens_lambda", "dens_frac", "dens_var_shift")
# A parameter and an option of one name and meaning.
SHARED_NAMES = (
    *("n_neighbors", "knn", "recall", "local_connectivity", "set_op_mix_ratio", "target_weight", "preprocess", "pca"),
    *("n_components", "min_dist", "spread", "n_epochs", "learning_rate", "repulsion_strength", "negative_sample_rate"),
    *("densmap", *DENSMAP_NAMES, "assume"),
)
PARAMETER_OF_OPTION = {name: name for name in (*SHARED_NAMES, "metric", "init", "verbose")} | {
    "metric_arg": "metric_kwds",
    "seed": "random_state",
    "target": "y",
    "target_type": "target_metric",
    "threads": "n_jobs",
}
# Along one column, every length metric is the same.
TARGET_TYPES = {"auto": "auto", "categorical": "categorical"} | dict.fromkeys(
    ("continuous", "l2", "euclidean", "l1", "manhattan"), "continuous"
)
MAX_DRAWN_SEED = 2**31 - 1


def target_of(y: ArrayLike | None) -> Column | None:
    """None also if no row has a label, as when none of BERTopic's seed topics matches a document."""
    if y is None:
        return None
    column = as_column(y, "y")
    distinct = column.drop_null().unique()
    is_unlabelled = len(distinct) <= 1 and all(label in (-1, "-1") for label in distinct.to_pylist())
    return None if is_unlabelled else column


def run_options(parameters: JsonDict, metric: str, target: Column | None) -> RunOptions:
    """As scikit-learn expects, a parameter that does not apply to this fit is passed over."""
    values = {name: parameters[name] for name in SHARED_NAMES}
    values |= {"metric": metric, "seed": _seed(parameters["random_state"]), **_machine_values(parameters)}
    init = parameters["init"]
    if isinstance(init, str) and init != "auto":
        if init not in INIT_METHODS:
            raise UsageError(f"init takes auto, {', '.join(INIT_METHODS)} or an array, not {init!r}.")
        values["init"] = init
    if target is None:
        del values["target_weight"]
    else:
        values |= {"target": TARGET_NAME, "target_type": _target_type(parameters["target_metric"], target)}
    if not parameters["densmap"]:
        values = {name: value for name, value in values.items() if name not in DENSMAP_NAMES}
    return build(RunOptions, without_defaults(RunOptions, values))


def machine_options(parameters: JsonDict) -> MachineOptions:
    return build(MachineOptions, _machine_values(parameters))


def parameters_of(model: Model) -> JsonDict:
    """Those that the model was fitted with, as they were resolved."""
    recorded = model.lineage.parameters
    parameters = {name: recorded[name] for name in (*SHARED_NAMES, "metric") if name in recorded}
    parameters["assume"] = ",".join(recorded.get("assume") or []) or None
    parameters |= {"random_state": model.lineage.seed, "target_metric": recorded.get("target_type") or "auto"}
    if recorded["init"] in INIT_METHODS:
        parameters["init"] = recorded["init"]
    return parameters | {"metric_kwds": model.metric_arguments or _scalar_arguments(recorded.get("metric_arg"))}


def _scalar_arguments(summary: list[str] | None) -> JsonDict | None:
    """Of an array, a model keeps only the digest, which no later fit accepts in its place."""
    pairs = (item.partition("=") for item in summary or [])
    return {name: text if text.startswith("sha256:") else float(text) for name, _, text in pairs} or None


def _target_type(target_metric: str, target: Column) -> str:
    """As for umap-learn and scikit-learn, integers are labels however many there are."""
    if target_metric not in TARGET_TYPES:
        raise UsageError(f"target_metric takes one of {', '.join(TARGET_TYPES)}, not {target_metric!r}.")
    if target_metric == "auto" and pa.types.is_integer(target.type):
        return "categorical"
    return TARGET_TYPES[target_metric]


def _seed(random_state: object) -> object:
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(MAX_DRAWN_SEED)
    if isinstance(random_state, np.random.Generator):
        return random_state.integers(MAX_DRAWN_SEED)
    return random_state


def _machine_values(parameters: JsonDict) -> JsonDict:
    """As in joblib, `n_jobs` of -1 is all the CPUs, and -2 all but one."""
    threads = parameters["n_jobs"]
    if isinstance(threads, Integral) and int(threads) < 0:
        threads = max(1, runtime.limits().threads + 1 + int(threads))
    return {"threads": threads, "verbose": bool(parameters["verbose"])}
