"""The record of a command: what went in, what was decided, what came out. `record.schema.json` describes it."""

import json
import os
import platform
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from umapcli import __version__, runtime
from umapcli.io.records import SCHEMA_VERSION, Record, folder_of, place_of
from umapcli.numerics.jit import cache
from umapcli.options.declaring import Options
from umapcli.options.values import flatten, given_values
from umapcli.report import Report

LIBRARIES = ("numpy", "llvmlite", "pyarrow", "scipy", "h5py", "anndata", "zarr", "pynndescent", "matplotlib", "plotly")


def file_entry(path: Path, option: str, record_path: Path, **facts: Any) -> dict[str, Any]:
    absolute = place_of(path)
    places = {"relative_path": os.path.relpath(absolute, folder_of(record_path)), "absolute_path": str(absolute)}
    return {"path": str(path), "option": option, **facts, **places}


def rebased(record: Record, record_path: Path) -> dict[str, Any]:
    """An earlier record as a parent of the one at `record_path`, from which its relative paths then start."""

    def moved(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {
            "relative_path": os.path.relpath(record.folder / entry["relative_path"], folder_of(record_path))
        }

    files = {key: [moved(entry) for entry in record.content[key]] for key in ("inputs", "outputs")}
    return record.content | files | {"parents": [rebased(parent, record_path) for parent in record.parents()]}


def versions() -> dict[str, str]:
    """Of the libraries that this process has used. numba made its kernels, even if it was not imported."""
    loaded = {name: _version(name) for name in LIBRARIES if name in sys.modules}
    return {"umapcli": __version__, "python": platform.python_version(), "numba": cache.compiler_version, **loaded}


def _version(name: str) -> str:
    if version := vars(sys.modules[name]).get("__version__"):
        return version
    from importlib import metadata

    return metadata.version(name)


def record_of(
    command: str, seed: int, options: Options, files: dict[str, list], report: Report, seconds: float
) -> dict[str, Any]:
    """`files` holds the inputs, the outputs and the parents."""
    return {
        "schema_version": SCHEMA_VERSION,
        "umapcli_version": __version__,
        "command": command,
        "seed": seed,
        "parameters": report.parameters,
        "inputs": files["inputs"],
        "outputs": files["outputs"],
        "diagnostics": report.diagnostics,
        "timings": report.timings
        | {"total": round(seconds, 4), "peak_memory_mb": round(runtime.peak_memory() / 2**20)},
        "environment": {
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "options": flatten(options),
            "given": list(given_values(options)),
            "versions": versions(),
            "platform": f"{sys.platform} {platform.machine()}",
            "cpu": cache.cpu()[0],
            "threads": runtime.limits().threads,
            "kernels_compiled": len(cache.compiled),
        },
        "parents": files["parents"],
    }


def write(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n")
