"""The errors that users see. Each message gives the place, the fact and the remedy."""

MAX_REASON_LENGTH = 200


class UmapcliError(ValueError):
    exit_code = 1


class InputError(UmapcliError):
    """A file that cannot be used as it is. The message names the file."""


class DataError(UmapcliError):
    """Values that a stage cannot use. Stages know no paths, so the command adds the file's name."""


class TooLargeError(DataError):
    """A job that cannot fit in the memory that it has been given."""


class OutputError(UmapcliError):
    """A file that cannot or must not be written."""


class UsageError(UmapcliError):
    """Options that make no sense, whatever the data."""

    exit_code = 2


class MissingExtraError(UmapcliError):
    def __init__(self, library: str) -> None:
        super().__init__(f"This needs {library}, which is not installed. Add it beside umapcli: pip install {library}")


class UmapcliWarning(UserWarning):
    """A fallback or a shortfall, as the Python API reports it."""


class Terminated(BaseException):
    """A signal, raised in the main thread so that partial files are removed on the way out."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


def unnamed_code(place: object, metric: object) -> UsageError:
    """For a file that names a custom metric, which only the command line may."""
    return UsageError(
        f"{place}: names a custom metric, and code is never loaded on a file's word. Pass --metric {metric}."
    )


def describe(error: Exception) -> str:
    """One line for any failure."""
    if isinstance(error, UmapcliError):
        return " ".join(str(error).splitlines())
    if isinstance(error, MemoryError):
        return "out of memory. Pass --max-memory with what is really free, so that large arrays go to scratch files."
    reason = " ".join(str(error).split())[:MAX_REASON_LENGTH]
    return f"unexpected {type(error).__name__}: {reason}. Run with --verbose, and report it."
