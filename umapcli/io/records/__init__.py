"""Reading provenance records and config files. Needs neither numpy nor numba."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from umapcli.errors import InputError, UsageError
from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import Options
from umapcli.options.values import without_defaults

SCHEMA_VERSION = 1
REQUIRED = {
    "command": str,
    "parameters": dict,
    "inputs": list,
    "outputs": list,
    "environment": dict,
    "parents": list,
    "diagnostics": dict,
}
MAX_RECORD_BYTES = 1 << 26


class Record(NamedTuple):
    """A record, and the folder that its relative paths start from."""

    content: dict[str, Any]
    folder: Path

    def place_of(self, entry: dict[str, Any]) -> Path:
        """Where one of its files is now: where it would be had it moved with the record, or else where it was."""
        moved, original = Path(os.path.normpath(self.folder / entry["relative_path"])), Path(entry["absolute_path"])
        return moved if moved.exists() or not original.exists() else original

    def with_moved_files(self, options: dict[str, Any], copies: dict[str, Path] | None = None) -> dict[str, Any]:
        """Options with each input that they name replaced by where it is now, or by the copy that has its digest."""
        options = dict(options)
        for entry in self.content["inputs"]:
            if (value := options.get(name := entry["option"])) is not None:
                then = re.compile(rf"(?:(?<=[,=])|^)(?:\./)?{re.escape(entry['path'])}")
                now = str((copies or {}).get(entry.get("sha256", ""), self.place_of(entry))).replace("\\", r"\\")
                options[name] = (
                    [then.sub(now, item) for item in value] if isinstance(value, list) else then.sub(now, value)
                )
        return options

    def given_options(self) -> dict[str, Any]:
        """The options that the user chose: those that are no default, and those that the record lists as given."""
        environment = self.content["environment"]
        options = environment.get("options", {})
        listed = {name: options[name] for name in environment.get("given", [])}
        return without_defaults(COMMAND_OPTIONS.get(self.content["command"], Options), options) | listed

    def parents(self) -> list["Record"]:
        return [Record(parent, self.folder) for parent in self.content["parents"]]

    def chain(self) -> Iterator["Record"]:
        """The earliest stage first, and this one last."""
        for parent in self.parents():
            yield from parent.chain()
        yield self

    def entry_for(self, path: Path) -> dict[str, Any] | None:
        """The output that this record puts at `path`."""
        return next((entry for entry in self.content["outputs"] if self.place_of(entry) == place_of(path)), None)


def folder_of(path: Path) -> Path:
    """Folders are resolved, so that `..` means what it says. The file's own name is not: it may be a link."""
    return path.parent.resolve()


def place_of(path: Path) -> Path:
    return folder_of(path) / path.name


def beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def read(path: Path) -> Record:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise ValueError("too large")
        content = json.loads(path.read_text("utf-8-sig"))
        if content["schema_version"] > SCHEMA_VERSION:
            raise InputError(
                f"{path}: has schema version {content['schema_version']}, newer than this release reads. "
                "Upgrade umapcli."
            )
        record = Record(content, folder_of(path))
        for stage in record.chain():
            if not all(isinstance(stage.content[key], kind) for key, kind in REQUIRED.items()):
                raise ValueError("a key has the wrong type")
            for entry in stage.content["inputs"] + stage.content["outputs"]:
                stage.place_of(entry), entry["path"], entry["option"]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path}: not a whole record of umapcli's ({error}). Pass the .json beside an output."
        ) from error
    return record


def near(path: Path, *others: Path | None) -> list[Record]:
    """The records that may tell of a file: its own, those of its siblings, and the `others`. Links are followed too."""
    found = []
    for place in dict.fromkeys([path, path.resolve()] if path.is_symlink() else [path]):
        stem = place.name.removesuffix(".graph.npz") if place.name.endswith(".graph.npz") else None
        names = (
            [] if stem is None else [f"{stem}{suffix}.json" for suffix in (".parquet", ".npy", ".csv", ".tsv", ".h5ad")]
        )
        for candidate in (beside(place), *map(place.with_name, names), *filter(None, others)):
            with suppress(InputError):
                found.append(read(candidate))
    return found


def read_config(path: Path) -> dict[str, Any]:
    """Option values by name. A TOML file may group them in tables; a record gives those that shaped its result."""
    if path.suffix == ".json":
        record = read(path)
        options: dict[str, Any] = {}
        for stage in record.chain():
            options |= stage.given_options()
        if record.content["parameters"].get("init") in ("spectral", "pca", "random"):
            options["init"] = record.content["parameters"]["init"]
        if record.content["command"] == "sweep":  # its options hold the whole grid
            options |= {name: record.content["parameters"].get(name) for name in ("n_neighbors", "min_dist")}
        return options | {"seed": record.content["seed"]}
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check --config.") from error
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML ({error}). Correct it.") from error
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        is_group = isinstance(value, dict) and name.replace("-", "_") not in ("metric_arg", "where")
        flat |= value if is_group else {name: value}
    return flat
