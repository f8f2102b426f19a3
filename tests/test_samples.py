"""Several inputs that make one map."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from cells import QUICK, annotated, counts, logged, words
from helpers import normal
from hypothesis import given
from hypothesis import strategies as st

import umapcli
from umapcli.io.samples.names import sample_names
from umapcli.numerics.stacking import Block, stacked

GENES = ["MT-1", *words(399)]
VECTORS = np.random.default_rng(0).normal(size=(80, 6)).astype(np.float32)


def halves():
    cells = annotated(scipy.sparse.csr_matrix(counts()), var=pd.DataFrame(index=GENES))
    return cells[:140].copy(), cells[140:].copy()


def write(*samples):
    names = [f"{letter}.h5ad" for letter in "abc"[: len(samples)]]
    for name, cells in zip(names, samples, strict=True):
        cells.write_h5ad(name)
    return names


def run(cli, *arguments):
    return pd.read_parquet(cli("run", *arguments, *QUICK, out="x.parquet"))


def coordinates(table):
    return table[["umap_1", "umap_2"]].to_numpy()


def test_samples_give_the_map_of_one_file_that_holds_them_all(cli):
    first, second = halves()
    second = second[:, np.random.default_rng(0).permutation(400)[:350]].copy()
    second.X = second.X.toarray()
    for cells in (first, second):
        cells.obsm["X_pca"] = np.ones((cells.n_obs, 5))
    table = run(cli, *write(first, second))
    assert "Left out, as not once in each: 50 features" in cli.last.err
    assert table["sample"].tolist() == ["a"] * 140 + ["b"] * 160
    assert table["id"].tolist() == [*first.obs_names, *second.obs_names]
    shared = first.var_names[first.var_names.isin(second.var_names)]
    anndata.concat([first[:, shared], second[:, shared]]).write_h5ad("all.h5ad")
    assert np.array_equal(coordinates(table), cli.embed("all.h5ad", "--use", "X", *QUICK))


@given(st.integers(0, 999), st.lists(st.booleans(), min_size=1, max_size=4), st.integers(1, 6))
def test_stacking_takes_the_columns_in_any_order(seed, are_sparse, width):
    rng = np.random.default_rng(seed)
    matrices = [rng.poisson(0.5, (rng.integers(1, 9), 6)).astype(np.float32) for _ in are_sparse]
    columns = [rng.permutation(6)[:width] for _ in are_sparse]
    stored = [
        scipy.sparse.csr_array(matrix) if sparse else matrix
        for matrix, sparse in zip(matrices, are_sparse, strict=True)
    ]
    rows = [np.flatnonzero(rng.random(len(matrix)) < 0.7) for matrix in matrices]
    whole = stacked(list(map(Block, stored, rows, columns, strict=True)))
    if any(are_sparse):
        assert whole.has_canonical_format
        whole = whole.toarray()
    assert np.array_equal(
        whole, np.vstack([matrix[np.ix_(*own)] for matrix, *own in zip(matrices, rows, columns, strict=True)])
    )


def test_only_ids_that_collide_get_their_sample_in_front(cli):
    first, second = halves()
    second.obs_names = ["c0", "c1", *second.obs_names[2:]]
    ids = run(cli, *write(first, second), "--where", "depth>0")["id"]
    assert "in front: 4" in cli.last.err
    assert ids[:2].tolist() == ["a_c1", "c2"]
    assert ids[139:142].tolist() == ["b_c0", "b_c1", "c142"]


def test_rows_without_ids_are_named_by_sample_and_number(cli):
    table = run(cli, cli.save(VECTORS[:50], "a.npy"), cli.save(VECTORS[50:].astype(np.float64), "b.npy"))
    assert table["id"][[0, 50]].tolist() == ["a_0", "b_0"]
    assert np.array_equal(coordinates(table), cli.embed(VECTORS, *QUICK))


def test_tables_are_matched_by_column_name_and_keep_what_they_have(cli):
    frame = pd.DataFrame(VECTORS, columns=words(6)).assign(id=np.arange(80) * 3 + 100)
    frame[:50].assign(note="first").to_parquet("a.parquet", index=False)
    frame[50:][frame.columns[::-1]].to_parquet("b.parquet", index=False)
    table = run(cli, "a.parquet", "b.parquet", "--keep", "note")
    assert table["id"].equals(frame["id"])
    assert table["note"].isna().tolist() == [False] * 50 + [True] * 30
    assert np.array_equal(coordinates(table), cli.embed(VECTORS, *QUICK))


def test_cells_are_measured_over_their_own_genes(cli):
    first, second = halves()
    second = second[:, :300].copy()
    first.obs["n_genes"] = 7
    table = run(cli, *write(first, second), "--keep", "n_counts,n_genes", "--where", "pct_mito<0.2")
    totals = np.concatenate([cells.X.toarray().sum(axis=1) for cells in (first, second)])
    is_wanted = 100 * counts()[:, 0] / totals < 0.2
    assert 20 < is_wanted.sum() < 300
    assert table["n_counts"].tolist() == totals[is_wanted].tolist()
    assert set(table["n_genes"][table["sample"] == "a"]) == {7}
    assert table["n_genes"][table["sample"] == "b"].min() > 7


def test_the_column_of_samples_serves_every_option(cli):
    names = write(*halves(), halves()[0])
    table = run(cli, *names, "--where", "sample!=c", "--integrate", "sample", "--plot", "p.svg")
    assert "No row of c.h5ad is left" in cli.last.err
    assert set(table["sample"]) == {"a", "b"}
    assert cli.record("x.parquet")["diagnostics"]["n_batches"] == 2


def test_the_inputs_own_column_of_samples_is_not_lost(cli):
    first, second = halves()
    first.obs["sample"] = "mine"
    cells = anndata.read_h5ad(cli("run", *write(first, second), *QUICK, out="x.h5ad"))
    assert "'sample_input'" in cli.last.err
    assert cells.obs["sample_input"].value_counts(dropna=False).tolist() == [160, 140]
    assert set(cells.obs["sample"]) == {"a", "b"}


@pytest.mark.parametrize("use", ["X", "layers/counts", "obsm/X_scvi"])
def test_an_h5ad_holds_what_the_samples_share(cli, use):
    samples = halves()
    for cells in samples:
        cells.layers["counts"] = cells.X.copy()
        cells.X = logged(cells.X.toarray())
        cells.obsm["X_scvi"] = cells.X[:, :8].copy()
        cells.obsm["spatial"] = cells.X[:, :2].copy()
        cells.var["symbol"] = GENES
        cells.var["mean"] = cells.X.mean(axis=0)
    options = ("--use", use, "--where", "type!=a", "--integrate", "sample", "--cluster", "--name-by", "features")
    written = anndata.read_h5ad(cli("run", *write(*samples), *options, *QUICK, out="x.h5ad"))
    assert "obsm/spatial" in cli.last.err
    truth = anndata.concat(samples)
    truth = truth[truth.obs["type"] != "a"]
    assert np.array_equal(written.X, truth.X)
    assert (written.layers["counts"] != truth.layers["counts"]).nnz == 0
    assert written.obs["depth"].equals(truth.obs["depth"])
    assert "symbol" in written.var and "mean" not in written.var
    assert written.uns["neighbors"]["params"]["use_rep"] in written.obsm
    assert cli.json("evaluate", "x.h5ad")["trustworthiness"] > 0.7


def write_folder(folder, cells):
    folder.mkdir(parents=True)
    scipy.io.mmwrite(folder / "matrix.mtx", cells.X.T.astype(int))
    (folder / "barcodes.tsv").write_text("\n".join(cells.obs_names))
    (folder / "features.tsv").write_text("\n".join(f"ENSG{gene}\t{gene}\tGene Expression" for gene in cells.var_names))
    return folder


def test_cell_ranger_folders_go_by_their_parents_and_verify(cli):
    folders = [
        write_folder(Path(name, "outs/matrix"), cells) for name, cells in zip(("s1", "s2"), halves(), strict=True)
    ]
    written = anndata.read_h5ad(cli("run", *folders, *QUICK, out="x.h5ad"))
    assert written.obs["sample"].unique().tolist() == ["s1", "s2"]
    assert written.var["gene_ids"].tolist() == [f"ENSG{gene}" for gene in GENES]
    cli("verify", "x.h5ad.json", "--rerun")
    (folders[1] / "barcodes.tsv").write_text("\n".join(words(160)))
    assert "changed" in cli.fails("verify", "x.h5ad.json")


@pytest.mark.parametrize(
    "paths, names",
    [
        (["d/a.h5ad", "e/b.csv.gz"], ["a", "b"]),
        (["x/a/m.h5", "x/b/m.h5", "x/b/n.h5"], ["a_m", "b_m", "b_n"]),
        (["a/m.h5", "m.h5"], ["a_m", "m"]),
        (["m.h5", "m.h5ad"], ["m.h5", "m.h5ad"]),
    ],
)
def test_samples_have_distinct_names(cli, paths, names):
    assert sample_names([Path(path) for path in paths]) == names


def test_every_route_gives_the_same_bytes(cli):
    samples = halves()
    names = write(*samples)
    options = ("--integrate", "sample")
    direct = run(cli, *names, *options, "--cluster", "--name-by", "features")
    assert cli("graph", *names, *options, out="g.npz").read_bytes() == Path("x.graph.npz").read_bytes()
    for data in (names, dict(zip("ab", samples, strict=True))):
        result = umapcli.embed(data, integrate="sample", cluster=True, name_by="features", n_epochs=5)
        assert result.table.to_pandas().equals(direct)
    assert umapcli.embed(list(samples), n_epochs=5).table["sample"].unique().to_pylist() == ["1", "2"]
    cli("sweep", *names, *QUICK, out="sweep")
    Path("moved").mkdir()
    for file in (*names, *Path().glob("x.*")):
        shutil.move(file, "moved")
    cli("verify", "moved/x.parquet.json", "--rerun")


def test_too_few_shared_features_are_refused(cli):
    first, second = halves()
    message = cli.follow("run", *write(first, second[:, :199].copy()), *QUICK, "-o", "x.parquet")
    assert "only 199 of its 400 features" in message
    second.var_names = [f"ENSG{number}" for number in range(400)]
    assert "ENSG0" in cli.fails("run", *write(first, second), "-o", "y.parquet")
    assert "several" in cli.fails("run", "a.h5ad", "--assume", "overlap", code=2)


def test_a_fault_of_one_sample_names_it(cli):
    first, second = halves()
    second.X = logged(second.X.toarray())
    assert "b.h5ad: holds normalised values" in cli.fails("run", *write(first, second), "-o", "x.parquet")
    second.X = counts()[140:] * (np.arange(160) < 40)[:, None]
    assert "b.h5ad: 120 of 160 rows" in cli.follow("run", *write(first, second), *QUICK, "-o", "x.parquet")


def test_inputs_that_cannot_be_joined_are_refused(cli):
    first, second = write(*halves())
    wide = cli.save(VECTORS, "wide.npy")
    narrow = cli.save(VECTORS[:, :4], "narrow.npy")
    assert "-o PATH" in cli.fails("run", first, second, code=2)
    assert "same input" in cli.fails("run", first, f"./{first}", "-o", "x.parquet", code=2)
    assert "one file only" in cli.fails("run", wide, narrow, "--metric", "precomputed", "-o", "x.csv", code=2)
    assert "holds an array" in cli.fails("run", first, wide, "-o", "x.parquet")
    assert "has 4 columns" in cli.fails("run", wide, narrow, "-o", "x.parquet")
    assert "overwrite" in cli.fails("run", first, second, "-o", second)


def test_one_of_the_samples_is_not_taken_for_the_data(cli):
    inputs = [cli.save(VECTORS[:40], "a.npy"), cli.save(VECTORS[40:], "b.npy")]
    run(cli, *inputs)
    assert "a.npy" in cli.fails("evaluate", "x.parquet", "--data", "a.npy")


def test_ambiguous_genes_are_left_out_and_columns_keep_their_types(cli):
    names = np.array(["twin", *(f"g{number}" for number in range(8)), "twin"])
    for sample, order in (("a", np.arange(10)), ("b", np.roll(np.arange(10), 3))):
        grades = pd.Categorical(["low", "high"] * 30, ["low", "high"], ordered=True)
        obs = pd.DataFrame({"grade": grades}, [*map(str, range(59)), "a_0" if sample == "b" else "last"])
        with pytest.warns(UserWarning, match="not unique"):
            cells = anndata.AnnData(normal(60, 10, ord(sample)), obs, pd.DataFrame(index=names[order]))
        cells.write_h5ad(f"{sample}.h5ad")
    joined = anndata.read_h5ad(cli("run", "a.h5ad", "b.h5ad", out="all.h5ad"))
    assert list(joined.var_names) == list(names[1:-1])
    assert joined.obs_names.is_unique
    assert joined.obs["grade"].cat.ordered
    assert list(joined.obs["grade"].cat.categories) == ["low", "high"]


def test_a_series_of_batches_is_matched_by_its_index():
    frame = pd.DataFrame(normal(300, 6), [f"r{number}" for number in range(300)], list("abcdef"))
    batches = pd.Series(np.arange(300) % 2, frame.index)
    in_order, shuffled = (umapcli.embed(frame, integrate=some) for some in (batches, batches.sort_values()))
    assert np.array_equal(in_order.coordinates, shuffled.coordinates)
