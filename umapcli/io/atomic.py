"""Files appear whole or not at all: each is written under a hidden name, and all are renamed at the end."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from umapcli.errors import OutputError


class Staging:
    """A context that removes whatever it has not committed, new folders included."""

    def __init__(self, inputs: Iterable[Path | None]) -> None:
        self.inputs = [path for path in inputs if path is not None]
        self.reserved: dict[str, str] = {}
        self.partials: dict[Path, Path] = {}
        self.new_folders: list[Path] = []

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, *details: object) -> None:
        for partial in self.partials.values():
            partial.unlink(missing_ok=True)
        for folder in reversed(self.new_folders):
            with suppress(OSError):
                folder.rmdir()

    def reserve(self, path: Path, option: str) -> None:
        """Refuse now, before any work, a path that could not or must not be written."""
        with _translating(path):
            real = os.path.realpath(path)
            if real in self.reserved:
                raise OutputError(
                    f"{path}: both {self.reserved[real]} and {option} lead here. Name another path with {option}."
                )
            self.reserved[real] = option
            if path.exists() and not path.is_file():
                raise OutputError(f"{path}: not a regular file. Name a file with {option}.")
            for source in filter(Path.exists, self.inputs):
                if _holds(source, path):
                    raise OutputError(
                        f"{path}: this would overwrite or add to the input {source}. Name another path with {option}."
                    )
            for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                self.new_folders.append(folder)
            probe = _partial_name(path)
            probe.touch()
            probe.unlink()

    def write(self, path: Path, writer: Callable[[Path], object]) -> Path:
        """Returns where the content is until `commit`."""
        self.partials[path] = partial = _partial_name(path)
        with _translating(path):
            writer(partial)
        return partial

    def commit(self) -> None:
        """In the order of writing, so what was written last appears last."""
        for path, partial in self.partials.items():
            with _translating(path):
                partial.replace(path)
        self.new_folders.clear()


def _holds(source: Path, path: Path) -> bool:
    """By inode, so through links too."""
    if not source.is_dir():
        return path.exists() and path.samefile(source)
    is_inside = path.resolve().is_relative_to(source.resolve())
    return (is_inside and ".umap." not in path.name and path.suffix in (".parquet", ".arrow", ".feather")) or (
        path.exists()
        and ".umap." not in path.name
        and any(file.exists() and path.samefile(file) for file in source.rglob("*"))
    )


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:64]}.{os.urandom(4).hex()}.part")


@contextmanager
def _translating(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else " ".join(str(error).split())[:160]
        raise OutputError(
            f"{path}: cannot be written ({reason}). Make room or rights there, or name another path."
        ) from error
