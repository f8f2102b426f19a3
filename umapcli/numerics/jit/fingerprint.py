"""A digest of what a kernel compiles from, so that a cached kernel is never stale and a comment costs no compile."""

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import numpy as np

from umapcli.numerics.jit.signature import Annotation, is_record

CONSTANT_TYPES = (bool, int, float, str, type(None))
# numba has its own code for what these hold, so a name tells all.
LIBRARIES = {"numpy", *sys.stdlib_module_names}


def fingerprint(function: Callable) -> str:
    """Of the function's bytecode and signature, and of every constant, record and helper that it can reach."""
    return hashlib.sha256(repr(_Describer().describe(function)).encode()).hexdigest()


class _Describer:
    """Turns values into nested lists of plain constants."""

    def __init__(self) -> None:
        # What is met again is described by its number, which also ends any circle.
        self.numbers: dict[object, int] = {}

    def describe(self, value: object, names: tuple[str, ...] = ()) -> object:
        """`names` are the attributes that may be read, should the value be a module."""
        if isinstance(value, np.generic):
            return [value.dtype.str, value.tobytes()]
        if isinstance(value, CONSTANT_TYPES):
            return value
        if isinstance(value, tuple):
            return [getattr(value, "_fields", None), *(self.describe(item, names) for item in value)]
        if isinstance(value, slice):
            return ["slice", value.start, value.stop, value.step]
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if isinstance(value, type) and is_record(value):
            return _describe_annotation(value)
        if isinstance(value, np.ufunc):
            return ["numpy", value.__name__]
        if isinstance(value, type | BuiltinFunctionType) and _is_library(value.__module__):
            return [value.__module__, value.__name__]
        raise TypeError(f"a kernel may reach only numbers, tuples, helpers and modules, not {type(value).__name__}")

    def _code(self, code: CodeType, docstring: str | None = None) -> object:
        constants = tuple(None if constant is docstring else constant for constant in code.co_consts)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [code.co_code, code.co_exceptiontable, code.co_names, parameters, self.describe(constants)]

    def _function(self, function: FunctionType) -> object:
        if function in self.numbers:
            return ["again", self.numbers[function]]
        self.numbers[function] = len(self.numbers)
        names = tuple(sorted({name for code in _nested_code(function.__code__) for name in code.co_names}))
        enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
        keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
        return [
            self._code(function.__code__, function.__doc__),
            [_describe_annotation(annotation) for annotation in function.__annotations__.values()],
            self.describe((function.__defaults__, keyword_defaults, enclosed), names),
            {name: self._global(function, name, names) for name in names if name in function.__globals__},
        ]

    def _global(self, function: FunctionType, name: str, names: tuple[str, ...]) -> object:
        try:
            return self.describe(function.__globals__[name], names)
        except TypeError:
            # Bytecode lists attributes and globals together. Telling them apart is slow, and seldom matters.
            if name in _globals_read(function):
                raise
            return None

    def _module(self, module: ModuleType, names: tuple[str, ...]) -> object:
        if _is_library(module.__name__) or (module, names) in self.numbers:
            return module.__name__
        self.numbers[module, names] = len(self.numbers)
        return {name: self.describe(vars(module)[name], names) for name in names if name in vars(module)}


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in LIBRARIES


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _globals_read(function: FunctionType) -> set[str]:
    instructions = (found for code in _nested_code(function.__code__) for found in dis.get_instructions(code))
    return {instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"}


def _describe_annotation(annotation: Annotation) -> object:
    """A record by its fields, and an array by its element type and dimensions."""
    if is_record(annotation):
        declared = getattr(annotation, "__annotations__", {})
        return {name: _describe_annotation(declared.get(name)) for name in getattr(annotation, "_fields", ())}
    return getattr(annotation, "__metadata__", None) or getattr(annotation, "__name__", None)
