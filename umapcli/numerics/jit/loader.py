"""Finding a kernel's machine code, or having it compiled, and linking it into this process."""

import functools
import os
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm

from umapcli import runtime
from umapcli.numerics.jit import cache, target
from umapcli.numerics.jit.declarations import KernelSource, MachineCode

# Guards the engine, the addresses and the workers. A fork waits for it, so a child never finds them half changed.
_lock = threading.RLock()
_addresses: dict[str, int] = {}

os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def address_of(kernel: KernelSource, upcoming: Sequence[KernelSource] | None = None) -> int:
    """While the kernel is compiled, spare cores compile the `upcoming` ones: by default, those of a typical run."""
    with _lock:
        if kernel.name not in _addresses:
            code = cache.read(kernel.name) or _compile(kernel, upcoming)
            _addresses[kernel.name] = _link(kernel.name, code)
        return _addresses[kernel.name]


def _compile(kernel: KernelSource, upcoming: Sequence[KernelSource] | None) -> MachineCode:
    from umapcli.numerics.jit import scheduling

    if upcoming is None and not cache.compiled:
        runtime.announce("Compiling for this machine, which takes a few seconds. Later runs reuse the result.")
    return scheduling.scheduler(_lock).compile(kernel, upcoming)


def _link(name: str, code: MachineCode) -> int:
    cache.compiler_version = code.numba_version
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    return engine.get_function_address(name)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
