"""The `umapcli` command."""

import gc
import os
import sys

# Importing the libraries makes this many objects, all of which last. Searching them for cycles takes a twentieth of a
# small run.
OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":
        _restart_with_utf8_names()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from umapcli.cli.main import run_process

    run_process()


def _restart_with_utf8_names() -> None:
    """In an ASCII locale, other letters in an argument would match no column. What is printed stays ASCII."""
    environment = {"PYTHONIOENCODING": "ascii", **os.environ}
    os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], environment)


if __name__ == "__main__":
    main()
