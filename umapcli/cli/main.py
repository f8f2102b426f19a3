"""The entry point, and the one place where errors become messages and exit codes."""

import sys
import traceback
from collections.abc import Sequence

import typer

from umapcli import runtime
from umapcli.cli.app import build_app
from umapcli.errors import Terminated, UmapcliError, describe, raise_on_signals
from umapcli.report import printable


def main() -> None:
    raise_on_signals()
    sys.path.append("")  # --metric MODULE:FUNC may name a module in the working folder
    runtime.exit_now(execute(sys.argv[1:]))


def execute(arguments: Sequence[str]) -> int:
    try:
        app = build_app(only=arguments[0] if arguments else None)
        return app(list(arguments), prog_name="umapcli", standalone_mode=False) or 0
    except Terminated as stop:
        return _fail("Stopped by a signal. No file was left half written.", stop.exit_code)
    except typer.TyperException as error:
        message = " ".join(error.format_message().split()) if hasattr(error, "format_message") else str(error)
        return _fail(f"{message} See --help.", 2) if message else 2
    except Exception as error:
        if "--verbose" in arguments or "-v" in arguments:
            traceback.print_exc()
        return _fail(describe(error), error.exit_code if isinstance(error, UmapcliError) else 1)


def _fail(message: str, code: int) -> int:
    print(printable(f"Error: {message}"), file=sys.stderr)
    return code
