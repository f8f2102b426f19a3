"""Markers against scanpy's, words, and the summary."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
from cells import QUICK, counts, logged, words, write_cells
from hypothesis import given
from hypothesis import strategies as st

from umapcli.stages.cluster.naming import distinct_names

GENES = pd.DataFrame(index=words(400))
BY_FEATURES = ("--cluster", "--name-by", "features", "--summary", "s.csv")
TOPICS = np.arange(90) % 3
VECTORS = (np.random.default_rng(0).normal(size=(90, 8)) + 20 * np.eye(8)[TOPICS]).astype(np.float32)


def scanpys_markers(cells, clusters, method="t-test"):
    cells.obs["group"] = pd.Categorical(np.asarray(clusters).astype(str))
    scanpy.tl.rank_genes_groups(cells, "group", method=method, n_genes=10)
    return {int(group): list(names) for group, names in pd.DataFrame(cells.uns["rank_genes_groups"]["names"]).items()}


def normalised(cells):
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    return cells


def our_markers():
    return {cluster: list(names[:10]) for cluster, names in pd.read_csv("s.csv").groupby("cluster")["marker"]}


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_matrix])
def test_markers_and_their_figures_are_those_of_normalised_counts(cli, storage):
    path = write_cells(storage(counts()), var=GENES)
    clusters = pd.read_parquet(cli("run", path, *BY_FEATURES, *QUICK, out="x.parquet"))["cluster"]
    cells = normalised(anndata.AnnData(counts(), var=GENES))
    assert our_markers() == scanpys_markers(cells, clusters)
    summary = pd.read_csv("s.csv")
    assert not any("p_val" in name for name in summary)
    line = summary.iloc[25]
    values = np.asarray(cells[anndata.acc.A.X[:, line["marker"]]])
    inside = values[clusters == line["cluster"]]
    elsewhere = values[clusters != line["cluster"]]
    cohens_d = (inside.mean() - elsewhere.mean()) / np.sqrt((inside.var(ddof=1) + elsewhere.var(ddof=1)) / 2)
    expected = [cohens_d, inside.mean(), elsewhere.mean(), (inside > 0).mean(), (elsewhere > 0).mean()]
    assert line["effect_size":].tolist() == pytest.approx(expected, rel=1e-3)
    assert line["size"] == len(inside)


@pytest.mark.parametrize("holder", ["X", "raw"])
def test_markers_are_genes_although_components_are_embedded(cli, holder):
    cells = anndata.AnnData(logged(counts()), var=GENES)
    cells.obs["half"] = np.arange(300) // 150
    truth = cells[:150].copy()
    if holder == "raw":
        cells.raw = cells.copy()
        cells = cells[:, :100].copy()
        scanpy.pp.scale(cells)
    scanpy.pp.pca(cells, 10)
    cells.write_h5ad("cells.h5ad")
    table = pd.read_parquet(cli("run", "cells.h5ad", "--where", "half=0", *BY_FEATURES, *QUICK, out="x.parquet"))
    assert our_markers() == scanpys_markers(truth, table["cluster"])
    staged = cli("cluster", "x.graph.npz", "--data", "cells.h5ad", "--name-by", "features", out="c.parquet")
    assert pd.read_parquet(staged)["cluster_name"].equals(table["cluster_name"])


@pytest.mark.parametrize("method", ["t-test", "wilcoxon"])
def test_real_markers_overlap_scanpys(cli, shared, method):
    path = shared / "scrna/kang_pbmc_counts.h5ad"
    table = pd.read_parquet(cli("run", path, "--integrate", "condition", *BY_FEATURES, *QUICK, out="x.parquet"))
    theirs = scanpys_markers(normalised(anndata.read_h5ad(path)), table["cluster"], method)
    assert np.mean([len({*ours} & {*theirs[cluster]}) for cluster, ours in our_markers().items()]) >= 7


def test_a_tables_columns_name_its_clusters(cli):
    pd.DataFrame(VECTORS, columns=words(8)).to_csv("t.csv", index=False)
    names = pd.read_parquet(cli("run", "t.csv", *BY_FEATURES, *QUICK, out="x.parquet"))["cluster_name"]
    assert [name.split(", ")[0] for name in names[:3]] == words(3)


def named_by(cli, texts, *options):
    pd.DataFrame({"vector": list(VECTORS), "text": texts}).to_parquet("t.parquet")
    output = cli("run", "t.parquet", "--cluster", "--name-by", "text", *options, *QUICK, out="x.parquet")
    return [set(name.split(", ")) for name in pd.read_parquet(output)["cluster_name"][:3]]


@pytest.mark.parametrize(
    "texts, expected",
    [
        (
            ["What's the Weather, today?", "the COIN is for today", "today: 42 taxes"],
            [{"weather"}, {"coin"}, {"taxes"}],
        ),
        (["Größe café", "Привет мир", "天气"], [{"größe", "café"}, {"привет", "мир"}, {"天", "气"}]),
        ([["red", "dark red"], ["blue"], ["green"]], [{"red", "dark"}, {"blue"}, {"green"}]),
        (["flip_coin", "roll-dice", None], [{"flip", "coin"}, {"roll", "dice"}, {"(cluster 2)"}]),
    ],
)
def test_words_that_set_a_cluster_apart_name_it(cli, texts, expected):
    found = named_by(cli, texts * 30)
    assert found[:2] == expected[:2]
    assert found[2] == expected[2] or (texts[2] is None and found[2].pop().startswith("(cluster "))


def test_clusters_without_telling_words_still_have_distinct_names(cli):
    for text in ("the same words", "", "the 1"):
        assert len({*map(frozenset, named_by(cli, [text] * 90))}) == 3


@given(st.lists(st.lists(st.sampled_from("abcd"), unique=True), max_size=30))
def test_names_are_distinct(candidates):
    names = distinct_names(candidates)
    assert len(set(names)) == len(candidates)
    assert all(name.startswith(", ".join(own[:3])) and name for name, own in zip(names, candidates, strict=True))


def test_texts_may_lie_in_another_file(cli):
    texts = np.array(["apples", "pears", "plums"])[TOPICS]
    cli("graph", cli.save(VECTORS), out="g.npz")
    pd.DataFrame({"text": texts}).to_csv("texts.csv", index=False)
    table = pd.read_csv(
        cli("cluster", "g.npz", "--data", "texts.csv", "--header", "yes", "--name-by", "text", out="c.csv")
    )
    assert "position" in cli.last.err
    assert table["cluster_name"].tolist() == texts.tolist()
    cli("verify", "c.csv.json", "--rerun")
    pd.DataFrame({"text": texts[::-1]}).to_csv("texts.csv", index=False)
    assert "texts.csv" in cli.fails("verify", "c.csv.json")


def test_texts_are_joined_by_id_and_changed_data_without_ids_is_refused(cli):
    frame = pd.DataFrame({"vector": list(VECTORS), "text": np.array(["apples", "pears", "plums"])[TOPICS]})
    for has_ids in (True, False):
        data = frame.assign(id=words(90)) if has_ids else frame
        data.to_parquet("t.parquet")
        cli("graph", "t.parquet", out="g.npz")
        data.sample(frac=1, random_state=0).to_parquet("t.parquet", index=False)
        arguments = ("cluster", "g.npz", "--data", "t.parquet", "--name-by", "text")
        if has_ids:
            assert pd.read_parquet(cli(*arguments, out="c.parquet"))["cluster_name"].equals(frame["text"])
        else:
            assert "not the data" in cli.fails(*arguments)


def test_what_cannot_name_clusters_is_refused(cli):
    pd.DataFrame({"vector": list(VECTORS), "size": np.arange(90) / 7}).to_parquet("t.parquet")
    assert "no names" in cli.fails("run", "t.parquet", "--cluster", "--name-by", "features")
    assert "needs text" in cli.fails("run", "t.parquet", "--cluster", "--name-by", "size")
    assert "no column" in cli.fails("run", "t.parquet", "--cluster", "--name-by", "txt")


def test_a_name_stays_text_in_a_sheet_and_labels_the_picture(cli):
    pd.DataFrame(VECTORS[:, :3], columns=["=cmd()", "b", "c"]).to_parquet("t.parquet")
    cli("run", "t.parquet", *BY_FEATURES, "--plot", "p.svg", *QUICK, out="x.parquet")
    assert "'=cmd()" in pd.read_csv("s.csv")["marker"].tolist()
    assert ">=cmd()" in (cli.folder / "p.svg").read_text()


def test_a_summary_without_names_has_the_sizes(cli):
    cli("run", cli.save(VECTORS), "--cluster", "--summary", "s.tsv", *QUICK)
    assert pd.read_csv("s.tsv", sep="\t").to_dict("list") == {"cluster": [0, 1, 2], "size": [30, 30, 30]}
