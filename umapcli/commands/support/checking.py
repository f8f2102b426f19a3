"""Comparing the files that a record lists with what it says of them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from umapcli import __version__, digests, runtime
from umapcli.errors import InputError, UsageError
from umapcli.io import reading
from umapcli.io.records import IN_MEMORY, Record, rereading
from umapcli.io.records.rereading import Agreement
from umapcli.options.reading import SelectOptions
from umapcli.report import Report
from umapcli.types import JsonDict

OK = "ok"
MISSING = "missing"
CHANGED = "changed"
UNCONFIRMED = "unconfirmed"
WAS_IN_MEMORY = "cannot be checked: the data was in memory"
NOT_KEPT = "not kept: it was linked in from an earlier stage, which --rerun repeats"
# These leave a verification successful.
HARMLESS = (OK, WAS_IN_MEMORY, NOT_KEPT)
# A record gives its time in whole seconds.
CLOCK_SLACK_SECONDS = 1

# An input was made by a recorded stage, and a source was not.
type Role = Literal["output", "input", "source"]


class CheckedFile(NamedTuple):
    path: str
    role: Role
    status: str


def check_files(record: Record) -> list[CheckedFile]:
    """The outputs, what was read to make them, and the sources behind that."""
    checked: dict[tuple[Path, str | None], CheckedFile] = {}
    for stage, role, entry in _listed_files(record):
        place = IN_MEMORY if is_in_memory(entry) else stage.place_of(entry)
        identity = (place, entry.get("sha256") or entry.get("data_sha256") or entry.get("files_sha256"))
        if identity not in checked:
            checked[identity] = CheckedFile(str(place), role, _status(stage, role, entry))
    return list(checked.values())


def is_in_memory(entry: JsonDict) -> bool:
    return entry["path"] == str(IN_MEMORY)


def under_recorded_name(place: Path, entry: JsonDict, scratch: Path) -> Path:
    """A file's name tells its format, and the target of a link may have any name. If so, link to it again."""
    name = Path(entry["path"]).name
    if "relative_target" not in entry or name in (place.name, "", "..") or place.is_dir():
        return place
    link = Path(tempfile.mkdtemp(dir=scratch), name)
    link.symlink_to(place)
    return link


def scratch_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="umapcli-", dir=runtime.limits().tmp_dir)


def _listed_files(record: Record) -> Iterator[tuple[Record, Role, JsonDict]]:
    made = {entry["sha256"] for stage in record.chain() for entry in stage.content["outputs"]}
    for entry in record.content["outputs"]:
        yield record, "output", entry
    for entry in record.content["inputs"]:
        if entry.get("sha256") in made:
            yield record, "input", entry
    for stage in record.chain():
        for entry in stage.content["inputs"]:
            if entry.get("sha256") not in made:
                yield stage, "source", entry


def _status(stage: Record, role: Role, entry: JsonDict) -> str:
    if is_in_memory(entry):
        return WAS_IN_MEMORY
    place = stage.place_of(entry)
    if not os.path.exists(place):
        return NOT_KEPT if role == "input" and "relative_target" in entry else MISSING
    try:
        if "sha256" in entry:
            return OK if _has_digest(place, entry["sha256"]) else CHANGED
        if "files_sha256" in entry:
            return OK if _digest_of_files(place) == entry["files_sha256"] else CHANGED
        if not entry.get("read_as") or _has_digest(place, entry.get("file_sha256")):
            return OK
        if "relative_target" not in entry:
            return _status_of_data(stage, entry, place)
        with scratch_folder() as scratch:
            return _status_of_data(stage, entry, under_recorded_name(place, entry, Path(scratch)))
    except OSError as error:
        return f"{UNCONFIRMED}: it cannot be read ({error.strerror})"


def _has_digest(place: Path, sha256: str | None) -> bool:
    return sha256 is not None and place.is_file() and digests.of_file(place) == sha256


def _digest_of_files(place: Path) -> str | None:
    with suppress(InputError):
        return digests.of_files(reading.open_source(place, SelectOptions()).files())
    return None


def _status_of_data(stage: Record, entry: JsonDict, place: Path) -> str:
    """Only what was read counts, so the file is read again in the same way."""
    if not os.access(place, os.R_OK):
        return f"{UNCONFIRMED}: it cannot be read (permission denied)"
    difference = _difference(stage, entry, place)
    if difference is None:
        return OK
    version = stage.content["umapcli_version"]
    # Every release reads an NPY file alike, and a file's own digest is looked at before its data.
    if version == __version__ or entry.get("format") == "NPY" or "file_sha256" in entry:
        return f"{CHANGED}: {difference}"
    if "select" in entry["read_as"] and rereading.compare_other_readings(stage, entry, place) is Agreement.ALL:
        return OK
    return (
        f"{UNCONFIRMED}: this release finds a difference ({difference}), but may not read the file as {version} did. "
        f"{_last_written(stage, place)}Verify it with umapcli {version}"
    )


def _difference(stage: Record, entry: JsonDict, place: Path) -> str | None:
    try:
        if "select" in entry["read_as"]:
            agreement = rereading.compare(stage, entry, place)
        else:
            agreement = _compare_graph(entry, place)
    except (InputError, UsageError) as error:
        return f"it no longer reads as it did: {error}"
    if agreement is Agreement.NONE:
        return f"{entry['selected']} or its ids"
    return "the kept columns or the target" if agreement is Agreement.DATA else None


def _compare_graph(entry: JsonDict, place: Path) -> Agreement:
    from umapcli.commands.support.graph_data import read_foreign_graph

    graph = read_foreign_graph(place, entry["read_as"].get("neighbors_key"), Report())
    return Agreement.ALL if graph.lineage.data_sha256 == entry["data_sha256"] else Agreement.NONE


def _last_written(stage: Record, place: Path) -> str:
    """A sentence, if the record has a time and the file is no folder."""
    try:
        finished = datetime.fromisoformat(stage.content["environment"].get("finished", "")).timestamp()
    except ValueError, OverflowError:
        return ""
    if not place.is_file():
        return ""
    is_later = place.stat().st_mtime > finished + CLOCK_SLACK_SECONDS
    return f"It was last written {'after' if is_later else 'before'} the record. "
