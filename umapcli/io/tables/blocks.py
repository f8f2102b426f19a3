"""Text cut into blocks of whole rows, which Arrow parses on all threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from umapcli.io import delimited
from umapcli.io.delimited import MAX_LINE_LENGTH
from umapcli.io.formats import open_bytes
from umapcli.numerics import parallel

QUOTE = b'"'
# The separator in the blocks that `of_fields` writes.
TAB = "\t"


class IrregularTextError(Exception):
    """Arrow would misread this text, or fail on it. Reading it line by line gives the rows, or the reason."""


def parse_all[Result](parse: Callable[[bytes], Result], blocks: Iterable[bytes]) -> list[Result]:
    """In order. Each thread takes its next block when it is ready, so few are in memory at once."""
    numbered = enumerate(blocks)
    lock = threading.Lock()
    has_failed = threading.Event()
    results = {}

    def work(_: int) -> None:
        try:
            while not has_failed.is_set():
                with lock:
                    number, block = next(numbered, (0, None))
                if block is None:
                    return
                results[number] = parse(block)
        except BaseException:
            has_failed.set()
            raise

    parallel.each(work, range(parallel.thread_count()))
    return [results[number] for number in sorted(results)]


def of_lines(path: Path, offset: int, size: int, pairs_quotes: bool = False) -> Iterator[bytes]:
    """The file from that byte on. With `pairs_quotes`, no block ends between an opening and a closing quote."""
    with open_bytes(path) as file:
        file.seek(offset)
        while block := file.read(size):
            block += _rest_of_line(file)
            if pairs_quotes and QUOTE in block and block.count(QUOTE) % 2:
                block += _rest_of_quoted_row(file)
            yield block


def of_fields(rows: Iterable[list[str]], size: int) -> Iterator[bytes]:
    """The rows written again, between tabs and with regular quotes."""
    lines = []
    length = 0
    for fields in rows:
        line = TAB.join(fields)
        if '"' in line or "\n" in line or "\r" in line or line.count(TAB) >= len(fields) or not line:
            line = TAB.join('"' + field.replace('"', '""') + '"' for field in fields)
        lines.append(line)
        length += len(line)
        if length >= size:
            yield "\n".join([*lines, ""]).encode()
            lines = []
            length = 0
    if lines:
        yield "\n".join([*lines, ""]).encode()


def check_regular(block: bytes, separator: str, width: int) -> None:
    """Arrow notices a row of the wrong width by itself, but not one of empty fields, nor a stray quote."""
    empty_row = separator.encode() * (width - 1)
    if block.startswith(empty_row) or b"\n" + empty_row in block:
        raise IrregularTextError
    if QUOTE not in block:
        return
    # Line ends around the block give every quote a byte on either side.
    block = b"\n" + block + b"\n"
    codes = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(codes == ord(QUOTE))
    # A doubled quote ends one stretch and starts the next.
    starts = quotes[0::2][codes[quotes[0::2] - 1] != ord(QUOTE)]
    ends = quotes[1::2][codes[quotes[1::2] + 1] != ord(QUOTE)]
    boundaries = list(f"{separator}\r\n".encode())
    if not np.isin(codes[np.concatenate([starts - 1, ends + 1])], boundaries).all():
        raise IrregularTextError
    line_ends = np.flatnonzero(codes == ord("\n"))
    if _swallows_rows(block, line_ends, np.column_stack([starts, ends]), separator, width):
        raise IrregularTextError


def _swallows_rows(block: bytes, line_ends: NDArray, quoted: NDArray, separator: str, width: int) -> bool:
    """`quoted` has the positions of the opening and the closing quote of each field."""
    lines = np.searchsorted(line_ends, quoted)
    spans = lines[lines[:, 0] < lines[:, 1]]
    mark = separator.encode()
    starts = line_ends[spans[:, 0] - 1].tolist()
    first_ends = line_ends[spans[:, 0]].tolist()
    last_starts = line_ends[spans[:, 1] - 1].tolist()
    ends = line_ends[spans[:, 1]].tolist()
    for start, first_end, last_start, end in zip(starts, first_ends, last_starts, ends, strict=True):
        is_wide_enough = min(block.count(mark, start, first_end), block.count(mark, last_start, end)) >= width - 1
        if is_wide_enough and delimited.are_rows(block[start:end].decode(errors="replace").split("\n"), separator):
            return True
    return False


def _rest_of_line(file: BinaryIO) -> bytes:
    line = file.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise IrregularTextError
    return line


def _rest_of_quoted_row(file: BinaryIO) -> bytes:
    rest = bytearray()
    while len(rest) < MAX_LINE_LENGTH and (line := _rest_of_line(file)):
        rest += line
        if line.count(QUOTE) % 2:
            return bytes(rest)
    raise IrregularTextError
