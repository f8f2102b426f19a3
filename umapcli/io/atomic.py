"""Files appear whole or not at all: each is written under a hidden name, and all are renamed at the end."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from umapcli.errors import InputError, OutputError, Terminated

PARTIAL_SUFFIX = ".part"
# A hidden name keeps only this much of the final one, so that it stays within the system's limit.
PARTIAL_NAME_LENGTH = 48
SHARD_SUFFIXES = (".parquet", ".arrow", ".feather")
# For a process that must leave without unwinding.
OPEN_STAGINGS: WeakSet[Staging] = WeakSet()


class FileState(NamedTuple):
    """Enough to tell that a file was written again."""

    inode: int
    size: int
    modified: int


class Reservation(NamedTuple):
    option: str
    state: FileState | None  # of the file that was there
    may_replace: Callable[[Path], None] | None  # raises if that file must stay


class Staging:
    """A context that removes whatever it has not committed, new folders included."""

    def __init__(self, inputs: Iterable[Path | None]) -> None:
        self.inputs = [path for path in inputs if path is not None]
        self.watched: dict[Path, FileState | None] = {}
        self.reserved: dict[str, Reservation] = {}  # by real path
        self.partials: dict[Path, Path] = {}
        self.new_folders: list[Path] = []
        self.watch(self.inputs)

    def __enter__(self) -> Staging:
        OPEN_STAGINGS.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        OPEN_STAGINGS.discard(self)
        self.discard()
        if isinstance(error, Exception):  # whatever went wrong, an input that changed is the cause
            self.check_inputs()

    def watch(self, files: Iterable[Path]) -> None:
        """From now on, a change to one of these files is an error."""
        for file in files:
            if file not in self.watched and os.path.isfile(file):
                self.watched[file] = state_of(file)

    def check_inputs(self) -> None:
        for file, state in self.watched.items():
            if state_of(file) != state:
                raise InputError(f"{file}: changed while it was in use, so nothing was written. Run again.")

    def reserve(self, path: Path, option: str, may_replace: Callable[[Path], None] | None = None) -> None:
        """Refuse now, before any work, a path that could not or must not be written."""
        with _translating(path):
            self._refuse_clashes(path, option)
            state = state_of(path)
            if state and may_replace:
                may_replace(path)
            self.reserved[os.path.realpath(path)] = Reservation(option, state, may_replace)
            for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                self.new_folders.append(folder)
            probe = _partial_name(path)
            probe.touch()
            probe.unlink()

    def write(self, path: Path, writer: Callable[[Path], object]) -> Path:
        """Returns where the content is until `commit`."""
        partial = _partial_name(path)
        self.partials[path] = partial
        with _translating(path):
            writer(partial)
        return partial

    def commit(self) -> None:
        """In the order of writing, so what was written last appears last."""
        self.check_inputs()
        with _locked({path.parent.resolve() for path in self.partials}):
            for path in self.partials:
                self._check_again(path)
            try:
                self._rename(self.partials)
            except Terminated, KeyboardInterrupt:
                # The rest follow, or files would stand without their record.
                self._rename([path for path, partial in self.partials.items() if partial.exists()])
                raise
        self.new_folders.clear()

    def discard(self) -> None:
        for partial in self.partials.values():
            partial.unlink(missing_ok=True)
        for folder in reversed(self.new_folders):
            with suppress(OSError):
                folder.rmdir()

    def _rename(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with _translating(path):
                self.partials[path].replace(path)

    def _refuse_clashes(self, path: Path, option: str) -> None:
        if earlier := self.reserved.get(os.path.realpath(path)):
            raise OutputError(f"{path}: both {earlier.option} and {option} lead here. Name another path with {option}.")
        if path.exists() and not path.is_file():
            raise OutputError(f"{path}: not a regular file. Name a file with {option}.")
        for source in filter(Path.exists, self.inputs):
            if is_part_of(path, source):
                raise OutputError(
                    f"{path}: this would overwrite or add to the input {source}. Name another path with {option}."
                )

    def _check_again(self, path: Path) -> None:
        """Another process may have written here since the path was reserved."""
        reservation = self.reserved.get(os.path.realpath(path))
        if reservation and reservation.may_replace and state_of(path) not in (None, reservation.state):
            with _translating(path):
                reservation.may_replace(path)


def state_of(path: Path) -> FileState | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns)


def partials_of(path: Path) -> list[Path]:
    """What runs that were killed, or are still going, have written for this path."""
    prefix = f".{path.name[:PARTIAL_NAME_LENGTH]}."
    return [file for file in path.parent.glob(f".*{PARTIAL_SUFFIX}") if file.name.startswith(prefix)]


def is_part_of(path: Path, source: Path) -> bool:
    """Whether writing there would change that input. Files are compared by inode, so through links too."""
    if not source.is_dir():
        return path.exists() and path.samefile(source)
    if ".umap." in path.name:  # readers of folders pass over our outputs
        return False
    if path.suffix in SHARD_SUFFIXES and path.resolve().is_relative_to(source.resolve()):
        return True
    return path.exists() and any(file.exists() and path.samefile(file) for file in source.rglob("*"))


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:PARTIAL_NAME_LENGTH]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")


@contextmanager
def _locked(folders: set[Path]) -> Iterator[None]:
    """Keep two runs from checking and renaming at the same moment, where the file system has locks."""
    with ExitStack() as handles:
        for folder in sorted(folders):
            with suppress(OSError):
                handle = os.open(folder, os.O_RDONLY)
                handles.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@contextmanager
def _translating(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else " ".join(str(error).split())[:160]
        raise OutputError(
            f"{path}: cannot be written ({reason}). Make room or rights there, or name another path."
        ) from error
