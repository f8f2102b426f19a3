"""The kernel cache: one checksummed object file for each kernel.

numba's own cache needs numba imported and initialised, which takes longer than embedding a small data set. It also
has no checksum, misses edits to callees and ignores a read-only folder.
"""

import functools
import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from umapcli import runtime
from umapcli.numerics.jit.declarations import MachineCode
from umapcli.numerics.jit.target import cpu

__all__ = ["compiled", "compiler_version", "cpu", "folder_holding", "read", "write"]

CHECKSUM_BYTES = hashlib.sha256().digest_size
# The modules of this package that shape machine code.
COMPILER_MODULES = ("byte_lowering", "callsite", "compiler", "frontend", "lanes", "lowering", "signature", "target")

# For the record of a run: the kernels that were compiled for this process, and the numba behind the last one loaded.
compiled: list[str] = []
compiler_version = "unused"


def read(name: str) -> MachineCode | None:
    for folder in runtime.cache_folders():
        if code := _read_from(folder, name):
            return code
    return None


def folder_holding(name: str) -> Path | None:
    return next((folder for folder in runtime.cache_folders() if _read_from(folder, name)), None)


def write(name: str, code: MachineCode) -> bool:
    """Returns whether any folder could be written."""
    content = code.to_bytes()
    for folder in runtime.cache_folders():
        with suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
            _replace(folder / _subfolder() / name, hashlib.sha256(content).digest() + content)
            return True
    return False


def _read_from(folder: Path, name: str) -> MachineCode | None:
    try:
        stored = (folder / _subfolder() / name).read_bytes()
    except OSError:
        return None
    content = stored[CHECKSUM_BYTES:]
    is_intact = hashlib.sha256(content).digest() == stored[:CHECKSUM_BYTES]
    return MachineCode.from_bytes(content) if is_intact else None


def _replace(path: Path, content: bytes) -> None:
    """Renaming into place needs no lock, however many processes write at once."""
    path.parent.mkdir(0o755, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        partial.touch(0o644)
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@functools.cache
def _subfolder() -> str:
    """Named by a digest of all that shapes the machine code, besides the kernel itself."""
    digest = hashlib.sha256()
    for module in COMPILER_MODULES:
        digest.update(Path(__file__).with_name(f"{module}.py").read_bytes())
    bytecode_dialect = sys.implementation.cache_tag
    digest.update(repr((bytecode_dialect, llvmlite.__version__, llvm.get_process_triple(), cpu())).encode())
    return f"kernels-{digest.hexdigest()[:20]}"
