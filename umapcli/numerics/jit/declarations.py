"""The functions that have been marked for compiling, and what comes of compiling one."""

from collections.abc import Callable
from typing import NamedTuple

from umapcli.numerics.jit import target
from umapcli.numerics.jit.fingerprint import fingerprint

FINGERPRINT_DIGITS = 24


class KernelSource:
    def __init__(self, function: Callable[..., None], is_usual: bool = True) -> None:
        self.function = function
        self.is_usual = is_usual  # whether a typical run may need it, which makes it worth compiling ahead
        self._fingerprint = ""

    @property
    def name(self) -> str:
        """Its cache file and its symbol. Only kernels that compile from the very same things share a name."""
        if not self._fingerprint:
            self._fingerprint = fingerprint(self.function)[:FINGERPRINT_DIGITS]
        mode = "_checked" if target.is_checked() else ""
        return f"{self.function.__name__.strip('_')}_{self._fingerprint}{mode}"

    @property
    def module(self) -> str:
        return self.function.__module__


class MachineCode(NamedTuple):
    numba_version: str
    object_file: bytes

    def to_bytes(self) -> bytes:
        return self.numba_version.encode() + b"\n" + self.object_file

    @classmethod
    def from_bytes(cls, content: bytes) -> MachineCode:
        version, _, object_file = content.partition(b"\n")
        return cls(version.decode(), object_file)


KERNELS: list[KernelSource] = []
HELPERS: list[Callable] = []
