"""numba as a front end only: from a Python function to LLVM code that is neither optimised nor made executable.

Left to itself, numba wraps, optimises and emits machine code for each helper, and again for each function that
inlines it. A kernel needs all that once, so `compiler` does it. Nothing here changes how numba treats other code.
"""

# numba's type hints leave out most attributes of its internals.
# mypy: disable-error-code=attr-defined

import functools
import inspect
from collections.abc import Callable

import llvmlite.binding as llvm
from llvmlite import ir
from numba import typeof, types
from numba.core import codegen, compiler, cpu, registry, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.typing import Signature, templates
from numba.extending import lower_builtin

from umapcli.numerics.jit import byte_lowering, lowering, target  # noqa: F401  (the first two teach numba the lanes)
from umapcli.numerics.jit.fingerprint import fingerprint

FLAGS = {
    "fastmath": False,  # so LLVM neither reorders nor fuses operations on floats, and no result depends on the CPU
    "error_model": "numpy",  # dividing by zero does not raise
    "nrt": False,  # no reference counting, and so nothing of numba's to link against
    "debuginfo": False,
    "forceinline": True,
    "no_compile": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# numba's own, less those for what kernels cannot hold: with-blocks, array expressions, lists and parallel loops.
PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for step in PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _Library(codegen.AOTCodeLibrary):
    """Links a function with those that it calls, and leaves the optimising out."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass


class _Codegen(codegen.AOTCPUCodegen):
    _library_class = _Library


class _Context(cpu.CPUContext):
    def post_lowering(self, module: ir.Module, library: _Library) -> None:
        """Kernels count no references, so numba's runtime is not linked in."""

    @property
    def enable_boundscheck(self) -> bool:
        """Whatever NUMBA_BOUNDSCHECK says."""
        return target.is_checked()

    @enable_boundscheck.setter
    def enable_boundscheck(self, value: bool) -> None:
        pass


@functools.cache
def context() -> cpu.CPUContext:
    """A copy of numba's own, since that is where it files its implementations of `min`, `max` and the like."""
    copy = registry.cpu_target.target_context.subtarget(_internal_codegen=_Codegen("kernels"), cached_internal_func={})
    copy.__class__ = _Context
    return copy


def translate(function: Callable, argument_types: tuple[types.Type, ...]) -> compiler.CompileResult:
    return _translate(function, argument_types, version=(fingerprint(function), target.is_checked()))


@functools.cache
@global_compiler_lock
def _translate(function: Callable, argument_types: tuple[types.Type, ...], version: object) -> compiler.CompileResult:
    """`version` only keeps the cache from serving what was translated from other constants."""
    flags = compiler.Flags()
    for name, value in (FLAGS | {"boundscheck": target.is_checked()}).items():
        setattr(flags, name, value)
    pipeline = _Pipeline(context().typing_context, context(), None, argument_types, None, flags, {})
    return pipeline.compile_extra(function)


@functools.cache
def declare_helper(function: Callable) -> None:
    """Let translated code call this function."""
    parameters = inspect.signature(function)

    class Template(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, positional: tuple, named: dict) -> Signature:
            bound = parameters.bind(*positional, **named)
            bound.apply_defaults()
            argument_types = tuple(map(_as_type, bound.arguments.values()))
            return translate(function, argument_types).signature.replace(pysig=parameters)

    templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(caller: cpu.CPUContext, builder: ir.IRBuilder, signature: Signature, values: list) -> ir.Value:
        translated = translate(function, signature.args)
        caller.add_linking_libs([translated.library])
        return caller.call_internal(builder, translated.fndesc, signature, values)


def _as_type(argument: object) -> types.Type:
    """Arguments come as their types, but defaults as their values."""
    return argument if isinstance(argument, types.Type) else typeof(argument)
