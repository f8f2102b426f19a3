"""The arrays within an archive. They are copied in chunks, so that a large one is never held twice."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from umapcli.io.arrays import npy
from umapcli.numerics import storage
from umapcli.types import REAL_KINDS

CHUNK_BYTES = 1 << 22
# How far each method that numpy writes can shrink a member.
GREATEST_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: npy.MAX_DEFLATE_RATIO}


def write_all(path: Path, arrays: Mapping[str, NDArray]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            _write(archive, name, np.asarray(array, order="C"))


def check_sizes(archive: zipfile.ZipFile, file_bytes: int) -> None:
    """So that no room is taken for more than the file can hold."""
    for member in archive.infolist():
        most_bytes = min(member.compress_size, file_bytes) * GREATEST_RATIOS.get(member.compress_type, 0)
        if member.file_size > most_bytes:
            raise ValueError(f"{member.filename} declares more bytes than the file holds")


def read(archive: zipfile.ZipFile, name: str) -> NDArray:
    """Reading to the member's end checks its CRC."""
    with archive.open(f"{name}.npy") as member:
        shape, dtype, is_fortran = npy.read_header(member)
        n_bytes = math.prod(shape) * dtype.itemsize
        fills_member = member.tell() + n_bytes == archive.getinfo(member.name).file_size
        if dtype.kind not in REAL_KINDS + "S" or is_fortran or not fills_member or dtype.itemsize == 0:
            raise ValueError(f"{name} is not the array that was written")
        array = storage.allocate(shape, dtype)
        content = _bytes_of(array)
        for start in range(0, n_bytes, CHUNK_BYTES):
            content[start : start + CHUNK_BYTES] = np.frombuffer(member.read(CHUNK_BYTES), np.uint8)
        return array


def _write(archive: zipfile.ZipFile, name: str, array: NDArray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
        content = _bytes_of(array)
        for start in range(0, len(content), CHUNK_BYTES):
            chunk = slice(start, start + CHUNK_BYTES)
            member.write(content[chunk].data)
            storage.release_passed(content, chunk)


def _bytes_of(array: NDArray) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
