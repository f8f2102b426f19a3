import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings
from remedies import offered_options

from umapcli.cli.main import execute

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
COMMAND = str(Path(sys.executable).with_name("umapcli"))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    """Runs commands in a folder of the test's own."""

    def __init__(self, folder, capfd):
        self.folder = folder
        self.capfd = capfd

    def attempt(self, *arguments):
        self.capfd.readouterr()
        code = execute([str(argument) for argument in arguments])
        self.last = Outcome(code, *self.capfd.readouterr())
        return self.last

    def __call__(self, *arguments, out=None):
        """Must succeed. Returns the path given to -o."""
        outcome = self.attempt(*arguments, *(["-o", out] if out else []))
        assert outcome.code == 0, outcome.err
        return out and self.folder / out

    def fails(self, *arguments, code=1):
        """Must fail cleanly, leaving no file behind. Returns the message."""
        before = sorted(self.folder.rglob("*"))
        outcome = self.attempt(*arguments)
        assert outcome.code == code, outcome.err
        message = outcome.err.splitlines()[-1]
        assert message.startswith("Error: ")
        assert not message.startswith("Error: unexpected")
        assert sorted(self.folder.rglob("*")) == before
        return message

    def follow(self, command, *arguments, code=1):
        """Must fail, and then succeed with the options that the message offers. Returns the message."""
        message = self.fails(command, *arguments, code=code)
        self(command, *arguments, *offered_options(command, message))
        return message

    def save(self, array, name="data.npy"):
        np.save(self.folder / name, array)
        return self.folder / name

    def embed(self, source, *arguments):
        """The coordinates of a file or an array. The graph and the record stay at hand."""
        source = self.save(source) if isinstance(source, np.ndarray) else source
        return np.load(self("run", source, *arguments, out="embedded.npy"))

    def graph(self, source, *arguments):
        source = self.save(source) if isinstance(source, np.ndarray) else source
        return dict(np.load(self("graph", source, *arguments, out="built.npz")))

    def record(self, output="embedded.npy"):
        return json.loads((self.folder / f"{output}.json").read_text())

    def json(self, *arguments):
        self(*arguments, "--json")
        return json.loads(self.last.out)

    def process(self, *arguments, env=None, **options):
        """The installed command in a real process."""
        command = [COMMAND, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Cli(tmp_path, capfd)


@pytest.fixture(scope="session")
def digits_file():
    return ROOT / "examples" / "digits.parquet"


@pytest.fixture(scope="session")
def digits(digits_file):
    table = pq.read_table(digits_file)
    return np.array(table["pixels"].to_pylist(), np.float32), table["digit"].to_numpy()


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder of real files is absent")
    return SHARED


@pytest.fixture(params=["exact", "cells"])
def knn(request):
    return "--knn", request.param


@pytest.fixture
def low_cap(monkeypatch):
    """Small data meets the cap on a search's work, as only large data would."""
    monkeypatch.setattr("umapcli.stages.neighbors.tuning.CAP_WORDS", 0)
    monkeypatch.setattr("umapcli.stages.neighbors.tuning.MIN_CAP_PROBES", 2)
