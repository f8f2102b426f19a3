"""The recall that an approximate search records, against scipy's exact neighbours."""

import pytest
from helpers import blobs, nearest, normal, overlap

PYNNDESCENT = pytest.param("pynndescent", marks=[pytest.mark.slow, pytest.mark.xdist_group("pynndescent")])


def true_recall(graph, data):
    found = graph["knn_indices"][:, 1:]
    return overlap(found, nearest(data, found.shape[1]))


@pytest.mark.parametrize("search", ["cells", PYNNDESCENT])
def test_recorded_recall_is_the_true_one(cli, search):
    data, _ = blobs(6000, 20, apart=1)
    recall = true_recall(cli.graph(data, "--knn", search, "--recall", 0.8), data)
    assert recall >= 0.8
    assert cli.record("built.npz")["diagnostics"]["knn_recall"] == pytest.approx(recall, abs=0.02)


def test_falling_short_of_the_recall_is_said_and_recorded(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MIN_CANDIDATE_CAP", 300)
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MAX_WORDS_PER_ROW", 0)
    cli.graph(normal(5000, 60), "--knn", "cells")
    diagnostics = cli.record("built.npz")["diagnostics"]
    assert diagnostics["knn_recall"] < 0.95
    assert "short of 0.95" in cli.last.err
    assert "short of 0.95" in diagnostics["warnings"][0]


def test_two_levels_of_cells_reach_the_recall(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MAX_FLAT_CENTRES", 40)
    data, _ = blobs(30_000, 6, centres=20, apart=3)
    assert true_recall(cli.graph(data), data) > 0.95
