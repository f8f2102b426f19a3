"""Reading files without embedding them, and the tables that the tests of reading share."""

from pathlib import Path

import numpy as np
import pandas as pd

from umapcli.io import reading
from umapcli.io.source import MatrixRequest, Source
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build
from umapcli.report import Report
from umapcli.stages.validate import Intent

QUICK = ("--n-epochs", 5)


def read(source, precomputed=False, **options):
    """The features of a path or an open source, under options as the command line would give them."""
    if not isinstance(source, Source):
        source = reading.open_source(Path(source), build(SelectOptions, options))
    request = MatrixRequest(is_precomputed=precomputed)
    return reading.read_features(source, reading.choose(source, request, Report()), request, Report())


def read_sample(path):
    """As `inspect` reads a large matrix."""
    source = reading.open_source(path, SelectOptions())
    choice = reading.choose(source, MatrixRequest(), Report())
    return reading.load_sample(source, choice, Intent("euclidean", PrepareOptions()))


def dense(features):
    return features.matrix if isinstance(features.matrix, np.ndarray) else features.matrix.toarray()


def ids_of(features):
    return features.rows.ids_or_numbers().to_pylist()


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def frame_of(matrix, **columns):
    return pd.DataFrame(columns | dict(zip(numbered("x", matrix.shape[1]), matrix.T, strict=True)))
