"""Reading a record, and finding those that tell of a file."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from umapcli.errors import InputError
from umapcli.io.formats import GRAPH_ENDING
from umapcli.io.records.record import SCHEMA_VERSION, Record, beside, folder_of
from umapcli.io.records.structure import check_record
from umapcli.types import JsonDict

MAX_RECORD_MEGABYTES = 64
COORDINATE_SUFFIXES = (".parquet", ".npy", ".csv", ".tsv", ".h5ad")


def read(path: Path) -> Record:
    try:
        content = _load(path)
        check_record(content)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not a whole record of umapcli's ({error}). Pass the .json beside an output."
        ) from error
    return Record(content, folder_of(path))


def near(path: Path, *others: Path | None) -> list[Record]:
    """The records that may tell of a file: its own, those of its siblings, and the `others`. Links are followed too."""
    candidates = [*_record_paths(path), *filter(None, others)]
    if os.path.islink(path):
        candidates += _record_paths(Path(os.path.realpath(path)))
    found = []
    for candidate in dict.fromkeys(candidates):
        with suppress(InputError):
            found.append(read(candidate))
    return found


def mentioning(sha256: str, folders: Iterable[Path]) -> Iterator[Record]:
    """The records in those folders that hold a digest. A model's is named after coordinates, and not after it."""
    for folder in dict.fromkeys(map(os.path.realpath, folders)):
        for path in sorted(Path(folder).glob("*.json")):
            with suppress(OSError, InputError):
                is_small = path.is_file() and path.stat().st_size <= MAX_RECORD_MEGABYTES << 20
                if is_small and sha256.encode() in path.read_bytes():
                    yield read(path)


def _load(path: Path) -> JsonDict:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if status.st_size > MAX_RECORD_MEGABYTES << 20:
        raise ValueError(f"it is over {MAX_RECORD_MEGABYTES} MB")
    content = json.loads(path.read_text("utf-8-sig"))
    version = content.get("schema_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(f"{path}: has schema version {version}, newer than this release reads. Upgrade umapcli.")
    return content


def _record_paths(path: Path) -> list[Path]:
    """A graph that `run` wrote is listed in the record of the coordinates."""
    if not path.name:
        return []
    if not path.name.endswith(GRAPH_ENDING):
        return [beside(path)]
    stem = path.name.removesuffix(GRAPH_ENDING)
    return [beside(path), *(beside(path.with_name(stem + suffix)) for suffix in COORDINATE_SUFFIXES)]
