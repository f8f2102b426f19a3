"""The options that choose rows, features and kept columns, and the doubts that are raised on reading."""

import datetime
import operator

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, normal
from reading_helpers import QUICK, dense, frame_of, ids_of, numbered, read
from scipy.spatial.distance import cdist

from umapcli.columns import categories
from umapcli.errors import DataError, InputError

RNG = np.random.default_rng(0)
BARCODES = ["".join(letters) + "-1" for letters in RNG.choice(list("ACGT"), (60, 16))]
SYMBOLS = ["MT-CO1", "mt-Nd1", "MTOR", "ACTB", "RPL13", "RPS6", "CD3E", "ZNF22", "SLC2A1", "NKG7"]
SYMBOLS += ["".join(letters) for letters in RNG.choice(list("BDEFHKNPQ"), (70, 6))]
COUNTS = RNG.poisson(RNG.lognormal(1, 1.8, len(SYMBOLS)) * RNG.lognormal(0, 0.4, (len(BARCODES), 1)))


def cells(matrix, **elements):
    return anndata.AnnData(matrix, pd.DataFrame(index=BARCODES), pd.DataFrame(index=SYMBOLS), **elements)


def write_vectors(path, matrix, **columns):
    pq.write_table(pa.table(columns | {"v": list(matrix)}), path)


def test_where_embeds_a_named_subset_through_every_stage(cli):
    matrix = normal(90, 3)
    groups = np.array(["a", "b", "c,d"] * 30)
    frame_of(matrix, group=groups, day=np.arange(90) % 2).to_parquet("t.parquet")
    options = ("--where", "group=a,b", "--where", "day=1", "--keep", "group")
    wanted = np.flatnonzero((groups != "c,d") & (np.arange(90) % 2 == 1))
    cli("init", cli("graph", "t.parquet", *options, out="g.npz"), out="start.npy")
    table = pq.read_table(cli("layout", "g.npz", "--init", "start.npy", *QUICK, out="out.parquet"))
    assert table["id"].to_pylist() == list(wanted)
    assert table["group"].to_pylist() == list(groups[wanted])
    assert np.array_equal(axes_of("out.parquet"), cli.embed(matrix[wanted], *QUICK))
    assert "cannot name" in cli.fails("run", "t.parquet", *options, "-o", "x.npy", code=2)
    assert "cannot name" in cli.fails("layout", "g.npz", "-o", "x.npy", code=2)
    assert "holds: a, b, c,d" in cli.fails("run", "t.parquet", "--where", "group=z", "--keep", "day")
    assert read("t.parquet", where="group=c,d", keep="day").rows.count == 30


OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS[">="] = operator.ge
DOSES = [0.1, 2.0, None, 10.0, 0.05, 0.1]
DOSE_COLUMNS = {
    "double": pa.array(DOSES),
    "float": pa.array(DOSES, pa.float32()),
    "half with NaN": pa.array(np.array(DOSES, np.float16)),
    "text": pa.array(["0.10", "2", "NA", "1e1", ".05", "0.10"]),
    "dictionary": pa.array(["0.1", "2", None, "10", "0.05", "0.1"]).dictionary_encode(),
}


@pytest.mark.parametrize("storage", DOSE_COLUMNS)
def test_every_operator_compares_numbers_however_they_are_stored(cli, storage):
    write_vectors("t.parquet", normal(6, 2), dose=DOSE_COLUMNS[storage])
    for symbol, holds in OPERATORS.items():
        expected = [row for row, dose in enumerate(DOSES) if dose is not None and holds(dose, 0.1)]
        assert ids_of(read("t.parquet", where=f"dose{symbol}0.1")) == expected, symbol
    assert ids_of(read("t.parquet", where=["dose > 0.05", "dose<10", "dose!=2"])) == [0, 5]


@pytest.mark.parametrize(
    "values, test, rows",
    [
        (["a", "b", None, "", "c"], "x!=a", [1, 4]),
        (["a", "b", None, "", "c"], "x!=a,b", [4]),
        (["a", "b", None, "", "c"], "x==b", [1]),
        (["1.1", "1.10", "1.2"], "x=1.10", [1]),
        ([True, None, False], "x!=true", [2]),
        ([1, 2, 2], "x>1.5", [1, 2]),
        ([2**60, 2**60 + 1], f"x>{2**60}", [1]),
        ([datetime.date(2024, 1, 2), None, datetime.date(2023, 5, 1)], "x>=2024-01-01", [0]),
        (["2024-01-02", "", "2023-05-01"], "x<2024-01-01", [2]),
        ([5, 5, 5], "id<2", [0, 1]),
    ],
)
def test_where_on_other_kinds_of_column(cli, values, test, rows):
    write_vectors("t.parquet", normal(len(values), 2), x=values)
    assert ids_of(read("t.parquet", where=test)) == rows


@pytest.mark.parametrize("test", ["age>9", "kind<b", "size!=big", "size>big", "v=1"])
def test_a_comparison_without_meaning_is_refused(cli, test):
    write_vectors("t.parquet", normal(3, 2), age=["10", "8", "old"], kind=list("abc"), size=[1, 2, 3])
    assert "--where" in cli.fails("run", "t.parquet", "--columns", "v", "--where", test)


def test_an_exclusion_that_excludes_nothing_is_said(cli):
    write_vectors("t.parquet", normal(20, 2), kind=["doublet", "cell"] * 10)
    cli("run", "t.parquet", "--where", "kind!=Doublet", *QUICK)
    assert "leaves out no row" in cli.last.err


@pytest.mark.parametrize(
    "name, options",
    [
        ("t.h5ad", {}),
        ("t.h5ad", {"columns": "ACTB,CD3E"}),
        ("t.csv", {"columns": "ACTB,CD3E"}),
        ("pca.h5ad", {"dims": 2}),
    ],
)
def test_measures_of_cells_are_computed_from_all_counts(cli, name, options):
    cells(scipy.sparse.csr_matrix(COUNTS, dtype="f4")).write_h5ad("t.h5ad")
    cells(COUNTS.astype("f4"), obsm={"X_pca": normal(60, 5)}).write_h5ad("pca.h5ad")
    pd.DataFrame(COUNTS, BARCODES, SYMBOLS).to_csv("t.csv")
    totals = COUNTS.sum(axis=1)
    is_wanted = totals >= np.median(totals)
    features = read(name, where=f"n_counts>={np.median(totals)}", keep="n_counts,n_genes,pct_mito", **options)
    kept = features.rows.kept
    assert ids_of(features) == list(np.array(BARCODES)[is_wanted])
    assert kept["n_counts"].to_pylist() == totals[is_wanted].tolist()
    assert kept["n_genes"].to_pylist() == (COUNTS[is_wanted] > 0).sum(axis=1).tolist()
    assert np.allclose(kept["pct_mito"], (100 * COUNTS[:, :2].sum(axis=1) / totals)[is_wanted])


def test_measures_of_normalised_cells_come_from_their_counts(cli):
    cells(np.log1p(COUNTS).astype("f4"), layers={"counts": COUNTS}).write_h5ad("t.h5ad")
    assert read("t.h5ad", keep="n_counts").rows.kept["n_counts"].to_pylist() == COUNTS.sum(axis=1).tolist()


def test_measures_of_cells_yield_to_the_file_and_need_counts(cli):
    data = cells(COUNTS.astype("f4"))
    data.obs["n_genes"] = np.arange(60)
    data.write_h5ad("t.h5ad")
    assert ids_of(read("t.h5ad", where="n_genes<3")) == BARCODES[:3]
    assert "no counts" in cli.fails("run", cli.save(normal(20, 3)), "--where", "n_counts>1")
    assert "MT-" in cli.fails("run", cli.save(COUNTS), "--where", "pct_mito<5")


@pytest.mark.parametrize("as_stored", [np.asarray, scipy.sparse.csr_matrix])
def test_a_subset_of_distances_is_cut_on_both_axes(cli, as_stored):
    points = normal(30, 3)
    wanted = np.arange(30) % 3 > 0
    data = anndata.AnnData(as_stored(cdist(points, points).astype("f4")))
    data.obs["wanted"] = wanted
    data.write_h5ad("t.h5ad")
    features = read("t.h5ad", precomputed=True, where="wanted=true")
    assert np.array_equal(dense(features), cdist(points[wanted], points[wanted]).astype("f4"))


def test_a_subset_of_distances_follows_the_names_of_their_columns(cli):
    points = normal(30, 3)
    names = numbered("p", 30)
    pd.DataFrame(cdist(points, points), names, names).iloc[:, ::-1].to_parquet("t.parquet")
    assert np.array_equal(read("t.parquet", precomputed=True, where="id!=p0").matrix, cdist(points[1:], points[1:]))


def test_a_point_with_no_known_distance_is_the_only_one_dropped(cli):
    points = normal(30, 3)
    points[4] = np.nan
    path = cli.save(cdist(points, points))
    assert "row 4 has" in cli.follow("run", path, "--metric", "precomputed", *QUICK)
    assert cli.record("data.umap.parquet")["diagnostics"]["dropped_rows"] == [4]


def test_a_half_filled_matrix_is_not_a_matter_of_invalid_rows(cli):
    points = normal(30, 3)
    distances = cdist(points, points)
    distances[np.triu_indices(30, 1)] = np.nan
    message = cli.follow("run", cli.save(distances), "--metric", "precomputed", *QUICK)
    assert "--assume symmetric" in message
    assert "--drop-invalid" not in message


@pytest.mark.parametrize(
    "bad, fact",
    [
        ([1, np.nan, 1], "NaN in column 1"),
        ([1, 1, np.inf], "inf"),
        ([1e39, 1, 1], "beyond float32"),
        ([1, None, 1], "missing value"),
        (None, "a null in column 'v'"),
        ([1, 1], "2 values, not 3"),
    ],
)
def test_invalid_rows_are_named_or_dropped(cli, bad, fact):
    matrix = normal(50, 3)
    vectors = [bad if row in (7, 20, 30) else values.tolist() for row, values in enumerate(matrix)]
    pq.write_table(pa.table({"id": numbered("r", 50), "v": pa.array(vectors, pa.list_(pa.float64()))}), "t.parquet")
    assert fact in cli.fails("run", "t.parquet", "--where", "id!=r0")
    message = cli.follow("run", "t.parquet", *QUICK)
    for part in ("t.parquet", "'r7'", fact, "2 more"):
        assert part in message
    assert "r7, r20, r30" in cli.last.err
    assert cli.record("t.umap.parquet")["diagnostics"]["dropped_rows"] == ["r7", "r20", "r30"]
    assert np.array_equal(axes_of("t.umap.parquet"), cli.embed(np.delete(matrix, [7, 20, 30], axis=0), *QUICK))


def test_invalid_values_in_a_sparse_matrix_and_in_every_row(cli):
    matrix = normal(20, 4)
    matrix[[3, 9], 2] = np.nan
    scipy.sparse.save_npz("t.npz", scipy.sparse.csr_array(matrix))
    assert "row 3 has a missing value or NaN in column 2, and 1 more" in cli.follow("run", "t.npz", *QUICK)
    matrix[:, 3] = np.nan
    assert "--drop-invalid" not in cli.fails("run", cli.save(matrix))
    cli("run", "data.npy", "--dims", 2, *QUICK)


def test_keep_takes_globs_and_everything_that_is_not_embedded(cli):
    matrix = normal(30, 3)
    extra = {"note": "text", "qc_a": matrix[:, 0] * 2, "qc_b": matrix[:, 1] * 2, "label": np.arange(30) % 2}
    frame_of(matrix, **extra).set_axis(numbered("r", 30)).to_csv("t.csv")
    by_glob = read("t.csv", keep="qc_*")
    assert list(by_glob.rows.kept) == ["qc_a", "qc_b"]
    assert by_glob.names == ["x0", "x1", "x2"]
    assert list(read("t.csv", keep="*").rows.kept) == ["note", "label"]
    assert list(read("t.csv", keep="*", columns="x*", dims=2).rows.kept) == [*extra, "x2"]
    write_vectors("t.parquet", matrix, id=numbered("r", 30), stars=matrix[:, 0])
    table = pq.read_table(cli("run", "t.parquet", "--keep", "*", *QUICK, out="out.parquet"))
    assert table.column_names == ["id", "umap_1", "umap_2", "stars"]
    cli("verify", "out.parquet.json")


def test_a_mistaken_column_is_answered_with_real_ones(cli):
    frame_of(normal(30, 3), **{"full name": numbered("r", 30)}).to_parquet("t.parquet")
    for option in ("--keep=z*", "--keep=z", "--id=z", "--dims=9", "--dims=2:9"):
        cli.follow("run", "t.parquet", option, "--force", *QUICK)
    write_vectors("t.parquet", normal(30, 3), key=numbered("k", 30))
    np.save("id.npy", np.arange(30))
    np.save("short.npy", np.arange(29))
    assert "has 29 values" in cli.fails("run", "t.parquet", "--keep", "short.npy")
    assert "has the name of the ids" in cli.follow("run", cli.save(normal(30, 3)), "--keep", "id.npy", *QUICK)


def test_dims_takes_a_range(cli):
    matrix = normal(20, 6)
    frame_of(matrix).to_parquet("t.parquet")
    assert np.array_equal(read(cli.save(matrix), dims="2:5").matrix, matrix[:, 1:5])
    assert read("t.parquet", dims="6:6").names == ["x5"]
    assert read("t.parquet", dims=2).names == ["x0", "x1"]


def test_packed_bits_are_unpacked_from_every_container(cli):
    bits = normal(40, 32) > 0
    packed = np.packbits(bits, axis=1)
    signed = (packed.astype(int) - 128).astype(np.int8)
    np.save("unsigned.npy", packed)
    np.save("signed.npy", signed)
    write_vectors("unsigned.parquet", packed)
    write_vectors("signed.parquet", signed)
    frame_of(packed).to_csv("t.csv", index=False)
    scipy.sparse.save_npz("t.npz", scipy.sparse.csr_array(packed))
    for path in sorted(cli.folder.iterdir()):
        assert np.array_equal(read(path, unpack_bits=True).matrix, bits), path.name
    assert np.array_equal(read("signed.npy", unpack_bits=True, dims="3:20").matrix, bits[:, 2:20])
    options = ("--metric", "jaccard", *QUICK)
    assert np.array_equal(cli.embed("signed.npy", "--unpack-bits", *options), cli.embed(bits, *options))


def test_only_bytes_are_unpacked(cli):
    for values in ([[0.5, 1]], [[0, 256]], [[-1, 200]], [[np.inf, 1]]):
        with pytest.raises(InputError, match="whole numbers from 0 to 255"):
            read(cli.save(np.array(values)), unpack_bits=True)
    gapped = read(cli.save(np.array([[np.nan, 1], [128, 1]])), unpack_bits=True, drop_invalid=True)
    assert gapped.matrix.tolist() == [[1] + [0] * 14 + [1]]


def test_transposing_exchanges_ids_and_feature_names(cli):
    pd.DataFrame(COUNTS.T, SYMBOLS, BARCODES).to_csv("t.csv")
    pd.DataFrame(COUNTS.T, SYMBOLS, BARCODES).to_parquet("t.parquet")
    cells(scipy.sparse.csr_matrix(COUNTS, dtype="f4")).T.write_h5ad("t.h5ad")
    for name in ("t.csv", "t.parquet", "t.h5ad"):
        features = read(name, transpose=True)
        assert np.array_equal(dense(features), COUNTS)
        assert ids_of(features) == BARCODES
        assert features.names == SYMBOLS
        chosen = read(name, transpose=True, columns="RP*", where=f"id!={BARCODES[0]}", keep="n_counts")
        assert np.array_equal(dense(chosen), COUNTS[1:, 4:6])
        assert chosen.rows.kept["n_counts"].to_pylist() == COUNTS[1:].sum(axis=1).tolist()
    assert ids_of(read("t.csv", transpose=True, columns=",".join(BARCODES[:3]))) == BARCODES[:3]


def test_a_transposed_array_is_not_copied(cli):
    np.save("names.npy", BARCODES)
    features = read(cli.save(COUNTS.T.copy()), transpose=True, id="names.npy")
    assert np.array_equal(features.matrix, COUNTS)
    assert ids_of(features) == BARCODES
    assert not features.matrix.flags.writeable


def test_a_transposed_table_serves_every_command(cli):
    table = pd.DataFrame(COUNTS.T, pd.Index(np.arange(80) * 7 % 81, name="entrez"), BARCODES)
    table.to_csv("t.csv")
    table[::-1].to_csv("reordered.csv")
    options = ("--transpose", "--id", "entrez")
    cli("run", "t.csv", *options, "--model", "m.npz", *QUICK, out="t.parquet")
    cli("verify", "t.parquet.json")
    assert cli.json("evaluate", "t.parquet", "--data", "t.csv")["n_rows"] == 60
    placed = cli("transform", "reordered.csv", *options, "--model", "m.npz", out="new.parquet")
    assert np.array_equal(axes_of(placed), axes_of("t.parquet"))
    written = anndata.read_h5ad(cli("run", "t.csv", *options, *QUICK, out="t.h5ad"))
    assert list(written.obs_names) == BARCODES
    assert list(written.var_names) == list(map(str, table.index))


TRANSPOSED = {
    "barcodes": pd.DataFrame(COUNTS.T, numbered("w", 80), BARCODES),
    "a few antibodies": pd.DataFrame(np.log1p(COUNTS.T[:5]), list("vwxyz"), BARCODES),
    "symbols": pd.DataFrame(COUNTS.T, SYMBOLS, numbered("ctrl_", 30) + numbered("stim_", 30)),
    "ensembl": pd.DataFrame(np.log1p(COUNTS.T), numbered("ENSG000001", 80), numbered("S", 60)),
    "scaled": pd.DataFrame(normal(80, 60), SYMBOLS, numbered("sample", 60)),
    "repeated symbols": pd.DataFrame(COUNTS.T, [*SYMBOLS[:-1], "ACTB"], numbered("S", 60)),
    "accessions": pd.DataFrame(normal(80, 60), numbered("p", 80), numbered("GSM1000", 60)),
    "numbered cells": pd.DataFrame(COUNTS.T, numbered("w", 80), numbered("Cell_", 60)),
}
UPRIGHT = {
    "cells by genes": pd.DataFrame(COUNTS, BARCODES, SYMBOLS),
    "numbered cells by genes": pd.DataFrame(COUNTS, numbered("cell", 60), numbered("gene", 80)),
    "word vectors": pd.DataFrame(normal(80, 60), numbered("word", 80), numbered("d", 60)),
    "gene vectors": pd.DataFrame(normal(80, 60), SYMBOLS, numbered("V", 60)),
    "gene loadings": pd.DataFrame(COUNTS.T / 7, SYMBOLS, numbered("factor_", 60)),
    "gene statistics": pd.DataFrame(np.exp(normal(80, 4)) * [1, 1e3, 1e-3, 10], SYMBOLS, ["fold", "mean", "p", "se"]),
    "sales": pd.DataFrame(COUNTS.T, numbered("shop", 80), numbered("week", 60)),
    "signals": pd.DataFrame(normal(80, 60), numbered("take", 80), numbered("sample_", 60)),
    "k-mers": pd.DataFrame(COUNTS[:, :60], numbered("S", 60), [code[:8] for code in BARCODES]),
}


@pytest.mark.parametrize("name", TRANSPOSED)
def test_a_table_that_looks_transposed_is_refused(cli, name):
    table = TRANSPOSED[name]
    table.to_csv("t.csv")
    assert "looks transposed" in cli.follow("run", "t.csv", *QUICK)
    assert pq.read_table("t.umap.parquet")[0].to_pylist() == list(table.columns)
    assert cli.json("inspect", "t.csv", "--assume", "rows")["run"]["shape"] == list(table.shape)


@pytest.mark.parametrize("name", UPRIGHT)
def test_an_ordinary_table_raises_no_alarm(cli, name):
    UPRIGHT[name].to_csv("t.csv")
    assert cli.json("inspect", "t.csv")["run"]["shape"] == list(UPRIGHT[name].shape)


def test_the_positions_and_lengths_of_genes_do_not_become_samples(cli):
    table = pd.DataFrame(COUNTS.T[:, :6], pd.Index(SYMBOLS, name="Geneid"), numbered("s", 6))
    for name in ("Length", "End", "Start"):
        table.insert(0, name, RNG.integers(10**4, 10**6, 80))
    table.to_csv("t.tsv", sep="\t")
    assert "looks transposed" in cli.follow("run", "t.tsv", *QUICK)
    assert pq.read_table("t.umap.parquet")[0].to_pylist() == numbered("s", 6)


def test_a_doubt_about_one_column_gives_way_to_transposing(cli):
    table = TRANSPOSED["barcodes"] / 3
    table[BARCODES[5]] = np.arange(80) % 2
    table.to_csv("t.csv")
    assert f"--keep {BARCODES[5]}" in cli.follow("run", "t.csv", *QUICK).partition("With --assume rows")[2]
    cli("run", "t.csv", "--assume", "rows", "--keep", BARCODES[5], *QUICK)


def test_all_doubts_are_refused_together(cli):
    table = TRANSPOSED["barcodes"] / 3
    table.iloc[5, 7] = np.nan
    table.to_parquet("t.parquet")
    assert len(cli.follow("run", "t.parquet", *QUICK).split(" Also, ")) == 2
    assert pq.read_table("t.umap.parquet")[0].to_pylist() == BARCODES[:7] + BARCODES[8:]


@pytest.mark.parametrize(
    "options",
    [
        "--header yes",
        "--skip-lines 0",
        "--decimal .",
        "--feature-type all",
        "--assume symmetric",
        "--assume rows --transpose",
        "--assume bytes --unpack-bits",
        "--assume features --metric precomputed",
    ],
)
def test_an_option_that_cannot_be_used_is_refused(cli, options):
    path = cli.save(np.ones((20, 20), np.uint8))
    assert options.split()[0] in cli.fails("run", path, *options.split(), code=2)


def test_text_that_is_numbers_is_interpreted_as_they_would_be():
    def interpret(*texts, kind="auto"):
        return categories.interpret(pa.chunked_array([texts]), "x", kind)

    assert np.array_equal(interpret("1.10", "0.50", "NA"), [1.1, 0.5, np.nan], equal_nan=True)
    assert interpret("1.1", "1.10", "1.2").names == ["1.1", "1.2", "1.10"]
    assert interpret("2", "NA", "10", None).codes.tolist() == [0, -1, 1, -1]
    assert len(interpret(*(f"{code:03}" for code in range(200))).names) == 200
    assert interpret("2", "10", kind="continuous").tolist() == [2, 10]
    with pytest.raises(DataError):
        interpret("2", "many", kind="continuous")


@pytest.mark.parametrize(
    "test, rows",
    [("ok=true", [0, 3]), ("ok!=FALSE", [0, 3]), ("seen=2024-01-02", [1]), ("seen<=2024-01-02", [0, 1])],
)
def test_truth_values_and_times_in_text_are_tested_by_their_meaning(cli, test, rows):
    seen = pd.to_datetime(["2024-01-01 09:30", "2024-01-02 00:00", None, "2024-01-03 00:00"])
    frame_of(normal(4, 2), ok=[True, False, None, True], seen=seen).to_csv("t.csv")
    assert ids_of(read("t.csv", where=test, keep="ok")) == rows
