"""Matrix Market files. scipy parses the entries, but it trusts the declared size and crashes on an odd last line."""

import io
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from umapcli.errors import InputError
from umapcli.io import sparse
from umapcli.io.formats import is_gzipped, open_bytes
from umapcli.types import SparseMatrix

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 20
# The fewest bytes that an entry can take in a file: plain, and under the best that gzip can do.
MIN_ENTRY_BYTES = {"coordinate": 4, "array": 2}
MIN_GZIPPED_ENTRY_BYTES = {"coordinate": 1 / 4, "array": 1 / 516}
FIELDS = ("integer", "unsigned-integer", "real", "double", "pattern")
SYMMETRIES = ("general", "symmetric", "skew-symmetric")


class Header(NamedTuple):
    layout: str  # "coordinate" lists the entries that are not zero, and "array" all of them
    field: str
    symmetry: str
    shape: tuple[int, int]
    n_entries: int

    def for_parser(self) -> bytes:
        """Of 1.5 or 1e+05 in a file that declares integers, the parser would keep only the 1."""
        field = "pattern" if self.field == "pattern" else "real"
        sizes = (*self.shape, self.n_entries) if self.layout == "coordinate" else self.shape
        return f"%%MatrixMarket matrix {self.layout} {field} {self.symmetry}\n{' '.join(map(str, sizes))}\n".encode()


def read_header(path: Path) -> Header:
    with open_bytes(path) as file:
        return _parse_header(file, path)


def read_matrix(path: Path, transposed: bool) -> SparseMatrix:
    import scipy.io
    import scipy.sparse

    with open_bytes(path) as file:
        entries = _CheckedEntries(_parse_header(file, path), file)
        try:
            matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BufferedReader(entries, BLOCK_BYTES), spmatrix=False))
        finally:
            if entries.failure:
                raise entries.failure
    with np.errstate(over="ignore", invalid="ignore"):  # infinities are reported with their row
        matrix.data = matrix.data.astype(np.float32)
    return sparse.canonical((matrix.T if transposed else matrix).tocsr())


def _parse_header(file: BinaryIO, path: Path) -> Header:
    words = file.readline(MAX_LINE_BYTES).decode("utf-8-sig").lower().split()
    if len(words) != 5 or words[0].lstrip("%") != "matrixmarket":
        raise ValueError("it does not start with %%MatrixMarket")
    _, content, layout, field, symmetry = words
    if content != "matrix" or layout not in MIN_ENTRY_BYTES or field not in FIELDS or symmetry not in SYMMETRIES:
        raise InputError(f"{path}: holds a {' '.join(words[1:])}. Save it as a matrix of real numbers.")
    sizes = _read_sizes(file)
    if len(sizes) != (3 if layout == "coordinate" else 2) or min(sizes) < 0:
        raise ValueError("the line of sizes is malformed")
    n_rows, n_columns = sizes[:2]
    if symmetry != "general" and n_rows != n_columns:
        raise ValueError(f"it is declared {symmetry}, but is not square")
    if layout == "array" and symmetry != "general":
        raise InputError(f"{path}: holds half of a {symmetry} array. Save it in the coordinate layout.")
    n_entries = sizes[2] if layout == "coordinate" else n_rows * n_columns
    entry_bytes = (MIN_GZIPPED_ENTRY_BYTES if is_gzipped(path) else MIN_ENTRY_BYTES)[layout]
    if n_entries > path.stat().st_size / entry_bytes:
        raise ValueError(f"it declares {n_entries:,} entries, which is more than it can hold")
    return Header(layout, field, symmetry, (n_rows, n_columns), n_entries)


def _read_sizes(file: BinaryIO) -> list[int]:
    """From the first line that is neither a comment nor blank."""
    while line := file.readline(MAX_LINE_BYTES):
        if len(line) == MAX_LINE_BYTES:
            raise ValueError(f"a line of the header is longer than {MAX_LINE_BYTES:,} bytes")
        if line.strip() and not line.lstrip().startswith(b"%"):
            return [int(word) for word in line.split()]
    raise ValueError("it ends within the header")


class _CheckedEntries(io.RawIOBase):
    """The file as the parser can safely take it: without a NUL, and with a newline at the end.

    The parser cannot unwind from a failed read, so a failure ends the stream, and is kept for the caller.
    """

    def __init__(self, header: Header, file: BinaryIO) -> None:
        self.failure: Exception | None = None
        self._file = file
        self._pending = header.for_parser()
        self._has_ended = False
        self._line_bytes = 0  # since the last newline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        target = memoryview(buffer)
        if not self._pending and not self._has_ended:
            self._pending = self._next_block()
        count = min(len(target), len(self._pending))
        target[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count

    def _next_block(self) -> bytes:
        try:
            block = self._file.read(BLOCK_BYTES)
            self._check(block)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            self.failure = error
            block = b""
        self._has_ended = not block
        return block or b"\n"

    def _check(self, block: bytes) -> None:
        if b"\0" in block:
            raise ValueError("it holds NUL bytes")
        last_newline = block.rfind(b"\n")
        self._line_bytes = self._line_bytes + len(block) if last_newline < 0 else len(block) - last_newline
        if self._line_bytes > MAX_LINE_BYTES:
            raise ValueError(f"a line is longer than {MAX_LINE_BYTES:,} bytes")
