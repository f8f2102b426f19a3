"""From a kernel's Python source to a self-contained object file. Loaded only when the cache misses."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

from umapcli.numerics.jit import lanes, lowering  # noqa: F401  (importing `lowering` teaches numba the lanes)
from umapcli.numerics.jit.cache import target_machine
from umapcli.numerics.jit.kernels import HELPERS, Kernel, fields_of, is_record, layout_of

# Without fastmath LLVM neither reorders nor fuses floating-point operations, so results do not depend on the CPU.
# Without the runtime there is no reference counting, and so nothing of numba's to link against.
OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "boundscheck": False, "_nrt": False}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """numba makes millions of small objects, and scanning them is a sixth of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_collector_paused()
def compile_kernel(kernel: Kernel) -> bytes:
    for function in (*HELPERS, kernel.function):
        _register(function)
    entry, signature = _entry_point(kernel)
    compiled = numba.cfunc(signature, **OPTIONS)(entry)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for function in module.functions:
        if function.name == compiled.native_name:
            function.name = kernel.name
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    machine = target_machine()
    _drop_unused(module, machine)
    foreign = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if foreign:
        raise TypeError(f"{kernel.name} must not allocate, raise or call a library, but needs {foreign}")
    return f"{numba.__version__}\n".encode() + machine.emit_object(module)


@cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **OPTIONS)(function)


def _entry_point(kernel: Kernel) -> tuple[Callable[..., None], Any]:
    """A function of addresses, extents and scalars that rebuilds the arguments and calls the kernel."""
    flat: dict[str, Any] = {}
    scope: dict[str, Any] = {"view": lanes.view, "body": kernel.function}

    def take(kind: Any) -> str:
        flat[name := f"argument{len(flat)}"] = kind
        return name

    def rebuild(kind: Any) -> str:
        if is_record(kind):
            scope[kind.__name__] = kind
            return f"{kind.__name__}({', '.join(map(rebuild, fields_of(kind)))})"
        dtype, ndim = layout_of(kind)
        element = numba.from_dtype(dtype)
        if ndim == 0:
            return take(element)
        return f"view({take(numba.types.CPointer(element))}, ({', '.join(take(numba.int64) for _ in range(ndim))},))"

    call = f"body({', '.join(map(rebuild, fields_of(kernel.function)))})"
    return eval(f"lambda {', '.join(flat)}: {call}", scope), numba.void(*flat.values())


def _drop_unused(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
