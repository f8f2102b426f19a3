"""Whether the values suit the metric."""

from umapcli.artifacts import Features
from umapcli.options.reading import SelectOptions
from umapcli.report import Report


def corrected(features: Features, select: SelectOptions, report: Report) -> Features:
    """With what --assume says of distances carried out."""
    return features


def doubts(features: Features, select: SelectOptions, metric: str) -> list[str]:
    return []
