"""Writing an h5ad that holds all of the input, or its subset, and that scanpy can work on."""

import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cells import CELL_NAMES, N_CELLS, QUICK, TYPES, counts, write_cells
from helpers import label_agreement, nearest, normal, overlap

from umapcli.io.single_cell import elements

pytestmark = pytest.mark.filterwarnings("ignore")
IS_B = TYPES == 1
ONLY_B = ("--where", "type=b")


def test_everything_is_kept_and_what_is_replaced_is_listed(cli):
    matrix = scipy.sparse.csr_matrix(counts())
    name = write_cells(matrix, layers={"l": matrix.tocsc()}, raw={"X": matrix}, obsm={"X_umap": np.zeros((N_CELLS, 2))})
    with h5py.File(name, "r+") as file:
        file.create_group("uns/alien").attrs.update({"encoding-type": "from-the-future", "encoding-version": "9"})
        file["uns/alien/payload"] = np.arange(5)
        file["extra"] = np.arange(3)
    before = (cli.folder / name).read_bytes()
    first = cli("run", name, *QUICK, out="out.h5ad").read_bytes()
    assert "Replaced in the output: obsm/X_umap. Pass --key" in cli.last.err
    assert (cli.folder / name).read_bytes() == before
    assert cli("run", name, *QUICK, out="out.h5ad").read_bytes() == first
    assert cli("layout", "out.graph.npz", "--data", name, *QUICK, out="staged.h5ad").read_bytes() == first
    with h5py.File(name) as old, h5py.File("out.h5ad") as new:
        locations = []
        old.visit(locations.append)
        for location in set(locations) - {"obsm/X_umap"}:
            assert set(old[location].attrs) == set(new[location].attrs)
            if isinstance(old[location], h5py.Dataset):
                assert np.array_equal(old[location][()], new[location][()])
        assert json.loads(new["uns/umapcli"][()])["n_neighbors"] == 15
        assert new["obsm/X_umap"][:].any()


def test_a_key_keeps_the_earlier_layout(cli):
    name = write_cells(normal(N_CELLS, 5), obsm={"X_umap": np.zeros((N_CELLS, 2))})
    with h5py.File(cli("run", name, "--key", "mine", *QUICK, out="keyed.h5ad")) as file:
        assert "Replaced" not in cli.last.err
        assert not file["obsm/X_umap"][:].any()
        for location in ("obsm/mine", "obsp/mine_distances", "obsp/mine_connectivities", "uns/mine/params/a"):
            assert location in file


def matrices_of(data):
    return [data.X, data.raw.X, data.varm["v"], data.obsm["e"], *data.layers.values(), data.obsp["p"], data.obsp["q"]]


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
@pytest.mark.parametrize("where", [(), ONLY_B])
def test_the_output_is_the_input_or_its_subset(cli, monkeypatch, name, where):
    monkeypatch.setattr(elements, "BLOCK_VALUES", 5000)
    matrix = scipy.sparse.csr_matrix(counts())
    pairs = normal(N_CELLS, N_CELLS)
    ranks = np.rec.fromarrays([np.array(["x", "y"], object), [1.0, 2.0]], names="gene,score")
    write_cells(
        matrix,
        name,
        layers={"l": matrix.tocsc().astype(np.int32), "d": matrix.toarray()},
        raw={"X": matrix},
        obsm={"e": normal(N_CELLS, 3), "frame": pd.DataFrame({"name": CELL_NAMES}, CELL_NAMES)},
        obsp={"p": scipy.sparse.csr_matrix(pairs * (pairs > 1)), "q": pairs},
        varm={"v": normal(400, 2)},
        uns={"note": {"text": "kept", "number": 3, "colours": ["red", "blue"], "none": None, "ranks": ranks}},
    )
    written = anndata.read_h5ad(cli("run", name, *where, *QUICK, out="out.h5ad"))
    whole = (anndata.read_zarr if "zarr" in name else anndata.read_h5ad)(name)
    expected = whole[IS_B] if where else whole
    assert written.obs.astype(str).equals(expected.obs.astype(str))
    assert written.obsm["frame"].equals(expected.obsm["frame"])
    for key, value in whole.uns["note"].items():
        assert np.asarray(written.uns["note"][key]).tolist() == np.asarray(value).tolist()
    for ours, theirs in zip(matrices_of(written), matrices_of(expected), strict=True):
        assert ours.dtype == theirs.dtype
        assert abs(ours - theirs).max() == 0
    assert written.obsp["connectivities"].shape == (len(expected), len(expected))


def write_frame_of_anndata_0_7(group, names, column, categories):
    group.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0"})
    group.attrs.update({"_index": "_index", "column-order": [column]})
    group["_index"] = names
    group[f"__categories/{column}"] = categories
    group[f"__categories/{column}"].attrs["ordered"] = False
    group[column] = np.arange(len(names), dtype=np.int16) % len(categories)
    group[column].attrs["categories"] = group[f"__categories/{column}"].ref


def test_a_subset_of_anndata_0_7_keeps_its_categories(cli):
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = normal(N_CELLS, 4)
        write_frame_of_anndata_0_7(file.create_group("obs"), CELL_NAMES, "type", list("abc"))
        write_frame_of_anndata_0_7(file.create_group("var"), list("wxyz"), "strand", ["+", "-"])
        write_frame_of_anndata_0_7(file.create_group("uns/deep/table"), list("pq"), "kind", ["k"])
    written = anndata.read_h5ad(cli("run", "old.h5ad", *ONLY_B, *QUICK, out="out.h5ad"))
    assert written.obs["type"].tolist() == ["b"] * 100
    assert written.var["strand"].tolist() == list("+-+-")
    assert written.uns["deep"]["table"]["kind"].tolist() == ["k", "k"]


def test_a_file_from_before_anndata_0_7(cli):
    components = normal(N_CELLS, 5)
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = normal(N_CELLS, 60)
        file["obs"] = np.array(list(zip(CELL_NAMES, TYPES, strict=True)), [("index", "S5"), ("type", "i1")])
        file["var"] = np.array([(f"g{number}",) for number in range(60)], [("index", "S5")])
        file["obsm"] = np.array([(row,) for row in components], [("X_pca", "f4", (5,))])
        file["uns/type_categories"] = np.array(list("abc"), "S")
        stale = file.create_group("uns/neighbors/connectivities")
        stale.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": (N_CELLS, N_CELLS)})
        stale.update({"data": np.ones(N_CELLS), "indices": np.arange(N_CELLS), "indptr": np.arange(N_CELLS + 1)})
    written = anndata.read_h5ad(cli("run", "old.h5ad", "--keep", "type", *QUICK, out="out.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], cli.embed(components, *QUICK))
    assert written.obs["type"].iloc[1] == "b"
    assert (written.obsp["connectivities"] != scipy.sparse.load_npz("out.graph.npz")).nnz == 0


def test_an_awkward_array_is_cut_with_the_rest(cli):
    """Cell n has n % 4 chains. Each has a number, except that every other chain of all has none."""
    bounds = np.cumsum([0, *np.arange(N_CELLS) % 4])
    chains = np.arange(bounds[-1])
    numbers = {"class": "NumpyArray", "primitive": "int64", "form_key": "numbers"}
    optional = {"class": "IndexedOptionArray", "index": "i64", "content": numbers, "form_key": "optional"}
    records = {"class": "RecordArray", "fields": ["number"], "contents": [optional], "form_key": "records"}
    form = {"class": "ListOffsetArray", "offsets": "i64", "content": records, "form_key": "lists"}
    with h5py.File(write_cells(normal(N_CELLS, 5)), "r+") as file:
        stored = file.create_group("obsm/airr")
        stored.attrs.update({"encoding-type": "awkward-array", "length": N_CELLS, "form": json.dumps(form)})
        stored["lists-offsets"] = bounds
        stored["optional-index"] = np.where(chains % 2, -1, chains // 2)
        stored["numbers-data"] = chains[::2]
    with h5py.File(cli("run", "cells.h5ad", *ONLY_B, *QUICK, out="out.h5ad")) as file:
        cut = file["obsm/airr"]
        values = [None if place < 0 else cut["numbers-data"][place] for place in cut["optional-index"]]
        expected = [None if chain % 2 else chain for chain in chains[np.repeat(IS_B, np.diff(bounds))]]
        assert cut.attrs["length"] == 100
        assert np.array_equal(np.diff(cut["lists-offsets"]), np.diff(bounds)[IS_B])
        assert values == expected


def test_an_element_that_cannot_be_cut_is_named(cli):
    with h5py.File(write_cells(normal(N_CELLS, 5)), "r+") as file:
        file.create_group("obsm/alien").attrs["encoding-type"] = "from-the-future"
    message = cli.follow("run", "cells.h5ad", *ONLY_B, *QUICK, "-o", "out.h5ad")
    assert "obsm/alien, which is stored as from-the-future" in message


def test_results_are_matched_to_reordered_data_by_id(cli):
    layout = cli.embed(write_cells(normal(N_CELLS, 5)), *QUICK)
    order = np.random.default_rng(0).permutation(N_CELLS)
    anndata.read_h5ad("cells.h5ad")[order].write_h5ad("shuffled.h5ad")
    written = anndata.read_h5ad(cli("layout", "embedded.graph.npz", "--data", "shuffled.h5ad", *QUICK, out="out.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], layout[order])
    assert (written.obsp["connectivities"] != scipy.sparse.load_npz("embedded.graph.npz")[order][:, order]).nnz == 0
    subset = cli("run", "cells.h5ad", *ONLY_B, *QUICK, out="b.h5ad")
    assert "lacks 200" in cli.fails("layout", "embedded.graph.npz", "--data", subset, "-o", "x.h5ad")


def test_transform_adds_its_scores_to_obs(cli):
    cli.embed(write_cells(normal(N_CELLS, 5)), "--model", "model.npz", *QUICK)
    written = anndata.read_h5ad(cli("transform", "cells.h5ad", "--model", "model.npz", out="out.h5ad"))
    assert list(written.obs)[:4] == ["type", "depth", "umap_novelty", "umap_far"]
    assert written.obs["umap_far"].tolist() == [False] * N_CELLS


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, "mine"])
@pytest.mark.xdist_group("umap")
def test_scanpy_works_on_the_result(cli, key):
    import matplotlib
    import scanpy

    matplotlib.use("agg")
    name = write_cells(normal(N_CELLS, 60), obsm={"X_pca": normal(N_CELLS, 10) + 2 * np.eye(10)[TYPES]})
    data = anndata.read_h5ad(cli("run", name, *(("--key", key) if key else ()), out="out.h5ad"))
    distances = data.obsp[f"{key}_distances" if key else "distances"]
    assert (np.diff(distances.indptr) == 14).all()
    assert not distances.diagonal().any()
    assert overlap(distances.indices.reshape(N_CELLS, 14), nearest(data.obsm["X_pca"], 14)) == 1
    scanpy.pl.embedding(data, key or "umap", color="type", show=False)
    scanpy.tl.leiden(data, flavor="igraph", n_iterations=2, neighbors_key=key)
    scanpy.tl.paga(data, "type", neighbors_key=key)
    scanpy.tl.diffmap(data, neighbors_key=key)
    scanpy.tl.umap(data, maxiter=20, neighbors_key=key or "neighbors")
    assert data.obs["leiden"].nunique() > 1
    assert np.isfinite(data.obsm["X_diffmap"]).all()


@pytest.fixture
def graph(cli):
    cli.graph(normal(N_CELLS, 5) + 6 * np.eye(5)[TYPES])
    return scipy.sparse.csr_matrix(scipy.sparse.load_npz("built.npz"), dtype=np.float64)


def test_a_graph_in_the_file_is_laid_out_and_not_rewritten(cli, graph):
    settings = {"connectivities_key": "bb_connectivities", "params": {"n_neighbors": 15, "trim": 9}}
    name = write_cells(obsp={"bb_connectivities": graph}, uns={"bb": settings})
    assert "--neighbors-key one of: bb" in cli.follow("layout", name, *QUICK)
    assert np.load(cli("init", name, "--neighbors-key", "bb", out="start.npy")).shape == (N_CELLS, 2)
    output = cli("layout", name, "--neighbors-key", "bb", "--init", "start.npy", "--key", "bb", out="out.h5ad")
    written = anndata.read_h5ad(output)
    assert label_agreement(written.obsm["bb"], TYPES) > 0.99
    assert list(written.obsp) == ["bb_connectivities"]
    assert written.obsp["bb_connectivities"].dtype == np.float64
    assert written.uns["bb"]["params"].keys() == {"n_neighbors", "trim", "a", "b"}
    cli("verify", "out.h5ad.json", "--rerun")


def test_a_graphs_settings_may_be_arrays_of_one_value_as_from_r(cli, graph):
    params = {"n_neighbors": np.array([15.0]), "metric": np.array(["cosine"])}
    settings = {"connectivities_key": np.array(["snn"]), "params": params}
    cli("layout", write_cells(obsp={"snn": graph}, uns={"neighbors": settings}), *QUICK, out="out.npy")
    parameters = cli.record("out.npy")["parameters"]
    assert parameters["metric"] == "cosine"
    assert parameters["n_neighbors"] == 15


def test_a_column_under_anndatas_reserved_name_is_refused(cli):
    pd.DataFrame({"x": np.arange(30) / 7, "y": np.arange(30) % 4 / 3, "_index": "a"}).to_parquet("table.parquet")
    assert "'_index'" in cli.follow("run", "table.parquet", "--keep", "_index", *QUICK, "-o", "out.h5ad")
