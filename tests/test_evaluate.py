"""`evaluate`: its scores against outside truth, and what it takes from its options and the record."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from drawn import svg_texts
from helpers import axes_of, blobs, nearest, normal, overlap
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist
from scipy.special import xlogy
from scipy.stats import spearmanr
from sklearn.cluster import HDBSCAN
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score

from umapcli.columns.categories import Categories
from umapcli.quality import evaluation
from umapcli.quality.geometry import MetricGeometry, PrecomputedGeometry
from umapcli.quality.scores import MEANINGS
from umapcli.quality.spanning_tree import reachability_tree
from umapcli.report import Report

N = 100
VALUES = normal(N, 4)
XY = VALUES[:, :2] + normal(N, 2, seed=1)
FEATURES = pd.DataFrame(VALUES, columns=list("abcd"))
IS_ODD = np.arange(N) % 2 == 1
HALVES = np.where(IS_ODD, "odd", "even")


def evaluate(cli, *options):
    return cli.json("evaluate", "embedded.npy", "--data", "data.npy", *options)


def true_score(data, layout, metric="euclidean"):
    return pytest.approx(trustworthiness(data, layout, n_neighbors=15, metric=metric), abs=1e-5)


def test_scores_of_another_tools_layout_match_scikit_learn_and_scipy(cli):
    data, _ = blobs(700, apart=1)
    layout = PCA(2).fit_transform(data)
    pd.DataFrame({"UMAP1": layout[:, 0], "UMAP2": layout[:, 1], "cluster": 1}).to_csv("other.csv", index=False)
    found = cli.json("evaluate", "other.csv", "--data", cli.save(data))
    assert found["trustworthiness"] == pytest.approx(trustworthiness(data, layout, n_neighbors=15), abs=1e-6)
    assert found["continuity"] == pytest.approx(trustworthiness(layout, data, n_neighbors=15), abs=1e-6)
    assert found["neighbors_kept"] == pytest.approx(overlap(nearest(layout), nearest(data)), abs=1e-4)
    stretch = np.linalg.norm(layout[nearest(data)] - layout[:, None], axis=2)
    assert found["torn"] == pytest.approx((stretch > 0.25 * np.median(pdist(layout))).mean(), abs=0.01)
    assert found["global"] == pytest.approx(spearmanr(pdist(data), pdist(layout)).statistic, abs=0.01)
    radii = [np.sort(cdist(points, points))[:, 1:16].mean(axis=1) for points in (data, layout)]
    assert found["density"] == pytest.approx(spearmanr(*radii).statistic, abs=1e-3)
    given = cli.json("evaluate", "other.csv", "--data", cli.save(cdist(data, data), "d.npy"), "--metric", "precomputed")
    assert given["trustworthiness"] == pytest.approx(found["trustworthiness"], abs=1e-6)


def test_an_evaluation_needs_no_file():
    classes = Categories(IS_ODD.astype(int), ["even", "odd"])
    settings = evaluation.Settings(baselines=["pca"], scores_each_row=True)
    result = evaluation.evaluate(MetricGeometry(VALUES), XY, classes, settings, Report())
    assert result.scores["trustworthiness"].value == true_score(VALUES, XY)
    assert result.baselines["pca"].scores["trustworthiness"].value == true_score(VALUES, PCA(2).fit_transform(VALUES))
    assert result.labels.agreement_in_data == pytest.approx((IS_ODD[nearest(VALUES)] == IS_ODD[:, None]).mean(), 1e-3)
    assert result.row_scores.scores["neighbors_kept"].mean() == pytest.approx(overlap(nearest(XY), nearest(VALUES)))


def test_sampled_scores_lie_within_their_error_bars(cli, monkeypatch):
    data, _ = blobs(2000, apart=1)
    cli.embed(data, "--n-epochs", 60)
    exact = evaluate(cli)
    with_exact_ranks = evaluate(cli, "--sample", 500)
    monkeypatch.setattr("umapcli.quality.scores.EXACT_ROWS", 1000)
    for sampled in (with_exact_ranks, evaluate(cli, "--sample", 500)):
        assert sampled["n_sampled"] == 500
        for name in MEANINGS:
            assert abs(sampled[name] - exact[name]) < 4 * sampled["standard_errors"][name], name
        assert sampled["objective"]["cross_entropy"] == pytest.approx(exact["objective"]["cross_entropy"], rel=0.1)


def test_objective_equals_the_sum_over_all_pairs(cli):
    n = 300
    layout = cli.embed(normal(n, 6), "-k", 10, "--min-dist", 0.3)
    parameters = cli.record()["parameters"]
    p = scipy.sparse.load_npz("embedded.graph.npz").toarray().astype(float)
    q = 1 / (1 + np.maximum(parameters["a"] * cdist(layout, layout) ** (2 * parameters["b"]), 1e-3))
    is_pair = ~np.eye(n, dtype=bool)
    divergences = xlogy(p, p / q) + xlogy(1 - p, (1 - p) / (1 - q))
    found = evaluate(cli)["objective"]
    assert found["attraction"] == pytest.approx(-(p * np.log(q)).sum() / n, rel=1e-3)
    assert found["repulsion"] == pytest.approx(-((1 - p) * np.log1p(-q))[is_pair].sum() / n, rel=1e-3)
    assert found["kl"] == pytest.approx(divergences[is_pair].sum() / n, rel=1e-3)
    assert found["settled"]
    assert found["loss_curve"] == cli.record()["diagnostics"]["loss"]


def test_a_short_run_has_not_settled(cli):
    cli.embed(VALUES, "--n-epochs", 5)
    assert evaluate(cli)["objective"]["settled"] is False
    assert "not settled" in cli.last.err


def test_the_record_supplies_the_metric_and_preprocessing_and_checks_the_data(cli):
    data = normal(400, 8) * np.geomspace(1, 1e3, 8)
    layout = cli.embed(data, "--metric", "cosine", "--preprocess", "scale")
    scaled = (data - data.mean(axis=0)) / data.std(axis=0)
    assert evaluate(cli)["trustworthiness"] == true_score(scaled, layout, "cosine")
    assert evaluate(cli, "--metric", "euclidean")["trustworthiness"] == true_score(scaled, layout)
    assert evaluate(cli, "--preprocess", "none")["trustworthiness"] == true_score(data, layout, "cosine")
    assert "not the data" in cli.fails("evaluate", "embedded.npy", "--data", cli.save(data[::-1], "other.npy"))


def test_mixed_units_stay_as_they_were_if_the_record_says_so(cli):
    table = FEATURES * [1, 1, 1, 1000]
    table.to_csv("t.csv", index=False)
    layout = cli.embed("t.csv", "--preprocess", "none", "--n-epochs", 10)
    assert cli.json("evaluate", "embedded.npy", "--data", "t.csv")["trustworthiness"] == true_score(table, layout)


def test_a_record_of_the_first_release_supplies_its_preprocessing(cli):
    shutil.copytree(Path(__file__).parent / "released" / "v1", "old")
    found = cli.json("evaluate", "old/rows.umap.parquet", "--data", "old/rows.csv")
    data = pd.read_csv("old/rows.csv").drop(columns=["id", "kind"])
    prepared = PCA(3).fit_transform((data - data.mean()) / data.std())
    assert found["trustworthiness"] == true_score(prepared, axes_of("old/rows.umap.parquet"))
    assert "differs" not in cli.last.err


def test_doubts_about_the_data_are_refused(cli):
    FEATURES.assign(code=np.arange(N) % 3).to_csv("t.csv", index=False)
    cli.follow("evaluate", cli.save(XY, "xy.npy"), "--data", "t.csv")


def test_a_table_may_hold_both_the_data_and_several_layouts(cli):
    FEATURES.assign(umap_1=XY[:, 0], umap_2=XY[:, 1]).to_csv("t.csv", index=False)
    assert cli.json("evaluate", "t.csv", "--data", "t.csv")["trustworthiness"] == true_score(VALUES, XY)
    found = cli.json("evaluate", "t.csv", "--axes", "c,a", "--data", cli.save(VALUES))
    assert found["trustworthiness"] == true_score(VALUES, VALUES[:, [2, 0]])


def test_an_anndata_is_its_own_data(cli):
    FEATURES.assign(half=HALVES).to_csv("t.csv", index=False)
    output = cli("run", "t.csv", "--where", "half=odd", "--columns", "a,b,c", "--n-epochs", 10, out="t.h5ad")
    layout = anndata.read_h5ad(output).obsm["X_umap"]
    assert cli.json("evaluate", output)["trustworthiness"] == true_score(VALUES[IS_ODD, :3], layout)


@pytest.mark.parametrize("drawn_rows", [slice(None), IS_ODD], ids=["all drawn", "subset drawn"])
@pytest.mark.parametrize("has_index", [False, True])
def test_where_selects_the_rows_that_are_judged(cli, drawn_rows, has_index):
    FEATURES.assign(half=HALVES).to_csv("t.csv", index=False)
    pd.DataFrame(XY[drawn_rows], columns=["x", "y"]).to_csv("xy.csv", index=has_index)
    found = cli.json("evaluate", "xy.csv", "--data", "t.csv", "--where", "half=odd", "--labels", "half")
    assert found["trustworthiness"] == true_score(VALUES[IS_ODD], XY[IS_ODD])
    assert [entry["label"] for entry in found["labels"]["classes"]] == ["odd"]


def test_a_subset_is_matched_with_its_data_by_id(cli, digits_file):
    output = cli("run", digits_file, "--where", "digit=1,2,3", out="x.parquet")
    expected = cli.json("evaluate", output, "--data", digits_file)["trustworthiness"]
    assert expected > 0.97
    table = pq.read_table(output)
    pq.write_table(table.take(np.arange(len(table))[::-1]), "reversed.parquet")
    assert cli.json("evaluate", "reversed.parquet", "--data", digits_file)["trustworthiness"] == pytest.approx(expected)


@pytest.mark.parametrize("keep, names", [("a,half", ["a", "half"]), ("*", ["half"]), ("h*", ["half"])])
def test_kept_columns_go_with_each_rows_scores_and_change_none(cli, keep, names):
    table = FEATURES.assign(half=HALVES)
    table.to_parquet("t.parquet")
    layout = cli.embed("t.parquet", "--n-epochs", 10)
    arguments = ("evaluate", "embedded.npy", "--data", "t.parquet", "--keep", keep)
    assert "--per-point" in cli.fails(*arguments, code=2)
    assert cli.json(*arguments, "--per-point", "rows.parquet")["trustworthiness"] == true_score(VALUES, layout)
    rows = pd.read_parquet("rows.parquet")
    scores = ["neighbors_kept", "outlier_score", "island", "nearest_id", "nearest_distance"]
    assert list(rows) == ["id", "umap_1", "umap_2", *names, *scores]
    assert rows[names].to_dict() == table[names].to_dict()


@pytest.mark.parametrize("n_columns", [2, 3, 10, 200])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_noise_has_no_supported_clusters(cli, kind, n_columns):
    cli.embed(getattr(np.random.default_rng(0), kind)(size=(2500, n_columns)), "-k", 5, "--min-dist", 0)
    found = evaluate(cli)
    assert found["n_supported"] == 0
    if n_columns <= 3:  # here the layout does draw islands
        assert len(found["islands"]) > 5


def test_real_classes_are_supported(cli, digits_file):
    arguments = ("evaluate", cli("run", digits_file, out="x.parquet"), "--data", digits_file, "--labels", "digit")
    found = cli.json(*arguments)
    assert found["n_supported"] >= 9
    assert sum(island["rows"] for island in found["islands"] if island["supported"]) > 0.8 * found["n_rows"]
    assert found["labels"]["agreement_in_layout"] > 0.95
    assert [entry["label"] for entry in found["labels"]["classes"]] == list("0123456789")
    cli(*arguments)
    for word in (*MEANINGS, "cross_entropy", "Islands", "split over islands"):
        assert word in cli.last.out


def scattered_blobs():
    _, labels = blobs(800)
    return np.array([[0, 0], [9, 0], [0, 9], [30, 30]])[labels] + normal(800, 2)


@pytest.mark.parametrize("decimals", [0, 6], ids=["on a grid", "scattered"])
def test_the_tree_is_the_lightest_and_has_no_ties(decimals):
    positions = scattered_blobs().round(decimals)
    tree = reachability_tree(positions, 15)
    assert len(np.unique(tree.data)) == len(positions) - 1
    distances = cdist(positions, positions)
    cores = np.sort(distances)[:, 14]
    reach = np.maximum(distances, np.maximum.outer(cores, cores))
    lightest = minimum_spanning_tree(reach + 1).sum() - (len(positions) - 1)  # to scipy, a zero is no edge
    assert tree.sum() / 2 == pytest.approx(lightest)


def test_the_tree_gives_the_islands_of_scikit_learn():
    positions = scattered_blobs()
    ours = HDBSCAN(15, min_samples=1, metric="precomputed", copy=True).fit_predict(reachability_tree(positions, 15))
    assert adjusted_rand_score(ours, HDBSCAN(15, copy=True).fit_predict(positions)) > 0.98


def test_of_tied_distances_the_earlier_rows_are_nearest():
    distances = np.random.default_rng(0).integers(5, size=(300, 300)) + 9 * np.eye(300)
    found = PrecomputedGeometry(distances).nearest(np.arange(300), 15)
    assert np.array_equal(found.indices, np.argsort(distances, kind="stable")[:, :15])


def test_split_and_merged_classes_are_named(cli):
    data, labels = blobs(800)
    homes = np.array([[0, 0], [0, 0], [30, 0], [0, 30]])[labels]
    homes[np.flatnonzero(labels == 3)[:100]] += 40
    cli.save(homes + normal(800, 2), "embedded.npy")
    cli.save(data)
    cli.save(np.array(["[red]a", "b", "c", "d"])[labels], "y.npy")
    classes = evaluate(cli, "--labels", "y.npy")["labels"]["classes"]
    assert [entry["merged_with"] for entry in classes] == [["b"], ["[red]a"], [], []]
    assert [len(entry["split_over_islands"]) for entry in classes] == [0, 0, 0, 2]
    cli("evaluate", "embedded.npy", "--data", "data.npy", "--labels", "y.npy")
    assert "[red]a" in cli.last.out


@pytest.mark.parametrize("n", [1000, 13_000], ids=["exact search", "approximate search"])
def test_planted_outliers_and_flipped_labels_rank_at_the_top(cli, n):
    data, labels = blobs(n)
    data[:5] += 6 * normal(5, 10)
    labels[10:15] = (labels[10:15] + 1) % 4
    cli.embed(data, "--n-epochs", 30)
    found = evaluate(cli, "--labels", cli.save(labels, "y.npy"), "--per-point", "rows.parquet")
    rows = pd.read_parquet("rows.parquet")
    assert set(rows.nlargest(5, "outlier_score")["id"]) == set(range(5))
    assert set(rows.nlargest(5, "label_disagreement")["id"]) == set(range(10, 15))
    assert rows["neighbors_kept"].mean() == pytest.approx(found["neighbors_kept"], abs=0.02)
    assert "outlier_score" in svg_texts(cli("plot", "rows.parquet", "--color", "outlier_score", out="o.svg"))


def test_baselines_are_scored_beside_the_layout_and_saved(cli, digits):
    pixels, _ = digits
    data = pixels[:400]
    cli.embed(data)
    found = evaluate(cli, "--baseline", "pca,tsne", "--save-baselines", "others")["baselines"]
    expected = trustworthiness(data, PCA(2).fit_transform(data), n_neighbors=15)
    assert found["pca"]["trustworthiness"] == pytest.approx(expected, abs=1e-3)
    assert found["tsne"]["trustworthiness"] > 0.97
    assert axes_of("others/embedded.tsne.parquet").shape == (400, 2)
    assert svg_texts(cli("plot", "others/embedded.tsne.parquet", out="t.svg"))[:2] == ["t-SNE 1", "t-SNE 2"]


def test_a_saved_baseline_replaces_only_its_own_earlier_self(cli):
    cli.embed(VALUES, "--n-epochs", 10)
    arguments = ("evaluate", "embedded.npy", "--data", "data.npy", "--baseline", "pca", "--save-baselines", "others")
    cli(*arguments)
    cli(*arguments)
    saved = Path("others/embedded.pca.parquet")
    saved.write_bytes(b"edited")
    assert "--force" in cli.fails(*arguments)
    assert saved.read_bytes() == b"edited"
    cli(*arguments, "--force")
    assert axes_of(saved).shape == (N, 2)
    cli("verify", "others/embedded.baselines.json")


def test_without_saved_baselines_there_is_no_record(cli):
    cli.save(XY, "embedded.npy")
    cli.save(VALUES)
    evaluate(cli, "--baseline", "pca", "--per-point", "rows.csv")
    assert sorted(path.name for path in cli.folder.iterdir()) == ["data.npy", "embedded.npy", "rows.csv"]


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install openTSNE" in cli.fails("evaluate", "x.npy", "--baseline", "tsne")
