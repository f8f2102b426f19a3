"""Whether the values suit their use. What is evident is done, and all that is in doubt is refused at once."""

from typing import NamedTuple

from umapcli.artifacts import Features
from umapcli.errors import DataError
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.report import Report
from umapcli.stages.validate import counts, distances


class Intent(NamedTuple):
    """What is going to be done with the values."""

    metric: str
    prepare: PrepareOptions


def validate(
    features: Features, select: SelectOptions, intent: Intent | None, known_doubts: tuple[str, ...], report: Report
) -> Features:
    features = distances.corrected(features, select, report)
    doubts = list(known_doubts)
    if intent:
        doubts += distances.doubts(features, select, intent.metric)
        doubts += counts.doubts(features, select, intent.prepare, intent.metric)
    if doubts:
        raise DataError(" Also, ".join(doubts))
    return features
