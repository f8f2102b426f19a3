"""Progress and messages on stderr: bars on a terminal, plain lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from umapcli.options.groups import MachineOptions
from umapcli.report import Display, printable

# In a log, a stage gets a line of its own once it has been slow enough for someone to wonder.
LOGGED_SECONDS = 5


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
        sys.stderr.write(f"{line}\n")


class BarDisplay(PlainDisplay):
    def __init__(self, options: MachineOptions, bars: Any) -> None:
        super().__init__(options)
        self.bars, self.tasks = bars, list[Any]()

    def begin(self, stage: str) -> None:
        self.tasks.append(self.bars.add_task(stage, total=None))

    def advance(self, share: float) -> None:
        for task in self.tasks[-1:]:
            self.bars.update(task, total=1, advance=share)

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
