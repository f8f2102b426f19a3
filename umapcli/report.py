"""What a command has decided, measured and warned of. Stages fill it in; the terminal and the record read it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from umapcli.types import JsonDict


class Display:
    """Shows nothing. The command line supplies displays that do."""

    def message(self, text: str, is_warning: bool) -> None: ...

    def announce(self, text: str) -> None:
        """Say something that is no part of the result."""
        self.message(text, is_warning=False)

    def begin(self, stage: str) -> None: ...

    def advance(self, share: float) -> None: ...

    def end(self, stage: str, seconds: float) -> None: ...


class Report:
    def __init__(self, display: Display | None = None, timings: dict[str, float] | None = None) -> None:
        self.display = display or Display()
        self.timings = {} if timings is None else timings
        self.parameters: JsonDict = {}
        self.diagnostics: JsonDict = {"notes": [], "warnings": []}

    def note(self, text: str) -> None:
        """A choice made for the user."""
        self._say("notes", text)

    def warn(self, text: str) -> None:
        """A fallback or a shortfall."""
        self._say("warnings", text)

    def advance(self, share: float) -> None:
        """Another share of the current stage is done. Any thread may say so."""
        self.display.advance(share)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        self.display.begin(name)
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            self.timings[name] = round(self.timings.get(name, 0) + seconds, 4)
            self.display.end(name, seconds)

    def branch(self) -> Report:
        """For findings that are stored with an artifact, and that `absorb` later takes from it."""
        return Report(self.display, self.timings)

    def absorb(self, parameters: JsonDict, diagnostics: JsonDict) -> None:
        self.parameters |= parameters
        for name, value in diagnostics.items():
            if name in ("notes", "warnings"):
                value = list(dict.fromkeys(self.diagnostics[name] + value))
            self.diagnostics[name] = value

    def _say(self, kind: str, text: str) -> None:
        if text not in self.diagnostics[kind]:
            self.diagnostics[kind].append(text)
            self.display.message(text, kind == "warnings")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], at_most: int = 8) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - at_most:,} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + more if names else "(none)"


def printable(text: str) -> str:
    """With control characters spelled out, so that a name in a file cannot drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\xa0" else ascii(letter)[1:-1] for letter in text)
