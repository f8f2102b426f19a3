"""The `umapcli` command."""

import gc

# Importing the libraries makes this many objects, all of which last. Searching them for cycles takes a twentieth of a
# small run.
OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    from umapcli.cli.main import run_process

    run_process()


if __name__ == "__main__":
    main()
