"""What every call from Python runs inside: its own limits, quiet, and errors and warnings in Python's words."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from umapcli import runtime
from umapcli.api.wording import in_python_words
from umapcli.errors import UmapcliError, UmapcliWarning
from umapcli.options.groups import MachineOptions
from umapcli.report import Display, printable

# A warning points at the first frame outside these.
INNER_PACKAGES = ("umapcli", "contextlib", "sklearn")


class PythonDisplay(Display):
    """Warnings are held until the call ends, so that they come from the caller's thread and line."""

    def __init__(self, parameters: Mapping[str, str] | None) -> None:
        self.parameters = parameters
        self.is_verbose = False
        self.warnings: list[str] = []

    def message(self, text: str, is_warning: bool) -> None:
        text = in_python_words(text, self.parameters)
        if is_warning:
            self.warnings.append(text)
        elif self.is_verbose:
            print(printable(text), file=sys.stderr)

    def end(self, stage: str, seconds: float) -> None:
        self.message(f"{stage}: {seconds:.2f} s", is_warning=False)

    def run_under(self, machine: MachineOptions) -> None:
        """For the rest of the call."""
        self.is_verbose = machine.verbose and not machine.quiet
        allotted = runtime.limits()
        threads = machine.threads or allotted.threads
        runtime.narrow(runtime.Limits(threads, machine.memory_bytes or allotted.memory, machine.tmp_dir))


@contextmanager
def library_call(parameters: Mapping[str, str] | None = None) -> Iterator[PythonDisplay]:
    """`parameters` is as for `in_python_words`."""
    display = PythonDisplay(parameters)
    try:
        with runtime.within(runtime.limits()), runtime.announcing(display.announce):
            yield display
    except UmapcliError as error:
        error.args = (in_python_words(str(error), parameters),)
        raise
    for text in dict.fromkeys(display.warnings):
        warnings.warn(text, UmapcliWarning, stacklevel=_levels_to_caller())


def _levels_to_caller() -> int:
    frame = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in INNER_PACKAGES:
        frame = frame.f_back
        level += 1
    return level
