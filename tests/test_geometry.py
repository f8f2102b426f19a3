"""Shapes of data on which UMAP tools are known to fail, on the exact and the approximate search."""

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, label_agreement, nearest, normal, overlap
from scipy.spatial import cKDTree
from scipy.stats import spearmanr

DEFAULT_K = 15
PYNNDESCENT = pytest.param("pynndescent", marks=[pytest.mark.slow, pytest.mark.xdist_group("pynndescent")])


def embed(cli, data, *options):
    """Whatever the data, each row gets finite coordinates."""
    layout = cli.embed(data, *options)
    assert layout.dtype == np.float32
    assert len(layout) == len(data)
    assert np.isfinite(layout).all()
    return layout


def stored_edges():
    return scipy.sparse.load_npz("embedded.graph.npz")


def stored_neighbors():
    """Without each row itself."""
    return np.load("embedded.graph.npz")["knn_indices"][:, 1:]


def count_distinct(layout):
    return len(np.unique(layout, axis=0))


@pytest.mark.parametrize(
    "originals",
    [
        pytest.param(np.append(np.arange(500), np.full(100, 7)), id="100 copies of one"),
        pytest.param(np.arange(6000) % 200, id="30 copies of each"),
        pytest.param(np.arange(20_000) % 3, id="3 distinct"),
        pytest.param(np.zeros(300, int), id="all equal"),
    ],
)
def test_copies_share_their_originals_position(cli, knn, originals):
    n_rows = len(originals)
    n_distinct = originals.max() + 1
    layout = embed(cli, normal(n_distinct, 8)[originals], *knn)
    assert np.array_equal(layout, layout[originals])
    assert count_distinct(layout) == n_distinct
    assert cli.record()["diagnostics"]["n_duplicate_rows"] == n_rows - n_distinct

    edges = stored_edges()
    copies = np.arange(n_distinct, n_rows)
    assert edges.shape == (n_rows, n_rows)
    assert edges.nnz <= 2 * DEFAULT_K * n_rows
    assert (edges[copies, originals[copies]] == 1).all()


def test_equal_rows_with_different_targets_are_not_copies(cli, knn):
    three_times = np.tile(normal(200, 5), (3, 1))
    target = cli.save(np.repeat([0, 0, 1], 200), "target.npy")
    first, same_target, other_target = np.split(embed(cli, three_times, *knn, "--target", target), 3)
    assert np.array_equal(first, same_target)
    assert (first != other_target).any(axis=1).all()


def test_signed_zeros_are_equal(cli):
    layout = embed(cli, np.vstack([normal(50, 3), [[0.0, 1, 2], [-0.0, 1, 2]]]))
    assert np.array_equal(layout[-2], layout[-1])


@pytest.mark.parametrize("search", ["exact", "cells", PYNNDESCENT])
@pytest.mark.parametrize("metric, void_value", [("cosine", 0), ("correlation", 0.1), ("jaccard", 0)])
def test_a_row_without_direction_or_members_is_isolated(cli, search, metric, void_value):
    void_rows = [5, 300]
    data = np.maximum(normal(600, 30), 0)
    data[void_rows] = void_value
    embed(cli, data, "--knn", search, "--metric", metric)
    assert stored_edges()[void_rows].nnz == 0
    assert not np.isin(stored_neighbors(), void_rows).any()
    assert cli.record()["diagnostics"]["n_isolated_rows"] == 2
    assert "row 5" in cli.last.err


def test_bit_rows_that_share_nothing_stand_apart(cli, knn):
    bits = np.zeros((520, 200), bool)
    bits[:250, :40] = normal(250, 40) > 0
    bits[250:500, 40:80] = normal(250, 40, seed=1) > 0
    bits[500:, 100:120] = np.eye(20)
    layout = embed(cli, bits, *knn, "--metric", "jaccard")
    assert stored_edges()[500:].nnz == 0
    assert cli.record()["diagnostics"]["n_isolated_rows"] == 20
    gaps, _ = cKDTree(layout[:500]).query(layout[500:])
    assert gaps.min() > 0.1


def test_jaccard_binarises(cli, knn):
    counts = np.random.default_rng(0).poisson(0.5, (400, 60)) * 2.5
    of_counts = embed(cli, counts, *knn, "--metric", "jaccard")
    of_bits = embed(cli, counts > 0, *knn, "--metric", "tanimoto")
    assert np.array_equal(of_counts, of_bits)


def test_distant_blobs_do_not_overlap(cli, knn):
    data, labels = blobs(2400, 30, centres=8, apart=1000)
    assert label_agreement(embed(cli, data, *knn), labels) == 1
    assert cli.record()["diagnostics"]["n_graph_components"] == 8
    assert overlap(stored_neighbors(), nearest(data, DEFAULT_K - 1)) > 0.95


def test_thousands_of_tiny_components_do_not_overlap(cli, knn):
    data, labels = blobs(15_000, 10, centres=3000, apart=100)
    layout = embed(cli, data, *knn, "-k", 5)
    at_least = 3000 if "exact" in knn else 2900
    assert cli.record()["diagnostics"]["n_graph_components"] >= at_least
    assert label_agreement(layout, labels, k=4) > 0.9


def test_chained_blobs_start_within_bounded_work(cli, knn):
    step = np.array([10, 0, 0, 0, 0])
    centres = np.arange(20)[:, None] * step
    labels = np.arange(20).repeat(100)
    links = centres[:-1] + step / 2
    layout = embed(cli, np.vstack([centres[labels] + 0.1 * normal(2000, 5), links]), *knn)
    assert label_agreement(layout[:2000], labels) > 0.99


def long_curve():
    along = np.linspace(0, 30, 20_000)
    return np.column_stack([np.cos(along), np.sin(along), along])


def test_a_long_curve_starts_unrolled(cli, knn):
    start = embed(cli, long_curve(), *knn, "-k", 3, "--n-epochs", 0, "--n-components", 1)
    assert abs(spearmanr(start[:, 0], np.arange(len(start))).statistic) > 0.99


def test_a_start_that_spends_its_work_falls_back_and_says_so(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.init.spectral.MAX_PASSES", 20)
    embed(cli, long_curve(), "-k", 3, "--n-epochs", 20)
    assert "did not converge" in cli.last.err
    assert any("did not converge" in note for note in cli.record()["diagnostics"]["notes"])


@pytest.mark.parametrize("n_rows", [1, 2, 3, 14, 15])
@pytest.mark.parametrize("options", ["", "--init pca", "--densmap", "--metric cosine --model model.npz"])
def test_k_is_clamped_to_few_rows(cli, knn, n_rows, options):
    layout = embed(cli, normal(n_rows, 4), *knn, *options.split())
    assert cli.record()["parameters"]["n_neighbors"] == n_rows
    assert ("clamped" in cli.last.err) == (n_rows < DEFAULT_K)
    assert stored_neighbors().shape == (n_rows, n_rows - 1)
    assert count_distinct(layout) == n_rows


def test_more_dimensions_than_rows(cli, knn):
    assert embed(cli, normal(6, 3), *knn, "--n-components", 5).shape == (6, 5)


def test_a_single_feature(cli, knn):
    line = normal(500, 1)
    embed(cli, line, *knn)
    assert overlap(stored_neighbors(), nearest(line, DEFAULT_K - 1)) > 0.95


def test_no_rows_is_an_error(cli):
    assert "no rows" in cli.fails("run", cli.save(np.empty((0, 5))))


@pytest.mark.parametrize("offset, scale", [(1e9, 1), (0, 1e-25), (0, 1e25)])
@pytest.mark.parametrize("n_columns", [5, 40])
def test_offset_and_scale_change_no_neighbour(cli, knn, offset, scale, n_columns):
    data, _ = blobs(800, n_columns, apart=1)
    data = data.astype(np.float64)
    moved_data = data * scale + offset
    plain = cli.graph(data, *knn)
    moved = cli.graph(moved_data, *knn)
    assert overlap(moved["knn_indices"], plain["knn_indices"]) > 0.995
    ratios = moved["knn_distances"][:, 1] / plain["knn_distances"][:, 1]
    assert np.median(ratios) == pytest.approx(scale, rel=1e-4)
    assert cli.embed(moved_data, *knn, "--pca", 3, "--n-epochs", 20).std() > 0.1


def test_one_huge_row_leaves_the_others_their_neighbours(cli, knn):
    data, labels = blobs(1500, 40, apart=1)
    data[-1] *= 1e6
    layout = embed(cli, data, *knn)
    assert overlap(stored_neighbors()[:-1], nearest(data[:-1], DEFAULT_K - 1)) > 0.95
    assert label_agreement(layout[:-1], labels[:-1]) > 0.95


def test_distances_that_overflow_are_refused(cli):
    data = normal(300, 5)
    data[0] = 1e30
    assert "overflow" in cli.fails("run", cli.save(data))


def test_rows_that_start_at_one_point_separate(cli, knn):
    data, labels = blobs(400)
    layout = embed(cli, data, *knn, "--init", cli.save(np.zeros((400, 2)), "zeros.npy"))
    assert count_distinct(layout) == 400
    assert label_agreement(layout, labels) > 0.99


@pytest.mark.parametrize("options", ["", "-k 3", "--set-op-mix-ratio 0", "--repulsion-strength 20"])
def test_no_stray_points(cli, knn, options):
    distant_group = 1000 + normal(16, 6)
    outliers = np.random.default_rng(1).standard_cauchy((10, 6)) * 1e3
    layout = embed(cli, np.vstack([normal(5000, 6), distant_group, outliers]), *knn, *options.split())
    central_extent = np.ptp(np.quantile(layout, [0.005, 0.995], axis=0), axis=0)
    assert (np.ptp(layout, axis=0) <= 2 * central_extent).all()
