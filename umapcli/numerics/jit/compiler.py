"""From a kernel's Python source to a self-contained object file."""

# numba's type hints leave out most attributes of its internals.
# mypy: disable-error-code=attr-defined

from collections.abc import Callable, Iterator

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from umapcli.numerics.jit import frontend, target
from umapcli.numerics.jit.callsite import INT32, INT64, CallSite
from umapcli.numerics.jit.declarations import HELPERS, MachineCode
from umapcli.numerics.jit.signature import Annotation, fields_of, is_record, layout_of

# The second round works on what the first has unrolled and inlined.
OPTIMISING_ROUNDS = 2
# The entry point calls this where the kernel raises. If optimising leaves the call in, the kernel may raise.
RAISING = "to raise an exception"
# LLVM turns these into calls to the C library, whose last bits differ between machines.
LIBRARY_INTRINSICS = (
    "llvm.exp",
    "llvm.log",
    "llvm.pow.",
    "llvm.sin",
    "llvm.cos",
    "llvm.tan",
    "llvm.asin",
    "llvm.acos",
    "llvm.atan",
)


def compile_kernel(function: Callable[..., None], symbol: str) -> MachineCode:
    """The code returns 0, or in checked mode something else if it went out of bounds."""
    machine = target.machine()
    return MachineCode(numba.__version__, machine.emit_object(optimised_module(function, symbol, machine)))


@global_compiler_lock
def optimised_module(function: Callable[..., None], symbol: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    for helper in HELPERS:
        frontend.declare_helper(helper)
    try:
        translated = frontend.translate(function, tuple(map(_numba_type, fields_of(function))))
    except numba.core.errors.NumbaError as error:
        raise TypeError(f"kernel {function.__qualname__} cannot be compiled: {error}") from error
    module = llvm.parse_assembly(str(_entry_point(translated, symbol)))
    module.link_in(translated.library._get_module_for_linking(), preserve=True)
    _hide_all_but(symbol, module)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    _optimise(module, machine)
    if needs := _outside_needs(module):
        raise TypeError(
            f"kernel {function.__qualname__} must not allocate, raise or call a library, but needs {', '.join(needs)}"
        )
    return module


def _numba_type(annotation: Annotation) -> types.Type:
    if is_record(annotation):
        return types.BaseTuple.from_types([_numba_type(field) for field in fields_of(annotation)], annotation)
    layout = layout_of(annotation)
    element = numba.from_dtype(layout.dtype)
    return types.Array(element, layout.ndim, "C") if layout.ndim else element


def _entry_point(kernel: CompileResult, symbol: str) -> ir.Module:
    """A C function of flat arguments, which rebuilds the arrays and records and calls the kernel."""
    context = frontend.context()
    argument_types = kernel.signature.args
    module = context.create_module(symbol)
    flat_types = [flat for argument_type in argument_types for flat in _flat_types(argument_type)]
    entry = ir.Function(module, ir.FunctionType(INT32, flat_types), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    site = CallSite(context, builder, types.int32)
    flat_values = iter(entry.args)
    arguments = [_rebuild(site, argument_type, flat_values) for argument_type in argument_types]
    status, _ = context.call_internal_no_propagate(builder, kernel.fndesc, kernel.signature, arguments)
    if not target.is_checked():
        with builder.if_then(status.is_error, likely=False):
            builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), RAISING), [])
    builder.ret(builder.zext(status.is_error, INT32))
    return module


def _flat_types(argument_type: types.Type) -> Iterator[ir.Type]:
    if isinstance(argument_type, types.BaseTuple):
        for field in argument_type:
            yield from _flat_types(field)
    elif isinstance(argument_type, types.Array):
        yield frontend.context().get_data_type(argument_type.dtype).as_pointer()
        yield from [INT64] * argument_type.ndim
    else:
        yield frontend.context().get_value_type(argument_type)


def _rebuild(site: CallSite, argument_type: types.Type, flat_values: Iterator[ir.Value]) -> ir.Value:
    if isinstance(argument_type, types.BaseTuple):
        fields = [_rebuild(site, field, flat_values) for field in argument_type]
        return site.context.make_tuple(site.builder, argument_type, fields)
    if isinstance(argument_type, types.Array):
        data = next(flat_values)
        shape = [next(flat_values) for _ in range(argument_type.ndim)]
        return site.array_over(data, shape, argument_type)
    return next(flat_values)


def _hide_all_but(symbol: str, module: llvm.ModuleRef) -> None:
    """So that optimising drops whatever it has inlined, and no two kernels define one symbol."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    tuning.slp_vectorization = False
    for _ in range(OPTIMISING_ROUNDS):
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)


def _outside_needs(module: llvm.ModuleRef) -> list[str]:
    undefined = [function.name for function in module.functions if function.is_declaration]
    return [name for name in undefined if not name.startswith("llvm.") or name.startswith(LIBRARY_INTRINSICS)]
