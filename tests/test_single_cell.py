"""AnnData and Cell Ranger files in, and results that scanpy can use out."""

import gzip
import json
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from helpers import axes_of, label_agreement, nearest, normal, overlap

from umapcli.stages.prepare import recipes
from umapcli.stages.prepare.recipes import Preparation

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = ("--n-epochs", 5)
N = 300
TYPES = np.arange(N) % 3


def counts(n_genes=400):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 1, n_genes) * np.exp(0.7 * rng.normal(size=(3, n_genes)))
    return rng.poisson(rates[TYPES] * rng.uniform(0.3, 3, (N, 1))).astype(np.float32)


def cells(matrix=None, name="cells.h5ad", **parts):
    obs = pd.DataFrame(
        {"type": pd.Categorical(np.array(list("abc"))[TYPES]), "depth": np.arange(N) / 2}, [f"c{at}" for at in range(N)]
    )
    data = anndata.AnnData(matrix, obs, **parts)
    data.write_zarr(name) if name.endswith(".zarr") else data.write_h5ad(name)
    return name


def selected(cli, *arguments):
    cli.embed(*arguments, *QUICK)
    parameters = cli.record()["parameters"]
    return parameters["use"], parameters["preprocess"], parameters["pca"]


def test_the_matrix_is_chosen_as_scanpy_does(cli):
    with_pca = {"obsm": {"X_pca": normal(N, 10), "X_pca_harmony": normal(N, 10, 1)}}
    assert selected(cli, cells(normal(N, 50), **with_pca)) == ("X", "none", 0)
    assert selected(cli, cells(normal(N, 51), **with_pca), "--metric", "cosine") == ("obsm/X_pca", "none", 0)
    assert "--use obsm/X_pca_harmony" in cli.last.err.splitlines()[0]
    assert selected(cli, "cells.h5ad", "--metric", "manhattan") == ("X", "none", 0)
    assert selected(cli, "cells.h5ad", "--use", "X_pca_harmony") == ("obsm/X_pca_harmony", "none", 0)
    assert selected(cli, cells(normal(N, 60), obsm={"pca": normal(N, 10)})) == ("obsm/pca", "none", 0)
    assert selected(cli, cells(None, obsm={"X_pca": normal(N, 10)})) == ("obsm/X_pca", "none", 0)
    assert selected(cli, cells(normal(N, 60))) == ("X", "none", 50)
    assert selected(cli, cells(counts())) == ("X", "lognorm", 50)
    assert selected(cli, "cells.h5ad", "--metric", "jaccard") == ("X", "none", 0)
    assert selected(cli, "cells.h5ad", "--preprocess", "none") == ("X", "none", 0)
    assert selected(cli, cli.save(counts())) == ("array", "none", 0)
    peaks = pd.DataFrame(index=[f"chr1:{1000 * at + 1000}-{1000 * at + 1500}" for at in range(400)])
    assert selected(cli, cells(counts(), var=peaks)) == ("X", "tfidf", 50)
    assert label_agreement(cli.embed("cells.h5ad"), TYPES) > 0.95
    assert "--use one of: obsm/other" in cli.fails("run", cells(None, obsm={"other": normal(N, 3)}))


def test_counts_give_one_layout_however_they_are_stored(cli):
    matrix = counts()
    expected = cli.embed(cells(matrix), "--n-top-genes", 100)
    assert label_agreement(expected, TYPES) > 0.99
    for stored in (scipy.sparse.csr_matrix(matrix), scipy.sparse.csc_matrix(matrix.astype(np.int32))):
        for name in ("cells.h5ad", "cells.zarr"):
            assert np.array_equal(cli.embed(cells(stored, name), "--n-top-genes", 100), expected)
    layered = cells(normal(N, 400), layers={"counts": matrix}, raw={"X": matrix}, obsm={"X_pca": normal(N, 5)})
    for use in ("counts", "layers/counts", "raw"):
        assert np.array_equal(cli.embed(layered, "--use", use, "--n-top-genes", 100), expected)


@pytest.mark.xdist_group("umap")
def test_lognorm_is_scanpys_recipe():
    import scanpy

    data = anndata.AnnData(scipy.sparse.csr_matrix(counts(1000)))
    fitted, ours = recipes.fit(scipy.sparse.csr_array(data.X), Preparation("lognorm"), 10, 200)
    scanpy.pp.normalize_total(data)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=200, flavor="cell_ranger")
    scanpy.pp.pca(data, 10)
    assert np.isin(fitted.columns, np.flatnonzero(data.var["highly_variable"])).mean() > 0.98
    assert ours.var(axis=0, ddof=1) == pytest.approx(data.uns["pca"]["variance"], rel=0.03)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_scale_and_arcsinh_match_numpy(as_sparse):
    values = normal(200, 6) * (normal(200, 6, 1) > 0) * np.geomspace(1, 1e4, 6, dtype=np.float32)
    matrix = scipy.sparse.csr_array(values) if as_sparse else values
    scaled = recipes.fit(matrix, Preparation("scale"), 0, 0)[1]
    assert scaled == pytest.approx((values - values.mean(axis=0)) / values.std(axis=0, ddof=1), abs=1e-5)
    bent = recipes.fit(matrix, Preparation("arcsinh", cofactor=150), 0, 0)[1]
    assert (bent.toarray() if as_sparse else bent) == pytest.approx(np.arcsinh(values / 150), abs=1e-6)


def write_cell_ranger(folder, matrix, types):
    names, barcodes = [f"G{at % 390}" for at in range(len(types))], [f"AAAC{at}-1" for at in range(N)]
    stored = scipy.sparse.csr_matrix(matrix.astype(np.int32))
    with h5py.File(folder / "ranger.h5", "w") as file:
        for name, values in {
            "data": stored.data,
            "indices": stored.indices,
            "indptr": stored.indptr,
            "shape": stored.shape[::-1],
        }.items():
            file[f"matrix/{name}"] = values
        for name, texts in {"barcodes": barcodes, "features/name": names, "features/feature_type": types}.items():
            file[f"matrix/{name}"] = np.array(texts, "S")
    (folder / "ranger").mkdir()
    with gzip.open(folder / "ranger/matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, stored.T)
    features = "".join(f"E{at}\t{name}\t{kind}\n" for at, (name, kind) in enumerate(zip(names, types, strict=True)))
    for name, text in (("features", features), ("barcodes", "\n".join(barcodes))):
        (folder / f"ranger/{name}.tsv.gz").write_bytes(gzip.compress(text.encode()))


@pytest.mark.parametrize("source", ["ranger.h5", "ranger"])
def test_cell_ranger_gives_genes_unless_asked(cli, source):
    matrix = counts(420)
    write_cell_ranger(cli.folder, matrix, ["Gene Expression"] * 400 + ["Antibody Capture"] * 20)
    expected = cli.embed(cells(matrix[:, :400]), *QUICK)
    written = anndata.read_h5ad(cli("run", source, *QUICK, out="out.h5ad"))
    assert "Left out: Antibody Capture" in cli.last.err and np.array_equal(written.obsm["X_umap"], expected)
    assert (
        written.obs_names[1] == "AAAC1-1"
        and written.var_names.is_unique
        and (written.X.toarray() == matrix[:, :400]).all()
    )
    cli.embed(source, "--feature-type", "Antibody Capture", *QUICK)
    assert cli.record()["inputs"][0]["shape"] == [N, 20]
    assert cli.json("inspect", source)["run"]["preprocess"] == "lognorm"


def with_oddities(name):
    with h5py.File(name, "r+") as file:
        file.create_group("uns/alien").attrs.update({"encoding-type": "from-the-future", "encoding-version": "9"})
        file["uns/alien/payload"] = np.arange(5)
        file["extra"] = np.arange(3)
    return name


def test_only_what_is_needed_is_read(cli):
    components = normal(N, 5)
    obsm = {"X_pca": components, "frame": pd.DataFrame(components, [f"c{at}" for at in range(N)], list("vwxyz"))}
    name = with_oddities(
        cells(scipy.sparse.csr_matrix(counts()), obsm=obsm | {"thin": scipy.sparse.csr_matrix(components)})
    )
    with h5py.File(name, "r+") as file:
        file["X/indices"][0] = 10**6
        file["obs/_index"][:] = ["same"] * N
    expected = cli.embed(components, *QUICK)
    for use in ((), ("--use", "frame"), ("--use", "obsm/thin")):
        assert np.array_equal(
            axes_of(cli("run", name, *use, "--keep", "type,depth", *QUICK, out="x.parquet")), expected
        )
    assert pq.read_table("x.parquet").to_pylist()[1].items() >= {"id": "same", "type": "b", "depth": 0.5}.items()
    assert "indices out of range" in cli.fails("run", name, "--use", "X")
    with h5py.File(name, "r+") as file:
        file["X/indptr"][5] = -(2**31)
    assert "indptr" in cli.fails("run", name, "--use", "X")


def test_h5ad_output_keeps_everything_and_lists_what_it_replaces(cli):
    matrix = scipy.sparse.csr_matrix(counts())
    name = with_oddities(
        cells(matrix, layers={"l": matrix.tocsc()}, raw={"X": matrix}, obsm={"X_umap": np.zeros((N, 2))})
    )
    before = (cli.folder / name).read_bytes()
    first = cli("run", name, *QUICK, out="out.h5ad").read_bytes()
    assert "obsm/X_umap" in cli.last.err and "--key" in cli.last.err and (cli.folder / name).read_bytes() == before
    assert cli("run", name, *QUICK, out="out.h5ad").read_bytes() == first
    assert cli("layout", "out.graph.npz", "--data", name, *QUICK, out="staged.h5ad").read_bytes() == first
    with h5py.File(name) as old, h5py.File("out.h5ad") as new:
        paths = []
        old.visit(paths.append)
        for path in set(paths) - {"obsm/X_umap"}:
            assert dict(old[path].attrs).keys() == dict(new[path].attrs).keys()
            assert isinstance(old[path], h5py.Group) or np.array_equal(old[path][()], new[path][()])
        assert json.loads(new["uns/umapcli"][()])["n_neighbors"] == 15 and new["obsm/X_umap"][:].any()
    with h5py.File(cli("run", name, "--key", "mine", *QUICK, out="keyed.h5ad")) as new:
        assert "Replaced" not in cli.last.err and not new["obsm/X_umap"][:].any()
        assert all(
            path in new
            for path in ("obsm/mine", "obsp/mine_distances", "obsp/mine_connectivities", "uns/mine/params/a")
        )


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
@pytest.mark.parametrize("where", [(), ("--where", "type=b")])
def test_h5ad_output_is_the_input_or_its_subset(cli, name, where):
    matrix = scipy.sparse.csr_matrix(counts())
    parts = {
        "layers": {"l": matrix.tocsc(), "d": matrix.toarray()},
        "raw": {"X": matrix},
        "uns": {"note": {"text": "kept"}},
    }
    cells(
        matrix,
        name,
        obsp={"p": scipy.sparse.csr_matrix(normal(N, N))},
        obsm={"e": normal(N, 3)},
        varm={"v": normal(400, 2)},
        **parts,
    )
    written = anndata.read_h5ad(cli("run", name, *where, *QUICK, out="out.h5ad"))
    whole = (anndata.read_zarr if "zarr" in name else anndata.read_h5ad)(name)
    expected = whole[TYPES == 1] if where else whole
    assert written.obs.astype(str).equals(expected.obs.astype(str)) and written.uns["note"]["text"] == "kept"
    for pick in (
        lambda a: a.X,
        lambda a: a.layers["l"],
        lambda a: a.layers["d"],
        lambda a: a.raw.X,
        lambda a: a.obsp["p"],
        lambda a: a.obsm["e"],
        lambda a: a.varm["v"],
    ):
        assert abs(pick(written) - pick(expected)).max() == 0
    assert written.obsp["connectivities"].shape == (len(expected),) * 2


def test_results_are_matched_to_reordered_data_by_id(cli):
    layout = cli.embed(cells(normal(N, 5)), *QUICK)
    anndata.read_h5ad("cells.h5ad")[::-1].write_h5ad("reversed.h5ad")
    written = anndata.read_h5ad(cli("layout", "embedded.graph.npz", "--data", "reversed.h5ad", *QUICK, out="out.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], layout[::-1])
    assert (written.obsp["connectivities"][::-1, ::-1] != scipy.sparse.load_npz("embedded.graph.npz")).nnz == 0
    assert "lacks 200" in cli.fails(
        "layout",
        "embedded.graph.npz",
        "--data",
        cli("run", "cells.h5ad", "--where", "type=a", out="a.h5ad"),
        "-o",
        "x.h5ad",
    )


@pytest.mark.parametrize("key", [None, "mine"])
@pytest.mark.xdist_group("umap")
def test_scanpy_works_on_the_result(cli, key):
    import matplotlib
    import scanpy

    matplotlib.use("agg")
    name = cells(normal(N, 60), obsm={"X_pca": normal(N, 10) + 2 * np.eye(10)[TYPES]})
    data = anndata.read_h5ad(cli("run", name, *(("--key", key) if key else ()), out="out.h5ad"))
    distances = data.obsp[f"{key}_distances" if key else "distances"]
    assert (np.diff(distances.indptr) == 14).all() and not distances.diagonal().any()
    assert overlap(distances.indices.reshape(N, 14), nearest(data.obsm["X_pca"], 14)) == 1
    scanpy.pl.embedding(data, key or "umap", color="type", show=False) if key else scanpy.pl.umap(
        data, color="type", show=False
    )
    scanpy.tl.leiden(data, flavor="igraph", n_iterations=2, neighbors_key=key)
    scanpy.tl.paga(data, "type", neighbors_key=key)
    scanpy.tl.diffmap(data, neighbors_key=key)
    scanpy.tl.umap(data, maxiter=20, neighbors_key=key or "neighbors")
    assert data.obs["leiden"].nunique() > 1 and np.isfinite(data.obsm["X_diffmap"]).all()


def test_a_graph_in_the_file_is_laid_out_and_not_rewritten(cli):
    stored = cli.graph(normal(N, 5) + 6 * np.eye(5)[TYPES])
    graph = scipy.sparse.csr_matrix(scipy.sparse.load_npz("built.npz"), dtype=np.float64)
    settings = {
        "connectivities_key": "bb_connectivities",
        "distances_key": "bb_distances",
        "params": {"n_neighbors": 15, "trim": 9},
    }
    name = cells(None, obsp={"bb_connectivities": graph}, uns={"bb": settings})
    assert "--neighbors-key one of: bb" in cli.fails("layout", name)
    assert np.load(cli("init", name, "--neighbors-key", "bb", out="start.npy")).shape == (N, 2)
    written = anndata.read_h5ad(cli("layout", name, "--neighbors-key", "bb", "--init", "start.npy", out="out.h5ad"))
    assert label_agreement(written.obsm["X_umap"], TYPES) > 0.99 and len(stored["knn_indices"]) == N
    assert list(written.obsp) == ["bb_connectivities"] and written.obsp["bb_connectivities"].dtype == np.float64
    assert written.uns["bb"]["params"]["trim"] == 9
    cli("verify", "out.h5ad.json", "--rerun")


def test_a_file_from_before_anndata_0_7(cli):
    components = normal(N, 5)
    with h5py.File("old.h5ad", "w") as file:
        file["X"] = normal(N, 60)
        file["obs"] = np.array([(f"c{at}", at % 3) for at in range(N)], [("index", "S5"), ("type", "i1")])
        file["var"] = np.array([(f"g{at}",) for at in range(60)], [("index", "S5")])
        file["obsm"] = np.array([(row,) for row in components], [("X_pca", "f4", (5,))])
        file["uns/type_categories"] = np.array(list("abc"), "S")
        stale = file.create_group("uns/neighbors/connectivities")
        stale.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": (N, N)})
        stale.update({"data": np.ones(N), "indices": np.arange(N), "indptr": np.arange(N + 1)})
    written = anndata.read_h5ad(cli("run", "old.h5ad", "--keep", "type", *QUICK, out="out.h5ad"))
    assert np.array_equal(written.obsm["X_umap"], cli.embed(components, *QUICK)) and written.obs["type"].iloc[1] == "b"
    assert (written.obsp["connectivities"] != scipy.sparse.load_npz("out.graph.npz")).nnz == 0


def test_real_pbmc_of_both_vintages(cli, shared):
    shutil.copy(shared / "scrna/pbmc68k_reduced_modern.h5ad", "cells.h5ad")
    cli("run", "cells.h5ad", "--metric", "cosine", "--seed", 42)
    legacy = anndata.read_h5ad(
        cli("run", shared / "scrna/pbmc68k_reduced_legacy.h5ad", "--metric", "cosine", out="old.h5ad")
    )
    assert np.array_equal(legacy.obsm["X_umap"], axes_of("cells.umap.parquet")) and legacy.raw.shape == (700, 765)
    assert label_agreement(legacy.obsm["X_umap"], legacy.obs["bulk_labels"].to_numpy()) > 0.68


def test_real_counts_reach_the_expected_label_agreement(cli, shared):
    labels = anndata.read_h5ad(source := shared / "scrna/worm_neuron_counts.h5ad").obs["label"].to_numpy()
    layout = cli.embed(source)
    assert (labels[np.load("embedded.graph.npz")["knn_indices"][:, 1:]] == labels[:, None]).mean() >= 0.82
    assert label_agreement(layout, labels) >= 0.82


def test_real_archives_and_cell_ranger(cli, shared):
    for name in ("anndata_v0.7.0", "anndataR_example", "cellxgene_example_valid"):
        source = shared / f"h5ad/{name}.h5ad"
        before = anndata.read_h5ad(source)
        after = anndata.read_h5ad(cli("run", source, "--keep", ",".join(before.obs), out="out.h5ad"))
        assert after.obs.equals(before.obs) and np.isfinite(after.obsm["X_umap"]).all()
    assert "no X" in cli.fails("run", shared / "h5ad/anndata_v0.11.4.h5ad")
    folder = shared / "10x/filtered_feature_bc_matrix"
    assert np.array_equal(cli.embed(folder), cli.embed(folder.with_suffix(".h5")))
