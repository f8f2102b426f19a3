"""The number of threads changes no byte, however finely the work is split."""

from collections import defaultdict
from pathlib import Path

import pytest
from helpers import blobs

from umapcli.numerics import parallel
from umapcli.numerics.jit import Kernel
from umapcli.stages.init import spectral
from umapcli.stages.layout import forces, guide, sampling

PYNNDESCENT = pytest.param("pynndescent", marks=[pytest.mark.slow, pytest.mark.xdist_group("pynndescent")])
OUTPUTS = ("embedded.npy", "embedded.graph.npz")
MUST_SPLIT = {
    "layout": forces.advance[2],
    "guide": guide._guide[2],
    "spectral": spectral._pass_over_edges,
    "drawing edges": sampling.draw_edges,
    "filling the pool": sampling.fill_pool,
}


@pytest.fixture
def finest_grain(monkeypatch):
    """Small data is split as only large data would be."""
    each_span = parallel.each_span
    monkeypatch.setattr(parallel, "each_span", lambda function, count, grain: each_span(function, count, 1))


@pytest.fixture
def span_starts(monkeypatch):
    """For each kernel, the values of `first` that its machine code is called with."""
    starts = defaultdict(set)
    load = Kernel.load

    def load_watched(kernel):
        entry = load(kernel)

        def watched(*arguments):
            starts[kernel].add(arguments[-2])
            return entry(*arguments)

        return watched if kernel in MUST_SPLIT.values() else entry

    monkeypatch.setattr(Kernel, "load", load_watched)
    return starts


@pytest.mark.usefixtures("finest_grain")
@pytest.mark.parametrize("search", ["exact", "cells", PYNNDESCENT])
def test_thread_count_changes_no_byte(cli, span_starts, search):
    data, _ = blobs(5000, 20, apart=1)

    def written_with(n_threads):
        span_starts.clear()
        cli.embed(data, "--knn", search, "--threads", n_threads, "--n-epochs", 30)
        return [Path(name).read_bytes() for name in OUTPUTS]

    expected = written_with(1)
    for n_threads in (2, 3, 8):
        for name in OUTPUTS:  # or the graph would be reused
            Path(name).unlink()
        assert written_with(n_threads) == expected
        for name, kernel in MUST_SPLIT.items():
            assert len(span_starts[kernel]) >= n_threads, f"{name} was not split over {n_threads} threads"
