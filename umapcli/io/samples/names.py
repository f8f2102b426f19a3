"""What each of several inputs is called, and what their rows are called among all."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from umapcli.artifacts import Rows
from umapcli.columns import arrow
from umapcli.errors import UsageError
from umapcli.io.formats import stem_of
from umapcli.types import Column


class JoinedIds(NamedTuple):
    name: str
    values: Column
    n_renamed: int


def sample_names(paths: Sequence[Path]) -> list[str]:
    """Their stems. If those repeat, as Cell Ranger's do, the parts of their paths that differ."""
    seen: dict[str, Path] = {}
    for path in paths:
        if os.path.realpath(path) in seen:
            raise UsageError(f"{path}: is the same input as {seen[os.path.realpath(path)]}. Name each once.")
        seen[os.path.realpath(path)] = path
    places = [Path(os.path.abspath(path)) for path in paths]
    choices = (
        [stem_of(place) for place in places],
        _differing([(*place.parent.parts, stem_of(place)) for place in places]),
        [place.name for place in places],
        [str(place) for place in places],
    )
    distinct = next(names for names in choices if len(set(names)) == len(names) and all(names))
    return [name.encode(errors="surrogateescape").decode(errors="backslashreplace") for name in distinct]


def joined_ids(samples: dict[str, Rows]) -> JoinedIds:
    """An id that several samples have gets its sample's name in front. So does a row number, where there are no ids."""
    id_names = {rows.id_name for rows in samples.values()}
    id_name = id_names.pop() if len(id_names) == 1 else "id"
    columns = [rows.ids_or_numbers() for rows in samples.values()]
    ids = arrow.concatenated(columns)
    sizes = [rows.count for rows in samples.values()]
    owners = np.arange(len(samples)).repeat(sizes)

    codes = arrow.to_numpy(arrow.decoded(ids).combine_chunks().dictionary_encode("encode").indices)
    last_owners = np.zeros(len(ids), np.int64)
    np.maximum.at(last_owners, codes, owners)
    is_shared = np.zeros(len(ids), bool)
    is_shared[codes[owners != last_owners[codes]]] = True
    is_renamed = is_shared[codes] | np.array([rows.ids is None for rows in samples.values()]).repeat(sizes)
    if not is_renamed.any():
        return JoinedIds(id_name, ids, n_renamed=0)

    texts = arrow.as_text(ids)
    prefixes = arrow.from_strings([name.encode() for name in samples]).cast(texts.type).take(arrow.from_numpy(owners))
    prefixed = pc.binary_join_element_wise(prefixes, texts, arrow.typed_value("_", texts.type))
    renamed = pc.if_else(arrow.from_numpy(is_renamed), prefixed, texts).cast(pa.string())
    is_taken = pc.is_in(prefixed.filter(arrow.from_numpy(is_renamed)), texts.combine_chunks())
    if pc.any(is_taken).as_py():
        return JoinedIds(id_name, prefixed.cast(pa.string()), len(ids))
    return JoinedIds(id_name, renamed, int(is_renamed.sum()))


def _differing(paths: list[tuple[str, ...]]) -> list[str]:
    """Without the parts that all begin or end with."""
    n_leading = _n_in_common(paths)
    n_trailing = _n_in_common([parts[::-1] for parts in paths])
    n_trailing = min(n_trailing, min(map(len, paths)) - n_leading - 1)
    return ["_".join(parts[n_leading : len(parts) - n_trailing]) for parts in paths]


def _n_in_common(paths: list[tuple[str, ...]]) -> int:
    """Of their leading parts."""
    return next((depth for depth, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), 0)
