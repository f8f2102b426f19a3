"""The errors that users see. Each message gives the place, the fact and the remedy."""


class UmapcliError(Exception):
    exit_code = 1


class InputError(UmapcliError):
    """A file that cannot be used as it is. The message names the file."""


class DataError(UmapcliError):
    """Values that a stage cannot use. Stages know no paths, so the command adds the file's name."""


class OutputError(UmapcliError):
    """A file that cannot or must not be written."""


class UsageError(UmapcliError):
    """Options that make no sense, whatever the data."""

    exit_code = 2


class Terminated(BaseException):
    """A signal, raised in the main thread so that partial files are removed on the way out."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


def describe(error: Exception) -> str:
    """One line for any failure."""
    if isinstance(error, UmapcliError):
        return " ".join(str(error).splitlines())
    if isinstance(error, MemoryError):
        return "out of memory. Pass --max-memory with what is really free, so that large arrays go to scratch files."
    return (
        f"unexpected {type(error).__name__}: {' '.join(str(error).split())[:200]}. Run with --verbose, and report it."
    )
