"""What a worker runs. It reads a kernel's module and name, and answers with the code, until its parent has gone."""

import gc
import importlib
import sys
from multiprocessing.connection import Connection

from umapcli.numerics.jit.declarations import KERNELS


def serve(connection: Connection) -> None:
    # numba makes millions of small objects, and scanning them for cycles would be a sixth of its time.
    gc.disable()
    # numba imports scipy, if it can, for linear algebra that no kernel may call.
    sys.modules["scipy"] = None  # type: ignore[assignment]
    from umapcli.numerics.jit import compiler, frontend

    frontend.context().refresh()
    del sys.modules["scipy"]
    while True:
        module, name = connection.recv_bytes().decode().split()
        importlib.import_module(module)
        # The name holds the fingerprint, so a source file that has changed since the parent read it has no match.
        kernel = next(kernel for kernel in KERNELS if kernel.module == module and kernel.name == name)
        connection.send_bytes(compiler.compile_kernel(kernel.function, name).to_bytes())


if __name__ == "__main__":
    serve(Connection(sys.stdin.fileno()))
