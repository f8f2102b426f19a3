"""Processes that compile kernels. numba holds the GIL, so threads would not help.

A worker is a fresh interpreter rather than a fork or a child of multiprocessing. That is safe from a notebook, a
thread, a daemon and a script without a main guard, and it leaves the caller's numba, and its settings, alone.
"""

import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Pipe
from multiprocessing.util import Finalize
from pathlib import Path

import umapcli
from umapcli.numerics.jit import target
from umapcli.numerics.jit.declarations import KernelSource, MachineCode

PROGRAM = "umapcli.numerics.jit.worker_main"


def can_compile(kernel: KernelSource) -> bool:
    """A worker finds a kernel by importing its module, which is known to be harmless only for our own."""
    is_interpreter = "python" in Path(sys.executable or "").name.lower()  # not so in a frozen or embedding program
    return is_interpreter and kernel.module.startswith("umapcli.")


class Worker:
    def __init__(self) -> None:
        self.task: KernelSource | None = None
        self.connection, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", PROGRAM],  # -P: nothing is imported from the working folder
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_environment(),
            )
        # Unlike atexit, this also runs at the end of a child of multiprocessing, and only in the process that made it.
        self.stop = Finalize(None, self._kill, exitpriority=0)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def begin(self, kernel: KernelSource) -> None:
        self.task = kernel
        with suppress(OSError):  # a death shows when the answer is read
            self.connection.send_bytes(f"{kernel.module} {kernel.name}".encode())

    def finish(self) -> MachineCode | None:
        """None if the worker has died, as it does of any error."""
        self.task = None
        try:
            return MachineCode.from_bytes(self.connection.recv_bytes())
        except EOFError, OSError:
            return None

    def disown(self) -> None:
        self.connection.close()
        self._process.returncode = 0  # or Popen would warn of a child that is not this process's to wait for

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()


def _environment() -> dict[str, str]:
    """Ours, less the settings that the user meant for other numba code."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    own_root = str(Path(umapcli.__file__).parents[1])
    import_path = [folder for folder in map(str, sys.path) if os.path.isabs(folder)]
    if own_root not in import_path:
        import_path.insert(0, own_root)
    return inherited | {
        "PYTHONPATH": os.pathsep.join(import_path),
        "NUMBA_CPU_NAME": target.cpu().name,
        "NUMBA_CPU_FEATURES": target.cpu().features,
        "OPENBLAS_NUM_THREADS": "1",  # or importing numpy starts a thread for every core
    }
