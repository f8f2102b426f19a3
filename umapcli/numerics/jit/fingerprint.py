"""A digest of what a kernel compiles from, so that a cached kernel is never stale and a comment costs no compile."""

import hashlib
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType

import numpy as np

CONSTANT_TYPES = (bool, int, float, str, np.generic, type(None))


@cache
def fingerprint(function: FunctionType) -> str:
    """Of the function's bytecode and signature, and of every constant, record and helper that it can reach."""
    names = sorted(set(_names_in(function.__code__)))
    reached = [function.__globals__[name] for name in names if name in function.__globals__]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    own_modules = [value for value in reached if isinstance(value, ModuleType) and value.__name__.startswith("umapcli")]
    attributes = [vars(module)[name] for module in own_modules for name in names if name in vars(module)]
    annotations = [_describe_annotation(kind) for kind in function.__annotations__.values()]
    values = [
        _describe(value) for value in (function.__code__, function.__defaults__, *reached, *enclosed, *attributes)
    ]
    return hashlib.sha256(repr((annotations, values)).encode()).hexdigest()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _describe(value: object) -> object:
    if isinstance(value, CONSTANT_TYPES):
        return repr(value)
    if isinstance(value, tuple):
        return [getattr(value, "_fields", None), *map(_describe, value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_argcount, _describe(value.co_consts)]
    if isinstance(value, FunctionType):
        return fingerprint(value)
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type):
        return _describe_annotation(value)
    raise TypeError(f"a kernel may reach only numbers, tuples, helpers and modules, not {type(value).__name__}")


def _describe_annotation(kind: object) -> object:
    """A record by its fields, and an array by its element type and dimensions."""
    if isinstance(kind, type) and issubclass(kind, tuple):
        return {name: _describe_annotation(field) for name, field in kind.__annotations__.items()}
    return getattr(kind, "__metadata__", None) or getattr(kind, "__name__", None)
