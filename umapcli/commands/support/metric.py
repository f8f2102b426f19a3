"""Reading what --metric and --metric-arg name. This is the only place that loads a user's code."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import Lineage
from umapcli.errors import InputError, UsageError, unnamed_code
from umapcli.io.arrays import npy
from umapcli.io.formats import translating
from umapcli.options.declaring import is_custom_metric, split_pairs
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.resolve import Arguments, built_in, custom
from umapcli.types import JsonDict


def resolve(name: str, items: list[str] | None) -> MetricSpec:
    arguments = read_arguments(items)
    return load_custom(name, arguments) if is_custom_metric(name) else built_in(name, arguments)


def read_arguments(items: list[str] | None) -> Arguments:
    return {name: _read_argument(name, text) for name, text in split_pairs("--metric-arg", items).items()}


def files_of(name: str, items: list[str] | None) -> dict[Path, str]:
    """The files that the metric reads, with the option that names each."""
    files = {Path(text): "metric_arg" for text in split_pairs("--metric-arg", items).values() if text.endswith(".npy")}
    module = name.rpartition(":")[0]
    return files | ({Path(module): "metric"} if module.endswith(".py") else {})


def load_custom(name: str, arguments: Arguments) -> MetricSpec:
    module_name, _, function_name = name.rpartition(":")
    module = _import(module_name)
    function = getattr(module, function_name, None)
    if not callable(function):
        raise UsageError(f"--metric {name}: {module_name} has no function {function_name!r}.")
    file = getattr(module, "__file__", None)
    source = Path(file).read_bytes() if file else name.encode()
    label = f"{Path(module_name).name}:{function_name}"
    return custom(label, function, arguments, hashlib.sha256(source).hexdigest())


def of_stored(path: Path, lineage: Lineage, arguments: JsonDict, named: str | None) -> MetricSpec:
    """A file only names its custom metric. The code is loaded when the command line names it too."""
    name = lineage.parameters["metric"]
    if not is_custom_metric(name):
        if named and resolve(named, None).name != name:
            raise UsageError(f"{path} was fitted with --metric {name}. Leave out --metric.")
        return MetricSpec(name, {})
    if not (named and is_custom_metric(named)):
        raise unnamed_code(path, name)
    spec = load_custom(
        named, {key: np.array(value) if isinstance(value, list) else value for key, value in arguments.items()}
    )
    if not is_the_one_in(lineage, spec):
        raise InputError(f"{path}: was fitted with other code than {named}. Restore that file, or fit again.")
    return spec


def is_the_one_in(lineage: Lineage, custom_metric: MetricSpec) -> bool:
    """Whether an artifact was made with the same function of the same source, wherever its file now is."""
    is_same_function = custom_metric.name.rpartition(":")[2] == lineage.parameters["metric"].rpartition(":")[2]
    return is_same_function and custom_metric.source_sha256 == lineage.parameters["metric_source_sha256"]


def _import(name: str) -> ModuleType:
    is_file = name.endswith(".py")
    if is_file and not Path(name).is_file():
        raise InputError(f"{name}: no such file. Check --metric.")
    try:
        return _run_file(Path(name)) if is_file else importlib.import_module(name)
    except Exception as error:
        raise UsageError(f"--metric: importing {name} failed with {error!r}. Correct it, or its name.") from error


def _run_file(path: Path) -> ModuleType:
    """Unlike an import, this leaves no bytecode beside the user's file."""
    module = ModuleType(f"umapcli_metric_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where numba looks for a function's globals
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _read_argument(name: str, text: str) -> float | NDArray[np.float64]:
    if text.endswith(".npy"):
        with translating(Path(text)):
            value = np.array(npy.map_array(Path(text)), np.float64)
    else:
        try:
            value = np.array([float(item) for item in text.strip("[]").split(",")]).squeeze()
        except ValueError as error:
            raise UsageError(f"--metric-arg {name} takes numbers or a .npy file, not {text!r}.") from error
    if not np.isfinite(value).all() and text != "inf":
        raise UsageError(f"--metric-arg {name} must be finite.")
    if value.ndim:
        return value
    return int(text) if text.isdecimal() else float(value)
