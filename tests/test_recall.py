"""The recall that an approximate search records, against scipy's exact neighbours; and the work that it takes."""

import numpy as np
import pytest
from helpers import blobs, nearest, normal, overlap
from scipy.spatial.distance import cdist

from umapcli.stages.neighbors import refinement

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


@pytest.mark.usefixtures("low_cap")
def test_falling_short_of_the_recall_is_said_and_recorded(cli):
    cli.graph(normal(5000, 60), "--knn", "cells")
    diagnostics = cli.record("built.npz")["diagnostics"]
    assert diagnostics["knn_recall"] < 0.95
    assert "short of 0.95" in cli.last.err
    assert "short of 0.95" in diagnostics["warnings"][0]


def test_two_levels_of_cells_reach_the_recall(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.neighbors.cells.MAX_FLAT_CENTRES", 40)
    data, _ = blobs(30_000, 6, centres=20, apart=3)
    assert true_recall(cli.graph(data), data) > 0.95


@pytest.mark.usefixtures("low_cap")
def test_asking_for_the_recall_raises_the_cap(cli):
    data = normal(5000, 30)
    assert true_recall(cli.graph(data, "--knn", "cells"), data) < 0.9
    assert true_recall(cli.graph(data, "--knn", "cells", "--recall", 0.95), data) >= 0.95


@pytest.mark.usefixtures("low_cap")
@pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        "cityblock",
        "chebyshev",
        "minkowski",
        "canberra",
        "braycurtis",
        "jensenshannon",
        "hamming",
        "jaccard",
        "yule",
    ],
)
def test_refinement_finds_more_neighbours_under_every_family(cli, monkeypatch, metric):
    data = np.exp(normal(3000, 30) @ normal(30, 60, seed=1) / 8)
    if metric in ("hamming", "jaccard", "yule"):
        data = np.digitize(data, [0.6, 1, 1.6]) if metric == "hamming" else data > 1
    data = np.unique(data, axis=0)
    power = {"p": 3} if metric == "minkowski" else {}
    options = ("--knn", "cells", "--metric", metric, *(("--metric-arg", "p=3") if power else ()))
    radii = np.sort(cdist(data[:500], data, metric, **power))[:, 14:15]

    def missed_share():
        graph = cli.graph(data, *options)
        assert all(len(set(row)) == len(row) for row in graph["knn_indices"].tolist())
        return (graph["knn_distances"][:500, 1:] > radii * 1.0001).mean()

    refined = missed_share()
    monkeypatch.setattr(refinement, "_refine", lambda *arguments: None)
    assert refined < 0.8 * missed_share()


def test_recall_is_measured_on_rows_that_did_not_choose_the_probes(cli):
    plan = np.load(cli("plan", cli.save(normal(5000, 20)), "--knn", "cells", out="plan.npz"))
    assert len(plan["plan.held_out.slots"]) >= 256
    assert not set(plan["plan.held_out.slots"]) & set(plan["plan.join.tuning.slots"])


def awkward(kind, n_rows, n_columns=30):
    rng = np.random.default_rng(0)
    noise = normal(n_rows, n_columns)
    rows = {
        "heavy tails": noise * rng.lognormal(0, 2, (n_rows, 1)),
        "near-duplicates": np.where(np.arange(n_rows)[:, None] % 2, noise, 3 + 1e-4 * noise),
        "tight groups": normal(n_rows // 40, n_columns, seed=1).repeat(40, axis=0) + 1e-3 * noise,
        "one large column": noise * np.append(1000, np.ones(n_columns - 1)),
        "one huge cluster": np.where(
            np.arange(n_rows)[:, None] % 5, noise, 20 * noise[np.arange(n_rows) // 100] + noise / 10
        ),
    }
    return rows[kind].astype(np.float32)


AWKWARD = ["heavy tails", "near-duplicates", "tight groups", "one large column", "one huge cluster"]


@pytest.mark.parametrize("n_columns", [30, 700])
@pytest.mark.parametrize("kind", AWKWARD)
def test_rounding_costs_neither_the_truth_nor_the_recall(cli, kind, n_columns):
    data = awkward(kind, 2000, n_columns)
    radii = np.sort(cdist(data, data))[:, 14:15] * 1.0001
    assert (cli.graph(data, "--knn", "exact")["knn_distances"] <= radii).all()
    recall = (cli.graph(data, "--knn", "cells")["knn_distances"][:, 1:] <= radii).mean()
    assert recall > 0.93
    assert cli.record("built.npz")["diagnostics"]["knn_recall"] == pytest.approx(recall, abs=0.02)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_rows_are_not_compared_with_ever_more_others(cli, kind):
    plan = np.load(cli("plan", cli.save(awkward(kind, 100_000)), out="plan.npz"))
    sizes = np.append(np.diff(plan["plan.join.cells.starts"]), 0)
    assert sizes.max() < 3000
    assert sizes[plan["plan.join.probes"]].sum(axis=1).mean() < 8000


@pytest.mark.parametrize("n_columns", [17, 255, 256, 257, 3000])
def test_codes_at_their_greatest_length_rule_out_no_true_neighbour(cli, n_columns):
    """Equal values are all rounded the same way, and parallel rows give the largest products."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], size=(6, n_columns))[rng.integers(6, size=600)]
    flipped = np.where(rng.random(signs.shape) < 0.02, -signs, signs)
    data = (flipped * rng.uniform(-1, 1, size=(600, 1))).astype(np.float32)
    expected = np.sort(cdist(data, data))[:, :15]
    np.testing.assert_allclose(cli.graph(data, "--knn", "exact")["knn_distances"], expected, rtol=1e-4)
