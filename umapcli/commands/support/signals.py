"""How a process of ours meets signals. The Python API leaves them to its caller."""

import ctypes
import signal
import sys

from umapcli import runtime
from umapcli.errors import InputError, Terminated
from umapcli.io.atomic import OPEN_STAGINGS

SignalHandler = ctypes.CFUNCTYPE(None, ctypes.c_int)


def install() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    # Python would run its own handler only once the faulting instruction had finished, which it never does.
    ctypes.CDLL(None).signal(signal.SIGBUS, _leave_after_bus_error)


def _terminate(number: int, frame: object) -> None:
    raise Terminated(number)


@SignalHandler
def _leave_after_bus_error(number: int) -> None:
    """A mapped file was cut short, or its disk has gone. The fault cannot be unwound, so clean up and leave."""
    message = "a file that is mapped into memory can no longer be read. Check its disk, and run again."
    for staging in list(OPEN_STAGINGS):
        staging.discard()
        try:
            staging.check_inputs()
        except InputError as error:
            message = str(error)
    print(f"Error: {message}", file=sys.stderr)
    runtime.exit_now(InputError.exit_code)
