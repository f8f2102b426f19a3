"""The number of threads changes no byte, however finely the work is split."""

import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from helpers import blobs

from umapcli.numerics import coarsening, parallel
from umapcli.numerics.jit import Kernel
from umapcli.stages.init import spectral
from umapcli.stages.layout import descent, stepping
from umapcli.stages.layout.tiles import TILE

PYNNDESCENT = pytest.param("pynndescent", marks=[pytest.mark.slow, pytest.mark.xdist_group("pynndescent")])
OUTPUTS = ("embedded.npy", "embedded.graph.npz")
MUST_SPLIT = {"layout": stepping.take_steps[2], "spectral": spectral._passes, "coarsening": coarsening._choose_partners}


@pytest.fixture
def finest_grain(monkeypatch):
    """Small data is split as only large data would be."""
    each_span = parallel.each_span
    monkeypatch.setattr(parallel, "each_span", lambda function, count, grain: each_span(function, count, 1))
    monkeypatch.setattr("umapcli.numerics.grouping.LABELS_PER_TASK", 1)
    monkeypatch.setattr(spectral, "TASKS_PER_THREAD", 1)


@pytest.fixture
def calls(monkeypatch):
    """For each kernel, how often its machine code is called with each set of leading arguments."""
    counts = defaultdict(Counter)
    lock = threading.Lock()
    load = Kernel.load

    def load_watched(kernel):
        entry = load(kernel)
        binding = object()

        def watched(*arguments):
            with lock:
                counts[kernel][binding] += 1
            return entry(*arguments)

        return watched if kernel in MUST_SPLIT.values() else entry

    monkeypatch.setattr(Kernel, "load", load_watched)
    return counts


def written_with(cli, data, n_threads, *options):
    for name in OUTPUTS:  # or the graph would be reused
        Path(name).unlink(missing_ok=True)
    cli.embed(data, *options, "--threads", n_threads, "--n-epochs", 30)
    return [Path(name).read_bytes() for name in OUTPUTS]


@pytest.mark.usefixtures("finest_grain")
@pytest.mark.parametrize("search", ["exact", "cells", PYNNDESCENT])
def test_thread_count_changes_no_byte(cli, calls, search):
    data, _ = blobs(5000, 20, apart=1)
    expected = written_with(cli, data, 1, "--knn", search)
    for n_threads in (2, 3, 8):
        calls.clear()
        assert written_with(cli, data, n_threads, "--knn", search) == expected
        for name, kernel in MUST_SPLIT.items():
            assert max(calls[kernel].values()) >= n_threads, f"{name} was not split over {n_threads} threads"


@pytest.mark.usefixtures("finest_grain", "low_cap")
@pytest.mark.parametrize("options", ["--densmap", "--n-components 5 --target labels.npy", "--target values.npy"])
def test_far_more_threads_than_cores_change_no_byte(cli, options):
    data, labels = blobs(20_000, 20, apart=1)
    cli.save(labels, "labels.npy")
    cli.save(data[:, 0], "values.npy")
    assert written_with(cli, data, 64, *options.split()) == written_with(cli, data, 1, *options.split())
    assert cli.record()["parameters"]["n_refinements"] > 0


def test_a_step_of_70_000_rows_has_work_for_64_threads(cli, monkeypatch):
    offered = []
    monkeypatch.setattr(
        descent, "run_rounds", lambda kernel, given, rounds, n_threads: offered.append((given, n_threads))
    )
    cli.embed(blobs(70_000, 3, apart=1)[0], "--n-epochs", 1)
    (field, _), n_threads = offered[-1]
    assert n_threads >= 64
    assert 70_000 / (TILE * field.tiles_per_task) >= 4 * 64
