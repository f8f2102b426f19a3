"""All that a command has to put into its main output."""

from typing import NamedTuple

from umapcli.artifacts import Coordinates, Features, Graph
from umapcli.types import JsonDict


class Results(NamedTuple):
    """A table takes only the coordinates, and an AnnData everything."""

    coordinates: Coordinates
    graph: Graph | None  # None if there is none, or the file has it already
    parameters: JsonDict
    seed: int
    key: str | None
    features: Features | None  # of the same rows; they become X in a new AnnData
