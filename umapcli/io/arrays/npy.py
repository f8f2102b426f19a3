"""numpy's own format, alone or as the members of an NPZ. Every declared size is checked before anything is read."""

import io
import math
import tokenize
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.errors import DataError, InputError
from umapcli.io.arrays.shapes import COLUMN_KINDS, as_candidate, flattening_notes
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.numerics import storage
from umapcli.options.reading import SelectOptions
from umapcli.types import REAL_KINDS, Column

# numpy's own limit. A header is a Python literal, and parsing a long one is costly.
MAX_HEADER_BYTES = 10_000
# No stream of deflate expands further than this.
MAX_DEFLATE_RATIO = 1032
# An array beyond both bounds is all but constant, and would only fill the memory or the disk.
MAX_INFLATED_BYTES = 1 << 30
MAX_INFLATION = 500
ENCRYPTED_FLAG = 1
# macOS's archiver adds a file of attributes here for each real one.
ATTRIBUTES_FOLDER = "__MACOSX/"


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class ArrayInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class NpySource(Source):
    format = "NPY"

    def __init__(self, path: Path, select: SelectOptions, array: NDArray) -> None:
        super().__init__(path, select)
        self.array = array

    def candidates(self) -> list[MatrixInfo]:
        return [as_candidate("array", self.array.shape, self.array.dtype.name)]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        return MatrixChoice(self.named(self.select.use or "array"), notes=flattening_notes(self.array.shape))

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return LoadedMatrix(self.array.reshape(choice.candidate.shape))

    def load_sample(self, choice: MatrixChoice, rows: NDArray) -> LoadedMatrix:
        return LoadedMatrix(self.array[rows].reshape(len(rows), -1))


def read_header(file: IO[bytes]) -> Header:
    """Leaves the file at the first value."""
    version = np.lib.format.read_magic(file)
    is_first_version = version == (1, 0)
    length_field = file.read(2 if is_first_version else 4)
    length = int.from_bytes(length_field, "little")
    if length > MAX_HEADER_BYTES:
        raise DataError(
            f"an array's header declares {length:,} bytes, where at most {MAX_HEADER_BYTES:,} are read. "
            "Save a plain numeric array."
        )
    parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    text = io.BytesIO(length_field + file.read(length))
    try:
        shape, is_fortran, dtype = parse(text)
    except (tokenize.TokenError, MemoryError) as error:  # Python's parser gives the latter for deep nesting
        raise ValueError("the header cannot be parsed") from error
    if min(shape, default=0) < 0 or dtype.shape:
        raise ValueError(f"the header declares the shape {shape} of {dtype}")
    return Header(shape=shape, dtype=dtype, is_fortran=is_fortran)


def map_array(path: Path, kinds: str = REAL_KINDS) -> NDArray:
    """Read-only. `kinds` are the `dtype.kind` letters that are accepted."""
    with path.open("rb") as file:
        header = read_header(file)
        if header.dtype.hasobject:
            raise InputError(
                f"{path}: an object array, which only unpickling could read. Save it with a numeric or str dtype."
            )
        if header.dtype.kind not in kinds or not header.dtype.itemsize:
            raise InputError(f"{path}: holds {header.dtype}, not real numbers. Save a numeric array.")
        n_missing = file.tell() + header.n_bytes - path.stat().st_size
        if n_missing > 0:
            raise InputError(
                f"{path}: truncated, {n_missing:,} bytes short of its header's shape. Write or copy it again."
            )
        return storage.map_file(file, file.tell(), header.shape, header.dtype, header.is_fortran)


def read_column(path: Path) -> Column:
    """A file of one value a row, as --keep, --target or --color may name."""
    from umapcli.columns import arrow

    return arrow.from_numpy(map_array(path, COLUMN_KINDS).reshape(-1))


def member_headers(path: Path) -> dict[str, ArrayInfo]:
    """The shape and type of each array in an NPZ, which is known to be able to hold them."""
    archive_bytes = path.stat().st_size
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy") or member.filename.startswith(ATTRIBUTES_FOLDER):
                continue
            _check_member(member, archive_bytes)
            with archive.open(member) as file:
                header = read_header(file)
                if not header.dtype.hasobject and file.tell() + header.n_bytes > member.file_size:
                    raise ValueError(f"{member.filename} is too short for the shape {header.shape}")
            headers[member.filename.removesuffix(".npy")] = ArrayInfo(header.shape, header.dtype)
    return headers


def _check_member(member: zipfile.ZipInfo, archive_bytes: int) -> None:
    if member.flag_bits & ENCRYPTED_FLAG:
        raise DataError(f"{member.filename} is encrypted. Unpack it with its password, and name that file.")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{member.filename} is not compressed as numpy does it. Unpack it, and name that file.")
    greatest_ratio = MAX_DEFLATE_RATIO if member.compress_type == zipfile.ZIP_DEFLATED else 1
    if member.compress_size > archive_bytes or member.file_size > member.compress_size * greatest_ratio:
        raise ValueError(f"{member.filename} declares {member.file_size:,} bytes, more than the file can hold")
    if member.file_size > max(MAX_INFLATED_BYTES, MAX_INFLATION * archive_bytes):
        raise DataError(
            f"{member.filename} unpacks to {member.file_size:,} bytes, past the limit of {MAX_INFLATION} times the "
            "file's size. Save it as a sparse matrix, or uncompressed."
        )
