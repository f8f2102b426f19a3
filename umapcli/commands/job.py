"""The frame of every command that writes files: claim the paths first, write, and record last."""

import contextvars
import copy
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from umapcli import provenance
from umapcli.errors import DataError, InputError, OutputError
from umapcli.io import archive, digests, records
from umapcli.io.atomic import Staging
from umapcli.io.formats import format_of, stem_of
from umapcli.io.records import Located
from umapcli.numerics import parallel
from umapcli.options.groups import CommonOptions
from umapcli.report import Display, Report, listed
from umapcli.settings import flatten


class Job:
    def __init__(
        self, command: str, options: Any, common: CommonOptions, inputs: list[Path | None], display: Display
    ) -> None:
        """The first of `inputs` is the main one, which names the outputs."""
        self.began, self.command, self.options, self.common = time.perf_counter(), command, flatten(options), common
        self.report, self.staging = Report(display), Staging([*inputs, common.machine.config])
        self.source = self.staging.inputs[0]
        self.record_path = Path()
        self.files: dict[str, list[Any]] = {"inputs": [], "outputs": [], "parents": []}
        self.orphans: dict[Path, str] = {}
        self.pending: list[Future] = []
        self.background = ThreadPoolExecutor(1)
        for path in inputs:
            if path and path.suffix not in (".py", ".json"):
                format_of(path)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        try:
            self.background.shutdown(cancel_futures=True)
        finally:
            self.staging.__exit__()
        if isinstance(error, DataError):
            raise InputError(f"{self.source}: {error}") from error

    def claim_output(self, ending: str) -> Path:
        """The main output and its record. Without -o it goes beside the main input, as STEM.umap.ENDING."""
        folder = self.source.parent if self.source.name not in ("", "..") else self.source / ".."
        output = self.common.output or folder / f"{stem_of(self.source)}.umap.{ending}"
        self.record_path = self.common.provenance or records.beside(output)
        self.claim(output, "-o", is_named=bool(self.common.output))
        self.claim(self.record_path, "--provenance", is_named=bool(self.common.provenance))
        return output

    def claim(self, path: Path, option: str, is_named: bool = True) -> None:
        self.staging.reserve(path, option)
        if is_named or not path.exists():
            return
        nearby = records.near(path, self.record_path)
        if path == self.record_path:
            owners = [record for record in nearby if record.content["outputs"]]
        else:
            digest = digests.of_file(path)
            claims = [(record, entry) for record in nearby if (entry := record.entry_for(path))]
            owners = [record for record, entry in claims if entry["sha256"] == digest]
            if not owners and archive.is_ours(path):
                owners = [record for record, _ in claims]
                if not owners:  # a graph whose record is gone still knows its data
                    self.orphans[path] = option
                    return
        if not any(map(self._continues, owners)):
            raise _occupied(path, option, owners)

    def confirm_data(self, data_sha256: str) -> None:
        for path, option in self.orphans.items():
            if archive.read(path, "lineage").data_sha256 != data_sha256:
                raise _occupied(path, option, [])

    def add_input(self, path: Path, option: str, **facts: Any) -> None:
        self.files["inputs"].append(provenance.file_entry(path, option, self.record_path, **facts))

    def add_file(self, path: Path, option: str, **facts: Any) -> Located | None:
        """An input that is known by its bytes. The record that tells how it was made becomes a parent."""
        self.add_input(path, option, sha256=(digest := digests.of_file(path)), **facts)
        record = next(
            (
                found
                for found in records.near(path)
                if any(entry["sha256"] == digest for entry in found.content["outputs"])
            ),
            None,
        )
        if record and (parent := provenance.rebased(record, self.record_path)) not in self.files["parents"]:
            self.files["parents"].append(parent)
        return record

    def add_output(self, path: Path, option: str, content: Path) -> None:
        self.files["outputs"].append(
            provenance.file_entry(path, option, self.record_path, sha256=digests.of_file(content))
        )

    def write(self, path: Path, option: str, writer: Callable[[Path], object]) -> None:
        with self.report.stage("write"):
            self.add_output(path, option, self.staging.write(path, writer))

    def write_meanwhile(self, path: Path, option: str, writer: Callable[[Path], object]) -> None:
        """Writing and hashing a file is serial work, so with threads to spare it overlaps the next stage."""
        if parallel.thread_count() == 1:
            self.write(path, option, writer)
        else:
            self.pending.append(
                self.background.submit(
                    contextvars.copy_context().run,
                    lambda: self.add_output(path, option, self.staging.write(path, writer)),
                )
            )

    def claim_folder(self, outputs: list[Path], with_records: list[Path]) -> None:
        """For a command whose -o is a folder. What its earlier record there lists is its own to replace."""
        assert self.common.provenance is not None
        self.record_path = self.common.provenance
        for path in (self.record_path, *outputs, *map(records.beside, with_records)):
            self.staging.reserve(path, "-o")
            if path.exists():
                earlier = records.near(path.with_suffix("") if path.suffix == ".json" else path, self.record_path)
                owners = [record for record in earlier if path.suffix == ".json" or record.entry_for(path)]
                if all(records.place_of(self.source) not in _main_inputs(record) for record in owners):
                    raise _occupied(path, "-o", owners)

    @contextmanager
    def subjob(self, output: Path) -> Iterator["Job"]:
        """For an output with a record of its own, in the same folder. It appears when this job's outputs do."""
        own = copy.copy(self)
        own.record_path, own.files, own.report = (
            records.beside(output),
            self.files | {"outputs": []},
            Report(self.report.display),
        )
        own.report.absorb({}, self.report.diagnostics)
        yield own
        self.files["outputs"] += own.files["outputs"]

    def write_record(self, seed: int) -> dict[str, Any]:
        for future in self.pending:
            future.result()
        self.files["outputs"].sort(key=lambda entry: entry["option"] != "output")
        record = provenance.record_of(
            self.command, seed, self.options, self.files, self.report, time.perf_counter() - self.began
        )
        self.staging.write(self.record_path, lambda partial: provenance.write(partial, record))
        return record

    def finish(self, seed: int) -> dict[str, Any]:
        record = self.write_record(seed)
        self.staging.commit()
        self.report.display.message(f"Wrote {listed(self.staging.partials, 4)}", is_warning=False)
        return record

    def _continues(self, record: Located) -> bool:
        """Whether an earlier record is of this input, or of the very output that the user has now named."""
        if self.common.output and record.entry_for(self.common.output):
            return True
        own = {records.place_of(self.source)}
        own |= {
            place
            for found in records.near(self.source)
            if found.entry_for(self.source)
            for place in _main_inputs(found)
        }
        return not own.isdisjoint(_main_inputs(record))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file that a stage's complaint is about."""
    try:
        yield
    except DataError as error:
        raise InputError(f"{path}: {error}") from error


def _main_inputs(record: Located) -> Iterable[Path]:
    return (
        stage.place_of(entry)
        for stage in record.chain()
        for entry in stage.content["inputs"]
        if entry["option"] == "input"
    )


def _occupied(path: Path, option: str, owners: list[Located]) -> OutputError:
    origin = (
        f"was made from {owners[0].content['inputs'][0]['path']}"
        if owners
        else "is not known to be our output for this input"
    )
    return OutputError(f"{path}: exists, and {origin}. Pass {option} to name a path, or remove it.")
