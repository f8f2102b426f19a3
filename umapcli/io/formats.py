"""Telling a file's format from its name, checking that the content agrees, and naming what is wrong if not."""

import errno
import gzip
import io
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from umapcli.errors import DataError, InputError, TooLargeError, UmapcliError
from umapcli.io import conversions
from umapcli.options.declaring import refuse_url

SUFFIXES = {
    ".npy": "NPY",
    ".npz": "NPZ",
    ".safetensors": "safetensors",
    ".parquet": "Parquet",
    ".parq": "Parquet",
    ".pq": "Parquet",
    ".arrow": "Arrow",
    ".feather": "Arrow",
    ".ipc": "Arrow",
    ".h5ad": "HDF5",
    ".h5": "HDF5",
    ".mtx": "Matrix Market",
    ".fcs": "FCS",
    ".lmd": "FCS",
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
}
# These have no signature, and may be gzipped.
TEXT_FORMATS = ("text", "JSON Lines", "Matrix Market")
OTHER_COMPRESSIONS = (".bz2", ".xz", ".zst", ".lz4", ".zip", ".tar", ".tgz", ".7z")
# How a file of each binary format starts. A table's first column may be called PAR1, so a control byte must follow.
SIGNATURES = {
    "NPY": rb"\x93NUMPY",
    "NPZ": rb"PK(\x03\x04|\x05\x06)",
    "Parquet": rb"(?s)PAR[1E].*[\0-\x08\x0e-\x1f]",
    "Arrow": rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff",
    "HDF5": rb"\x89HDF",
    "FCS": rb"FCS\d\.\d    ",
    "safetensors": rb"(?s).{4}\0{4}\{",
    "gzip": rb"\x1f\x8b",
}
ENDINGS = {"HDF5": ".h5ad or .h5", "gzip": ".gz"}
GRAPH_ENDING = ".graph.npz"
GIT_LFS_POINTER = b"version https://git-lfs"
# What libraries raise on malformed bytes. Arrow's errors derive from these.
DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, SyntaxError, OverflowError, EOFError, RuntimeError),
    *(OSError, zipfile.BadZipFile, zlib.error, struct.error),
)
# How HDF5, Zarr and Arrow say that a sound file needs something that they lack.
UNSUPPORTED = re.compile(
    r"not registered|plugin|filter.*not available|codec.*not (available|built|supported)|unknown codec|encrypt",
    re.IGNORECASE,
)
MAX_REASON_LENGTH = 160


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


def open_text(path: Path) -> TextIO:
    """Lines keep their own endings."""
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline="")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """The name without the endings that tell its format, ours included."""
    name = path.name if path.name not in ("", "..") else path.resolve().name
    if is_gzipped(path):
        name = Path(name).stem
    if Path(name).suffix.lower() in (*SUFFIXES, ".zarr"):
        name = Path(name).stem
    return name.removesuffix(".graph").removesuffix(".init").removesuffix(".umap") if is_own_name(path) else name


def is_own_name(path: Path) -> bool:
    return path.name.endswith(GRAPH_ENDING) or ".umap." in path.name


def format_of(path: Path) -> str:
    """A value of SUFFIXES, or "folder"."""
    refuse_url(path)
    with translating(path):
        if path.is_dir():
            return "folder"
        head = _first_bytes(path)
    found = next((name for name, signature in SIGNATURES.items() if re.match(signature, head)), None)
    named = _format_by_name(path, found)
    expected = None if named in TEXT_FORMATS else named
    if is_gzipped(path):
        expected = "gzip"
    if found == expected:
        return named
    if found:
        raise InputError(f"{path}: wrongly named, as it holds {found} data. Rename it to end in {_ending_of(found)}.")
    raise InputError(f"{path}: wrongly named or damaged, as it does not start like {expected} data. Check its format.")


@contextmanager
def translating(path: Path | str | None) -> Iterator[None]:
    """Turn what is raised while reading `path` into an error that names it. None stands for data in memory."""
    try:
        yield
    except TooLargeError:
        raise
    except DataError as error:
        raise InputError(f"{path or 'data'}: {error}") from error
    except UmapcliError, MemoryError:
        raise
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError from error
        raise InputError(_explain(error, path)) from error


def _explain(error: Exception, path: Path | str | None) -> str:
    reason = " ".join(str(error).split())[:MAX_REASON_LENGTH] or type(error).__name__
    if path is None:
        return f"data: cannot be read ({reason}). Check how it was built."
    if isinstance(error, FileNotFoundError):
        return f"{error.filename or path}: no such file. Check the path."
    if isinstance(error, PermissionError):
        return f"{error.filename or path}: permission denied. Make it readable."
    # A damaged offset makes a library seek to an invalid place. Any other code is the system's own failure.
    if isinstance(error, OSError) and error.errno not in (None, 0, errno.EINVAL):
        return (
            f"{error.filename or path}: cannot be read ({os.strerror(error.errno or 0)}). Check the path and the disk."
        )
    if isinstance(error, UnicodeDecodeError):
        return f"{path}: holds text that is not UTF-8 ({reason}). Write it again as UTF-8."
    if isinstance(error, NotImplementedError) or UNSUPPORTED.search(str(error).replace(str(path), "")):
        return f"{path}: uses a feature that cannot be read here ({reason}). Write it again with default settings."
    return f"{path}: truncated or damaged ({reason}). Write or copy it again."


def _first_bytes(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file. Save the stream to a file first.")
    with path.open("rb") as file:
        head = file.read(len(GIT_LFS_POINTER))
    if not head:
        raise InputError(f"{path}: the file is empty. Check the step that wrote it.")
    if head == GIT_LFS_POINTER:
        raise InputError(f"{path}: is only Git LFS's pointer to the data. Fetch that with `git lfs pull`.")
    return head


def _format_by_name(path: Path, found: str | None) -> str:
    """`found` is what the content looks like."""
    suffix = suffix_of(path)
    named = SUFFIXES.get(suffix)
    if suffix in OTHER_COMPRESSIONS or (is_gzipped(path) and named not in TEXT_FORMATS):
        raise InputError(f"{path}: only text formats are read compressed, and only with gzip. Unpack it first.")
    if suffix in conversions.CONVERSIONS:
        raise InputError(f"{path}: {conversions.advice(path, conversions.CONVERSIONS[suffix])}")
    if named is None and found:
        raise InputError(
            f"{path}: the name tells no known format. It holds {found} data: rename it to end in {_ending_of(found)}."
        )
    if named is None:
        raise InputError(f"{path}: the name tells no known format. Use {', '.join(SUFFIXES)}.")
    return named


def _ending_of(format_name: str) -> str:
    return ENDINGS.get(format_name, f".{format_name.lower()}")
