"""Writing tables as users do, and seeing what is taken from them."""

from pathlib import Path

import pandas as pd

from umapcli.io import reading
from umapcli.io.source import MatrixRequest
from umapcli.options.reading import SelectOptions
from umapcli.report import Report

QUICK = ("--n-epochs", 5)


def frame_of(matrix, **columns):
    """The columns, and then the matrix as x0, x1..."""
    return pd.DataFrame(columns | {f"x{at}": column for at, column in enumerate(matrix.T)})


def named(prefix, count):
    return [f"{prefix}{at}" for at in range(count)]


def saved(frame, suffix, **options):
    path = Path(f"t.{suffix}")
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    elif suffix == "feather":
        frame.to_feather(path)
    else:
        getattr(frame, f"to_{suffix}")(path, **{"index": False} | options)
    return path


def written(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def opened(path, **options):
    return reading.open_source(Path(path), SelectOptions(**options))


def features_of(path, **options):
    source = opened(path, **options)
    choice = reading.choose(source, MatrixRequest(), Report())
    return reading.load_features(source, choice, MatrixRequest(), Report())


def ids_of(path, **options):
    found = opened(path, **options).ids()
    return found and found[1].to_pylist()
