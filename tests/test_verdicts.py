"""`evaluate`'s verdicts on groups whose truth is known, each row's nearest row, and what survives a sweep."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cells import QUICK
from helpers import normal
from sklearn.datasets import make_moons
from sklearn.neighbors import NearestNeighbors

import umapcli
from umapcli.quality.geometry import MetricGeometry
from umapcli.quality.verdicts import Judge

SEEDS = range(3)


def verdicts(rows, labels):
    labels = np.asarray(labels, int)
    judge = Judge(MetricGeometry(np.ascontiguousarray(rows, np.float32)))
    return [found.verdict for found in judge.verdicts(labels, labels.max() + 1)]


def helix(rng, n_rows=1500, noise=0.01):
    turns = np.sort(rng.random(n_rows)) * 9
    rows = np.pad(np.column_stack([np.cos(turns), np.sin(turns), turns / 3]), [(0, 0), (0, 7)])
    return rows + noise * rng.normal(size=rows.shape), turns


def planted(rng, sizes, n_columns, apart):
    labels = np.arange(len(sizes)).repeat(sizes)
    rows = rng.normal(size=(len(labels), n_columns))
    rows[:, 0] += apart * labels
    return rows, labels


@pytest.mark.parametrize("noise", [0, 0.02, 0.1])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_halves_of_a_cut_curve_are_continuous(noise, seed):
    rows, turns = helix(np.random.default_rng(seed), noise=noise)
    assert verdicts(rows, turns > 4) == ["continuous"] * 2


@pytest.mark.parametrize("n_columns", [1, 2, 10, 50, 500])
@pytest.mark.parametrize("n_copies", [1, 20])
def test_the_halves_of_a_cut_gaussian_are_continuous(n_columns, n_copies):
    rows = np.random.default_rng(0).normal(size=(600, n_columns)).repeat(n_copies, axis=0)
    assert verdicts(rows, rows[:, 0] > 0) == ["continuous"] * 2


@pytest.mark.parametrize("n_columns", [2, 5, 8, 30])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_no_cluster_of_noise_is_distinct(n_columns, kind):
    rows = getattr(np.random.default_rng(1), kind)(size=(2000, n_columns))
    found = verdicts(rows, umapcli.embed(rows, cluster=True, n_epochs=0).clusters)
    assert "distinct" not in found
    assert "continuous" in found


@pytest.mark.parametrize("n_columns", [2, 10, 50])
@pytest.mark.parametrize("sizes, apart", [((50, 50, 50), 7), ((50, 2000), 9), ((85, 445), 7)])
@pytest.mark.parametrize("seed", SEEDS)
def test_small_planted_groups_are_distinct(n_columns, sizes, apart, seed):
    assert set(verdicts(*planted(np.random.default_rng(seed), sizes, n_columns, apart))) == {"distinct"}


def test_a_tiny_group_is_too_small_and_decides_nothing_of_others():
    rows, labels = planted(np.random.default_rng(0), (10, 300, 300), 5, apart=7)
    assert verdicts(rows, labels) == ["too small to tell", "distinct", "distinct"]


def test_a_few_wrong_labels_join_nothing_and_random_ones_part_nothing():
    rows, labels = make_moons(1000, noise=0.04, random_state=0)
    labels[::50] ^= 1
    assert verdicts(rows, labels) == ["distinct"] * 2
    assert verdicts(rows, np.arange(1000) % 2) == ["continuous"] * 2


def test_a_torn_lineage_is_continuous_wherever_the_picture_puts_its_halves(cli):
    rng = np.random.default_rng(0)
    curve, turns = helix(rng, 800)
    cli.save(np.vstack([curve, 0.1 * rng.normal(size=(200, 10)) + 3]))
    labels = np.append(np.where(turns < 5, "early", "late"), ["other"] * 200)
    homes = {"early": (0, 0), "other": (15, 0), "late": (60, 0)}
    cli.save(np.array([homes[label] for label in labels]) + rng.normal(size=(1000, 2)), "xy.npy")
    arguments = ("evaluate", "xy.npy", "--data", "data.npy", "--labels", cli.save(labels, "y.npy"))
    found = cli.json(*arguments)
    islands = {island["name"]: island for island in found["islands"]}
    assert [islands[name]["verdict"] for name in homes] == ["continuous", "distinct", "continuous"]
    assert islands["early"]["nearest"] == islands["late"]["island"]
    assert [entry["nearest"] for entry in found["labels"]["classes"]] == ["late", "early", None]
    cli(*arguments)
    assert "continuous with late" in cli.last.out


def test_a_real_lineage_is_continuous(cli, shared):
    path = shared / "scrna/worm_embryo_counts.h5ad"
    cli("run", path, *QUICK, out="x.parquet")
    classes = cli.json("evaluate", "x.parquet", "--data", path, "--labels", "cell_type")["labels"]["classes"]
    adl = next(entry for entry in classes if entry["label"] == "ADL")
    assert (adl["verdict"], adl["nearest"]) == ("continuous", "ADL_parent")


@pytest.mark.parametrize("output, key", [("x.parquet", ()), ("x.h5ad", ("--key", "mine"))])
def test_our_clusters_are_judged_unasked_and_name_the_islands(cli, output, key):
    rows, _ = planted(np.random.default_rng(0), (70, 50), 3, apart=30)
    pd.DataFrame(rows, columns=["up", "b", "c"]).to_parquet("t.parquet")
    options = ("--preprocess", "none", "--cluster", "--resolution", 0.1, "--name-by", "features", *key)
    cli("run", "t.parquet", *options, out=output)
    found = cli.json("evaluate", output, "--data", "t.parquet")
    assert [entry["verdict"] for entry in found["clusters"]] == ["distinct"] * 2
    assert found["clusters"][1]["label"].startswith("1: up")
    assert {island["name"] for island in found["islands"]} == {entry["label"] for entry in found["clusters"]}


def test_each_row_gets_its_island_its_nearest_row_and_a_suggested_label(cli):
    rows, labels = planted(np.random.default_rng(0), (120, 80), 5, apart=30)
    rows[7] = rows[3]
    names = np.array(["a", "b"], object)[labels]
    given = np.where(np.arange(200) == 10, "b", np.where(np.arange(200) == 11, None, names))
    obs = pd.DataFrame({"type": given}, [f"c{number}" for number in range(200)])
    anndata.AnnData(rows.astype(np.float32), obs).write_h5ad("cells.h5ad")
    cli("run", "cells.h5ad", "--preprocess", "none", out="x.h5ad")
    cli("evaluate", "x.h5ad", "--labels", "type", "--per-point", "rows.csv")
    table = pd.read_csv("rows.csv")
    distances, nearest = NearestNeighbors(n_neighbors=1).fit(rows).kneighbors()
    assert table["nearest_distance"].to_numpy() == pytest.approx(distances[:, 0], abs=1e-4)
    assert table["nearest_id"][[3, 7]].tolist() == ["c7", "c3"]
    assert (table["nearest_id"] == obs.index[nearest[:, 0]]).mean() > 0.97  # others tie between the equal two
    assert table["suggested_label"].tolist() == names.tolist()
    assert table["island"].tolist() == (labels + 1).tolist()


def test_a_sweep_says_what_survived(cli):
    rng = np.random.default_rng(0)
    groups, labels = planted(rng, (150, 150), 10, apart=40)
    curve, _ = helix(rng, 600, noise=0)
    cli.save(np.vstack([groups, curve - 40]))
    cli.save(np.append(np.array(["a", "b"])[labels], ["curve"] * 600), "kind.npy")
    cli("sweep", "data.npy", "-k", "8,60", "--keep", "kind.npy", out="sweep")
    count, survived, lost = cli.last.err.splitlines()[-5:-2]
    assert count.startswith("Survived in all 2 layouts")
    assert "(a)" in survived and "(b)" in survived
    assert "(curve)" in lost
    fates = cli.record("sweep/sweep")["diagnostics"]["islands"]
    islands = pd.read_parquet("sweep/stability.parquet")["island"]
    assert islands.value_counts().to_dict() == {fate["island"]: fate["rows"] for fate in fates}


def test_a_class_is_judged_against_unlabelled_rows_too(cli):
    values = normal(2000, 5)
    cli.save(np.where(values[:, 0] > 0.5, "tail", ""), "labels.npy")
    cli.embed(values)
    [tail] = cli.json("evaluate", "embedded.npy", "--data", "data.npy", "--labels", "labels.npy")["labels"]["classes"]
    assert (tail["verdict"], tail["nearest"]) == ("continuous", "(no label)")
