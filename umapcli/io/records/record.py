"""A record that has been read, and where its files are now."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from umapcli.options.commands import COMMAND_OPTIONS
from umapcli.options.declaring import Options
from umapcli.options.values import without_defaults
from umapcli.types import JsonDict

SCHEMA_VERSION = 1
# What a record calls data that was never in a file.
IN_MEMORY = Path("(in memory)")


class Record(NamedTuple):
    """An entry is one item of the content's `inputs` or `outputs`."""

    content: JsonDict
    folder: Path  # where its relative paths start

    def place_of(self, entry: JsonDict) -> Path:
        """Where one of its files is now: where it would be had it moved with the record, or else where it was."""
        places = [self._from_folder(entry["relative_path"]), Path(entry["absolute_path"])]
        if "relative_target" in entry:
            places.append(self._from_folder(entry["relative_target"]))
        return next(filter(os.path.exists, places), places[0])

    def entry_for(self, path: Path) -> JsonDict | None:
        """The output that this record puts at `path`."""
        place = place_of(path)
        for entry in self.content["outputs"]:
            if place in (self._from_folder(entry["relative_path"]), self.place_of(entry)):
                return entry
        return None

    def has_output(self, sha256: str) -> bool:
        """Whether it made a file with these bytes, wherever that is now."""
        return any(entry["sha256"] == sha256 for entry in self.content["outputs"])

    def parents(self) -> list[Record]:
        return [Record(parent, self.folder) for parent in self.content["parents"]]

    def chain(self) -> Iterator[Record]:
        """The earliest stage first, and this one last."""
        for parent in self.parents():
            yield from parent.chain()
        yield self

    def given_options(self) -> JsonDict:
        """The options that the user chose: those that are no default, and those that the record lists as given."""
        environment = self.content["environment"]
        options = environment["options"]
        listed = {name: options[name] for name in environment.get("given", [])}
        return without_defaults(COMMAND_OPTIONS.get(self.content["command"], Options), options) | listed

    def with_moved_files(self, options: JsonDict, locate: Callable[[JsonDict], Path] | None = None) -> JsonDict:
        """Options with each input that they name replaced by where it is now, or where `locate` puts its entry."""
        locate = locate or self.place_of
        moved = dict(options)
        for entry in self.content["inputs"]:
            name = entry["option"]
            if moved.get(name):
                moved[name] = _with_path_replaced(moved[name], entry["path"], locate(entry))
        return moved

    def _from_folder(self, relative_path: str) -> Path:
        return Path(os.path.normpath(self.folder / relative_path))


def folder_of(path: Path) -> Path:
    """Folders are resolved, so that `..` means what it says. The file's own name is not: it may be a link."""
    return Path(os.path.realpath(path.parent))


def place_of(path: Path) -> Path:
    return folder_of(path) / path.name


def beside(path: Path) -> Path:
    """Where the record of an output goes by default."""
    return path.with_name(f"{path.name}.json")


def _with_path_replaced(value: object, old: str, new: Path) -> object:
    """In an option's value a path stands alone, after a comma, or after NAME=."""
    if isinstance(value, list):
        return [_with_path_replaced(item, old, new) for item in value]
    if not isinstance(value, str):
        return value
    return re.sub(rf"(?:(?<=[,=])|^)(?:\./)?{re.escape(old)}", lambda match: str(new), value)
