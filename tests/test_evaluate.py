"""`evaluate` and `sweep`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, blobs, nearest, normal, overlap
from scipy.spatial.distance import cdist, pdist
from scipy.special import xlogy
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

from umapcli.quality.scores import MEANINGS


def evaluate(cli, *options):
    return cli.json("evaluate", "embedded.npy", "--data", "data.npy", *options)


def test_scores_of_another_tools_layout_match_scikit_learn_and_scipy(cli):
    data = blobs(700, apart=1)[0]
    layout = PCA(2).fit_transform(data)
    pd.DataFrame({"UMAP1": layout[:, 0], "UMAP2": layout[:, 1], "cluster": 1}).to_csv("other.csv", index=False)
    found = cli.json("evaluate", "other.csv", "--data", cli.save(data))
    assert found["trustworthiness"] == pytest.approx(trustworthiness(data, layout, n_neighbors=15), abs=1e-6)
    assert found["continuity"] == pytest.approx(trustworthiness(layout, data, n_neighbors=15), abs=1e-6)
    assert found["neighbors_kept"] == pytest.approx(overlap(nearest(layout), nearest(data)), abs=1e-4)
    stretch = np.linalg.norm(layout[nearest(data)] - layout[:, None], axis=2)
    assert found["torn"] == pytest.approx((stretch > 0.25 * np.median(pdist(layout))).mean(), abs=0.01)
    assert found["global"] == pytest.approx(spearmanr(pdist(data), pdist(layout))[0], abs=0.01)
    radii = [np.sort(cdist(points, points))[:, 1:16].mean(axis=1) for points in (data, layout)]
    assert found["density"] == pytest.approx(spearmanr(*radii)[0], abs=1e-3)
    given = cli.json("evaluate", "other.csv", "--data", cli.save(cdist(data, data), "d.npy"), "--metric", "precomputed")
    assert given["trustworthiness"] == pytest.approx(found["trustworthiness"], abs=1e-6)


def test_sampled_scores_lie_within_their_error_bars(cli, monkeypatch):
    cli.embed(blobs(4000, apart=1)[0], "--n-epochs", 60)
    exact = evaluate(cli)
    monkeypatch.setattr("umapcli.quality.scores.EXACT_ROWS", 2000)
    sampled = evaluate(cli, "--sample", 500)
    for name in MEANINGS:
        assert sampled["standard_errors"][name] > 0
        assert abs(sampled[name] - exact[name]) < 4 * sampled["standard_errors"][name], name
    assert sampled["objective"]["cross_entropy"] == pytest.approx(exact["objective"]["cross_entropy"], rel=0.1)


def test_objective_equals_the_sum_over_all_pairs(cli):
    layout = cli.embed(normal(300, 6), "-k", 10, "--min-dist", 0.3)
    parameters, p = cli.record()["parameters"], scipy.sparse.load_npz("embedded.graph.npz").toarray().astype(float)
    q = 1 / (1 + np.maximum(parameters["a"] * cdist(layout, layout) ** (2 * parameters["b"]), 1e-3))
    others, found = ~np.eye(300, dtype=bool), evaluate(cli)["objective"]
    assert found["attraction"] == pytest.approx(-(p * np.log(q)).sum() / 300, rel=1e-3)
    assert found["repulsion"] == pytest.approx(-((1 - p) * np.log1p(-q))[others].sum() / 300, rel=1e-3)
    assert found["kl"] == pytest.approx(
        (xlogy(p, p / q) + xlogy(1 - p, (1 - p) / (1 - q)))[others].sum() / 300, rel=1e-3
    )
    assert found["settled"] and found["loss_curve"] == cli.record()["diagnostics"]["loss"]
    cli.embed("data.npy", "--n-epochs", 5)
    assert not evaluate(cli)["objective"]["settled"] and "not settled" in cli.last.err


def test_the_record_supplies_the_metric_and_preprocessing_and_checks_the_data(cli):
    data = normal(400, 8) * np.geomspace(1, 1e3, 8)
    layout = cli.embed(data, "--metric", "cosine", "--preprocess", "scale")
    scaled = (data - data.mean(axis=0)) / data.std(axis=0)
    assert evaluate(cli)["trustworthiness"] == pytest.approx(
        trustworthiness(scaled, layout, n_neighbors=15, metric="cosine"), abs=1e-5
    )
    assert "not the data" in cli.fails("evaluate", "embedded.npy", "--data", cli.save(data[::-1], "other.npy"))


def test_coordinates_are_matched_with_their_data_by_id(cli, digits_file):
    output = cli("run", digits_file, "--where", "digit=1,2,3", out="x.parquet")
    expected = cli.json("evaluate", output, "--data", digits_file)["trustworthiness"]
    table = pq.read_table(output)
    pq.write_table(table.take(np.arange(len(table))[::-1]), "reversed.parquet")
    assert (
        cli.json("evaluate", "reversed.parquet", "--data", digits_file)["trustworthiness"] == pytest.approx(expected)
        and expected > 0.97
    )


@pytest.mark.parametrize("n_columns", [2, 3, 10, 200])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_noise_has_no_supported_clusters(cli, kind, n_columns):
    cli.embed(getattr(np.random.default_rng(0), kind)(size=(2500, n_columns)), "-k", 5, "--min-dist", 0)
    found = evaluate(cli)
    assert found["n_supported"] == 0 and (len(found["islands"]) > 5 or n_columns > 3)


def test_real_classes_are_supported(cli, digits_file):
    found = cli.json("evaluate", cli("run", digits_file, out="x.parquet"), "--data", digits_file, "--labels", "digit")
    assert found["n_supported"] >= 9
    assert sum(island["rows"] for island in found["islands"] if island["supported"]) > 0.8 * found["n_rows"]
    assert found["labels"]["agreement_in_layout"] > 0.95
    assert [entry["label"] for entry in found["labels"]["classes"]] == list("0123456789")
    cli("evaluate", "x.parquet", "--data", digits_file, "--labels", "digit")
    assert all(word in cli.last.out for word in (*MEANINGS, "cross_entropy", "Islands", "split over islands"))


def test_split_and_merged_classes_are_named(cli):
    data, labels = blobs(800)
    homes = (
        np.array([[0, 0], [0, 0], [30, 0], [0, 30]])[labels]
        + np.where((labels == 3) & (np.arange(800) < 400), 40, 0)[:, None]
    )
    cli.save(homes + normal(800, 2), "embedded.npy")
    cli.save(data)
    classes = evaluate(cli, "--labels", cli.save(np.array(["[red]a", "b", "c", "d"])[labels], "y.npy"))["labels"][
        "classes"
    ]
    assert [entry["merged_with"] for entry in classes] == [["b"], ["[red]a"], [], []]
    assert [len(entry["split_over_islands"]) for entry in classes] == [0, 0, 0, 2]
    cli("evaluate", "embedded.npy", "--data", "data.npy", "--labels", "y.npy")
    assert "[red]a" in cli.last.out


@pytest.mark.parametrize("n", [1000, 13_000])
def test_planted_outliers_and_flipped_labels_rank_at_the_top(cli, n):
    data, labels = blobs(n)
    data[:5] += 6 * normal(5, 10)
    labels[10:15] = (labels[10:15] + 1) % 4
    cli.embed(data, "--n-epochs", 30)
    evaluate(cli, "--labels", cli.save(labels, "y.npy"), "--per-point", "rows.parquet")
    rows = pq.read_table("rows.parquet").to_pandas()
    assert set(rows.nlargest(5, "outlier_score")["id"]) == set(range(5))
    assert set(rows.nlargest(5, "label_disagreement")["id"]) == set(range(10, 15))
    assert rows["neighbors_kept"].mean() == pytest.approx(evaluate(cli)["neighbors_kept"], abs=0.02)
    assert cli("plot", "rows.parquet", "--color", "outlier_score", out="o.png").exists()


def test_baselines_are_scored_beside_the_layout_and_saved(cli, digits):
    cli.embed(digits[0][:400])
    found = evaluate(cli, "--baseline", "pca,tsne", "--save-baselines", "others")
    expected = trustworthiness(digits[0][:400], PCA(2).fit_transform(digits[0][:400]), n_neighbors=15)
    assert found["baselines"]["pca"]["trustworthiness"] == pytest.approx(expected, abs=1e-3)
    assert found["baselines"]["tsne"]["trustworthiness"] > 0.97 and axes_of("others/embedded.tsne.parquet").shape == (
        400,
        2,
    )


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install openTSNE" in cli.fails("evaluate", "x.npy", "--baseline", "tsne")


def test_sweep(cli, monkeypatch):
    from umapcli.stages import neighbors

    data, labels = blobs(600, apart=3)
    pq.write_table(pa.table({"v": list(data), "label": labels}), "t.parquet")
    searches, plan_search = [], neighbors.plan_search
    monkeypatch.setattr(neighbors, "plan_search", lambda *arguments: searches.append(1) or plan_search(*arguments))
    arguments = ("sweep", "t.parquet", "-k", "5,20", "--min-dist", "0.01,0.5", "--seed", "1,2", "--keep", "label")
    folder = cli(*arguments, out="sweep")
    table = pd.read_csv(folder / "scores.csv")
    assert len(searches) == 1 and len(table) == 8 and (table["trustworthiness"] > 0.9).all()
    for row in table.itertuples():
        record = cli.record(f"sweep/{row.file}")
        assert (record["parameters"]["n_neighbors"], record["parameters"]["min_dist"], record["seed"]) == (
            row.n_neighbors,
            row.min_dist,
            row.seed,
        )
    first, last = (axes_of(folder / name) for name in table["file"].iloc[[0, -1]])
    cross = (last - last.mean(axis=0)).T @ (first - first.mean(axis=0))
    assert (
        cross[0, 1] == pytest.approx(cross[1, 0], abs=1e-4 * float(np.trace(cross)))
        and np.linalg.eigvalsh(cross).min() > 0
    )
    stability = pq.read_table(folder / "stability.parquet")["stability"].to_numpy()
    assert len(stability) == 600 and 0 < stability.min() < stability.max() <= 1
    assert (folder / "contact_sheet.png").read_bytes().startswith(b"\x89PNG")
    cli("verify", folder / f"{table['file'][3]}.json", "--rerun")
    cli(*arguments, out="sweep")
    assert "t.parquet" in cli.fails("sweep", cli.save(data), "-o", "sweep")
    assert "--spread" in cli.fails("sweep", "t.parquet", "--min-dist", "0.1,2", "-o", "other", code=2)
