"""Telling a file's format from its name, checking that the content agrees, and naming what is wrong if not."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from umapcli.errors import InputError, UmapcliError

SUFFIXES = {
    ".npy": "NPY",
    ".npz": "NPZ",
    ".parquet": "Parquet",
    ".parq": "Parquet",
    ".pq": "Parquet",
    ".arrow": "Arrow",
    ".feather": "Arrow",
    ".ipc": "Arrow",
    ".h5ad": "HDF5",
    ".h5": "HDF5",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
}
TEXT_FORMATS = ("text", "JSON Lines")
SIGNATURES = {
    b"\x93NUMPY": "NPY",
    b"PK\x03\x04": "NPZ",
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"\x89HDF": "HDF5",
    b"\x1f\x8b": "gzip",
}
NAMES = {"NPY": ".npy", "NPZ": ".npz", "Parquet": ".parquet", "Arrow": ".arrow", "HDF5": ".h5ad or .h5", "gzip": ".gz"}
# What libraries raise on malformed bytes. Arrow's errors derive from these.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, OverflowError, EOFError, RuntimeError)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """The name without the endings that tell its format, ours included."""
    name = path.name if path.name not in ("", "..") else path.resolve().name
    name = name.removesuffix(".gz")
    if Path(name).suffix.lower() in (*SUFFIXES, ".zarr", ".mtx"):
        name = Path(name).stem
    return name.removesuffix(".graph").removesuffix(".init").removesuffix(".umap") if is_own_name(path) else name


def is_own_name(path: Path) -> bool:
    return path.name.endswith(".graph.npz") or ".umap." in path.name


def format_of(path: Path) -> str:
    """A value of SUFFIXES, or "folder"."""
    with translating(path):
        if path.is_dir():
            return "folder"
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file. Save the stream to a file first.")
        with path.open("rb") as file:
            head = file.read(8)
    named = SUFFIXES.get(suffix_of(path))
    found = next((name for signature, name in SIGNATURES.items() if head.startswith(signature)), None)
    if not head:
        raise InputError(f"{path}: the file is empty. Check the step that wrote it.")
    is_compressed = path.name.lower().endswith(".gz")
    if suffix_of(path) == ".mtx":
        return "Matrix Market"
    if is_compressed and named not in TEXT_FORMATS:
        raise InputError(f"{path}: only CSV, TSV and JSON Lines are read gzipped. Unpack it first.")
    if named is None:
        remedy = f"It holds {found} data: rename it to end in {NAMES[found]}" if found else f"Use {', '.join(SUFFIXES)}"
        raise InputError(f"{path}: the name tells no known format. {remedy}.")
    if found != ("gzip" if is_compressed else None if named in TEXT_FORMATS else named):
        if found:
            raise InputError(f"{path}: wrongly named, as it holds {found} data. Rename it to end in {NAMES[found]}.")
        expected = "gzip" if is_compressed else named
        raise InputError(
            f"{path}: wrongly named or damaged, as it does not start like {expected} data. Check its format."
        )
    return named


@contextmanager
def translating(path: Path | str | None) -> Iterator[None]:
    """Turn what a library raises while reading `path` into an error that names it."""
    try:
        yield
    except UmapcliError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: no such file. Check the path.") from error
    except PermissionError as error:
        raise InputError(f"{error.filename or path}: permission denied. Make it readable.") from error
    except (OSError, zipfile.BadZipFile, zlib.error, *DAMAGE) as error:
        reason = " ".join(str(error).split())[:160] or type(error).__name__
        raise InputError(f"{path}: truncated or damaged ({reason}). Write or copy it again.") from error
