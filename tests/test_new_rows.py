"""Placing new rows with a model: their positions, training rows among them, and how far they are."""

from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, blobs, normal
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from umapcli.stages.metrics.families import Points
from umapcli.stages.neighbors import duplicates
from umapcli.stages.transform.known_rows import KnownRows

TIED_METRICS = ["russellrao", "yule", "hamming", "jaccard", "chebyshev", "braycurtis", "cosine", "correlation"]


class Transformed(NamedTuple):
    positions: np.ndarray
    novelty: np.ndarray
    is_far: np.ndarray


def fit(cli, source, *options):
    return cli.embed(source, "--model", "model.npz", *options)


def transform(cli, source, *options):
    if isinstance(source, np.ndarray):
        source = cli.save(source, "new.npy")
    path = cli("transform", source, "--model", "model.npz", *options, out="new.parquet")
    table = pq.read_table(path)
    return Transformed(positions=axes_of(path), novelty=table["novelty"].to_numpy(), is_far=table["far"].to_numpy())


def share_beside_own_label(fitted, fitted_labels, positions, labels):
    _, closest = cKDTree(fitted).query(positions)
    return (fitted_labels[closest] == labels).mean()


def tied_bits():
    """Few columns, so that rows repeat and contain each other; with empty and full rows among them."""
    bits = normal(400, 12) > 0.5
    bits[[3, 200]] = False
    bits[[7, 300]] = True
    return bits


def directions(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    "options, accuracy",
    [("", 0.92), ("--metric cosine --pca 20", 0.92), ("--metric jaccard", 0.75), ("--n-components 3 --spread 2", 0.92)],
)
def test_a_position_depends_on_no_other_row(cli, digits, knn, options, accuracy):
    pixels, labels = digits
    fitted = fit(cli, pixels[:1400], *knn, *options.split())
    new = pixels[1400:]
    together = transform(cli, new).positions
    assert share_beside_own_label(fitted, labels[:1400], together, labels[1400:]) > accuracy

    assert np.array_equal(transform(cli, new[::-1], "--threads", 3).positions, together[::-1])
    for row in (0, 131, 396):
        assert np.array_equal(transform(cli, new[[row]]).positions, together[[row]])
    assert np.array_equal(transform(cli, pixels[:1401]).positions, np.vstack([fitted, together[:1]]))


@pytest.mark.parametrize("options", ["", "--min-dist 1", "--learning-rate 30", "--negative-sample-rate 20"])
def test_new_rows_join_their_groups_under_the_strongest_repulsion(cli, options):
    data, labels = blobs(1000, centres=6, apart=30)
    fitted = fit(cli, data[:800], "--repulsion-strength", 100, *options.split())
    positions = transform(cli, data[800:]).positions
    assert share_beside_own_label(fitted, labels[:800], positions, labels[800:]) > 0.97


@pytest.mark.parametrize("metric", TIED_METRICS)
def test_training_rows_keep_their_coordinates_under_tied_metrics(cli, knn, metric):
    fitted = fit(cli, tied_bits(), "--metric", metric, "--n-epochs", 20, *knn)
    result = transform(cli, tied_bits())
    assert np.array_equal(result.positions, fitted)
    assert (result.novelty == 0).all()
    assert not result.is_far.any()


@pytest.mark.parametrize("metric", TIED_METRICS)
def test_sparse_training_rows_keep_their_coordinates(cli, monkeypatch, metric):
    monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANDED_BYTES", 0)
    wide = np.pad(tied_bits(), [(0, 0), (0, 2000)])
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(wide, dtype=np.float32))
    fitted = fit(cli, "sparse.npz", "--metric", metric, "--n-epochs", 20)
    assert "points.indptr" in np.load("model.npz")
    result = transform(cli, "sparse.npz")
    assert np.array_equal(result.positions, fitted)
    assert not result.is_far.any()


def test_rows_with_one_hash_are_told_apart_by_their_values(monkeypatch):
    def colliding(points):
        return duplicates.RowHashes(np.zeros(len(points.rows), np.int64))

    monkeypatch.setattr(duplicates, "hash_rows", colliding)
    rows = normal(6, 3)
    known_rows = KnownRows(Points(rows[[0, 1, 2, 1, 3]]))
    assert known_rows.find(rows, np.zeros(6, np.int32)).tolist() == [0, 1, 2, 4, -1, -1]


def test_novelty_follows_its_definition(cli):
    training = normal(300, 5)
    new = 1.5 * normal(50, 5, seed=1)
    fit(cli, training, "--n-epochs", 20)
    spacing = np.sort(cdist(training, training))[:, 1:15].mean(axis=1)
    distances = cdist(new, training)
    neighbors = np.argsort(distances)[:, :14]
    expected = np.sort(distances)[:, :14].mean(axis=1) / spacing[neighbors].mean(axis=1)
    assert transform(cli, new).novelty == pytest.approx(expected, rel=1e-4)


def test_distant_rows_are_finite_and_far(cli, knn):
    data, _ = blobs(1100)
    fit(cli, data[:1000], *knn)
    familiar = transform(cli, data[1000:])
    assert familiar.is_far.mean() < 0.05
    assert np.median(familiar.novelty) == pytest.approx(1, abs=0.15)

    distant = transform(cli, data[:5] + 30)
    assert np.isfinite(distant.positions).all()
    assert distant.is_far.all()
    assert distant.novelty.min() > 5


def test_rows_that_share_nothing_are_far_and_set_aside(cli, knn):
    bits = np.pad(normal(300, 40) > 0, [(0, 0), (0, 24)])
    fitted = fit(cli, bits, "--metric", "jaccard", *knn)
    only_unseen_bits = np.arange(64) >= 40
    result = transform(cli, np.vstack([only_unseen_bits, np.zeros(64, bool)]))
    assert result.is_far.all()
    assert np.isfinite(result.novelty).all()
    gaps, _ = cKDTree(fitted).query(result.positions)
    assert gaps.min() > 0.1


def test_noise_is_far_although_its_neighbours_are_outliers(cli, knn):
    """As in text embeddings, all rows lean one way, and a tenth belong to no topic."""
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(30, 200))[rng.integers(30, size=3000)]
    topics[::10] = rng.normal(size=(300, 200))
    rows = directions(0.8 + topics + 0.3 * rng.normal(size=(3000, 200)))
    fit(cli, rows[:2000], "--metric", "cosine", "--n-epochs", 20, *knn)
    assert transform(cli, rows[2000:]).is_far.mean() <= 0.03

    noise = transform(cli, directions(rng.normal(size=(300, 200))))
    assert noise.is_far.all()
    assert np.median(noise.novelty) < cli.record("new.parquet")["diagnostics"]["far_above"]


def test_a_row_just_off_a_dense_group_is_far_although_others_are_sparser(cli):
    dense = 0.05 * normal(400, 5)
    sparse = 30 + 2 * normal(400, 5, seed=1)
    fit(cli, np.vstack([dense, sparse]), "--n-epochs", 20)
    assert transform(cli, np.full((1, 5), 0.4)).is_far.all()
    assert cli.record("new.parquet")["diagnostics"]["far_distance"] > 2
