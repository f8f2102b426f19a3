"""What is joined in the data stays joined in the picture, and the coarse levels on which that is settled."""

import numpy as np
import pytest
import scipy.sparse
from helpers import blobs, nearest, normal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_swiss_roll
from sklearn.metrics import adjusted_rand_score

from umapcli.numerics import coarsening
from umapcli.numerics.csr import Csr


def typical_distance(layout):
    return np.median(pdist(layout[:: len(layout) // 300]))


def islands(layout, gap):
    """Points share an island unless a gap of that share of the typical distance lies between them."""
    return fcluster(linkage(layout, "single"), gap * typical_distance(layout), "distance")


def lineages(seed, n_branches=7, n_each=300):
    """A binary tree in 30 dimensions, whose branches point wherever they like."""
    rng = np.random.default_rng(seed)
    ends = [np.zeros(30)]
    branches = []
    for number in range(n_branches):
        start = ends[(number + 1) // 2]
        ends.append(start + rng.normal(size=30) * 1.5)
        branches.append(start + rng.random((n_each, 1)) * (ends[-1] - start) + 0.6 * rng.normal(size=(n_each, 30)))
    return np.vstack(branches).astype(np.float32)


@pytest.mark.parametrize("seed", range(6))
def test_branches_stay_on_their_stems(cli, seed):
    layout = cli.embed(lineages(seed), "--seed", seed)
    assert islands(layout, gap=0.15).max() == 1


def test_a_rolled_sheet_stays_in_one_piece_and_does_not_overlap(cli):
    data, along = make_swiss_roll(12_000, noise=0.1, random_state=1)
    layout = cli.embed(data)
    assert islands(layout[::2], gap=0.15).max() == 1
    assert (np.abs(along[nearest(layout)] - along[:, None]) > 1).mean() < 0.001


def test_separate_groups_lie_as_they_do_in_the_data(cli):
    centres = normal(25, 3, seed=1) * [40, 30, 8]
    data = (centres.repeat(200, axis=0) + normal(5000, 3)).astype(np.float32)
    assert spearmanr(pdist(data[::20]), pdist(cli.embed(data)[::20])).statistic > 0.9


def test_the_repulsion_of_a_million_rows_does_not_scatter_the_groups(cli, monkeypatch):
    monkeypatch.setattr("umapcli.stages.layout.schedule.USUAL_ROWS", 90)  # as crowded as a million rows are
    centres = normal(8, 10, seed=1).repeat(5, axis=0) * 30 + normal(40, 10, seed=2) * 10
    data = (centres.repeat(500, axis=0) + normal(20_000, 10)).astype(np.float32)
    assert spearmanr(pdist(data[::50]), pdist(cli.embed(data)[::50])).statistic > 0.7


def test_the_embryos_lineages_are_whole(cli, shared):
    import anndata

    source = shared / "scrna" / "worm_embryo_counts.h5ad"
    types = anndata.read_h5ad(source).obs["cell_type"].to_numpy()
    n_whole = 0
    for seed in range(4):
        found = islands(cli.embed(source, "--seed", seed), gap=0.15)
        main = {name: np.bincount(found[types == name]).argmax() for name in ("ASG", "ASG_AWA", "AWA", "ADL")}
        is_attached = main["ASG"] == main["ASG_AWA"] == main["AWA"]
        n_whole += is_attached and (found[types == "ADL"] == main["ADL"]).mean() > 0.9
    assert n_whole >= 3


@pytest.mark.slow
def test_topics_are_not_broken_into_knots(cli, shared):
    """BERTopic's recipe. umap-learn reaches 0.16."""
    import pandas as pd

    source = shared / "text" / "clinc150_minilm.parquet"
    layout = cli.embed(source, "--metric", "cosine", "--n-components", 5, "--min-dist", 0)
    topics = HDBSCAN(min_cluster_size=10, copy=True).fit_predict(layout)
    assert adjusted_rand_score(pd.read_parquet(source, columns=["label"])["label"], topics) > 0.16


def test_each_level_is_the_sum_of_the_one_before(cli):
    data, labels = blobs(6000, centres=5, apart=30)
    cli.graph(data[labels.argsort(kind="stable")])
    finer = scipy.sparse.load_npz("built.npz")
    labels = np.sort(labels)
    levels = coarsening.levels_of(Csr.of(finer), finer.sum(axis=1))
    assert len(levels[-1].degrees) <= coarsening.FEWEST_VERTICES
    for level in levels[1:]:
        members = scipy.sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), level.parents)))
        coarser = level.edges.to_scipy()
        np.testing.assert_allclose(coarser.toarray(), (members.T @ finer @ members).toarray(), rtol=1e-4)
        np.testing.assert_allclose(level.degrees, coarser.sum(axis=1), rtol=1e-4)
        coarse_labels = labels[np.unique(level.parents, return_index=True)[1]]
        assert np.array_equal(coarse_labels[level.parents], labels)
        assert (np.diff(coarse_labels) >= 0).all()
        finer = coarser
        labels = coarse_labels
