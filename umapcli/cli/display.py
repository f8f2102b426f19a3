"""Progress and messages on stderr: bars on a terminal, plain lines in a log."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from umapcli.options.groups import MachineOptions
from umapcli.report import Display, printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# In a log, a stage gets a line of its own once it has been slow enough for someone to wonder.
LOGGED_SECONDS = 5


def write_line(line: str) -> None:
    """A log that has closed or filled up is no reason to lose the work."""
    try:
        sys.stderr.write(f"{line}\n")
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class PlainDisplay(Display):
    def __init__(self, options: MachineOptions) -> None:
        self.options = options

    def message(self, text: str, is_warning: bool) -> None:
        if is_warning or not self.options.quiet:
            self.show(printable(f"Warning: {text}" if is_warning else text))

    def end(self, stage: str, seconds: float) -> None:
        if self.options.verbose or seconds > LOGGED_SECONDS:
            self.message(f"{stage}: {seconds:.2f} s", is_warning=False)

    def show(self, line: str) -> None:
        write_line(line)


class BarDisplay(PlainDisplay):
    def __init__(self, options: MachineOptions, bars: Progress) -> None:
        super().__init__(options)
        self.bars = bars
        self.tasks: list[TaskID] = []  # one for each stage that has begun and not ended

    def begin(self, stage: str) -> None:
        self.tasks.append(self.bars.add_task(stage, total=None))

    def advance(self, share: float) -> None:
        if self.tasks:
            self.bars.update(self.tasks[-1], total=1, advance=share)

    def end(self, stage: str, seconds: float) -> None:
        self.bars.remove_task(self.tasks.pop())
        super().end(stage, seconds)

    def show(self, line: str) -> None:
        self.bars.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def display_for(options: MachineOptions) -> Iterator[Display]:
    if options.quiet or not sys.stderr.isatty():
        yield PlainDisplay(options)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        yield BarDisplay(options, bars)
