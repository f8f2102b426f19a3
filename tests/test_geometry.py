"""Shapes of data on which UMAP tools are known to fail, on the exact and the approximate search."""

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, label_agreement, nearest, normal, overlap
from scipy.spatial import cKDTree


def embed(cli, data, *options):
    layout = cli.embed(np.asarray(data), *options)
    assert layout.dtype == np.float32 and len(layout) == len(data) and np.isfinite(layout).all()
    return layout


def edges():
    return scipy.sparse.load_npz("embedded.graph.npz")


def neighbor_lists():
    return np.load("embedded.graph.npz")["knn_indices"]


@pytest.mark.parametrize(
    "originals",
    [np.r_[np.arange(500), np.full(100, 7)], np.arange(6000) % 200, np.arange(20_000) % 3, np.zeros(300, int)],
    ids=["100 copies of one", "30 copies of each", "3 distinct", "all equal"],
)
def test_copies_share_their_originals_position(cli, knn, originals):
    n, n_distinct = len(originals), originals.max() + 1
    layout = embed(cli, normal(n_distinct, 8)[originals], *knn)
    assert np.array_equal(layout, layout[originals]) and len(np.unique(layout, axis=0)) == n_distinct
    assert cli.record()["diagnostics"]["n_duplicate_rows"] == n - n_distinct
    graph, copies = edges(), np.arange(n_distinct, n)
    assert graph.shape == (n, n) and graph.nnz <= 2 * 15 * n
    assert (graph[copies, originals[copies]] == 1).all()


def test_equal_rows_with_different_targets_are_not_copies(cli, knn):
    data = normal(200, 5)[np.arange(600) % 200]
    layout = embed(cli, data, *knn, "--target", cli.save(np.arange(600) // 400, "y.npy"))
    assert np.array_equal(layout[:200], layout[200:400]) and (layout[:200] != layout[400:]).any(axis=1).all()


def test_signed_zeros_are_equal(cli):
    data = np.vstack([normal(50, 3), [[0.0, 1, 2], [-0.0, 1, 2]]])
    assert np.array_equal(*embed(cli, data)[-2:])


@pytest.mark.parametrize("search", ["exact", "cells", "pynndescent"])
@pytest.mark.parametrize("metric, void", [("cosine", 0), ("correlation", 0.1), ("jaccard", 0)])
@pytest.mark.xdist_group("pynndescent")
def test_a_row_without_direction_or_members_is_isolated(cli, search, metric, void):
    data = np.maximum(normal(600, 30), 0)
    data[[5, 300]] = void
    embed(cli, data, "--knn", search, "--metric", metric)
    assert edges()[[5, 300]].nnz == 0 and not np.isin(neighbor_lists()[:, 1:], [5, 300]).any()
    assert cli.record()["diagnostics"]["n_isolated_rows"] == 2 and "row 5" in cli.last.err


def test_bit_rows_that_share_nothing_stand_apart(cli, knn):
    bits = np.zeros((520, 200), bool)
    bits[:250, :40], bits[250:500, 40:80] = normal(250, 40) > 0, normal(250, 40, 1) > 0
    bits[np.arange(500, 520), np.arange(100, 120)] = True
    layout = embed(cli, bits, *knn, "--metric", "jaccard")
    assert edges()[500:].nnz == 0 and cli.record()["diagnostics"]["n_isolated_rows"] == 20
    assert cKDTree(layout[:500]).query(layout[500:])[0].min() > 0.1


def test_jaccard_binarises(cli, knn):
    counts = np.random.default_rng(0).poisson(0.5, (400, 60)) * 2.5
    assert np.array_equal(
        embed(cli, counts, *knn, "--metric", "jaccard"), embed(cli, counts > 0, *knn, "--metric", "tanimoto")
    )


def test_distant_blobs_do_not_overlap(cli, knn):
    data, labels = blobs(2400, 30, centres=8, apart=1000)
    assert label_agreement(embed(cli, data, *knn), labels) == 1
    assert cli.record()["diagnostics"]["n_graph_components"] == 8
    assert overlap(neighbor_lists()[:, 1:], nearest(data, 14)) > 0.95


def test_thousands_of_tiny_components_do_not_overlap(cli, knn):
    data, labels = blobs(15_000, 10, centres=3000, apart=100)
    layout = embed(cli, data, *knn, "-k", 5)
    assert cli.record()["diagnostics"]["n_graph_components"] >= (3000 if "exact" in knn else 2900)
    assert label_agreement(layout, labels, k=4) > 0.9


def test_chained_blobs_start_within_bounded_work(cli, knn):
    centres = np.arange(20)[:, None] * np.eye(5)[0] * 10
    data = np.vstack([centres.repeat(100, axis=0) + 0.1 * normal(2000, 5), centres[:-1] + np.eye(5)[0] * 5])
    assert label_agreement(embed(cli, data, *knn)[:2000], np.arange(2000) // 100) > 0.99


def test_a_long_curve_falls_back_and_says_so(cli, knn):
    along = np.linspace(0, 30, 20_000)
    embed(cli, np.column_stack([np.cos(along), np.sin(along), along]), *knn, "-k", 3)
    assert "did not converge" in cli.last.err
    assert any("did not converge" in note for note in cli.record()["diagnostics"]["notes"])


@pytest.mark.parametrize("n", [1, 2, 3, 14, 15])
@pytest.mark.parametrize("options", [(), ("--init", "pca"), ("--densmap",), ("--metric", "cosine", "--model", "m.npz")])
def test_k_is_clamped_to_few_rows(cli, knn, n, options):
    layout = embed(cli, normal(n, 4), *knn, *options)
    assert cli.record()["parameters"]["n_neighbors"] == n and ("clamped" in cli.last.err) == (n < 15)
    assert neighbor_lists().shape == (n, n) and len(np.unique(layout, axis=0)) == n


def test_more_dimensions_than_rows_and_a_single_feature(cli, knn):
    assert embed(cli, normal(6, 3), *knn, "--n-components", 5).shape == (6, 5)
    line = normal(500, 1)
    embed(cli, line, *knn)
    assert overlap(neighbor_lists()[:, 1:], nearest(line, 14)) > 0.95


def test_no_rows_is_an_error(cli):
    assert "no rows" in cli.fails("run", cli.save(np.empty((0, 5))))


@pytest.mark.parametrize("offset, scale", [(1e9, 1), (0, 1e-25), (0, 1e25)])
@pytest.mark.parametrize("n_columns", [5, 40])
def test_offset_and_scale_change_no_neighbour(cli, knn, offset, scale, n_columns):
    data = blobs(800, n_columns, apart=1)[0].astype(np.float64)
    plain = cli.graph(data, *knn)
    moved = cli.graph(data * scale + offset, *knn)
    assert overlap(moved["knn_indices"], plain["knn_indices"]) > 0.995
    assert np.median(moved["knn_distances"][:, 1] / plain["knn_distances"][:, 1]) == pytest.approx(scale, rel=1e-4)
    assert cli.embed(data * scale + offset, *knn, "--pca", 3).std() > 0.1


def test_one_huge_row_leaves_the_others_their_neighbours(cli, knn):
    data = blobs(1500, 40, apart=1)[0]
    data[0] *= 1e6
    layout = embed(cli, data, *knn)
    assert overlap(neighbor_lists()[1:, 1:] - 1, nearest(data[1:], 14)) > 0.95
    assert label_agreement(layout[1:], np.arange(1, 1500) % 4) > 0.95


def test_distances_that_overflow_are_refused(cli):
    data = normal(300, 5)
    data[0] = 1e30
    assert "overflow" in cli.fails("run", cli.save(data))


def test_rows_that_start_at_one_point_separate(cli, knn):
    data, labels = blobs(400)
    layout = embed(cli, data, *knn, "--init", cli.save(np.zeros((400, 2)), "zeros.npy"))
    assert len(np.unique(layout, axis=0)) == 400 and label_agreement(layout, labels) > 0.99


@pytest.mark.parametrize("options", [(), ("-k", 3), ("--set-op-mix-ratio", 0), ("--repulsion-strength", 20)])
def test_no_stray_points(cli, knn, options):
    data = np.vstack([normal(5000, 6), 1000 + normal(16, 6), np.random.default_rng(1).standard_cauchy((10, 6)) * 1e3])
    layout = embed(cli, data, *knn, *options)
    assert (np.ptp(layout, axis=0) <= 2 * np.ptp(np.quantile(layout, [0.005, 0.995], axis=0), axis=0)).all()
