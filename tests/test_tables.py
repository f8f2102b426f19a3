"""Tables and arrays as users save them."""

import gzip
import shlex

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import axes_of, label_agreement, normal
from hypothesis import given
from hypothesis import strategies as st

QUICK = ("--n-epochs", 5)


def frame_of(matrix, **columns):
    return pd.DataFrame(columns | {f"x{at}": column for at, column in enumerate(matrix.T)})


def spark_vectors(matrix, sparse):
    def vector(row):
        filled = np.flatnonzero(row)
        return (
            {"type": 0, "size": len(row), "indices": filled, "values": row[filled]}
            if sparse
            else {"type": 1, "values": row}
        )

    kind = pa.struct(
        {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    )
    return pa.array([vector(row.astype(float)) for row in matrix], kind)


def write_in_every_format(matrix, folder):
    width = matrix.shape[1]
    columns = {
        "list": pa.array(list(matrix)),
        "large": pa.array(list(matrix.astype(float)), pa.large_list(pa.float64())),
        "fixed": pa.FixedSizeListArray.from_arrays(matrix.ravel(), width),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(matrix),
        "spark": spark_vectors(matrix, sparse=False),
        "spark_sparse": spark_vectors(matrix, sparse=True),
    }
    for name, column in columns.items():
        pq.write_table(pa.table({"v": column}), folder / f"{name}.parquet", row_group_size=7)
    pyarrow.feather.write_feather(pa.table({"v": columns["list"]}), folder / "t.feather", chunksize=9)
    frame_of(matrix).to_parquet(folder / "wide.parquet")
    frame_of(matrix).to_csv(folder / "t.csv")
    frame_of(matrix).to_csv(folder / "t.tsv.gz", sep="\t", index=False)
    np.save(folder / "t.npy", matrix)
    np.savez_compressed(folder / "t.npz", anything=matrix)
    for layout in ("csr", "csc", "coo"):
        stored = scipy.sparse.coo_array(matrix).asformat(layout)
        scipy.sparse.save_npz(folder / f"{layout}.npz", stored)
        anndata.AnnData(matrix if layout == "coo" else stored).write_h5ad(folder / f"{layout}.h5ad")
    anndata.AnnData(matrix).write_zarr(folder / "t.zarr")


@pytest.mark.filterwarnings("ignore")
@given(
    st.integers(20, 60),
    st.integers(3, 9),
    st.integers(0, 99),
    st.sampled_from(["--metric=cosine", "--pca=2", "--seed=1"]),
)
def test_one_matrix_gives_one_layout_in_any_format(cli, tmp_path_factory, n, d, seed, option):
    folder = tmp_path_factory.mktemp("formats")
    write_in_every_format(normal(n, d, seed) * (normal(n, d, seed + 1) > -0.5), folder)
    layouts = {path.name: cli.embed(path, option, *QUICK).tobytes() for path in folder.iterdir()}
    assert len(layouts) == 19 and {name for name, layout in layouts.items() if layout != layouts["t.npy"]} == set()


@pytest.mark.parametrize("change", ["fortran", ">f4", ">f8", "f2", "bool", "u1", "i8", "images"])
def test_npy_of_any_layout_equals_its_float32(cli, change):
    plain = np.random.default_rng(0).integers(2 if change == "bool" else 50, size=(80, 12)).astype(np.float32)
    changed = (
        np.asfortranarray(plain)
        if change == "fortran"
        else plain.reshape(80, 3, 4)
        if change == "images"
        else plain.astype(change)
    )
    for metric in ("euclidean", "correlation"):
        assert np.array_equal(
            cli.embed(changed, "--metric", metric, *QUICK), cli.embed(plain, "--metric", metric, *QUICK)
        )


def test_sparse_storage_details_change_nothing(cli):
    matrix = scipy.sparse.random_array((60, 20), density=0.4, format="csr", rng=0, dtype=np.float32)
    expected, lengths = cli.embed(matrix.toarray(), *QUICK), np.diff(matrix.indptr)
    order = np.lexsort([np.random.default_rng(0).random(3 * matrix.nnz), np.tile(np.arange(60).repeat(lengths), 3)])
    data = np.r_[matrix.data / 2, matrix.data / 2, 0 * matrix.data][order]  # unsorted, repeated, and with zeros
    indices = np.r_[matrix.indices, matrix.indices, (matrix.indices + 1) % 20][order]
    for kinds in (("i4", "i4"), ("i8", "i8"), ("i4", "i8"), ("u2", "i4")):
        np.savez(
            "m.npz",
            format="csr",
            shape=(60, 20),
            data=data,
            indices=indices.astype(kinds[0]),
            indptr=(3 * matrix.indptr).astype(kinds[1]),
        )
        assert np.array_equal(cli.embed("m.npz", *QUICK), expected)


def test_shards_are_read_in_natural_order_with_their_keys(cli):
    matrix = normal(120, 4)
    for part in range(12):
        (folder := cli.folder / "set" / f"part={part}").mkdir(parents=True)
        pq.write_table(pa.table({"v": list(matrix[10 * part :][:10])}), folder / "data.parquet")
    for marker in ("_SUCCESS", ".data.parquet.crc", "README.md"):
        (cli.folder / "set" / marker).write_text("")
    cli("run", "set/", "--keep", "part", *QUICK)
    assert pq.read_table("set.umap.parquet")["part"].to_pylist() == np.arange(12).repeat(10).tolist()
    assert np.array_equal(axes_of("set.umap.parquet"), cli.embed(matrix, *QUICK))
    for inside in ("set/part=1/data.parquet", "set/new.parquet"):
        assert "input" in cli.fails("run", "set", "-o", inside)


def test_several_vector_columns_are_an_error_that_lists_them(cli):
    vectors = list(normal(40, 3))
    empty, ragged = pa.nulls(40, pa.list_(pa.float32())), [[1] * (1 + at % 7) for at in range(40)]
    pq.write_table(pa.table({"none": empty, "tokens": ragged, "words": [["a"]] * 40, "v": vectors}), "one.parquet")
    cli.embed("one.parquet", *QUICK)
    assert "'v'" in cli.last.err
    pq.write_table(pa.table({"title": vectors, "body": vectors}), "two.parquet")
    assert "--columns one of: title, body" in cli.fails("run", "two.parquet")
    cli.embed("two.parquet", "--columns", "body", *QUICK)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_wide_table_embeds_only_its_features(cli, suffix):
    matrix, counter = normal(60, 4), np.arange(60)
    extras = {"cell_id": counter * 7, "n": counter + 1, "note": "text", "label": counter % 3, "Time": counter / 3}
    frame = frame_of(matrix, **extras).set_index(counter[::-1] + 500)
    getattr(frame, f"to_{suffix}")(f"t.{suffix}")
    table = pq.read_table(cli("run", f"t.{suffix}", *QUICK, out="out.parquet"))
    assert all(repr(name) in cli.last.err for name in extras) and table["cell_id"].to_pylist() == list(counter * 7)
    assert np.array_equal(axes_of("out.parquet"), cli.embed(matrix, *QUICK))
    assert np.array_equal(
        cli.embed(f"t.{suffix}", "--columns", "x[01],Time", *QUICK),
        cli.embed(np.c_[matrix[:, :2], counter / 3], *QUICK),
    )


def test_a_numeric_batch_is_ambiguous_and_the_error_gives_the_option(cli):
    matrix = normal(60, 5)
    frame_of(matrix, batch=np.arange(60) % 3).to_parquet("t.parquet")
    message, expected = cli.fails("run", "t.parquet"), cli.embed(matrix, *QUICK)
    suggested = shlex.split(message[message.index("--columns") :])[:2]
    assert "'batch'" in message and np.array_equal(cli.embed("t.parquet", *suggested, *QUICK), expected)
    assert np.array_equal(axes_of(cli("run", "t.parquet", "--keep", "batch", *QUICK, out="k.parquet")), expected)


CLEAN = frame_of(normal(40, 3).round(3), name=[f"{at:03}" for at in range(40)], kind="a, b").to_csv(index=False)
PLAIN = CLEAN.replace('"a, b"', "a")


@pytest.mark.parametrize(
    "text, options",
    [
        ("\ufeff" + CLEAN, ""),
        (CLEAN.replace("\n", "\r\n"), ""),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,,,\n  \n", ""),
        (PLAIN.replace(",", ";"), ""),
        (PLAIN.replace(",", "\t"), ""),
        (PLAIN.replace(",", "|"), ""),
        (PLAIN.replace(",", ", "), ""),
        (PLAIN.replace(",", ";").replace(".", ","), "--decimal ,"),
        ("My table\n" + CLEAN, "--skip-lines 1"),
        (CLEAN.partition("\n")[2], "--header no"),
    ],
    ids=["mark", "crlf", "blank", "semicolon", "tab", "bar", "padded", "decimal comma", "title", "no header"],
)
def test_csv_variants_give_the_clean_result_or_name_the_option(cli, text, options):
    (cli.folder / "clean.csv").write_text(CLEAN)
    (cli.folder / "t.csv").write_bytes(text.encode())
    expected = pq.read_table(cli("run", "clean.csv", *QUICK, out="clean.parquet"))
    if options:
        message = cli.fails("run", "t.csv")
        assert options in message and "line " in message
    found = pq.read_table(cli("run", "t.csv", *options.split(), *QUICK, out="t.parquet"))
    assert found.columns == expected.columns and found[0][7].as_py() == "007"


def test_csv_of_bare_numbers(cli):
    expected = cli.embed(matrix := normal(40, 3), *QUICK)
    np.savetxt("bare.csv", matrix, delimiter=",")
    np.savetxt("spaced.txt", matrix)
    pd.DataFrame(matrix).to_csv("counted.csv", index=False)
    pd.DataFrame(matrix).to_csv("indexed.csv")
    for name in ("bare.csv", "spaced.txt", "counted.csv", "indexed.csv"):
        assert np.array_equal(cli.embed(name, *QUICK), expected), name


@pytest.mark.parametrize(
    "line, fact",
    [
        ("900,a,1,2", "has 4 fields"),
        ("900,a,1,2,3,4", "has 6 fields"),
        ("900,a,1,oops,3", "'oops' in the numeric column 'x1'"),
    ],
)
def test_a_bad_csv_line_is_shown(cli, line, fact):
    (cli.folder / "t.csv").write_text(f"{CLEAN}{line}\n")
    message = cli.fails("run", "t.csv")
    assert "line 42" in message and fact in message


def test_text_that_a_spreadsheet_would_run_is_defused(cli):
    names = [f"=SUM(A{at})" for at in range(40)]
    frame_of(normal(40, 3), id=names, sign=["-", "+1.5"] * 20).to_parquet("t.parquet")
    written = pd.read_csv(cli("run", "t.parquet", "--keep", "sign", *QUICK, out="t.csv"))
    assert written["id"].tolist() == [f"'{name}" for name in names] and written["sign"][1] == "+1.5"
    assert cli.json("evaluate", "t.csv", "--data", "t.parquet")["n_rows"] == 40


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
    vectors = [bad if at in (7, 20, 30) else row.tolist() for at, row in enumerate(matrix)]
    pq.write_table(
        pa.table({"id": [f"r{at}" for at in range(50)], "v": pa.array(vectors, pa.list_(pa.float64()))}), "t.parquet"
    )
    message = cli.fails("run", "t.parquet")
    assert all(part in message for part in ("t.parquet", "'r7'", fact, "2 more", "--drop-invalid"))
    output = cli("run", "t.parquet", "--drop-invalid", *QUICK, out="out.parquet")
    assert (
        cli.record("out.parquet")["diagnostics"]["dropped_rows"] == ["r7", "r20", "r30"]
        and "r7, r20, r30" in cli.last.err
    )
    assert np.array_equal(axes_of(output), cli.embed(np.delete(matrix, [7, 20, 30], axis=0), *QUICK))


def test_where_embeds_a_named_subset_through_every_stage(cli):
    matrix, groups = normal(90, 3), np.array(["a", "b", "c,d"] * 30)
    frame_of(matrix, group=groups, day=np.arange(90) % 2).to_parquet("t.parquet")
    options = ("--where", "group=a,b", "--where", "day=1", "--keep", "group")
    wanted = np.flatnonzero((groups != "c,d") & (np.arange(90) % 2 == 1))
    cli("init", cli("graph", "t.parquet", *options, out="g.npz"), out="start.npy")
    table = pq.read_table(cli("layout", "g.npz", "--init", "start.npy", *QUICK, out="out.parquet"))
    assert table["id"].to_pylist() == list(wanted) and table["group"].to_pylist() == list(groups[wanted])
    assert np.array_equal(axes_of("out.parquet"), cli.embed(matrix[wanted], *QUICK))
    assert "cannot name" in cli.fails("run", "t.parquet", *options, "-o", "x.npy", code=2)
    assert "cannot name" in cli.fails("layout", "g.npz", "-o", "x.npy", code=2)
    assert "holds: a, b, c,d" in cli.fails("run", "t.parquet", "--where", "group=z", "--keep", "day")
    assert (
        pq.read_table(cli("run", "t.parquet", "--where", "group=c,d", "--keep", "day", out="c.parquet")).num_rows == 30
    )


def test_npz_with_several_arrays_and_columns(cli):
    np.savez("t.npz", train=normal(40, 3), test=normal(30, 3), ids=np.arange(30) + 100, y=np.arange(30) % 2)
    assert "--use one of: train, test" in cli.fails("run", "t.npz")
    table = pq.read_table(cli("run", "t.npz", "--use", "test", "--keep", "y", *QUICK, out="t.parquet"))
    assert table.column_names == ["ids", "umap_1", "umap_2", "y"] and table["ids"][0].as_py() == 100


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_object_arrays_are_never_unpickled(cli):
    np.save("t.npy", np.array([Trap()]))
    np.savez("t.npz", x=np.array([[Trap()]]))
    assert "object array" in cli.fails("run", "t.npy") and "Object arrays" in cli.fails("run", "t.npz")


@pytest.mark.filterwarnings("ignore")
def test_empty_truncated_and_wrongly_named_files_say_which(cli, tmp_path_factory):
    write_in_every_format(normal(300, 8), folder := tmp_path_factory.mktemp("formats"))
    for name in ("t.npy", "t.npz", "list.parquet", "t.feather", "csr.h5ad", "t.tsv.gz"):
        content, path = (folder / name).read_bytes(), cli.folder / name
        path.write_bytes(b"")
        assert "empty" in cli.fails("run", name)
        path.write_bytes(content[: len(content) // 2])
        assert "truncated" in cli.fails("run", name)
        path.write_bytes((folder / ("list.parquet" if name == "t.npy" else "t.npy")).read_bytes())
        assert "wrongly named" in cli.fails("run", name)
    (cli.folder / "z.csv").write_bytes(gzip.compress(CLEAN.encode()))
    (cli.folder / "u.csv").write_text(CLEAN, "utf-16")
    assert ".gz" in cli.fails("run", "z.csv") and "UTF-8" in cli.fails("run", "u.csv")
    assert "absent.npy: no such file" in cli.fails("run", "absent.npy")


def test_inspect_says_what_run_would_do(cli):
    frame_of(normal(60, 5), label="a", batch=np.arange(60) % 3).to_parquet("t.parquet")
    assert "--columns" in cli.json("inspect", "t.parquet")["run"]["refused"]
    found = cli.json("inspect", "t.parquet", "--keep", "batch")
    assert found["run"]["shape"] == [60, 5] and found["run"]["memory_bytes"] > 0 and "label" in found["columns"]
    cli("run", "t.parquet", "--keep", "batch", "--model", "m.npz", *QUICK)
    for name, kind in (("t.umap.graph.npz", "graph"), ("m.npz", "model"), ("t.umap.parquet.json", "record")):
        assert cli.json("inspect", name)["kind"] == kind
        cli("inspect", name)
        assert "n_neighbors" in cli.last.out


def test_real_parquet_files_from_every_writer_agree(cli, shared):
    names = ["pandas_wide", "pandas_list_f32_index", "polars_list", "arrow_tensor"]
    sources = [*(f"{name}.parquet" for name in names), "hf", "spark_array", "spark_vectorudt"]
    tables = [
        pq.read_table(cli("run", shared / "parquet" / name, "--metric", "cosine", out="x.parquet")) for name in sources
    ]
    assert all(table.equals(tables[0]) for table in tables)
    for name, count in (("duckdb_hive", 600), ("arrow_f16.parquet", 600), ("graphrag_entities.parquet", 217)):
        assert cli.embed(shared / "parquet" / name, *QUICK).shape == (count, 2)


def test_real_text_cytometry_and_chemistry(cli, shared):
    output = cli(
        "run", shared / "text/banking77_minilm.parquet", "--metric", "cosine", "--keep", "category", out="t.parquet"
    )
    assert label_agreement(axes_of(output), pq.read_table(output)["category"].to_numpy()) > 0.72
    cli.embed(shared / "cytometry/facs_diva.parquet", "--preprocess", "arcsinh", "--cofactor", 150, *QUICK)
    assert "'Time'" in cli.last.err and cli.record()["inputs"][0]["shape"] == [83_411, 11]
    cli.embed(shared / "chem/hiv_morgan1024.npz", "--metric", "jaccard", *QUICK)
    assert cli.record()["diagnostics"]["n_duplicate_rows"] == 365 and cli.record()["diagnostics"]["knn_recall"] >= 0.95


def test_a_table_becomes_a_new_anndata(cli):
    matrix = normal(60, 4)
    frame_of(matrix, name=[f"r{at}" for at in range(60)], kind=["a", None] * 30, y=np.arange(60) % 3).to_parquet(
        "t.parquet"
    )
    direct = cli("run", "t.parquet", "--target", "y", "--keep", "kind", *QUICK, out="t.h5ad")
    written = anndata.read_h5ad(direct)
    assert np.array_equal(written.X, matrix) and list(written.var_names) == ["x0", "x1", "x2", "x3"]
    assert written.obs_names[1] == "r1" and written.obs["kind"].isna().sum() == 30
    assert (
        cli("layout", "t.graph.npz", "--data", "t.parquet", *QUICK, out="staged.h5ad").read_bytes()
        == direct.read_bytes()
    )


def test_a_padded_title_and_a_total_are_refused(cli):
    (cli.folder / "t.csv").write_text("My table,,,,\n,,,,\n" + CLEAN)
    assert "--skip-lines 2" in cli.fails("run", "t.csv")
    (cli.folder / "t.csv").write_text(CLEAN + "Total,,1,2,3\n")
    assert "looks like a total" in cli.fails("run", "t.csv")


@pytest.mark.parametrize(
    "ids", [[bytes([255, at]) * 8 for at in range(40)], pa.array(2**63 + np.arange(40, dtype="u8"))]
)
def test_binary_and_very_long_ids_survive_text(cli, ids):
    pq.write_table(pa.table({"key": ids, "v": list(normal(40, 3))}), "t.parquet")
    output = cli("run", "t.parquet", "--id", "key", *QUICK, out="t.csv")
    assert cli.json("evaluate", output, "--data", "t.parquet")["n_rows"] == 40
