"""Reading AnnData: which matrix and which variables are taken, from files as people have them."""

import json
import os
import shlex
import shutil
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from cells import CELL_NAMES, N_CELLS, QUICK, TYPES, annotated, counts, logged, recipe_of, words, write_cells
from helpers import axes_of, label_agreement, normal
from reading_helpers import read

from umapcli.io import single_cell
from umapcli.options.reading import SelectOptions

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("width", "obsm", "options", "expected"),
    [
        (50, ["X_pca"], "", "X"),
        (51, ["X_pca"], "--metric cosine", "obsm/X_pca"),
        (51, ["X_pca"], "--metric manhattan", "X"),
        (51, ["X_pca", "X_pca_harmony"], "--use X_pca_harmony", "obsm/X_pca_harmony"),
        (60, ["pca"], "", "obsm/pca"),
        (60, ["PCA"], "", "obsm/PCA"),
        (60, ["X_PCA"], "", "obsm/X_PCA"),
        (60, ["X_PCA", "X_pca", "pca"], "", "obsm/X_pca"),
        (None, ["X_pca"], "", "obsm/X_pca"),
    ],
)
def test_the_matrix_is_chosen_as_scanpy_does(cli, width, obsm, options, expected):
    name = write_cells(width and normal(N_CELLS, width), obsm={key: normal(N_CELLS, 10) for key in obsm})
    assert recipe_of(cli, name, *options.split()) == (expected, "none", 0)


def test_asking_for_normalisation_takes_the_counts_rather_than_the_components(cli):
    name = write_cells(counts(), obsm={"X_pca": normal(N_CELLS, 10)})
    assert recipe_of(cli, name, "--preprocess", "lognorm") == ("X", "lognorm", 50)


def test_a_corrected_embedding_is_pointed_out(cli):
    name = write_cells(normal(N_CELLS, 60), obsm={"X_pca": normal(N_CELLS, 5), "X_pca_harmony": normal(N_CELLS, 5)})
    cli.embed(name, *QUICK)
    assert "--use obsm/X_pca_harmony" in cli.last.err


def test_without_x_the_other_matrices_are_offered(cli):
    assert "has no X" in cli.follow("run", write_cells(obsm={"other": normal(N_CELLS, 3)}), *QUICK)


def test_precomputed_distances_are_looked_for_in_obsp(cli):
    line = np.arange(N_CELLS, dtype=np.float32)
    name = write_cells(normal(N_CELLS, 3), obsp={"apart": abs(line - line[:, None])})
    assert "obsp/apart" in cli.follow("run", name, "--metric", "precomputed", *QUICK)


def test_counts_give_one_layout_however_they_are_stored(cli):
    matrix = counts()
    expected = cli.embed(write_cells(matrix), "--n-top-genes", 100)
    assert label_agreement(expected, TYPES) > 0.99
    for stored in (scipy.sparse.csr_matrix(matrix), scipy.sparse.csc_matrix(matrix.astype(np.int32))):
        for name in ("cells.h5ad", "cells.zarr"):
            assert np.array_equal(cli.embed(write_cells(stored, name), "--n-top-genes", 100), expected)
    parts = {"layers": {"counts": matrix}, "raw": {"X": matrix}, "obsm": {"X_pca": normal(N_CELLS, 5)}}
    layered = write_cells(normal(N_CELLS, 400), **parts)
    for use in ("counts", "layers/counts", "raw", "raw/X"):
        assert np.array_equal(cli.embed(layered, "--use", use, "--n-top-genes", 100), expected)


def typed_variables(column, genes="Gene Expression", others="Antibody Capture"):
    return pd.DataFrame({column: [genes] * 400 + [others] * 20}, words(400) + [f"Tag{n}" for n in range(20)])


def embedded_width(cli, *arguments):
    cli.embed(*arguments, *QUICK)
    return cli.record()["inputs"][0]["shape"][1]


@pytest.mark.parametrize(
    "var",
    [
        typed_variables("feature_types"),
        typed_variables("feature_type"),
        typed_variables("feature_types-0"),
        typed_variables("Type"),
        typed_variables("feature_types", "GEX", "ADT"),
    ],
)
def test_only_genes_are_embedded_unless_other_types_are_asked_for(cli, var):
    matrix = counts(420)
    other_type = var.iloc[-1, 0]
    expected = cli.embed(write_cells(matrix[:, :400]), *QUICK)
    name = write_cells(scipy.sparse.csr_matrix(matrix), var=var)
    assert np.array_equal(cli.embed(name, *QUICK), expected)
    assert f"Left out: {other_type}" in cli.last.err
    assert embedded_width(cli, name, "--feature-type", other_type) == 20


def test_variables_of_other_types_can_be_named(cli):
    name = write_cells(counts(420), var=typed_variables("feature_types"), obsm={"X_pca": normal(N_CELLS, 5)})
    assert embedded_width(cli, name, "--columns", "Tag*") == 20
    assert embedded_width(cli, name, "--columns", "*") == 400
    assert embedded_width(cli, name, "--feature-type", "all") == 420
    assert "Antibody Capture" in cli.follow("run", name, "--feature-type", "ADT", *QUICK)


def test_biotypes_and_missing_types_leave_no_gene_out(cli):
    biotypes = typed_variables("feature_type", "protein_coding", "lncRNA")
    assert embedded_width(cli, write_cells(counts(420), var=biotypes)) == 420
    assert embedded_width(cli, "cells.h5ad", "--feature-type", "protein_coding") == 400
    partly_typed = typed_variables("feature_types", others=None).astype("category")
    assert embedded_width(cli, write_cells(counts(420), var=partly_typed)) == 420


@pytest.mark.parametrize("use", ["X", "X_pca"])
def test_a_feature_type_that_cannot_be_used_is_refused(cli, use):
    name = write_cells(counts(), obsm={"X_pca": normal(N_CELLS, 5)})
    assert "Leave out --feature-type" in cli.fails("run", name, "--use", use, "--feature-type", "Peaks")
    cli.embed(name, "--use", use, *QUICK)


def test_acquisition_time_is_left_out_unless_it_is_named(cli):
    markers = normal(N_CELLS, 4)
    var = pd.DataFrame(index=["CD3", "CD4", "CD8", "CD19", "Time"])
    name = write_cells(np.column_stack([markers, np.arange(N_CELLS, dtype=np.float32)]), var=var)
    assert np.array_equal(cli.embed(name, *QUICK), cli.embed(markers, *QUICK))
    assert embedded_width(cli, name, "--columns", "CD*,Time") == 5


@pytest.mark.parametrize("has_counts", [True, False])
@pytest.mark.parametrize("dims", [(), ("--dims", 8)])
def test_a_subset_of_a_pca_is_offered_its_own(cli, has_counts, dims):
    layers = {"counts": counts()} if has_counts else {}
    name = write_cells(logged(counts()), layers=layers, obsm={"X_pca": normal(N_CELLS, 10)})
    subsetting = ("run", name, "--where", "type=a,b", *QUICK)
    cli(*subsetting, *dims, out="out.parquet")
    hint = next(note for note in cli.record("out.parquet")["diagnostics"]["notes"] if "whole file" in note)
    offered = shlex.split(hint.partition(" pass ")[2].removesuffix(".").removesuffix(", and leave out --dims"))
    assert ("--dims" in hint) == bool(dims)
    subset = (counts() if has_counts else logged(counts()))[TYPES < 2]
    anndata.AnnData(subset).write_h5ad("subset.h5ad")
    expected = cli.embed("subset.h5ad", "--pca", 8 if dims else 10, *QUICK)
    assert np.array_equal(axes_of(cli(*subsetting, *offered, out="out.parquet")), expected)


def test_raw_counts_are_the_genes_under_their_symbols():
    var = typed_variables("feature_types").assign(feature_name=[f"S{number}" for number in range(420)])
    data = annotated(logged(counts(420)), var=var, layers={"ambiguous": counts(420) // 2, "counts": counts(420)})
    found = single_cell.open_in_memory(data, SelectOptions()).raw_counts()
    assert np.array_equal(found.matrix, counts(420)[:, :400])
    assert found.names == var["feature_name"][:400].tolist()
    assert single_cell.open_in_memory(annotated(logged(counts())), SelectOptions()).raw_counts() is None


@pytest.mark.parametrize("options", [{}, {"use": "tags"}, {"feature_type": "Antibody Capture"}])
def test_the_measures_of_cells_are_of_their_genes_counts(cli, options):
    matrix = counts()
    per_million = 1e6 * matrix / matrix.sum(axis=1, keepdims=True)
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * 390 + ["Antibody Capture"] * 10}, words(400))
    name = write_cells(per_million, var=var, layers={"counts": matrix}, obsm={"tags": matrix[:, 390:]})
    kept = read(name, keep="n_counts,n_genes", **options).rows.kept
    assert kept["n_counts"].to_pylist() == matrix[:, :390].sum(axis=1).tolist()
    assert kept["n_genes"].to_pylist() == np.count_nonzero(matrix[:, :390], axis=1).tolist()


def test_an_unknown_feature_type_is_answered_with_the_files_own(cli):
    name = write_cells(counts(), var=pd.DataFrame({"feature_types": "Gene Expression"}, words(400)))
    assert "one of: 'Gene Expression'" in cli.follow("run", name, "--feature-type", "genes", *QUICK)


def test_only_what_is_needed_is_read(cli):
    components = normal(N_CELLS, 5)
    obsm = {
        "X_pca": components,
        "frame": pd.DataFrame(components, CELL_NAMES, list("vwxyz")),
        "thin": scipy.sparse.csr_matrix(components),
    }
    name = write_cells(scipy.sparse.csr_matrix(counts()), obsm=obsm)
    with h5py.File(name, "r+") as file:
        file.create_group("uns/alien").attrs["encoding-type"] = "from-the-future"
        file["X/indices"][0] = 10**6
        file["obs/_index/values"][:] = ["same"] * N_CELLS
    expected = cli.embed(components, *QUICK)
    for use in ((), ("--use", "frame"), ("--use", "obsm/thin")):
        output = cli("run", name, *use, "--keep", "type,depth", *QUICK, out="x.parquet")
        assert np.array_equal(axes_of(output), expected)
    assert pq.read_table("x.parquet").to_pylist()[1].items() >= {"id": "same", "type": "b", "depth": 0.5}.items()
    assert "indices out of range" in cli.fails("run", name, "--use", "X")
    with h5py.File(name, "r+") as file:
        file["X/indptr"][5] = -(2**31)
    assert "indptr" in cli.fails("run", name, "--use", "X")


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_columns_with_missing_values_are_read_as_anndata_reads_them(cli, name):
    data = annotated(normal(N_CELLS, 3))
    columns = {
        "level": pd.Categorical(["low", None, "high"] * 100, ["low", "high"], ordered=True),
        "visits": pd.array([1, 2, None] * 100, "Int64"),
        "passed": pd.array([None, True, False] * 100, "boolean"),
        "remark": pd.array([None, *CELL_NAMES[1:]], "string"),
    }
    data.obs = data.obs.assign(**columns)
    with anndata.settings.override(allow_write_nullable_strings=True):
        (data.write_zarr if name.endswith("zarr") else data.write_h5ad)(name, convert_strings_to_categoricals=False)
    kept = pq.read_table(cli("run", name, "--keep", ",".join(columns), *QUICK, out="x.parquet"))
    for column, values in columns.items():
        assert kept[column].to_pylist() == [None if pd.isna(value) else value for value in values]


@pytest.mark.parametrize("compression", [hdf5plugin.Zstd(), hdf5plugin.Blosc()], ids=["zstd", "blosc"])
def test_compression_filters_are_loaded_when_needed(cli, compression):
    matrix = normal(N_CELLS, 5)
    expected = cli.embed(matrix, *QUICK)
    with h5py.File(write_cells(), "r+") as file:
        file.create_dataset("X", data=matrix, **compression)
    # This process has the filters already.
    done = cli.process("run", "cells.h5ad", *QUICK, "-o", "fresh.npy")
    assert done.returncode == 0, done.stderr
    assert np.array_equal(np.load("fresh.npy"), expected)


def test_an_unknown_filter_is_named(cli):
    with h5py.File(write_cells(), "r+") as file:
        matrix = file.create_dataset("X", (N_CELLS, 5), "f4", compression=400, allow_unknown_filter=True)
        matrix.id.write_direct_chunk((0, 0), b"secret")
    message = cli.fails("run", "cells.h5ad")
    assert "HDF5 filter 400" in message
    assert "damaged" not in message


@pytest.mark.parametrize(
    "version, metadata_file, unknown_codec",
    [(2, ".zarray", {"compressor": {"id": "unheard-of"}}), (3, "zarr.json", {"codecs": [{"name": "unheard-of"}]})],
)
def test_a_zarr_store_may_hold_elements_that_zarr_cannot_open(cli, version, metadata_file, unknown_codec):
    matrix = normal(N_CELLS, 5)
    name = "cells.zarr"
    data = annotated(matrix, obsm={"odd": matrix}, uns={"odd": np.arange(3), "note": "kept"})
    anndata.io.write_elem(zarr.open_group(name, mode="w", zarr_format=version), "/", data)
    for metadata in Path(name).rglob(f"odd/{metadata_file}"):
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | unknown_codec))
    Path(name, "obsm/.DS_Store").write_text("stray")
    written = anndata.read_h5ad(cli("run", name, *QUICK, out="out.h5ad"))
    assert "obsm/odd" in cli.last.err
    assert written.uns["note"] == "kept"
    assert np.array_equal(written.obsm["X_umap"], cli.embed(matrix, *QUICK))


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_a_file_name_need_not_be_utf8(cli, suffix):
    name = os.fsdecode(b"caf\xe9") + suffix
    os.rename(write_cells(normal(N_CELLS, 5), f"cells{suffix}"), name)
    output = cli("run", name, *QUICK, out=os.fsdecode(b"th\xe9.h5ad"))
    assert anndata.read_h5ad(output.rename("out.h5ad")).obsm["X_umap"].shape == (N_CELLS, 2)


def test_real_pbmc_of_both_vintages(cli, shared):
    shutil.copy(shared / "scrna/pbmc68k_reduced_modern.h5ad", "cells.h5ad")
    cli("run", "cells.h5ad", "--metric", "cosine", "--seed", 42)
    output = cli("run", shared / "scrna/pbmc68k_reduced_legacy.h5ad", "--metric", "cosine", out="old.h5ad")
    legacy = anndata.read_h5ad(output)
    assert np.array_equal(legacy.obsm["X_umap"], axes_of("cells.umap.parquet"))
    assert legacy.raw.shape == (700, 765)
    assert label_agreement(legacy.obsm["X_umap"], legacy.obs["bulk_labels"].to_numpy()) > 0.68


@pytest.mark.parametrize("name", ["anndata_v0.7.0", "anndataR_example", "cellxgene_example_valid"])
def test_real_archives(cli, shared, name):
    source = shared / f"h5ad/{name}.h5ad"
    before = anndata.read_h5ad(source)
    after = anndata.read_h5ad(cli("run", source, "--keep", ",".join(before.obs), out="out.h5ad"))
    assert after.obs.equals(before.obs)
    assert np.isfinite(after.obsm["X_umap"]).all()


def test_a_real_archive_without_x(cli, shared):
    assert "no X" in cli.fails("run", shared / "h5ad/anndata_v0.11.4.h5ad")
