"""The one rule for replacing a file that the user did not name.

A record must list it, with the digest that it has now, and that record must be of the same input or of the very
output that the user has named.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from umapcli import digests
from umapcli.errors import InputError, OutputError
from umapcli.io import records
from umapcli.io.atomic import partials_of
from umapcli.io.records import Record


class Claimant(NamedTuple):
    """A command that is about to write."""

    source: Path | None  # its main input
    named_output: Path | None
    record_path: Path | None

    def check(self, path: Path, option: str) -> None:
        """Refuses unless the file at `path` is this command's to replace."""
        listing = self._records_listing(path)
        if any(map(self._continues, listing)):
            return
        if listing:
            fact = f"was made from {listing[0].content['inputs'][0]['path']}"
        else:
            fact = "no record lists it as it is now"
        raise OutputError(f"{path}: exists, and {fact}. Pass {option} to name another path, or --force to replace it.")

    def _records_listing(self, path: Path) -> list[Record]:
        if path == self.record_path or path.suffix == ".json":  # a record speaks for itself
            with suppress(InputError):
                return [records.read(path)]
            return []
        # A run that was killed between its renames has left its record under a hidden name.
        unfinished = partials_of(self.record_path) if self.record_path else []
        digest = digests.of_file(path)
        return [
            record
            for record in records.near(path, self.record_path, *unfinished)
            if any((entry := stage.entry_for(path)) and entry["sha256"] == digest for stage in record.chain())
        ]

    def _continues(self, record: Record) -> bool:
        if self.named_output and record.entry_for(self.named_output):
            return True
        if self.source is None:
            return False
        own = {records.place_of(self.source)}
        for maker in records.near(self.source):  # a graph stands for the data behind it
            if maker.entry_for(self.source):
                own |= _main_inputs(maker)
        return not own.isdisjoint(_main_inputs(record))


def _main_inputs(record: Record) -> set[Path]:
    return {
        stage.place_of(entry)
        for stage in record.chain()
        for entry in stage.content["inputs"]
        if entry["option"] == "input"
    }
