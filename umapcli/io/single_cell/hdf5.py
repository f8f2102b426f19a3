"""Opening HDF5 files, and loading the compression filters that they need."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    import h5py
    from _typeshed import ReadableBuffer, WriteableBuffer

# After a write has failed, so much of what follows is held in memory.
MAX_UNWRITTEN_BYTES = 256 << 20


def open_hdf5(file: Path | IO[bytes], mode: str = "r") -> h5py.File:
    import h5py

    return h5py.File(file, mode, locking=False)  # locks fail on many cluster file systems


def load_filters(element: object) -> list[int]:
    """Load the filters that an HDF5 dataset is compressed with. Returns the numbers of those that are not to be had."""
    if not _missing_filters(element):
        return []
    import hdf5plugin  # noqa: F401  (registers zstd, blosc and others)

    return _missing_filters(element)


def _missing_filters(element: object) -> list[int]:
    if not hasattr(element, "id"):  # an array of Zarr, or in memory
        return []
    import h5py

    properties = element.id.get_create_plist()
    numbers = [properties.get_filter(place)[0] for place in range(properties.get_nfilters())]
    return [number for number in numbers if not h5py.h5z.filter_avail(number)]


@contextmanager
def editing_hdf5(path: Path, mode: str) -> Iterator[h5py.File]:
    """A full disk is then a plain OSError."""
    with _ForgivingFile(path, "w+" if mode == "w" else mode) as raw:
        try:
            with open_hdf5(raw, mode) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


class _ForgivingFile(io.FileIO):
    """HDF5 cannot unwind from a failed write, so the failure is held back until it has closed the file."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        # HDF5 reads back what it takes to be written, and crashes on anything else. By their offsets, in order.
        self._unwritten: list[tuple[int, bytes]] = []
        self._n_unwritten_bytes = 0

    def write(self, data: ReadableBuffer) -> int:
        content = memoryview(data).cast("B")
        offset = self.tell()
        n_written = 0
        with self._holding_back():
            while n_written < len(content) and not self.failure:
                n_written += super().write(content[n_written:])
        if self.failure and self._n_unwritten_bytes + len(content) <= MAX_UNWRITTEN_BYTES:
            self._unwritten.append((offset, content.tobytes()))
            self._n_unwritten_bytes += len(content)
        return len(content)

    def readinto(self, buffer: WriteableBuffer) -> int:
        content = memoryview(buffer).cast("B")
        start = self.tell()
        n_read = super().readinto(content) or 0
        if not self.failure:
            return n_read
        content[n_read:] = bytes(len(content) - n_read)
        for offset, data in self._unwritten:
            first = max(offset, start)
            last = min(offset + len(data), start + len(content))
            if first < last:
                content[first - start : last - start] = data[first - offset : last - offset]
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        with self._holding_back():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _holding_back(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
