"""The files that make up a table in a folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Member(NamedTuple):
    path: Path
    keys: Mapping[str, str | None]  # values that hold for all of its rows
    may_lack_columns: bool = False  # as the older files of a table whose manifest has gained a column


class Listing(NamedTuple):
    members: list[Member]  # in the order of their rows
    manifests: list[Path]  # the files that say which are members

    def files(self) -> list[Path]:
        return [member.path for member in self.members] + self.manifests
