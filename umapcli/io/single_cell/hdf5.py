"""Opening HDF5 files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def open_hdf5(file: Any, mode: str = "r") -> Any:
    import h5py

    return h5py.File(file, mode, locking=False)  # locks fail on many cluster file systems


@contextmanager
def editing_hdf5(path: Path, mode: str) -> Iterator[Any]:
    """A full disk is then a plain OSError. anndata's warnings of old formats and repeated names are silenced."""
    with _ForgivingFile(path, "w+" if mode == "w" else mode) as raw, warnings.catch_warnings(action="ignore"):
        try:
            with open_hdf5(raw, mode) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


class _ForgivingFile(io.FileIO):
    """HDF5 cannot unwind from a failed write, so the failure is held back until it has closed the file."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        with self._holding_back():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return len(data)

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
