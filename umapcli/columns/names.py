"""What a column's name says of it."""

import re

import numpy as np
from numpy.typing import NDArray

# Time, TIME, Time (s), Time-A, acquisition_time, Event Time, timestamp; but not embryo_time or retention_time.
ACQUISITION_TIME = re.compile(
    r"(acq(uisition)?[ _.-]?|event[ _.-]?)?time([ _.-]?stamp|[ _.-]?[lm]sw|-[ahw])?( ?[(\[](m?s|sec)[)\]])?|hdr-t",
    re.IGNORECASE,
)


def is_acquisition_time(name: str) -> bool:
    """Whether the column tells when an instrument saw each row, which says nothing of the row itself."""
    return ACQUISITION_TIME.fullmatch(name.strip()) is not None


def made_unique(names: list[str]) -> list[str]:
    """Repeats get -1, -2 and so on, as scanpy names them."""
    taken = set(names)
    if len(taken) == len(names):
        return names
    n_repeats: dict[str, int] = {}
    unique = []
    for name in names:
        new_name = name
        while name in n_repeats and new_name in taken:
            n_repeats[name] += 1
            new_name = f"{name}-{n_repeats[name]}"
        n_repeats.setdefault(name, 0)
        taken.add(new_name)
        unique.append(new_name)
    return unique


def places_among(names: list[str], wanted: list[str]) -> NDArray[np.int64]:
    """Where each wanted name stands, or -1. The nth use of a name that repeats is matched with its nth."""
    places = {name: place for place, name in enumerate(made_unique(names))}
    return np.array([places.get(name, -1) for name in made_unique(wanted)], np.int64)
