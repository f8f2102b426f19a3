"""The live files of a Delta table, from its newest checkpoint and the commits after it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from umapcli.columns.categories import natural_key
from umapcli.errors import InputError
from umapcli.io.formats import translating
from umapcli.io.tables.listing import Listing, Member
from umapcli.types import JsonDict

LOG = "_delta_log"
COMMIT = re.compile(r"(?P<version>\d{20})\.json")
CHECKPOINT = re.compile(r"(?P<version>\d{20})\.checkpoint(\.\d{10}\.(?P<n_parts>\d{10}))?\.parquet")
ACTIONS = ("protocol", "metaData", "add")
# What a table may ask of its readers. The first two are refused only where they are in use.
KNOWN_FEATURES = {
    "deletionVectors",
    "columnMapping",
    "timestampNtz",
    "typeWidening",
    "vacuumProtocolCheck",
    "variantType",
}


class _Snapshot:
    """The table as the actions so far have left it."""

    def __init__(self) -> None:
        self.files: dict[str, JsonDict] = {}  # the action that added each live file
        self.features: list[str] = []
        self.configuration: dict[str, str] = {}

    def apply(self, actions: list[JsonDict]) -> None:
        """Those of one commit, which may remove a file and add it again."""
        for action in actions:
            if action.get("remove"):
                self.files.pop(unquote(action["remove"]["path"]), None)
        for action in actions:
            if action.get("add"):
                self.files[unquote(action["add"]["path"])] = action["add"]
            if action.get("protocol"):
                self.features = action["protocol"].get("readerFeatures") or []
            if action.get("metaData"):
                self.configuration = dict(action["metaData"].get("configuration") or {})

    def unread_feature(self) -> str | None:
        if any(added.get("deletionVector") for added in self.files.values()):
            return "deletion vectors"
        if self.configuration.get("delta.columnMapping.mode", "none") != "none":
            return "column mapping"
        if any(urlsplit(added["path"]).scheme or os.path.isabs(path) for path, added in self.files.items()):
            return "files outside its folder"
        return next((f"the feature {name}" for name in self.features if name not in KNOWN_FEATURES), None)


def list_table(folder: Path, keys: Mapping[str, str | None]) -> Listing:
    """Oldest file first. `keys` hold for the whole table."""
    log_files = _log_files(folder)
    snapshot = _Snapshot()
    for path in log_files:
        with translating(path):
            snapshot.apply(list(_read_actions(path)))
    if feature := snapshot.unread_feature():
        raise _refusal(folder, f"uses {feature}, which umapcli does not read")
    if not snapshot.files:
        raise InputError(f"{folder}: the Delta table has no rows. Check the step that wrote it.")
    members = []
    for name in sorted(snapshot.files, key=lambda name: (snapshot.files[name]["modificationTime"], natural_key(name))):
        partition = dict(snapshot.files[name].get("partitionValues") or {})
        own_keys = {key: value or None for key, value in partition.items()}
        members.append(Member(folder / name, {**keys, **own_keys}, may_lack_columns=True))
    return Listing(members, log_files)


def _log_files(folder: Path) -> list[Path]:
    """The parts of the newest complete checkpoint, and each commit after it."""
    commits = {}
    checkpoints: dict[tuple[int, int], list[Path]] = {}  # by version and number of parts
    for path in sorted((folder / LOG).iterdir()):
        if match := COMMIT.fullmatch(path.name):
            commits[int(match["version"])] = path
        elif match := CHECKPOINT.fullmatch(path.name):
            checkpoints.setdefault((int(match["version"]), int(match["n_parts"] or 1)), []).append(path)
    complete = {version: parts for (version, n_parts), parts in checkpoints.items() if len(parts) == n_parts}
    checkpointed = max(complete, default=-1)
    later = [version for version in commits if version > checkpointed]
    if later != list(range(checkpointed + 1, checkpointed + 1 + len(later))):
        raise _refusal(folder, "has a log with commits missing, or with checkpoints that umapcli does not read")
    return complete.get(checkpointed, []) + [commits[version] for version in later]


def _read_actions(path: Path) -> Iterator[JsonDict]:
    if path.suffix == ".json":
        yield from (json.loads(line) for line in path.read_bytes().splitlines() if line.strip())
        return
    import pyarrow.parquet as pq

    with pa.OSFile(os.fsencode(path)) as file:
        checkpoint = pq.ParquetFile(file)
        names = [name for name in checkpoint.schema_arrow.names if name in ACTIONS]
        yield from checkpoint.read(names).to_pylist()


def _refusal(folder: Path, fact: str) -> InputError:
    return InputError(f"{folder}: the Delta table {fact}. Export its current rows to a Parquet file, and name that.")
