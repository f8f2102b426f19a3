"""Maps that grow."""

import json
import shutil

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from conftest import ROOT
from helpers import axes_of, blobs, label_agreement, nearest, normal, overlap
from sklearn.manifold import trustworthiness

import umapcli
from umapcli.io import stored


def median_shift(old, grown):
    """As a share of the old layout's radius, and without any alignment."""
    return np.median(np.linalg.norm(old - grown[: len(old)], axis=1)) / np.sqrt(old.var(axis=0).sum())


def purity(points, labels, rows):
    return (labels[nearest(points, 10)[rows]] == labels[rows, None]).mean()


def grow(cli, old, new, *options):
    """The layouts before and after."""
    before = axes_of(cli("run", cli.save(old, "old.npy"), "--model", "m0.npz", *options, out="0.parquet"))
    after = cli("update", cli.save(new, "new.npy"), "--model", "m0.npz", "--new-model", "m1.npz", out="1.parquet")
    return before, axes_of(after)


def write_table(path, values, first_id=0, **columns):
    ids = [f"row{number}" for number in range(first_id, first_id + len(values))]
    pd.DataFrame({"id": ids, "vector": list(values), **columns}).to_parquet(path)
    return path


def test_old_rows_stay_and_new_kinds_form_islands(cli, digits, knn):
    pixels, labels = digits
    is_new = np.isin(labels, (0, 6)) | (np.arange(len(labels)) % 10 == 0)
    labels = np.append(labels[~is_new], labels[is_new])
    before, after = grow(cli, pixels[~is_new], pixels[is_new], *knn)
    assert median_shift(before, after) < 0.05
    assert cli.record("1.parquet")["diagnostics"]["median_shift"] == pytest.approx(
        median_shift(before, after), abs=1e-3
    )
    assert purity(after, labels, np.isin(labels, (0, 6))) > 0.97
    assert purity(after, labels, np.arange(len(before), len(after))) > 0.95
    assert pq.read_table("1.parquet")["is_new"].to_pylist() == [False] * len(before) + [True] * is_new.sum()


def test_groups_with_no_edge_to_the_old_rows_get_free_space(cli):
    values, labels = blobs(2400, centres=6)
    order = np.argsort(labels, kind="stable")
    _, after = grow(cli, values[order[:1200]], values[order[1200:]])
    assert label_agreement(after, labels[order]) == 1


@pytest.mark.parametrize("n_old", [3000, 6000, 20_000], ids=["exact", "outgrows exact", "cells"])
def test_the_next_model_has_the_true_neighbours(cli, n_old):
    values = normal(n_old + (8000 if n_old == 6000 else 1000), 6)
    grow(cli, values[:n_old], values[n_old:], "--n-epochs", 20)
    model = stored.read_model(cli.folder / "m1.npz")
    assert (model.cells.centres is None) == (n_old == 3000)
    true = nearest(values, 14)
    assert overlap(true[n_old:], model.neighbors.indices[n_old:, 1:]) > 0.95
    assert overlap(true[:n_old], model.neighbors.indices[:n_old, 1:]) > 0.95
    assert np.array_equal(
        np.load(cli("transform", cli.save(values), "--model", "m1.npz", out="t.npy")), model.coordinates
    )


def test_ten_updates_that_double_the_data_are_nearly_as_good_as_a_fresh_run(digits):
    pixels = np.random.default_rng(0).permutation(digits[0])
    estimator = umapcli.UMAP().fit(pixels[:900])
    for part in np.array_split(pixels[900:], 10):
        estimator.update(part)
    fresh = umapcli.UMAP().fit_transform(pixels)
    grown = estimator.embedding_
    assert trustworthiness(pixels, grown, n_neighbors=15) > trustworthiness(pixels, fresh, n_neighbors=15) - 0.005
    assert overlap(nearest(pixels), nearest(grown)) > 0.9 * overlap(nearest(pixels), nearest(fresh))


def test_threads_and_the_estimator_give_the_same_bytes(cli):
    values, _ = blobs(9000, centres=5)
    new = np.vstack([values[7000:], normal(1500, 10) + 40])
    _, after = grow(cli, values[:7000], new, "--knn", "cells", "--n-epochs", 50)
    cli("update", "new.npy", "--model", "m0.npz", "--new-model", "again.npz", "--threads", 7, out="2.parquet")
    assert (cli.folder / "again.npz").read_bytes() == (cli.folder / "m1.npz").read_bytes()
    assert np.array_equal(umapcli.UMAP.load("m0.npz").update(new).embedding_, after)


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "manhattan"])
@pytest.mark.parametrize("n_columns", [40, 200_000])
def test_copies_share_a_place_and_empty_rows_do_no_harm(cli, metric, n_columns):
    rows = scipy.sparse.random_array((300, 40), density=0.3, rng=0, format="csr", dtype="f4")
    rows.resize((300, n_columns))
    empty = scipy.sparse.csr_array((2, n_columns), dtype="f4")
    scipy.sparse.save_npz("old.npz", rows[:200])
    scipy.sparse.save_npz("new.npz", scipy.sparse.vstack([rows[190:], rows[290:], empty], format="csr"))
    cli("run", "old.npz", "--metric", metric, "--model", "m.npz", out="0.parquet")
    after = axes_of(cli("update", "new.npz", "--model", "m.npz", "--new-model", "m1.npz", out="1.parquet"))
    assert np.isfinite(after).all()
    assert np.array_equal(after[190:200], after[200:210])
    assert np.array_equal(after[300:310], after[310:320])
    assert stored.read_model(cli.folder / "m1.npz").rows.count == 322


@pytest.mark.parametrize(("n_old", "n_new"), [(1, 1), (2, 300), (300, 1)])
@pytest.mark.parametrize("n_components", [1, 3])
def test_any_sizes_and_dimensions(cli, n_old, n_new, n_components):
    values = normal(n_old + n_new, 4)
    _, after = grow(cli, values[:n_old], values[n_old:], "--n-components", n_components)
    assert after.shape == (len(values), n_components)
    assert len(np.unique(after, axis=0)) == len(values)
    assert cli.record("1.parquet")["parameters"]["n_neighbors"] == min(15, len(values))


@pytest.mark.parametrize("options", [("--target", "labels.npy"), ("--densmap",)])
def test_a_supervised_or_density_map_does_not_move_at_all(cli, options):
    values, labels = blobs(600, apart=1)
    cli.save(labels[:500], "labels.npy")
    before, after = grow(cli, values[:500], values[500:], *options)
    assert np.array_equal(after[:500], before)


def test_ids_and_kept_columns_carry_on(cli):
    values, labels = blobs(400)
    cli("run", write_table("a.parquet", values[:300], kind=labels[:300]), "--keep", "kind", "--model", "m.npz")
    write_table("b.parquet", values[300:], 300, kind=labels[300:], week=2)
    table = pd.read_parquet(cli("update", "b.parquet", "--model", "m.npz", "--keep", "week", out="all.parquet"))
    assert list(table.columns) == ["id", "umap_1", "umap_2", "kind", "week", "is_new"]
    assert table["id"].tolist() == [f"row{number}" for number in range(400)]
    assert np.array_equal(table["kind"], labels)
    assert table["week"].isna().equals(~table["is_new"])

    written = anndata.read_h5ad(cli("update", "b.parquet", "--model", "m.npz", out="all.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], table[["umap_1", "umap_2"]])
    assert written.obs["umap_is_new"].sum() == 100
    scores = cli.json("evaluate", "all.parquet", "--data", write_table("both.parquet", values))
    assert "differs" not in cli.last.err
    assert scores["n_rows"] == 400


def test_a_further_sample_is_named_like_the_others_and_keeps_its_classes(cli):
    values, labels = blobs(450, d=4)
    frame = pd.DataFrame(values, columns=list("wxyz")).assign(kind=labels)
    frame[:150].to_parquet("a.parquet", index=False)
    frame[150:300].to_parquet("b.parquet", index=False)
    frame[300:].assign(kind=frame["kind"].where(frame.index != 449)).to_csv("c.csv", index=False)
    cli("run", "a.parquet", "b.parquet", "--keep", "kind", "--model", "m.npz", out="ab.parquet")
    table = pq.read_table(cli("update", "c.csv", "--model", "m.npz", out="all.parquet"))
    assert table["id"][300].as_py() == "c_0"
    assert table["sample"].to_pylist() == [*"a" * 150, *"b" * 150, *"c" * 150]
    assert table["kind"].to_pylist() == [*labels[:-1], None]


def test_the_estimator_refuses_known_ids_too(cli):
    values, _ = blobs(300)
    cli("run", write_table("a.parquet", values[:200]), "--model", "m.npz")
    estimator = umapcli.UMAP.load("m.npz")
    new = pd.DataFrame(values[200:], [f"row{number}" for number in range(200, 300)])
    assert len(estimator.update(new).embedding_) == 300
    with pytest.raises(ValueError, match="already has 100"):
        estimator.update(new)


def test_what_cannot_be_added_is_refused(cli):
    values, labels = blobs(400)
    cli("run", write_table("a.parquet", values[:300], batch=labels[:300] % 2), "--model", "m.npz")
    message = cli.fails("update", write_table("b.parquet", values[300:], 298), "--model", "m.npz")
    assert "b.parquet: the model already has 2 of its ids, such as 'row298'" in message
    assert "has no ids" in cli.fails("update", cli.save(values[300:]), "--model", "m.npz")
    assert "needs --model" in cli.fails("update", "b.parquet", code=2)
    cli("run", "a.parquet", "--integrate", "batch", "--model", "mixed.npz", out="mixed.parquet")
    assert "mixed.npz: was integrated" in cli.fails("update", "b.parquet", "--model", "mixed.npz")


def test_a_model_of_format_1_transforms_and_says_how_to_get_more(cli):
    for name in ("model.npz", "rows.csv"):
        shutil.copy(ROOT / "tests" / "released" / "v1" / name, name)
    assert pq.read_table(cli("transform", "rows.csv", "--model", "model.npz", out="t.parquet"))["nearest_id"].null_count
    for arguments in (("update", "rows.csv"), ("transform", "rows.csv", "--labels", "kind")):
        message = cli.fails(*arguments, "--model", "model.npz")
        assert "model.npz: has format 1" in message
        assert "umapcli run --model" in message


def test_a_rerun_repeats_the_chain(cli):
    values, _ = blobs(500)
    grow(cli, values[:300], values[300:400])
    cli("update", cli.save(values[400:], "last.npy"), "--model", "m1.npz", "--new-model", "m2.npz", out="2.parquet")
    assert cli.json("inspect", "2.parquet.json")["stages"] == ["run", "update", "update"]
    assert cli.json("inspect", "m2.npz")["format_version"] == 2
    outputs = cli.json("verify", "2.parquet.json", "--rerun")["rerun"]["outputs"]
    assert {"m0.npz", "m1.npz", "m2.npz"} <= {output["path"] for output in outputs if output["same_bytes"]}
    cli.save(values[:300] + 1, "old.npy")
    assert cli.attempt("verify", "2.parquet.json").code == 1


@pytest.mark.parametrize("command", ["transform", "update"])
def test_the_picture_has_the_new_rows_over_the_old_in_grey(cli, command):
    values, labels = blobs(400)
    cli("run", write_table("a.parquet", values[:300]), "--model", "m.npz")
    write_table("b.parquet", values[300:], 300, kind=np.array(["p", "q", "r", "s"])[labels[300:]])
    cli(command, "b.parquet", "--model", "m.npz", "--plot", "new.svg", "--color", "kind")
    drawing = (cli.folder / "new.svg").read_text().lower()
    assert "the model's rows" in drawing
    assert 300 <= drawing.count("fill: #bbbbbb") <= 302
    assert json.loads((cli.folder / "b.umap.parquet.json").read_text())["outputs"][1]["option"] == "plot"


def test_a_start_may_lack_rows(cli):
    values, labels = blobs(500, centres=5)
    order = np.argsort(labels, kind="stable")
    values = values[order]
    start = axes_of(cli("run", write_table("a.parquet", values[:350]), out="a.umap.parquet"))
    write_table("all.parquet", values)
    filled = axes_of(cli("run", "all.parquet", "--init", "a.umap.parquet", "--n-epochs", 0, out="filled.parquet"))
    assert "lacks 150 rows of 500" in cli.last.err
    assert np.array_equal(filled[:350], start)
    assert {*map(tuple, filled[350:400])} <= {*map(tuple, start[300:])}
    laid_out = axes_of(cli("run", "all.parquet", "--init", "a.umap.parquet", out="all.umap.parquet"))
    assert label_agreement(laid_out, labels[order]) == 1


@pytest.mark.slow
def test_held_out_intents_are_as_pure_as_in_a_fresh_run(cli, shared):
    table = pd.read_parquet(shared / "text" / "clinc150_minilm.parquet")
    vectors = np.stack(table["embedding"]).astype("f4")
    intents = np.random.default_rng(5).choice(sorted({*table["label"]} - {"oos"}), 10, replace=False)
    is_new = table["label"].isin(intents).to_numpy()
    labels = np.append(table["label"][~is_new], table["label"][is_new])
    before, after = grow(cli, vectors[~is_new], vectors[is_new], "--metric", "cosine")
    fresh = cli.embed(np.vstack([vectors[~is_new], vectors[is_new]]), "--metric", "cosine")
    rows = np.arange(len(before), len(after))
    assert median_shift(before, after) <= 0.05
    assert purity(after, labels, rows) >= purity(fresh, labels, rows) - 0.05
