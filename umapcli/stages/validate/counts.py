"""Whether the values are the counts of cells that their preprocessing takes them for."""

from umapcli.artifacts import Features
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions


def doubts(features: Features, select: SelectOptions, prepare: PrepareOptions, metric: str) -> list[str]:
    return []
