"""Whether several inputs are of one kind, and which features they share."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.columns.names import places_among
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, Source, VariableTable
from umapcli.report import counted, listed

KINDS_IN_WORDS = {"array": "an array", "table": "a table", "expression": "cells by genes", "neighbors": "neighbours"}
MIN_SHARED = 0.5
NAMES_SHOWN = 3


class SharedFeatures(NamedTuple):
    names: list[str] | None  # in the first input's order
    columns: dict[Source, NDArray[np.int64]]  # where each input has them
    left_out: list[str]


def together(infos: list[MatrixInfo]) -> MatrixInfo:
    """The width is the most that the shared features can have."""
    shape = (sum(info.shape[0] for info in infos), min(info.shape[1] for info in infos))
    is_sparse = any(info.n_stored is not None for info in infos)
    n_stored = sum(info.shape[0] * info.shape[1] if info.n_stored is None else info.n_stored for info in infos)
    return infos[0]._replace(shape=shape, n_stored=n_stored if is_sparse else None)


def choice_of_all(choices: dict[Source, MatrixChoice]) -> MatrixChoice:
    (first, usual), *others = choices.items()
    for part, choice in others:
        if choice.kind != usual.kind or choice.kind == "neighbors":
            fact = f"holds {KINDS_IN_WORDS[choice.kind]}, and {first.name} {KINDS_IN_WORDS[usual.kind]}"
            raise part.error(f"{fact}, which cannot make one map. Save them in one form, or embed them apart.")
        if choice.usual_cofactor != usual.usual_cofactor:
            raise part.error(f"is not from the same kind of cytometer as {first.name}. Embed them apart.")
    notes = [f"{part.name}: {note}" for part, choice in choices.items() for note in choice.notes]
    columns = usual.columns and [
        name for name in usual.columns if all(name in (choice.columns or ()) for _, choice in others)
    ]
    return usual._replace(
        candidate=together([choice.candidate for choice in choices.values()]),
        notes=tuple(notes),
        columns=columns,
        has_pca=False,
        doubts=tuple(f"in {part.name}, {doubt}" for part, choice in choices.items() for doubt in choice.doubts),
    )


def shared_features(loaded: dict[Source, LoadedMatrix], accepts_few: bool) -> SharedFeatures:
    (first, usual), *others = loaded.items()
    if all(one.names == usual.names for _, one in others):
        width = usual.matrix.shape[1]
        for part, one in others:
            if one.matrix.shape[1] != width:
                fact = f"has {counted(one.matrix.shape[1], 'column')}, but {first.name} has {width:,}"
                raise part.error(f"{fact}, and they have no names to match. Give every input the same features.")
        return SharedFeatures(usual.names, dict.fromkeys(loaded, np.arange(width)), left_out=[])

    names = {}
    for part, one in loaded.items():
        if one.names is None:
            raise part.error("its features have no names, so they cannot be matched with the others'. Name them alike.")
        names[part] = one.names
    in_all = _once_in_each(list(names.values()))
    _refuse_if_few(names, in_all, accepts_few)
    shared = [name for name in names[first] if name in in_all]
    left_out = dict.fromkeys(name for own in names.values() for name in own if name not in in_all)
    return SharedFeatures(shared, {part: places_among(own, shared) for part, own in names.items()}, list(left_out))


def shared_table(tables: list[VariableTable | None]) -> VariableTable | None:
    """For the features of all, the columns in which all agree. Others, such as a gene's mean, are one sample's."""
    present = [table for table in tables if table]
    if len(present) < len(tables):
        return None
    names = present[0].names
    if any(table.names != names for table in present):
        in_all = _once_in_each([table.names for table in present])
        names = [name for name in names if name in in_all]
    first, *others = (table.take(names).columns for table in present)
    agreed = {
        name: column
        for name, column in first.items()
        if all(name in other and arrow.as_text(other[name]).equals(arrow.as_text(column)) for other in others)
    }
    return VariableTable(names, agreed)


def _once_in_each(lists: list[list[str]]) -> set[str]:
    """Where the lists differ, a name that repeats may stand for another gene in each."""
    return set.intersection(*({name for name, count in Counter(names).items() if count == 1} for names in lists))


def _refuse_if_few(names: dict[Source, list[str]], in_all: set[str], accepts_few: bool) -> None:
    widest = max(names, key=lambda part: len(names[part]))
    if len(in_all) >= MIN_SHARED * len(names[widest]) or (accepts_few and in_all):
        return
    own = set(names[widest])
    unlike = min(names, key=lambda part: len(own.intersection(names[part])))
    examples = listed((name for name in names[widest] if name not in in_all), NAMES_SHOWN)
    way_out = ", or pass --assume overlap to embed those alone" if in_all else ""
    raise widest.error(
        f"only {len(in_all):,} of its {len(own):,} features are in every input. Not {examples}; those of "
        f"{unlike.name} begin with {listed(names[unlike][:NAMES_SHOWN])}. Name the features alike{way_out}."
    )
