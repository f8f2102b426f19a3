"""--integrate against harmonypy and scanpy, and what an h5ad keeps of the preprocessing."""

import anndata
import harmonypy
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
from cells import QUICK, counts, words, write_cells
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import umapcli

GENES = pd.DataFrame(index=words(400))


def planted(n_rows=1500, n_batches=3, shift=1.0, seed=0):
    """Five types, of which the first is only in the first batch."""
    rng = np.random.default_rng(seed)
    types = rng.integers(5, size=n_rows)
    batches = rng.integers(n_batches, size=n_rows) * (types > 0)
    offsets = shift * (rng.normal(size=(n_batches, 1, 20)) + 0.3 * rng.normal(size=(n_batches, 5, 20)))
    rows = 3 * rng.normal(size=(5, 20))[types] + offsets[batches, types] + rng.normal(size=(n_rows, 20))
    return (rows - rows.mean(axis=0)).astype(np.float32), batches, types


def agreement(rows, labels):
    """For each row, the share of its neighbours with its label."""
    labels = np.asarray(labels)
    return (labels[NearestNeighbors(n_neighbors=15).fit(rows).kneighbors()[1]] == labels[:, None]).mean(axis=1)


def integrated(cli, rows, batches, *options):
    arguments = ("run", cli.save(rows), "--integrate", cli.save(batches, "batch.npy"), *options, *QUICK)
    return anndata.read_h5ad(cli(*arguments, out="x.h5ad"))


def assert_like_harmonypy(ours, rows, batches, types):
    theirs = harmonypy.run_harmony(rows, {"batch": np.asarray(batches, str)}, "batch", verbose=False).Z_corr
    assert agreement(rows, batches).mean() > agreement(ours, batches).mean() + 0.1
    assert agreement(ours, batches).mean() == pytest.approx(agreement(theirs, batches).mean(), abs=0.03)
    assert agreement(ours, types).mean() >= agreement(theirs, types).mean() - 0.01


@pytest.mark.parametrize("n_batches, shift, seed", [(2, 1.0, 0), (3, 1.5, 1), (8, 0.7, 2)])
def test_planted_batches_mix_as_under_harmonypy_and_a_lone_type_stays_apart(cli, n_batches, shift, seed):
    rows, batches, types = planted(n_batches=n_batches, shift=shift, seed=seed)
    corrected = integrated(cli, rows, batches).obsm["X_harmony"]
    assert_like_harmonypy(corrected, rows, batches, types)
    assert agreement(corrected, types)[types == 0].mean() > 0.99


def test_real_conditions_mix_as_under_harmonypy(cli, shared):
    output = cli("run", shared / "scrna/kang_pbmc_counts.h5ad", "--integrate", "condition", *QUICK, out="x.h5ad")
    cells = anndata.read_h5ad(output)
    obs = cells.obs
    assert_like_harmonypy(cells.obsm["X_pca_harmony"], cells.obsm["X_pca"], obs["condition"], obs["cell_type"])


def batched_cells():
    """Every third gene of the second batch is three times as high."""
    cells = anndata.read_h5ad(write_cells(counts(), var=GENES))
    cells.obs["batch"] = pd.Categorical(np.array(["x", "y"])[np.arange(300) // 150])
    cells.X[150:, ::3] *= 3
    cells.write_h5ad("cells.h5ad")
    return cells


def test_variable_genes_are_chosen_within_batches_as_scanpy_does(cli):
    cells = batched_cells()
    options = ("--n-top-genes", 80, "--min-cells", 1, *QUICK)
    ours = anndata.read_h5ad(cli("run", "cells.h5ad", "--integrate", "batch", *options, out="x.h5ad"))
    across = anndata.read_h5ad(cli("run", "cells.h5ad", *options, out="y.h5ad"))
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, flavor="cell_ranger", n_top_genes=80, batch=anndata.acc.A.obs["batch"])
    theirs = cells.var["highly_variable"]
    assert (ours.var["highly_variable"] & theirs).sum() >= 75 > (across.var["highly_variable"] & theirs).sum()


def test_every_route_gives_the_same_bytes(cli):
    cells = batched_cells()
    options = ("--integrate", "batch", "--knn", "cells")
    direct = np.load(cli("run", "cells.h5ad", *options, *QUICK, out="x.npy"))
    assert np.array_equal(direct, np.load(cli("run", "cells.h5ad", *options, *QUICK, "--threads", 1, out="y.npy")))
    cli("plan", "cells.h5ad", *options, out="plan.npz")
    for number in (1, 2):
        cli("graph", "cells.h5ad", *options, "--plan", "plan.npz", "--shard", f"{number}/2", out=f"{number}.npz")
    assert cli("merge", "1.npz", "2.npz", out="g.npz").read_bytes() == (cli.folder / "x.graph.npz").read_bytes()
    for column in ("batch", cells.obs["batch"].to_numpy()):
        assert np.array_equal(
            umapcli.embed(cells.copy(), integrate=column, knn="cells", n_epochs=5).coordinates, direct
        )
    cli("verify", "x.npy.json", "--rerun")
    whole = cli("run", "cells.h5ad", *options, *QUICK, out="x.h5ad")
    assert cli("layout", "g.npz", "--data", "cells.h5ad", *QUICK, out="y.h5ad").read_bytes() == whole.read_bytes()


def test_other_batches_are_another_graph(cli):
    rows, batches, _ = planted(300)
    integrated(cli, rows, batches)
    integrated(cli, rows, batches)
    assert "Reusing" in cli.last.err
    np.save("batch.npy", batches[::-1])
    assert "batch.npy" in cli.fails("verify", "x.h5ad.json")
    integrated(cli, rows, batches[::-1])
    assert "Reusing" not in cli.last.err


def test_equal_rows_of_a_batch_stay_equal(cli):
    rows, batches, _ = planted(5000)
    again = np.tile(np.arange(2500), 2)
    corrected = integrated(cli, rows[again], batches[again]).obsm["X_harmony"]
    assert np.array_equal(corrected[:2500], corrected[2500:])


def test_a_layout_is_judged_against_the_corrected_rows(cli):
    rows, batches, _ = planted(600)
    np.save("corrected.npy", integrated(cli, rows, batches).obsm["X_harmony"])
    np.save("bare.npy", cli.embed("data.npy", "--integrate", "batch.npy", *QUICK))
    expected = cli.json("evaluate", "bare.npy", "--data", "corrected.npy")["trustworthiness"]
    assert cli.json("evaluate", "embedded.npy", "--data", "data.npy")["trustworthiness"] == expected
    assert cli.json("evaluate", "x.h5ad")["trustworthiness"] == expected


def test_new_rows_go_by_their_uncorrected_neighbours(cli):
    rows, batches, types = planted()
    layout = integrated(cli, rows[:1000], batches[:1000], "--model", "m.npz").obsm["X_umap"]
    assert np.array_equal(np.load(cli("transform", "data.npy", "--model", "m.npz", out="same.npy")), layout)
    placed = pd.read_parquet(cli("transform", cli.save(rows[1000:], "new.npy"), "--model", "m.npz", out="new.parquet"))
    positions = placed[["umap_1", "umap_2"]].to_numpy()
    nearest = NearestNeighbors(n_neighbors=1).fit(layout).kneighbors(positions)[1][:, 0]
    assert (types[nearest] == types[1000:]).mean() > 0.95
    assert placed["far"].mean() < 0.05
    alone = np.load(cli("transform", cli.save(rows[1000:1003], "few.npy"), "--model", "m.npz", out="few.out.npy"))
    assert np.array_equal(alone, positions[:3])


@pytest.mark.parametrize(
    "batches, options, fact",
    [
        (np.zeros(300), (), "nothing to integrate"),
        (np.arange(300) / 7, (), "too many to be batches"),
        (np.where(np.arange(300) == 7, np.nan, np.arange(300) % 2), (), "no batch for 1 row, from row 7"),
        (np.arange(300) % 2, ("--metric", "canberra"), "cannot compare corrected"),
        (np.arange(299) % 2, (), "299 values"),
    ],
)
def test_batches_that_cannot_be_integrated_are_refused(cli, batches, options, fact):
    assert fact in cli.fails("run", cli.save(planted(300)[0]), "--integrate", cli.save(batches, "b.npy"), *options)


def test_very_wide_rows_need_components(cli):
    scipy.sparse.save_npz("wide.npz", scipy.sparse.random_array((60, 5000), density=0.05, format="csr", rng=0))
    cli.follow("run", "wide.npz", "--integrate", cli.save(np.arange(60) % 2, "b.npy"), *QUICK)


def test_an_h5ad_keeps_the_components_as_scanpy_would_have_them(cli):
    write_cells(scipy.sparse.csr_matrix(counts()), var=GENES)
    cells = anndata.read_h5ad(cli("run", "cells.h5ad", "--n-top-genes", 100, "--pca", 5, *QUICK, out="x.h5ad"))
    assert cells.uns["neighbors"]["params"]["use_rep"] == "X_pca"
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    values = cells.X.toarray()
    is_variable = cells.var["highly_variable"].to_numpy()
    assert is_variable.sum() == 100
    assert not cells.varm["PCs"][~is_variable].any()
    assert cells.obsm["X_pca"] == pytest.approx((values - values.mean(axis=0)) @ cells.varm["PCs"], abs=1e-3)
    truth = PCA(2).fit(values[:, is_variable])
    assert cells.uns["pca"]["variance"][:2] == pytest.approx(truth.explained_variance_, rel=1e-3)
    assert cells.uns["pca"]["variance_ratio"][:2] == pytest.approx(truth.explained_variance_ratio_, rel=1e-3)


def test_the_inputs_components_are_replaced_only_with_a_line(cli):
    cells = batched_cells()
    cells.obsm["X_pca"] = theirs = planted(300)[0]
    cells.write_h5ad("cells.h5ad")
    corrected = anndata.read_h5ad(cli("run", "cells.h5ad", "--integrate", "batch", *QUICK, out="x.h5ad"))
    assert np.array_equal(corrected.obsm["X_pca"], theirs)
    assert corrected.uns["neighbors"]["params"]["use_rep"] == "X_pca_harmony"
    cli("run", "cells.h5ad", "--use", "X", *QUICK, out="x.h5ad")
    assert "Replaced in the output: obsm/X_pca" in cli.last.err
    both = anndata.read_h5ad(cli("run", "cells.h5ad", "--use", "X", "--key", "new", *QUICK, out="x.h5ad"))
    assert np.array_equal(both.obsm["X_pca"], theirs)
    assert both.uns["new"]["params"]["use_rep"] == "new_pca" in both.obsm


def test_loadings_stand_at_their_own_genes(cli):
    var = GENES.assign(feature_types=["Antibody Capture"] * 10 + ["Gene Expression"] * 390)
    write_cells(counts(), var=var)
    cells = anndata.read_h5ad(cli("run", "cells.h5ad", "--min-cells", 0, *QUICK, out="x.h5ad"))
    assert cells.var["highly_variable"].tolist() == [False] * 10 + [True] * 390
    assert not cells.varm["PCs"][:10].any()


def test_an_object_gets_no_components_with_gaps(cli):
    cells = batched_cells()
    umapcli.embed(cells, where="batch=x", n_epochs=5)
    assert "X_pca" not in cells.obsm
    umapcli.embed(cells, n_epochs=5)
    assert cells.varm["PCs"].shape == (400, 50)


@pytest.mark.parametrize("name", ["filtered_feature_bc_matrix", "filtered_feature_bc_matrix.h5"])
def test_cell_rangers_gene_ids_and_types_are_kept(cli, shared, name):
    written = anndata.read_h5ad(cli("run", shared / "10x" / name, "--assume", "cells", *QUICK, out="x.h5ad"))
    theirs = scanpy.io.read_10x_h5(shared / "10x/filtered_feature_bc_matrix.h5").var
    for column in ("gene_ids", "feature_types"):
        assert written.var[column].tolist() == theirs[column].tolist()
