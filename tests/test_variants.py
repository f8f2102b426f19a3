"""New points, supervision and densMAP."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, blobs, label_agreement, nearest, normal
from scipy.spatial import cKDTree

pytestmark = pytest.mark.filterwarnings("ignore")


def transformed(cli, source, *options):
    source = cli.save(source, "new.npy") if isinstance(source, np.ndarray) else source
    table = pq.read_table(cli("transform", source, "--model", "m.npz", *options, out="new.parquet"))
    return axes_of("new.parquet"), table["novelty"].to_numpy(), table["far"].to_numpy()


@pytest.mark.parametrize(
    "options", [(), ("--metric", "cosine", "--pca", 20), ("--metric", "jaccard"), ("--n-components", 3, "--spread", 2)]
)
def test_a_position_depends_on_no_other_row(cli, digits, knn, options):
    data, labels = digits
    fitted = cli.embed(data[:1400], "--model", "m.npz", *knn, *options)
    new = data[1400:]
    together = transformed(cli, new)[0]
    assert np.array_equal(transformed(cli, new[::-1], "--threads", 3)[0][::-1], together)
    for row in (0, 131, 396):
        assert np.array_equal(transformed(cli, new[[row]])[0], together[[row]])
    assert np.array_equal(transformed(cli, data[:1401])[0], np.vstack([fitted, together[:1]]))
    assert (labels[cKDTree(fitted).query(together)[1]] == labels[1400:]).mean() > (
        0.75 if "jaccard" in options else 0.92
    )


def test_unfamiliar_rows_are_finite_and_flagged(cli, knn):
    data = blobs(1100)[0]
    cli.embed(data[:1000], "--model", "m.npz", *knn)
    layout, novelty, is_far = transformed(cli, np.vstack([data[1000:], data[:5] + 30]))
    assert np.isfinite(layout).all() and is_far[100:].all() and is_far[:100].mean() < 0.05
    assert np.median(novelty[:100]) == pytest.approx(1, abs=0.15) and novelty[100:].min() > 5

    bits = np.pad(normal(300, 40) > 0, [(0, 0), (0, 24)])
    fitted = cli.embed(bits, "--metric", "jaccard", "--model", "m.npz", *knn)
    layout, novelty, is_far = transformed(cli, np.vstack([np.arange(64) >= 40, np.zeros(64, bool)]))
    assert is_far.all() and np.isfinite(novelty).all() and cKDTree(fitted).query(layout)[0].min() > 0.1


def test_table_columns_are_matched_by_name(cli):
    frame = pd.DataFrame(normal(330, 5) * [1, 10, 100, 1, 1], columns=list("abcde"))
    frame[:300].to_parquet("train.parquet")
    cli.embed("train.parquet", "--preprocess", "scale", "--model", "m.npz")
    frame[300:].to_parquet("same.parquet")
    frame[300:][list("edcba")].assign(extra=1.5).to_csv("other.csv", index=False)
    assert np.array_equal(transformed(cli, "other.csv")[0], transformed(cli, "same.parquet")[0])
    frame[300:].drop(columns="c").to_parquet("short.parquet")
    assert "'c'" in cli.fails("transform", "short.parquet", "--model", "m.npz")
    assert "fitted on 5" in cli.fails("transform", cli.save(normal(9, 4)), "--model", "m.npz")


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_matrix])
def test_genes_are_matched_by_name_and_missing_ones_count_as_zero(cli, store):
    counts, genes = (
        np.random.default_rng(0).poisson(1, (230, 100)).astype(np.float32),
        np.array([f"g{at}" for at in range(100)]),
    )

    def write(matrix, names):
        anndata.AnnData(store(matrix), var=pd.DataFrame(index=names)).write_h5ad("cells.h5ad")
        return "cells.h5ad"

    fitted = cli.embed(write(counts[:200], genes), "--n-top-genes", 60, "--model", "m.npz")
    assert np.array_equal(transformed(cli, write(counts[:200, ::-1], genes[::-1]))[0], fitted)
    zeroed = transformed(cli, write(counts[200:] * (np.arange(100) >= 10), genes))[0]
    assert np.array_equal(transformed(cli, write(counts[200:, 10:], genes[10:]))[0], zeroed)
    assert "10 missing genes" in cli.last.err and cli.record("new.parquet")["diagnostics"]["missing_features"] == list(
        genes[:10]
    )
    written = anndata.read_h5ad(cli("transform", "cells.h5ad", "--model", "m.npz", out="out.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], zeroed) and "umap_novelty" in written.obs
    assert "lacks 51" in cli.fails("transform", write(counts[200:, 51:], genes[51:]), "--model", "m.npz")


def test_a_model_of_wide_sparse_rows(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.metrics.fitted.MAX_EXPANDED_BYTES", 0)
    scipy.sparse.save_npz("s.npz", scipy.sparse.random_array((300, 500), density=0.05, format="csr", rng=0))
    fitted = cli.embed("s.npz", "--metric", "cosine", "--model", "m.npz")
    assert "points.indptr" in np.load("m.npz") and np.array_equal(transformed(cli, "s.npz")[0], fitted)


def test_labels_pull_classes_apart_as_far_as_they_are_weighted(cli, knn):
    data, labels = blobs(1200, apart=0.4)
    names = [None if at % 3 == 0 else f"class {label}" for at, label in enumerate(labels)]
    pq.write_table(pa.table({"v": list(data), "all": labels, "some": names}), "t.parquet")
    options = [
        (),
        ("--target", "some"),
        ("--target", "all", "--target-weight", 0),
        ("--target", "all", "--target-weight", 0.9),
    ]
    agreements = [label_agreement(cli.embed("t.parquet", *knn, *option), labels) for option in options]
    assert agreements == sorted(agreements) and agreements[0] < 0.6 and agreements[-1] > 0.98


def test_a_continuous_target_orders_the_layout(cli, knn):
    data, values = normal(800, 6), normal(800, 1, seed=1)[:, 0]

    def roughness(*options):
        return np.abs(values[nearest(cli.embed(data, *knn, *options))] - values[:, None]).mean()

    assert roughness("--target", cli.save(np.where(np.arange(800) % 50, values, np.nan), "y.npy")) < 0.6 * roughness()


def test_densmap_preserves_local_radii(cli, knn):
    labels = np.arange(2000) % 4
    data = normal(2000, 5) * np.array([0.3, 0.7, 1.5, 3])[labels, None] + 15 * np.eye(5)[labels]

    def correlation(*options):
        radii = [
            np.log(cKDTree(points).query(points, 16)[0].mean(axis=1))
            for points in (data, cli.embed(data, *knn, *options))
        ]
        return np.corrcoef(radii)[0, 1]

    plain, dense = correlation(), correlation("--densmap")
    assert plain < 0.5 and dense > 0.85 and label_agreement(np.load("embedded.npy"), labels) > 0.99
    assert correlation("--densmap", "--dens-lambda", 0.05) < dense
    assert (
        len({correlation("--densmap", *option.split()) for option in ("", "--dens-frac 0.6", "--dens-var-shift 2")})
        == 3
    )


def test_densmap_flings_no_row_away_from_its_neighbours(cli):
    data = blobs(6000)[0] * np.random.default_rng(0).lognormal(0, 0.1, (6000, 1))
    layout = cli.embed(data, "--densmap")
    gaps = np.linalg.norm(layout[nearest(data, 5)] - layout[:, None], axis=2).min(axis=1)
    assert np.quantile(gaps, 0.999) < 3
