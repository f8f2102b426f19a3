"""A name for each data set of a batch, from which its files are named."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from umapcli.errors import InputError, UsageError
from umapcli.io import records
from umapcli.io.formats import stem_of
from umapcli.io.sheets import Sample

MAX_FOLDERS_IN_NAME = 3
PATH_CODE_LENGTH = 8


def choose_names(samples: list[Sample], output_for: Callable[[str], Path]) -> list[str]:
    """Names are distinct even on a file system that ignores case."""
    given = [sample.name for sample in samples if sample.name]
    taken: set[str] = set()
    for name in given:
        if name.lower() in taken:
            raise UsageError(f"Two rows of the sheet are named {name!r}. Give each its own name.")
        taken.add(name.lower())
    candidates = [_candidates(sample.source, number) for number, sample in enumerate(samples, 1)]
    demand = Counter(
        name.lower() for sample, own in zip(samples, candidates, strict=True) if not sample.name for name in set(own)
    )
    names = []
    for sample, own in zip(samples, candidates, strict=True):
        available = [name for name in own if name.lower() not in taken]
        names.append(sample.name or _best(sample.source, available, demand, output_for))
        taken.add(names[-1].lower())
    return names


def is_input_of(record: records.Record, source: Path) -> bool:
    """Also through a link, which a workflow manager makes anew for each attempt."""
    return os.path.realpath(record.place_of(record.content["inputs"][0])) == os.path.realpath(source)


def _candidates(source: Path, number: int) -> list[str]:
    """From the plainest to one that no other data set of the batch can want."""
    place = records.place_of(source)
    stem = stem_of(source)
    folders = place.parts[1:-1]
    depths = range(1, min(len(folders), MAX_FOLDERS_IN_NAME) + 1)
    with_folders = ["_".join([*folders[-depth:], stem]) for depth in depths]
    code = hashlib.sha256(bytes(place)).hexdigest()[:PATH_CODE_LENGTH]
    return [stem, *with_folders, source.name.replace(".", "_"), f"{stem}_{code}", f"{stem}_{code}_{number}"]


def _best(source: Path, candidates: list[str], demand: Counter[str], output_for: Callable[[str], Path]) -> str:
    """The name that it has from an earlier call, or else the first that no other input wants or has."""
    free = []
    for name in candidates:
        try:
            earlier = records.read(records.beside(output_for(name)))
        except InputError:
            if demand[name.lower()] == 1:
                free.append(name)
            continue
        if is_input_of(earlier, source):
            return name
    if not free:
        raise UsageError(f"{source}: every name for its outputs is taken. Name it in a --sheet.")
    return free[0]
