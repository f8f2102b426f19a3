"""What --config reads: a TOML file, or an earlier record."""

import tomllib
from pathlib import Path

from umapcli.errors import InputError, UsageError
from umapcli.io.records import files
from umapcli.io.records.record import Record
from umapcli.options.groups import INIT_METHODS
from umapcli.types import JsonDict

# A TOML table with one of these names is that option's value, not a group of options.
OPTIONS_OF_PAIRS = ("metric_arg", "where")


def read_config(path: Path) -> JsonDict:
    """Option values by name."""
    return _options_of(files.read(path)) if path.suffix == ".json" else _read_toml(path)


def _options_of(record: Record) -> JsonDict:
    """Those that shaped its result, at any stage."""
    options: JsonDict = {}
    for stage in record.chain():
        options |= stage.given_options()
    parameters = record.content["parameters"]
    if parameters.get("init") in INIT_METHODS:  # in place of the file that `init` wrote by that method
        options["init"] = parameters["init"]
    if record.content["command"] == "cluster":
        options["cluster"] = True
    if record.content["command"] == "sweep":  # its options hold the whole grid
        options |= {name: parameters.get(name) for name in ("n_neighbors", "min_dist")}
    return options | {"seed": record.content["seed"]}


def _read_toml(path: Path) -> JsonDict:
    """Tables may group the options."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check --config.") from error
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML ({error}). Correct it.") from error
    options: JsonDict = {}
    for name, value in tables.items():
        is_group = isinstance(value, dict) and name.replace("-", "_") not in OPTIONS_OF_PAIRS
        options |= value if is_group else {name: value}
    return options
