"""The entry point, and the one place where errors become messages and exit codes."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import typer

from umapcli.cli.app import app
from umapcli.errors import Terminated, UmapcliError, describe


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    code = execute(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    sys.stderr.flush()
    os._exit(code)  # every file is closed, and tearing down the libraries would take a tenth of a small run


def execute(arguments: Sequence[str]) -> int:
    try:
        return app(list(arguments), prog_name="umapcli", standalone_mode=False) or 0
    except Terminated as stop:
        return _fail("Stopped by a signal; no output was changed.", stop.exit_code)
    except typer.TyperException as error:
        message = " ".join(error.format_message().split()) if hasattr(error, "format_message") else str(error)
        return _fail(f"{message} See --help.", 2) if message else 2
    except Exception as error:
        if "--verbose" in arguments or "-v" in arguments:
            traceback.print_exc()
        return _fail(describe(error), error.exit_code if isinstance(error, UmapcliError) else 1)


def _fail(message: str, code: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return code


def _terminate(number: int, frame: Any) -> None:
    raise Terminated(number)
