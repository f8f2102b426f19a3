"""Preprocessing: what `auto` chooses, what the recipes compute, and which values are refused as doubtful."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cells import N_CELLS, QUICK, TYPES, counts, logged, recipe_of, words, write_cells
from helpers import label_agreement, normal
from sklearn.preprocessing import StandardScaler

from umapcli.artifacts import Features, Rows
from umapcli.options.groups import PrepareOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build, inherit
from umapcli.report import Report
from umapcli.stages.prepare import choose_recipe, prepare, recipes
from umapcli.stages.prepare.recipes import GeneChoice, Preparation
from umapcli.stages.validate.counts import doubts

pytestmark = pytest.mark.filterwarnings("ignore")
PEAKS = [f"chr1:{start}-{start + 500}" for start in range(1000, 401_000, 1000)]
ESTIMATED = counts() * 5 * np.random.default_rng(0).uniform(0.8, 1, (N_CELLS, 400))
# Shallow counts, in which a tenth of the genes share their reads with another.
SHARED_READS = counts().clip(max=15) / np.where(np.arange(400) % 10, 1, 2)


def features_of(matrix, names=None, kind="table", **fields):
    return Features(matrix, Rows(matrix.shape[0]), names, kind, **fields)


def chosen(features, metric="euclidean", **given):
    recipe = choose_recipe(features, build(PrepareOptions, given), metric)
    return recipe.method, recipe.n_components


def with_spreads(*spreads):
    return StandardScaler().fit_transform(normal(N_CELLS, len(spreads))) * spreads


@pytest.mark.parametrize(
    ("matrix", "names", "expected"),
    [
        (counts(), words(400), ("lognorm", 50)),
        (ESTIMATED, words(400), ("lognorm", 50)),
        (SHARED_READS, words(400), ("lognorm", 50)),
        (np.log2(1 + counts() // 3), words(400), ("none", 50)),
        (counts(), PEAKS, ("tfidf", 50)),
        (counts(), [f"contig-{number}:0-500" for number in range(400)], ("tfidf", 50)),
        (logged(counts()), PEAKS, ("none", 50)),
        (
            logged(counts()) * (np.arange(N_CELLS)[:, None] < np.r_[[1] * 300, [N_CELLS] * 100]),
            words(400),
            ("none", 50),
        ),
        (normal(N_CELLS, 60), words(60), ("none", 50)),
        (with_spreads(1000, *[1] * 59), words(60), ("scale", 50)),
        (with_spreads(1000, 1, 1), words(3), ("scale", 0)),
        (with_spreads(1000, 1, 1), ["0", "1", "2"], ("none", 0)),
    ],
)
def test_what_auto_makes_of_cells(matrix, names, expected):
    assert chosen(features_of(matrix, names, "expression")) == expected


def test_counts_are_left_alone_where_they_may_not_be_cells(cli):
    name = write_cells(counts())
    assert recipe_of(cli, name) == ("X", "lognorm", 50)
    assert recipe_of(cli, name, "--metric", "jaccard") == ("X", "none", 0)
    assert recipe_of(cli, name, "--metric", "manhattan") == ("X", "none", 0)
    assert "--preprocess lognorm" in cli.last.err
    assert recipe_of(cli, name, "--preprocess", "none") == ("X", "none", 0)
    assert recipe_of(cli, cli.save(counts()))[1:] == ("none", 0)
    pd.DataFrame(counts(100), columns=words(100)).to_parquet("table.parquet")
    assert recipe_of(cli, "table.parquet")[1:] == ("none", 0)
    assert "--preprocess lognorm" in cli.last.err


def test_peaks_show_their_cell_types(cli):
    assert label_agreement(cli.embed(write_cells(counts(), var=pd.DataFrame(index=PEAKS))), TYPES) > 0.95


@pytest.mark.parametrize(
    ("names", "spreads", "method"),
    [
        ("a b c", (10.5, 1, 1), "scale"),
        ("a b c", (9.5, 1, 1), "none"),
        ("a b c", (1, 1, 1e-6), "none"),
        ("age income", (10, 30_000), "scale"),
        ("a b c d e", (2, 1, 0, 0, 0), "none"),
        ("a b c d e", (50, 1, 0, 0, 0), "scale"),
        ("a b", (0, 0), "none"),
        ("PC_1 PC_2 PC_3", (50, 1, 1), "none"),
        ("PC1 PC2 PC4", (50, 1, 1), "none"),
        ("400nm 410nm 420nm", (50, 1, 1), "none"),
        ("px_0_0 px_0_1 px_1_0 px_1_1", (50, 1, 1, 1), "none"),
        ("CD3 CD4 CD8 CD19", (50, 1, 1, 1), "scale"),
        ("PC1 PC2 PC3 PC4 age", (50, 1, 1, 1, 20), "none"),
        ("PC1 PC2 PC3 PC4 reads", (50, 1, 1, 1, 2000), "scale"),
        ("pay_2020 pay_2021 age height weight", (9000, 9000, 10, 0.1, 12), "scale"),
    ],
)
def test_which_tables_are_standardised(names, spreads, method):
    assert chosen(features_of(with_spreads(*spreads), names.split())) == (method, 0)


def test_what_is_never_standardised():
    matrix = with_spreads(1000, 1, 1)
    assert chosen(features_of(matrix, words(3)), "cosine") == ("scale", 0)
    assert chosen(features_of(matrix, words(3)), preprocess="none") == ("none", 0)
    assert chosen(features_of(matrix, names=None)) == ("none", 0)
    assert chosen(features_of(matrix, words(3), kind="array")) == ("none", 0)
    assert chosen(features_of(counts(51) * np.r_[1000, [1] * 50], words(51))) == ("none", 0)
    assert chosen(features_of(counts(50) * np.r_[1000, [1] * 49], words(50))) == ("scale", 0)
    for metric in ("seuclidean", "mahalanobis", "canberra", "hamming", "jaccard", "haversine", "hellinger", "my.py:f"):
        assert chosen(features_of(matrix, words(3)), metric) == ("none", 0)


def test_a_table_in_mixed_units_shows_its_groups(cli):
    frame = pd.DataFrame(normal(N_CELLS, 3) + 8 * np.eye(3)[TYPES], columns=["length", "width", "depth"])
    frame.assign(milligrams=1e9 + 1e5 * normal(N_CELLS, 1, seed=1).astype(float)).to_parquet("table.parquet")
    foretold = cli.json("inspect", "table.parquet")["run"]
    assert label_agreement(cli.embed("table.parquet"), TYPES) > 0.99
    assert "'milligrams'" in cli.last.err
    assert foretold["notes"][-1] in cli.record()["diagnostics"]["notes"]
    assert label_agreement(cli.embed("table.parquet", "--preprocess", "none"), TYPES) < 0.5


CHANNELS = features_of(np.exp(3 * normal(N_CELLS, 3)) * [1000, 1, 1], words(3), usual_cofactor=150)


@pytest.mark.parametrize(
    ("given", "cofactor"),
    [({}, 150), ({"preprocess": "arcsinh"}, 150), ({"cofactor": 5}, 5), ({"preprocess": "arcsinh", "cofactor": 9}, 9)],
)
def test_a_cytometers_channels_get_arcsinh(given, cofactor):
    report = Report()
    prepared = prepare(CHANNELS, build(PrepareOptions, given), "euclidean", report)
    assert prepared.matrix == pytest.approx(np.arcsinh(CHANNELS.matrix / cofactor), abs=1e-5)
    assert report.parameters["cofactor"] == cofactor
    assert f"arcsinh with cofactor {cofactor}." in report.diagnostics["notes"][0]


@pytest.mark.parametrize(
    ("features", "given"),
    [
        (CHANNELS, {}),
        (CHANNELS, {"cofactor": 5}),
        (features_of(with_spreads(1000, 1, 1), words(3)), {}),
        (features_of(with_spreads(1000, *[1] * 59), words(60), "expression"), {}),
        (features_of(ESTIMATED, words(400), "expression"), {"n_top_genes": 70}),
        (features_of(normal(N_CELLS, 60), words(60), "expression"), {}),
    ],
)
def test_the_recorded_parameters_give_the_same_matrix(features, given):
    report = Report()
    first = prepare(features, build(PrepareOptions, given), "euclidean", report)
    again = prepare(features, inherit(PrepareOptions(), report.parameters), "euclidean", Report())
    assert np.array_equal(first.matrix, again.matrix)


def test_a_cofactor_alone_means_arcsinh(cli):
    values = np.exp(3 * normal(N_CELLS, 4))
    expected = cli.embed(values, "--preprocess", "arcsinh", "--cofactor", 20, *QUICK)
    assert np.array_equal(cli.embed(values, "--cofactor", 20, *QUICK), expected)


def test_options_that_would_do_nothing_are_refused(cli):
    data = cli.save(counts(100))
    assert "only for lognorm" in cli.follow("run", data, "--n-top-genes", 2000, *QUICK)
    assert "cannot compare" in cli.follow("run", data, "--metric", "jaccard", "--pca", 5, *QUICK)
    distances = cli.save(abs(np.arange(30.0) - np.arange(30.0)[:, None]))
    for option in (("--pca", 3), ("--cofactor", 5), ("--n-top-genes", 9), ("--preprocess", "scale")):
        assert f"Leave out {option[0]}." in cli.fails("run", distances, "--metric", "precomputed", *option)


def test_options_for_counts_point_past_a_stored_pca(cli):
    cli.follow("run", write_cells(counts(), obsm={"X_pca": normal(N_CELLS, 9)}), "--n-top-genes", 90, *QUICK)
    assert "genes seen in at least 3 cells, up to 90 variable genes" in cli.last.err


@pytest.mark.parametrize("method", ["lognorm", "tfidf"])
def test_a_second_normalisation_is_refused(cli, method):
    options = ("--preprocess", method, *QUICK)
    assert "negative values" in cli.follow("run", write_cells(normal(N_CELLS, 60)), *options)
    assert "normalised already" in cli.follow("run", write_cells(logged(counts())), *options)
    assert "normalised already" in cli.follow("run", write_cells(np.log2(1 + counts())), *options)
    assert recipe_of(cli, "cells.h5ad", *options, "--assume", "counts") == ("X", method, 50)
    assert recipe_of(cli, write_cells(ESTIMATED), *options) == ("X", method, 50)


def test_assuming_counts_needs_a_method(cli):
    assert "--preprocess lognorm" in cli.follow("run", write_cells(logged(counts())), "--assume", "counts", *QUICK)


def test_a_second_arcsinh_is_refused(cli):
    data = cli.save(np.arcsinh(CHANNELS.matrix.clip(max=262_144) / 150))
    assert "transformed already" in cli.follow("run", data, "--preprocess", "arcsinh", *QUICK)
    cli.embed(data, "--preprocess", "arcsinh", "--assume", "counts", *QUICK)
    cli.embed(data, "--cofactor", 1, *QUICK)


def with_droplets(n_droplets, ambient_depth):
    cells = counts() * 10
    rng = np.random.default_rng(0)
    depths = rng.exponential(ambient_depth, (n_droplets, 1))
    return np.vstack([cells, rng.poisson(depths * cells.sum(axis=0) / cells.sum())], dtype=np.float32)


@pytest.mark.parametrize("ambient_depth", [2, 40])
def test_mostly_empty_droplets_are_refused_and_their_cells_offered(cli, ambient_depth):
    anndata.AnnData(scipy.sparse.csr_matrix(with_droplets(3000, ambient_depth))).write_h5ad("raw.h5ad")
    assert "empty droplets" in cli.follow("run", "raw.h5ad", *QUICK, "-o", "cells.parquet")
    assert pd.read_parquet("cells.parquet")["id"].astype(int).tolist() == list(range(N_CELLS))


def test_an_array_that_is_normalised_as_cells_may_be_empty_droplets_too(cli):
    assert "empty droplets" in cli.follow("run", cli.save(with_droplets(1000, 2)), "--preprocess", "lognorm", *QUICK)
    assert "Embedding 300 of" in cli.last.err


def test_what_is_not_taken_for_empty_droplets():
    def is_doubted(matrix, **select):
        features = features_of(matrix, kind="expression")
        return bool(doubts(features, SelectOptions(**select), PrepareOptions(), "euclidean"))

    raw = with_droplets(1000, 2)
    with_gap = raw.copy()
    with_gap[0, 0] = np.nan
    assert is_doubted(raw)
    assert is_doubted(with_gap)
    assert is_doubted(raw, feature_type="Gene Expression")
    assert not is_doubted(raw, feature_type="CRISPR Guide Capture")
    assert not is_doubted(scipy.sparse.csr_array(with_droplets(200, 2)))
    assert not is_doubted(raw, assume=["cells"])
    assert not is_doubted(raw, columns="CD*")
    assert not is_doubted(with_droplets(200, 2))
    assert not is_doubted(counts() // 4)
    assert not is_doubted(np.zeros((9, 60)))


@pytest.mark.parametrize("name", ["kang_pbmc", "worm_embryo", "worm_neuron"])
def test_real_counts_raise_no_doubt(cli, shared, name):
    assert cli.json("inspect", shared / f"scrna/{name}_counts.h5ad")["run"]["preprocess"] == "lognorm"


def test_real_counts_reach_the_expected_label_agreement(cli, shared):
    source = shared / "scrna/worm_neuron_counts.h5ad"
    labels = anndata.read_h5ad(source).obs["label"].to_numpy()
    layout = cli.embed(source)
    neighbors = np.load("embedded.graph.npz")["knn_indices"][:, 1:]
    assert (labels[neighbors] == labels[:, None]).mean() >= 0.82
    assert label_agreement(layout, labels) >= 0.82


def with_rare_genes(matrix, n_rare):
    """After the others, genes that are seen in no, one or two cells."""
    rng = np.random.default_rng(0)
    rare = np.zeros((N_CELLS, n_rare), np.float32)
    for gene in range(n_rare):
        rare[rng.choice(N_CELLS, gene % 3, replace=False), gene] = rng.integers(1, 4)
    return scipy.sparse.csr_array(np.hstack([matrix, rare]))


def test_genes_in_under_three_cells_are_not_chosen():
    matrix = with_rare_genes(counts(), 600)
    n_cells = (matrix > 0).sum(axis=0)
    assert (
        n_cells[recipes.fit(matrix, Preparation("lognorm"), 5, GeneChoice(200, min_cells=3)).preparation.columns].min()
        >= 3
    )
    kept = recipes.fit(matrix, Preparation("lognorm"), 5, GeneChoice(900, min_cells=3)).preparation.columns
    assert np.array_equal(kept, np.flatnonzero(n_cells >= 3))
    assert np.isfinite(recipes.fit(matrix[:2], Preparation("lognorm"), 1, GeneChoice(200, min_cells=3)).matrix).all()


@pytest.mark.slow
@pytest.mark.xdist_group("umap")
def test_lognorm_is_scanpys_recipe():
    import scanpy

    matrix = with_rare_genes(counts(1000), 600)
    fitted, ours, *_ = recipes.fit(matrix, Preparation("lognorm"), 10, recipes.GeneChoice(200, min_cells=3))
    data = anndata.AnnData(scipy.sparse.csr_matrix(matrix))
    scanpy.pp.filter_genes(data, min_cells=3)
    scanpy.pp.normalize_total(data)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=200, flavor="cell_ranger")
    scanpy.pp.pca(data, 10)
    assert np.isin(fitted.columns, data.var_names[data.var["highly_variable"]].astype(int)).mean() > 0.98
    assert ours.var(axis=0, ddof=1) == pytest.approx(data.uns["pca"]["variance"], rel=0.03)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_scale_and_arcsinh_match_numpy(as_sparse):
    values = normal(200, 6) * (normal(200, 6, 1) > 0) * np.geomspace(1, 1e4, 6, dtype=np.float32)
    matrix = scipy.sparse.csr_array(values) if as_sparse else values
    scaled = recipes.fit(matrix, Preparation("scale"), 0).matrix
    assert scaled == pytest.approx((values - values.mean(axis=0)) / values.std(axis=0, ddof=1), abs=1e-5)
    bent = recipes.fit(matrix, Preparation("arcsinh", cofactor=150), 0).matrix
    assert (bent.toarray() if as_sparse else bent) == pytest.approx(np.arcsinh(values / 150), abs=1e-6)


def spread_out(narrow, width):
    """The same values, in far-apart columns."""
    step = width // narrow.shape[1]
    return scipy.sparse.csr_array((narrow.data, narrow.indices * step, narrow.indptr), (narrow.shape[0], width))


@pytest.mark.parametrize("method", ["none", "scale", "arcsinh", "tfidf", "lognorm"])
def test_empty_columns_cost_almost_nothing(method):
    width = 1 << 24
    narrow = scipy.sparse.csr_array(counts(100) + np.eye(3, dtype=np.float32)[TYPES, :1])
    wide = spread_out(narrow, width)
    expected = recipes.fit(narrow, Preparation(method), 5, GeneChoice(60)).matrix
    tracemalloc.start()
    prepared = recipes.fit(wide, Preparation(method), 5, GeneChoice(60))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * width
    assert np.array_equal(prepared.matrix, expected)
    assert np.array_equal(prepared.preparation.apply(wide[:7]), expected[:7])


def test_a_very_wide_matrix_gives_one_result_dense_or_sparse(cli):
    wide = spread_out(scipy.sparse.csr_array(counts(100)[:40]), 100_000)
    scipy.sparse.save_npz("wide.npz", wide)
    expected = cli.embed(wide.toarray(), "--pca", 5, *QUICK)
    assert np.array_equal(cli.embed("wide.npz", "--pca", 5, "--model", "model.npz", *QUICK), expected)
    assert np.array_equal(np.load(cli("transform", "wide.npz", "--model", "model.npz", out="placed.npy")), expected)
