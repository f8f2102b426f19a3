"""The kernel cache: one object file a kernel, linked into the process by llvmlite.

numba's own cache needs numba imported and initialised, which takes longer than embedding a small data set. It also
has no checksum, misses edits to callees and ignores a read-only folder.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from umapcli import runtime

DIGEST_BYTES = 32
# What nearly every x86 server has, so that one warmed cache can serve them all.
PORTABLE_CPU, PORTABLE_FEATURES = "x86-64-v3", ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
compiled: list[str] = []  # the kernels that this process had to compile
compiler_version = "unused"  # of the numba that made the last kernel loaded


@cache
def cpu() -> tuple[str, str]:
    """The CPU's name and features, honouring the variables with which numba's users override them."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    features = llvm.get_host_cpu_features()
    if os.environ.get("UMAPCLI_PORTABLE") == "1" and all(map(features.get, PORTABLE_FEATURES)):
        return PORTABLE_CPU, ""
    return llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features.flatten())


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*cpu(), opt=3, codemodel="jitdefault", jit=True)


@cache
def compiler_digest() -> str:
    """Of this package, which turns kernels into machine code."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def folder_name() -> str:
    """A digest of all that shapes the machine code, besides the kernel itself."""
    shaping = repr((compiler_digest(), llvmlite.__version__, llvm.get_process_triple(), cpu()))
    return f"kernels-{hashlib.sha256(shaping.encode()).hexdigest()[:20]}"


def address_of(name: str, build: Callable[[], bytes]) -> int:
    """`build` gives numba's version, a newline and the object code."""
    global compiler_version
    entry = _read(name)
    if entry is None:
        entry = build()
        compiled.append(name)
        _write(name, entry)
    version, _, code = entry.partition(b"\n")
    compiler_version = version.decode()
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name)


@cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


def folder_holding(name: str) -> Path | None:
    return next((folder for folder in runtime.cache_folders() if _read_from(folder, name)), None)


def _read(name: str) -> bytes | None:
    return next(filter(None, (_read_from(folder, name) for folder in runtime.cache_folders())), None)


def _read_from(folder: Path, name: str) -> bytes | None:
    with suppress(OSError):
        stored = (folder / folder_name() / name).read_bytes()
        if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            return stored[DIGEST_BYTES:]
    return None


def _write(name: str, code: bytes) -> None:
    """Renaming into place needs no lock. With no writable folder, the next run compiles again."""
    for folder in runtime.cache_folders():
        partial = folder / folder_name() / f".{name}.{os.urandom(6).hex()}"
        with suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
            partial.parent.mkdir(0o755, exist_ok=True)
            try:
                partial.touch(0o644)
                partial.write_bytes(hashlib.sha256(code).digest() + code)
                partial.replace(partial.with_name(name))
            finally:
                partial.unlink(missing_ok=True)
            return
