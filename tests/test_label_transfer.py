"""What `transform` says of new rows besides their places: labels, `far`, and whether their components compare."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import axes_of, blobs, normal
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

MYELOID = ["CD14 Mono", "CD16 Mono", "DC"]


def write_table(path, values, **columns):
    ids = [f"{path[0]}{number}" for number in range(len(values))]
    pd.DataFrame({"id": ids, "vector": list(values), **columns}).to_parquet(path)
    return path


def transferred(cli, source, *options):
    return pd.read_parquet(cli("transform", source, "--model", "m.npz", *options, out="placed.parquet"))


@pytest.fixture
def halves(shared):
    cells = anndata.read_h5ad(shared / "scrna" / "kang_pbmc_counts.h5ad")
    is_reference = np.random.default_rng(0).permutation(cells.n_obs) < cells.n_obs / 2
    return cells[is_reference].copy(), cells[~is_reference].copy()


def test_labels_are_those_of_a_distance_weighted_vote(cli):
    values, labels = blobs(3000, apart=0.8)
    cli("run", write_table("old.parquet", values[:2000], kind=labels[:2000]), "--keep", "kind", "--model", "m.npz")
    table = transferred(cli, write_table("new.parquet", values[2000:]), "--labels", "kind")
    oracle = KNeighborsClassifier(14, weights="distance").fit(values[:2000], labels[:2000])
    assert np.array_equal(table["kind_predicted"], oracle.predict(values[2000:]))
    shares = oracle.predict_proba(values[2000:]).max(axis=1)
    assert np.allclose(table["kind_confidence"], np.where(table["far"], shares / 2, shares), atol=1e-4)
    assert table["nearest_id"].tolist() == [f"o{row}" for row in oracle.kneighbors(values[2000:], 1)[1][:, 0]]
    is_sure = table["kind_confidence"] > 0.9
    assert (table["kind_predicted"] == labels[2000:])[is_sure].mean() >= 0.9


def test_training_rows_keep_their_labels_and_gaps_are_filled(cli):
    values, labels = blobs(400)
    names = pd.Series(np.array(["a", "b", "c", "d"])[labels])
    values[-4:] = 50
    given = names.where(np.arange(400) >= 20)
    given[-4:] = ["a", "b", "b", "b"]
    cli("run", write_table("old.parquet", values, kind=given), "--keep", "kind", "--model", "m.npz")
    table = transferred(cli, "old.parquet", "--labels", "kind")
    assert table["kind_predicted"].tolist() == [*names[:-4], *"bbbb"]
    assert (table["kind_confidence"][20:-4] == 1).all()
    assert (table["kind_confidence"][-4:] == 0.75).all()


def test_labels_must_be_kept_classes(cli):
    values = normal(300, 4)
    cli("run", write_table("old.parquet", values, size=values[:, 0]), "--keep", "size", "--model", "m.npz")
    arguments = ("transform", "old.parquet", "--model", "m.npz", "-o", "x.csv", "--labels")
    assert "m.npz: has no kept column 'kind'. Pass --labels one of: size" in cli.fails(*arguments, "kind")
    assert "holds measurements" in cli.fails(*arguments, "size")


def test_the_last_line_says_where_the_far_rows_landed(cli):
    values, labels = blobs(600)
    cli("run", write_table("old.parquet", values[:500], kind=labels[:500]), "--keep", "kind", "--model", "m.npz")
    table = transferred(cli, write_table("new.parquet", values[500:] + 2 * (labels[500:, None] == 3)))
    line = cli.last.err.splitlines()[-2]
    assert line.startswith(f"Far from the training data: {table['far'].sum()} rows of 100")
    assert line.endswith("of them nearest to kind '3'.")


@pytest.mark.parametrize("seed", range(3))
def test_cells_of_a_type_that_the_reference_lacks_are_far(cli, shared, seed):
    cells = anndata.read_h5ad(shared / "scrna" / "kang_pbmc_counts.h5ad")
    is_reference = np.random.default_rng(seed).permutation(cells.n_obs) < cells.n_obs / 2
    is_myeloid = cells.obs["cell_type"].isin(MYELOID).to_numpy()
    cells[is_reference & ~is_myeloid].write_h5ad("old.h5ad")
    cells[~is_reference].write_h5ad("new.h5ad")
    cli("run", "old.h5ad", "--model", "m.npz")
    is_far = transferred(cli, "new.h5ad")["far"].to_numpy()
    assert is_far[is_myeloid[~is_reference]].mean() >= 0.5
    assert is_far[~is_myeloid[~is_reference]].mean() <= 0.03

    cells[is_reference & is_myeloid].write_h5ad("more.h5ad")
    cli("update", "more.h5ad", "--model", "m.npz", "--new-model", "grown.npz")
    assert pd.read_parquet(cli("transform", "new.h5ad", "--model", "grown.npz", out="t.parquet"))["far"].mean() <= 0.04


def test_limits_come_from_rows_that_the_components_have_not_seen(cli):
    values = normal(3000, 400)
    cli("run", cli.save(values[:600]), "--pca", 20, "--model", "m.npz")
    assert transferred(cli, cli.save(values[600:1800], "same.npy"))["far"].mean() <= 0.03
    assert transferred(cli, cli.save(values[1800:] * 1.6, "wider.npy"))["far"].mean() > 0.5


def with_own_pca(cells, recipe, total=None):
    import scanpy as sc

    cells = cells.copy()
    sc.pp.normalize_total(cells, target_sum=total)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=1000)
    if recipe == "scaled":
        cells.raw = cells
        cells = cells[:, cells.var["highly_variable"]].copy()
        sc.pp.scale(cells, max_value=10)
    sc.pp.pca(cells, n_comps=30)
    return cells


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("recipe", ["logged", "scaled", "ours"])
def test_another_files_components_give_way_to_the_references_loadings(cli, halves, recipe):
    reference, query = halves
    query.write_h5ad("counts.h5ad")
    if recipe == "ours":
        reference.write_h5ad("raw.h5ad")
        cli("run", "raw.h5ad", out="old.h5ad")
        cli("run", "counts.h5ad", out="new.h5ad")
    else:
        with_own_pca(reference, recipe, total=1e4).write_h5ad("old.h5ad")
        with_own_pca(query, recipe).write_h5ad("new.h5ad")
    fitted = cli("run", "old.h5ad", "--dims", 25, "--keep", "cell_type", "--model", "m.npz", out="fitted.parquet")
    assert "obsm/X_pca" in cli.last.err

    for source in ("new.h5ad", "counts.h5ad"):
        table = transferred(cli, source, "--labels", "cell_type")
        assert "through their loadings" in cli.last.err
        assert (table["cell_type_predicted"].to_numpy(str) == query.obs["cell_type"].to_numpy(str)).mean() > 0.85
        assert table["far"].mean() < 0.04
        assert cli.json("verify", "placed.parquet.json", "--rerun")["ok"]
    transferred(cli, "old.h5ad")
    assert np.array_equal(axes_of("placed.parquet"), axes_of(fitted))
    assert "not in the model's basis" in cli.fails("transform", "new.h5ad", "--model", "m.npz", "--use", "X_pca")
    cli("update", "new.h5ad", "--model", "m.npz", out="all.parquet")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_logarithms_of_another_total_are_rescaled_or_refused(cli, halves):
    reference, query = with_own_pca(halves[0], "logged", total=1e4), with_own_pca(halves[1], "logged")
    reference.write_h5ad("old.h5ad")
    query[:, query.X.getnnz(axis=0) >= 10].copy().write_h5ad("new.h5ad")
    cli("run", "old.h5ad", "--keep", "cell_type", "--model", "m.npz")
    predicted = transferred(cli, "new.h5ad", "--labels", "cell_type")["cell_type_predicted"]
    assert (predicted.to_numpy(str) == query.obs["cell_type"].to_numpy(str)).mean() > 0.85

    reference[:, reference.var["highly_variable"]].copy().write_h5ad("cut.h5ad")
    halves[1].write_h5ad("counts.h5ad")
    cli("run", "cut.h5ad", "--model", "cut.npz")
    assert "another total" in cli.fails("transform", "new.h5ad", "--model", "cut.npz")
    for options in ((), ("--use", "X")):
        assert "fitted on counts" in cli.fails("transform", "counts.h5ad", "--model", "cut.npz", *options)


def test_components_of_another_pca_are_refused_and_those_of_one_are_not(cli):
    values, _ = blobs(1200, d=60, apart=2)

    def write(name, components):
        genes = scipy.sparse.csr_matrix((len(components), 60), dtype="f4")
        anndata.AnnData(genes, obsm={"X_pca": components}).write_h5ad(name)
        return name

    pca = PCA(10).fit(values[:600])
    cli("run", write("old.h5ad", pca.transform(values[:600])), "--model", "m.npz")
    own = write("own.h5ad", PCA(10).fit_transform(values[600:]))
    assert "own.h5ad: obsm/X_pca holds principal components" in cli.fails("transform", own, "--model", "m.npz")
    assert transferred(cli, write("projected.h5ad", pca.transform(values[600:])))["far"].mean() < 0.05

    joint = PCA(10).fit_transform(values)
    cli("run", write("part.h5ad", joint[:100]), "--model", "m.npz")
    assert len(transferred(cli, write("whole.h5ad", joint))) == 1200
