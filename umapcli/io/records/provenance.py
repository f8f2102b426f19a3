"""Writing the record of a command: what went in, what was decided, what came out. `record.schema.json` describes it."""

import json
import os
import platform
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from umapcli import __version__, digests, runtime
from umapcli.io.formats import suffix_of
from umapcli.io.records.record import SCHEMA_VERSION, Record, folder_of, place_of
from umapcli.numerics.jit import cache
from umapcli.options.declaring import Options
from umapcli.options.values import flatten, given_values
from umapcli.report import Report
from umapcli.types import JsonDict

LIBRARIES = ("numpy", "llvmlite", "pyarrow", "scipy", "h5py", "anndata", "zarr", "pynndescent", "matplotlib")
RELATIVE_KEYS = ("relative_path", "relative_target")
MEGABYTE = 1 << 20
# Hashing this much takes a few milliseconds. Of a larger input, a run may read only a small part.
MAX_HASHED_DATA_BYTES = 8 * MEGABYTE
# An NPY file can be read in only one way, and a Matrix Market file has its names in other files.
UNHASHED_SUFFIXES = (".npy", ".mtx")


def file_entry(path: Path, option: str, record_path: Path, **facts: object) -> JsonDict:
    """One of the `inputs` or `outputs` of the record at `record_path`."""
    if "read_as" in facts and _is_worth_hashing(path):
        facts["file_sha256"] = digests.of_file(path)
    place = place_of(path)
    return {
        "path": str(path),
        "option": option,
        **facts,
        "relative_path": os.path.relpath(place, folder_of(record_path)),
        "absolute_path": str(place),
    }


def rebased(record: Record, record_path: Path) -> JsonDict:
    """An earlier record as a parent of the one at `record_path`, from which its relative paths then start."""
    folder = folder_of(record_path)

    def moved(entry: JsonDict) -> JsonDict:
        return entry | {
            key: os.path.relpath(record.folder / entry[key], folder) for key in RELATIVE_KEYS if key in entry
        }

    return record.content | {
        "inputs": [moved(entry) for entry in record.content["inputs"]],
        "outputs": [moved(entry) for entry in record.content["outputs"]],
        "parents": [rebased(parent, record_path) for parent in record.parents()],
    }


def record_of(
    command: str, seed: int, options: Options, files: Mapping[str, list[JsonDict]], report: Report, seconds: float
) -> JsonDict:
    """`files` holds the inputs, the outputs and the parents."""
    totals = {"total": round(seconds, 4), "peak_memory_mb": round(runtime.peak_memory() / MEGABYTE)}
    return {
        "schema_version": SCHEMA_VERSION,
        "umapcli_version": __version__,
        "command": command,
        "seed": seed,
        "parameters": report.parameters,
        "inputs": [_following_link(entry) for entry in files["inputs"]],
        "outputs": files["outputs"],
        "diagnostics": report.diagnostics,
        "timings": report.timings | totals,
        "environment": _environment(options),
        "parents": files["parents"],
    }


def write(path: Path, record: JsonDict) -> None:
    """As ASCII, in which the stray bytes of a file name that is not UTF-8 are escaped and survive."""
    path.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", "ascii")


def _is_worth_hashing(path: Path) -> bool:
    """The digest of a data file's bytes shows that it is unchanged, however a later release would read it."""
    return path.is_file() and path.stat().st_size <= MAX_HASHED_DATA_BYTES and suffix_of(path) not in UNHASHED_SUFFIXES


def _following_link(entry: JsonDict) -> JsonDict:
    """Workflow managers link inputs into a work folder that is later deleted, so the target is recorded too."""
    link = entry["absolute_path"]
    target = _target_of(Path(link))
    if target is None:
        return entry
    from_link = os.path.relpath(target, os.path.dirname(link))
    from_record = os.path.join(os.path.dirname(entry["relative_path"]), from_link)
    return entry | {"absolute_path": target, "relative_target": os.path.normpath(from_record)}


def _target_of(path: Path) -> str | None:
    """Of a link; or of a folder that holds only links, to the files of their names in one other folder."""
    if os.path.islink(path):
        return os.path.realpath(path)
    files = list(path.glob("*")) if os.path.isdir(path) else []
    if not files or not all(map(os.path.islink, files)):
        return None
    folder = os.path.dirname(os.path.realpath(files[0]))
    return folder if all(os.path.realpath(file) == os.path.join(folder, file.name) for file in files) else None


def _environment(options: Options) -> JsonDict:
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": flatten(options),
        "given": list(given_values(options)),
        "versions": _versions(),
        "platform": f"{sys.platform} {platform.machine()}",
        "cpu": cache.cpu().name,
        "threads": runtime.limits().threads,
        "kernels_compiled": len(cache.compiled),
    }


def _versions() -> dict[str, str]:
    """Of the libraries that this process has used. numba made its kernels, even if it was not imported."""
    loaded = {name: _version(name) for name in LIBRARIES if name in sys.modules}
    return {"umapcli": __version__, "python": platform.python_version(), "numba": cache.compiler_version, **loaded}


def _version(library: str) -> str:
    if version := vars(sys.modules[library]).get("__version__"):
        return version
    from importlib import metadata

    return metadata.version(library)
