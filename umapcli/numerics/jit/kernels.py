"""Declaring kernels, and calling their machine code."""

import ctypes
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from umapcli.numerics import parallel
from umapcli.numerics.jit import cache
from umapcli.numerics.jit.fingerprint import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
Key = TypeVar("Key", bound=Hashable)

KERNELS: list["Kernel"] = []
HELPERS: list[Callable[..., Any]] = []
_loading = threading.Lock()


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        KERNELS.append(self)

    @functools.cached_property
    def name(self) -> str:
        """Its cache file and its symbol. Only kernels that compile from the very same things share a name."""
        return f"{self.function.__name__.strip('_')}_{fingerprint(self.function)[:24]}"

    def __call__(self, *arguments: Any) -> None:
        self.load()(*_flatten(fields_of(self.function), arguments))

    def over(self, count: int, *arguments: Any, grain: int) -> None:
        """Run on all threads. The kernel's last two parameters, `first` and `last`, receive spans of 0..count."""
        self.bind(*arguments)(count, grain=grain)

    def bind(self, *arguments: Any) -> Callable[..., None]:
        """`over` with its leading arguments checked once, for loops that call it often with changing scalars."""
        entry, flat = self.load(), _flatten(fields_of(self.function)[: len(arguments)], arguments)

        def over(count: int, *scalars: float, grain: int, _keep_alive: Any = arguments) -> None:
            parallel.each_span(lambda first, last: entry(*flat, *scalars, first, last), count, grain)

        return over

    def load(self) -> Callable[..., None]:
        with _loading:
            return self._entry

    @functools.cached_property
    def _entry(self) -> Callable[..., None]:
        signature = ctypes.CFUNCTYPE(None, *_c_types(fields_of(self.function)))
        return signature(cache.address_of(self.name, self._compile))

    def _compile(self) -> bytes:
        from umapcli.numerics.jit.compiler import compile_kernel

        return compile_kernel(self)


@functools.cache
def fields_of(owner: Any) -> list[Any]:
    """The declared types of a kernel's parameters, or of a named tuple's fields."""
    return [kind for name, kind in owner.__annotations__.items() if name != "return"]


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple)


def layout_of(kind: Any) -> tuple[np.dtype, int]:
    """The element type and the number of dimensions, which is 0 for a scalar."""
    dtype, ndim = ("int64", 0) if kind is int else ("float32", 0) if kind is float else kind.__metadata__
    return np.dtype(dtype), ndim


def _c_types(kinds: list[Any]) -> Iterator[Any]:
    for kind in kinds:
        if is_record(kind):
            yield from _c_types(fields_of(kind))
        elif kind is float:
            yield ctypes.c_float
        else:  # an integer, or an array as its address and its shape
            yield from [ctypes.c_int64] * (1 + layout_of(kind)[1])


def _flatten(kinds: list[Any], arguments: tuple[Any, ...]) -> list[Any]:
    flat: list[Any] = []
    for kind, value in zip(kinds, arguments, strict=True):
        if kind is int or kind is float:
            flat.append(kind(value))
        elif is_record(kind):
            flat += _flatten(fields_of(kind), value)
        elif (value.dtype, value.ndim) == layout_of(kind) and value.flags.c_contiguous:
            flat += (value.ctypes.data, *value.shape)
        else:
            raise TypeError(f"expected a contiguous {layout_of(kind)} array, got {value.dtype} {value.shape}")
    return flat


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


def helper(function: Function) -> Function:
    """Let kernels call this function, which is inlined into them. It remains a plain Python function."""
    HELPERS.append(function)
    return function


def variants(keys: Iterable[Key]) -> Callable[[Callable[[Key], Callable[..., None]]], dict[Key, Kernel]]:
    """Replace a factory by its kernels, one for each key. What a kernel closes over is a compile-time constant."""

    def specialise(factory: Callable[[Key], Callable[..., None]]) -> dict[Key, Kernel]:
        return {key: Kernel(factory(key)) for key in keys}

    return specialise
