"""Declaring kernels, and calling their machine code."""

import ctypes
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from umapcli.numerics import parallel
from umapcli.numerics.jit import loader, target
from umapcli.numerics.jit.declarations import HELPERS, KERNELS, KernelSource
from umapcli.numerics.jit.signature import c_types, fields_of, flatten, parameters_of

type KernelFunction = Callable[..., None]


class Kernel(KernelSource):
    def __init__(self, function: KernelFunction, is_usual: bool = True) -> None:
        super().__init__(function, is_usual)
        self._entry: Callable[..., object] | None = None
        KERNELS.append(self)

    def __call__(self, *arguments: object) -> None:
        self.bind(*arguments)()

    def over(self, count: int, *arguments: object, grain: int) -> None:
        """Run on all threads. The kernel's last two parameters, `first` and `last`, receive spans of 0..count."""
        flat = flatten(parameters_of(self.function)[:-2], arguments)
        parallel.each_span(partial(self.load(), *flat), count, grain)

    def bind(self, *arguments: object) -> Callable[[], object]:
        """A call whose arguments are checked once, for many threads to make. The caller keeps the arrays alive."""
        flat = flatten(parameters_of(self.function), arguments)
        return partial(self.load(), *flat)

    def load(self) -> Callable[..., object]:
        """The machine code, as a function of flat arguments."""
        if self._entry is None:
            prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *c_types(fields_of(self.function)))
            entry = prototype(loader.address_of(self))
            if target.is_checked():
                entry.errcheck = self._raise_on_overrun  # type: ignore[assignment]
            self._entry = entry
        return self._entry

    def _raise_on_overrun(self, status: int, *call: object) -> None:
        if status:
            raise IndexError(f"kernel {self.module}.{self.function.__name__} went outside the bounds of an array")


def kernel(function: KernelFunction) -> Kernel:
    return Kernel(function)


def helper[Function: Callable](function: Function) -> Function:
    """Let kernels call this function, which is inlined into them. It remains a plain Python function."""
    HELPERS.append(function)
    return function


def variants[Key: Hashable](keys: Iterable[Key]) -> Callable[[Callable[[Key], KernelFunction]], dict[Key, Kernel]]:
    """Replace a factory by its kernels, one for each key. What a kernel closes over is a compile-time constant.

    List the most common key first: a first run compiles that variant ahead.
    """

    def specialise(factory: Callable[[Key], KernelFunction]) -> dict[Key, Kernel]:
        return {key: Kernel(factory(key), is_usual=position == 0) for position, key in enumerate(keys)}

    return specialise
