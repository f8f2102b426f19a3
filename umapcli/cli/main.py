"""The entry point, and the one place where errors become messages and exit codes."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import typer

from umapcli import runtime
from umapcli.cli.app import build_app
from umapcli.cli.display import write_line
from umapcli.commands.support import signals
from umapcli.errors import Terminated, UmapcliError, UsageError, describe
from umapcli.report import printable


def run_process() -> None:
    _settle_streams()
    signals.install()
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it chatters about its font cache
    sys.path.append("")  # --metric MODULE:FUNC may name a module in the working folder
    runtime.exit_now(execute(sys.argv[1:]))


def execute(arguments: Sequence[str]) -> int:
    try:
        app = build_app(arguments[0] if arguments else None)
        return app(list(arguments), prog_name="umapcli", standalone_mode=False) or 0
    except Terminated as stop:
        return _fail("Stopped by a signal. No file was left half written.", stop.exit_code)
    except BrokenPipeError:  # whoever read stdout has seen enough
        return Terminated(signal.SIGPIPE).exit_code
    except typer.TyperException as error:
        message = " ".join(error.format_message().split()) if hasattr(error, "format_message") else str(error)
        if not message:  # the help has been shown
            return UsageError.exit_code
        sentence = message if message.endswith((".", "?")) else f"{message}."
        return _fail(f"{sentence} See --help.", UsageError.exit_code)
    except Exception as error:
        if "--verbose" in arguments or "-v" in arguments:
            write_line(traceback.format_exc().rstrip())
        return _fail(describe(error), error.exit_code if isinstance(error, UmapcliError) else 1)


def _fail(message: str, code: int) -> int:
    write_line(printable(f"Error: {message}"))
    return code


def _settle_streams() -> None:
    """A closed stream gets the null device, or the next file to be opened would take its number and its messages."""
    for number in (0, 1, 2):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # the lowest free number is this one
    if sys.stderr is None:
        sys.stderr = os.fdopen(2, "w", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
