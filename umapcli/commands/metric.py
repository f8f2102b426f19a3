"""From --metric and --metric-arg to a `MetricChoice`. This is the only place that loads a user's code."""

import difflib
import hashlib
import importlib
import importlib.util
import inspect
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from umapcli.errors import InputError, UsageError
from umapcli.io import npy
from umapcli.io.formats import translating
from umapcli.numerics.metrics import ALIASES, ARGUMENT_ALIASES, METRICS, PRECOMPUTED
from umapcli.numerics.space import MetricChoice
from umapcli.options.declaring import is_custom_metric, split_pairs
from umapcli.report import listed

# Beyond this, powers of ordinary differences leave float32's range.
MIN_POWER, MAX_POWER = 0.1, 10


def resolve(name: str, items: list[str] | None) -> MetricChoice:
    texts = split_pairs("--metric-arg", items)
    if is_custom_metric(name):
        return load_custom(name, {key: _value(key, text) for key, text in texts.items()})
    name = ALIASES.get(name.lower(), name.lower())
    if name not in METRICS and name != PRECOMPUTED:
        close = difflib.get_close_matches(name, METRICS, n=1)
        remedy = (
            f"Is it {close[0]}?" if close else f"Choose from: {', '.join([*METRICS, PRECOMPUTED])}, or FILE.py:FUNC."
        )
        raise UsageError(f"--metric {name} is unknown. {remedy}")
    allowed = METRICS[name].arguments if name in METRICS else ()
    texts = {ARGUMENT_ALIASES.get(key, key): text for key, text in texts.items()}
    if unknown := [key for key in texts if key not in allowed]:
        raise UsageError(f"--metric {name} has no argument {unknown[0]!r}. Its arguments: {listed(allowed)}")
    arguments = {key: _value(key, text) for key, text in texts.items()}
    power = arguments.get("p", 2)
    if np.ndim(power) or not (MIN_POWER <= power <= MAX_POWER or (power == math.inf and name == "minkowski")):
        raise UsageError(f"--metric-arg p must be from {MIN_POWER} to {MAX_POWER}. For more, use --metric chebyshev.")
    return MetricChoice(name, arguments)


def files_of(name: str, items: list[str] | None) -> dict[Path, str]:
    """The files that the metric reads, with the option that names each."""
    files = {Path(text): "metric_arg" for text in split_pairs("--metric-arg", items).values() if text.endswith(".npy")}
    place = name.rpartition(":")[0]
    return files | ({Path(place): "metric"} if place.endswith(".py") else {})


def load_custom(name: str, arguments: dict[str, Any]) -> MetricChoice:
    from umapcli.numerics.custom import compile_distance

    place, _, attribute = name.rpartition(":")
    module = _import(place)
    if not callable(function := getattr(module, attribute, None)):
        raise UsageError(f"--metric {name}: {place} has no function {attribute!r}.")
    try:
        bound = inspect.signature(getattr(function, "py_func", function)).bind(None, None, **arguments)
    except (TypeError, ValueError) as error:
        raise UsageError(f"--metric {name} must take two rows, then the --metric-arg names: {error}.") from error
    bound.apply_defaults()
    source = Path(module.__file__).read_bytes() if getattr(module, "__file__", None) else name.encode()
    label = f"{Path(place).name}:{attribute}"
    return MetricChoice(
        label, arguments, compile_distance(function, bound.args[2:]), hashlib.sha256(source).hexdigest()
    )


def _import(place: str) -> Any:
    sys.dont_write_bytecode = True  # leave nothing behind beside the user's file
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"{place}: no such file. Check --metric.")
    try:
        if not place.endswith(".py"):
            sys.path.append("")
            return importlib.import_module(place)
        spec = importlib.util.spec_from_file_location(f"umapcli_metric_{Path(place).stem}", place)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except Exception as error:
        raise UsageError(f"--metric: importing {place} failed with {error!r}. Correct it, or its name.") from error


def _value(name: str, text: str) -> Any:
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
    return value if value.ndim else int(text) if text.isdecimal() else float(value)
