"""Which files of a folder hold its table's live rows."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from umapcli.columns.categories import natural_key
from umapcli.errors import InputError
from umapcli.io.formats import SUFFIXES, suffix_of, translating
from umapcli.io.tables import delta
from umapcli.io.tables.listing import Listing, Member

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
HIDDEN = (".", "_")
# Hugging Face's datasets: the splits, the files of one split, and a description that its caches have too.
SPLITS_MANIFEST = "dataset_dict.json"
FILES_MANIFEST = "state.json"
DESCRIPTION = "dataset_info.json"
CACHE_FILE = re.compile(r"cache-.*\.arrow")
# Tables that keep dead rows among the live ones, by what marks their folders.
UNREAD_TABLES = {"metadata/*.metadata.json*": "an Iceberg", ".hoodie": "a Hudi"}


def list_folder(folder: Path) -> Listing:
    """By its manifest if it has one; else its shards in natural order, so that 2 comes before 10."""
    _check_is_not_partition(folder)
    return _list(folder, {}, set())


def _list(folder: Path, keys: Mapping[str, str | None], visited: set[Path]) -> Listing:
    """`keys` come from the folders above. `visited` keeps links from giving a folder twice."""
    if folder.resolve() in visited:
        return Listing([], [])
    visited.add(folder.resolve())
    _check_is_readable(folder)
    if (folder / delta.LOG).is_dir():
        return delta.list_table(folder, keys)
    if (folder / SPLITS_MANIFEST).is_file():
        return _list_splits(folder, keys, visited)
    if (folder / FILES_MANIFEST).is_file() and (folder / DESCRIPTION).is_file():
        return _list_saved_dataset(folder, keys)
    listings = []
    has_caches = (folder / DESCRIPTION).is_file()
    for path in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if path.is_dir():
            if "=" in path.name or not path.name.startswith(HIDDEN):
                listings.append(_list(path, {**keys, **_hive_key(path.name)}, visited))
        elif _is_shard(path) and not (has_caches and CACHE_FILE.fullmatch(path.name)):
            listings.append(Listing([Member(path, keys)], []))
    return _joined(listings)


def _is_shard(path: Path) -> bool:
    """Markers, hidden files and our own outputs are not."""
    is_table = SUFFIXES.get(suffix_of(path)) in ("Parquet", "Arrow")
    return is_table and not path.name.startswith(HIDDEN) and ".umap." not in path.name


def _hive_key(name: str) -> dict[str, str | None]:
    key, equals, value = name.partition("=")
    if not equals:
        return {}
    return {unquote(key): None if value == HIVE_NULL else unquote(value)}


def _list_splits(folder: Path, keys: Mapping[str, str | None], visited: set[Path]) -> Listing:
    manifest = folder / SPLITS_MANIFEST
    with translating(manifest):
        splits = json.loads(manifest.read_bytes())["splits"]
        listings = [_list(folder / split, {**keys, "split": split}, visited) for split in splits]
    return _joined([*listings, Listing([], [manifest])])


def _list_saved_dataset(folder: Path, keys: Mapping[str, str | None]) -> Listing:
    manifest = folder / FILES_MANIFEST
    with translating(manifest):
        state = json.loads(manifest.read_bytes())
        members = [Member(folder / entry["filename"], keys) for entry in state["_data_files"]]
    if state.get("_indices_data_files"):
        raise InputError(
            f"{manifest}: the data set selects its rows through an index. Save it again with `to_parquet`."
        )
    return Listing(members, [manifest])


def _joined(listings: list[Listing]) -> Listing:
    members = [member for listing in listings for member in listing.members]
    return Listing(members, [manifest for listing in listings for manifest in listing.manifests])


def _check_is_readable(folder: Path) -> None:
    for mark, kind in UNREAD_TABLES.items():
        if any(folder.glob(mark)):
            raise InputError(
                f"{folder}: {kind} table, whose files also hold rows that were replaced or deleted. "
                "Export its current rows to a Parquet file, and name that."
            )


def _check_is_not_partition(folder: Path) -> None:
    """Which of a partition's files are live is said at the top of its table."""
    top = folder.resolve()
    while "=" in top.name:
        top = top.parent
        if (top / delta.LOG).is_dir():
            raise InputError(
                f"{folder}: part of a Delta table, whose log says which files are live. "
                f"Name {top} instead, with --where {shlex.quote(unquote(folder.resolve().name))}."
            )
    if top != folder.resolve():
        _check_is_readable(top)
    if top.name == "data":
        _check_is_readable(top.parent)
