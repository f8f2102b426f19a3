"""The lines and fields of delimited text, through the standard library."""

import csv
import gzip
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from umapcli.errors import InputError

SEPARATORS = ",\t;| "
HEAD_LINES = 20
# How text starts that a spreadsheet would run as a formula.
FORMULA = r"^[=+\-@\t\r]"


def lines(path: Path, skipped: int = 0) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with (gzip.open if path.name.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            numbered = islice(enumerate(file, 1), skipped, None)
            yield from ((number, line.rstrip("\n")) for number, line in numbered if line.strip(SEPARATORS + "\n"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8 (in Excel, 'CSV UTF-8').") from error


def cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator))


def separator(path: Path, head: list[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list("\t;,| ")  # a comma may also be a decimal mark, and a space part of a name
    for sample in (head, head[-3:]):  # a title spoils the first try, and is reported later
        try:
            return sniffer.sniff("\n".join(re.sub(r'"[^"]*"', "", line) for line in sample), SEPARATORS).delimiter
        except csv.Error:
            continue
    return "\t" if ".tsv" in path.suffixes else ","
