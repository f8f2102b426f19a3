"""The frame of every command that writes files: claim the paths first, write, and record last."""

import contextvars
import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from umapcli import digests
from umapcli.errors import DataError, InputError, TooLargeError
from umapcli.io import coordinates, records
from umapcli.io.atomic import Staging
from umapcli.io.formats import format_of, stem_of
from umapcli.io.overwriting import Claimant
from umapcli.io.records import Record, provenance
from umapcli.io.source import Source
from umapcli.numerics import parallel
from umapcli.options.declaring import Options
from umapcli.options.groups import STDOUT, CommonOptions
from umapcli.report import Display, Report, listed
from umapcli.types import JsonDict

# A record holds its parents, and theirs. After so many stages it starts afresh, or JSON would nest too deep.
MAX_CHAIN = 120

type Writer = Callable[[Path], object]


class Job:
    def __init__(
        self, command: str, options: Options, common: CommonOptions, inputs: list[Path | None], display: Display
    ) -> None:
        """The first of `inputs` is the main one, or None for data in memory."""
        self.began = time.perf_counter()
        self.command = command
        self.options = options
        self.common = common
        self.source = inputs[0]
        self.report = Report(display)
        self.staging = Staging([*inputs, common.machine.config])
        self.record_path: Path | None = None
        self.files: dict[str, list[JsonDict]] = {"inputs": [], "outputs": [], "parents": []}
        self._pending: list[Future] = []
        self._background = ThreadPoolExecutor(1)
        self._cleanup = ExitStack()
        for path in inputs:
            if path and path.suffix not in (".py", ".json"):
                format_of(path)  # a missing or misnamed input is refused before any folder is made

    def __enter__(self) -> Job:
        self._cleanup.enter_context(self.staging)
        self._cleanup.enter_context(blaming(self.source))
        self._cleanup.callback(self._background.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *details: Any) -> None:
        self._cleanup.__exit__(*details)

    def claim_archive(self, path: Path | None, option: str) -> None:
        """A graph or a model, if its option was given."""
        if path:
            coordinates.check_suffix(path, (".npz",), option)
            self.claim(path, option)

    def claim_output(self, default: Path) -> Path:
        """The main output, and its record beside it."""
        output = self.common.output or default
        if output == STDOUT:
            self.claim_record(default=None)
            return output
        self.record_path = self.common.provenance or records.beside(output)
        self.claim(output, "-o", is_named=self.common.output is not None)
        self.claim_record(self.record_path)
        return output

    def claim_record(self, default: Path | None) -> None:
        self.record_path = self.common.provenance or default
        if self.record_path:
            option = "--provenance" if hasattr(self.options, "common") else "-o"
            self.claim(self.record_path, option, is_named=self.common.provenance is not None)

    def claim(self, path: Path, option: str, is_named: bool = True) -> None:
        """A path that the user did not name is subject to the rule in `overwriting`."""
        may_replace = partial(Claimant(self.source, self.common.output, self.record_path).check, option=option)
        self.staging.reserve(path, option, None if is_named or self.common.force else may_replace)

    def use(self, source: Source) -> None:
        """Its files must not change until the job ends, and are closed then."""
        self.staging.watch(source.files())
        self._cleanup.callback(source.close)
        if source.path == self.source:  # it may stand for several inputs
            self._cleanup.enter_context(blaming(source.name))

    def add_input(self, path: Path, option: str, **facts: object) -> None:
        self.files["inputs"].append(provenance.file_entry(path, option, self._anchor, **facts))

    def add_file(self, path: Path, option: str, digest: str | None = None, **facts: object) -> Record | None:
        """An input that is known by its bytes. The record that tells how it was made becomes a parent."""
        digest = digest or digests.of_file(path)
        self.add_input(path, option, sha256=digest, **facts)
        candidates: Iterable[Record] = records.near(path)
        if self.command == "update":
            candidates = itertools.chain(
                candidates, records.mentioning(digest, [path.parent, self._anchor.parent, Path()])
            )
        for record in candidates:
            if record.has_output(digest) and len(list(record.chain())) < MAX_CHAIN:
                parent = provenance.rebased(record, self._anchor)
                if parent not in self.files["parents"]:
                    self.files["parents"].append(parent)
                return record
        return None

    def add_output(self, path: Path, option: str, content: Path) -> None:
        self.files["outputs"].append(provenance.file_entry(path, option, self._anchor, sha256=digests.of_file(content)))

    def write(self, path: Path, option: str, writer: Writer) -> None:
        with self.report.stage("write"):
            self._meanwhile(partial(self.add_output, path, option, self.staging.write(path, writer)))

    def write_meanwhile(self, path: Path, option: str, writer: Writer) -> None:
        with self.report.stage("write"):
            self._meanwhile(lambda: self.add_output(path, option, self.staging.write(path, writer)))

    @contextmanager
    def subjob(self, output: Path) -> Iterator[Job]:
        """For an output with a record of its own, in the same folder. It appears when this job's outputs do."""
        subjob = copy.copy(self)
        subjob.record_path = records.beside(output)
        subjob.files = self.files | {"outputs": []}
        subjob.report = Report(self.report.display)
        subjob.report.absorb({}, self.report.diagnostics)
        yield subjob
        self.files["outputs"] += subjob.files["outputs"]

    def write_record(self, seed: int) -> JsonDict:
        self._catch_up()
        self.files["inputs"].sort(key=lambda entry: entry["option"] == "model")
        self.files["outputs"].sort(key=lambda entry: entry["option"] != "output")
        seconds = time.perf_counter() - self.began
        record = provenance.record_of(self.command, seed, self.options, self.files, self.report, seconds)
        if self.record_path:
            self.staging.write(self.record_path, partial(provenance.write, record=record))
        return record

    def commit(self) -> None:
        self._catch_up()
        self.staging.commit()

    def finish(self, seed: int) -> JsonDict:
        record = self.write_record(seed)
        self.commit()
        if self.staging.partials:
            self.report.display.announce(f"Wrote {listed(self.staging.partials, 4)}")
        return record

    @property
    def _anchor(self) -> Path:
        """The record's relative paths start from this file's folder."""
        return self.record_path or Path("unwritten.json")

    def _meanwhile(self, work: Callable[[], None]) -> None:
        """Writing and hashing a file is serial work, so with threads to spare it overlaps what comes next."""
        if parallel.thread_count() == 1:
            work()
        else:
            self._pending.append(self._background.submit(contextvars.copy_context().run, work))

    def _catch_up(self) -> None:
        for future in self._pending:
            future.result()


def default_path(source: Path, ending: str, middle: str = "umap") -> Path:
    """Beside the input, as STEM.MIDDLE.ENDING."""
    folder = source / ".." if source.name in ("", "..") else source.parent
    return folder / f"{stem_of(source)}.{middle}.{ending}"


@contextmanager
def blaming(path: Path | str | None) -> Iterator[None]:
    """Name the file that a stage's complaint is about."""
    try:
        yield
    except DataError as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else InputError
        raise kind(f"{path or 'data'}: {error}") from error
