"""`run`, its stages, its options and its files."""

import hashlib
import json
import os
import pty
import subprocess
import sys
from importlib.resources import files

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from conftest import COMMAND
from helpers import axes_of, blobs, label_agreement, nearest, normal

from umapcli import __version__

SCHEMA = json.loads(files("umapcli").joinpath("record.schema.json").read_text())


@pytest.fixture
def data(cli):
    return cli.save(blobs(400, apart=2)[0])


@pytest.mark.parametrize("init", ["spectral", "random", "pca"])
@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_run_equals_its_stages(cli, digits_file, knn, init, suffix):
    graph_options = (*knn, "--metric", "cosine", "--keep", "digit", "--seed", 7)
    graph = cli("graph", digits_file, *graph_options, out="g.npz")
    start = cli("init", graph, "--init", init, "--data", digits_file, out="start.npy")
    staged = cli("layout", graph, "--init", start, "--n-epochs", 50, out=f"staged.{suffix}")
    direct = cli("run", digits_file, *graph_options, "--init", init, "--n-epochs", 50, out=f"direct.{suffix}")
    assert direct.read_bytes() == staged.read_bytes()
    assert graph.read_bytes() == (cli.folder / "direct.graph.npz").read_bytes()
    assert cli.record(staged.name)["parameters"] == cli.record(direct.name)["parameters"]


@pytest.mark.parametrize("search", ["exact", "cells", "pynndescent"])
@pytest.mark.xdist_group("pynndescent")
def test_thread_count_changes_no_byte(cli, search):
    source, results = cli.save(blobs(12_000, 20, apart=1)[0]), set()
    for threads in (1, 2, 3, 8) if search != "pynndescent" else (1, 2, 3):
        arguments = ("run", source, "--knn", search, "--threads", threads, "--n-epochs", 40, "-o", f"{threads}.npy")
        assert cli.process(*arguments).returncode == 0
        results.add(tuple((cli.folder / f"{threads}.{ending}").read_bytes() for ending in ("npy", "graph.npz")))
    assert len(results) == 1


def test_default_outputs_and_nothing_else(cli, digits_file):
    (cli.folder / "dir").mkdir()
    (cli.folder / "dir/cells.parquet").symlink_to(digits_file)
    cli("run", "dir/cells.parquet", "--keep", "digit")
    assert cli.last.out == ""
    written = {"cells.parquet", "cells.umap.parquet", "cells.umap.graph.npz", "cells.umap.parquet.json"}
    assert set(os.listdir("dir")) == written
    table = pq.read_table("dir/cells.umap.parquet")
    assert table.column_names == ["id", "umap_1", "umap_2", "digit"] and table["umap_1"].type == pa.float32()
    assert table["digit"].equals(pq.read_table(digits_file)["digit"])
    cli("graph", "dir/cells.parquet")
    cli("init", "dir/cells.umap.graph.npz")
    cli("layout", "dir/cells.umap.graph.npz", "--init", "dir/cells.umap.init.npy")
    assert set(os.listdir("dir")) - written == {
        "cells.umap.graph.npz.json",
        "cells.umap.init.npy",
        "cells.umap.init.npy.json",
    }


def test_every_format_holds_the_same_coordinates(cli, data):
    import anndata

    expected = np.load(cli("run", data, out="new/folder/x.npy"))
    assert expected.dtype == np.float32 and expected.shape == (400, 2)
    assert np.array_equal(axes_of(cli("run", data, out="x.parquet")), expected)
    assert np.array_equal(anndata.read_h5ad(cli("run", data, out="x.h5ad")).obsm["X_umap"], expected)
    for name, delimiter in (("x.csv", ","), ("x.tsv", "\t")):
        table = pyarrow.csv.read_csv(
            cli("run", data, out=name), parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter)
        )
        assert table["id"].to_pylist() == list(range(400))
        assert np.array_equal(np.column_stack([table["umap_1"], table["umap_2"]]).astype(np.float32), expected)


def test_graph_file_is_what_scipy_and_numpy_expect(cli, data, knn):
    stored = cli.graph(data, *knn)
    graph = scipy.sparse.load_npz("built.npz")
    assert graph.shape == (400, 400) and (graph != graph.T).nnz == 0 and not graph.diagonal().any()
    assert graph.has_canonical_format and stored["format_version"] == 1
    indices, distances, rows = stored["knn_indices"], stored["knn_distances"], np.load(data)
    assert indices.shape == (400, 15) and np.array_equal(indices[:, 0], np.arange(400))
    assert distances == pytest.approx(np.linalg.norm(rows[indices] - rows[:, None], axis=2), rel=1e-5)
    assert (np.diff(distances) >= 0).all()


def test_records_follow_the_schema_and_tell_the_whole_story(cli, data):
    cli("graph", data, "-k", 9, "--seed", 5, out="g.npz")
    cli("init", "g.npz", "--n-components", 3, out="s.npy")
    output = cli("layout", "g.npz", "--init", "s.npy", out="x.parquet")
    cli("run", data, out="r.parquet")
    for name in ("g.npz", "s.npy", "x.parquet", "r.parquet"):
        jsonschema.validate(cli.record(name), SCHEMA)
    record = cli.record("x.parquet")
    assert [parent["command"] for parent in record["parents"]] == ["graph", "init"] and record["seed"] == 5
    expected = {"n_neighbors": 9, "metric": "euclidean", "n_components": 3, "init": "spectral", "n_epochs": 400}
    assert expected.items() <= record["parameters"].items()
    assert record["outputs"][0]["sha256"] == hashlib.sha256(output.read_bytes()).hexdigest()
    assert record["parents"][0]["inputs"][0]["shape"] == [400, 10]


def test_graph_is_reused_only_while_all_that_shaped_it_matches(cli):
    def write(values=None, ids=range(300), labels="a"):
        vectors = list(normal(300, 5) if values is None else values)
        pq.write_table(pa.table({"id": list(ids), "tag": [labels] * 300, "v": vectors}), "t.parquet")

    def is_reused(*options):
        cli("run", "t.parquet", "--keep", "tag", "--n-epochs", 5, *options)
        assert ("Reusing" in cli.last.err) == cli.record("t.umap.parquet")["diagnostics"]["graph_reused"]
        return "Reusing" in cli.last.err

    write()
    assert not is_reused()
    fresh = (cli.folder / "t.umap.parquet").read_bytes()
    assert is_reused("--min-dist", 0.5, "--threads", 1, "--n-components", 3)
    assert is_reused() and (cli.folder / "t.umap.parquet").read_bytes() == fresh
    for change in (("-k", 8), ("--seed", 1), ("--metric", "cosine"), ("--pca", 3), ("--dims", 4), ("--keep", "")):
        assert not is_reused(*change) and not is_reused()
    for change in ({"values": normal(300, 5, seed=1)}, {"ids": range(1, 301)}, {"labels": "b"}):
        write(**change)
        assert not is_reused()
        write()
        assert not is_reused()
    (cli.folder / "t.umap.graph.npz").write_bytes((cli.folder / "t.umap.graph.npz").read_bytes()[:-500])
    assert "--force" in cli.fails("run", "t.parquet", "--keep", "tag")
    assert not is_reused("--force")


GRAPH_OPTIONS = [
    "-k 8",
    "--metric cosine",
    "--metric minkowski --metric-arg p=3",
    "--local-connectivity 2",
    "--set-op-mix-ratio 0.5",
    "--dims 5",
    "--pca 3",
    "--preprocess scale",
    "--preprocess arcsinh",
    "--knn cells --recall 0.3",
]
LAYOUT_OPTIONS = [
    "--seed 1",
    "--init random",
    "--init pca",
    "--min-dist 0.5",
    "--spread 2",
    "--n-epochs 77",
    "--learning-rate 0.5",
    "--repulsion-strength 2",
    "--negative-sample-rate 2",
    "--densmap",
]


@pytest.mark.parametrize("options", GRAPH_OPTIONS + LAYOUT_OPTIONS)
def test_every_option_changes_its_own_stage(cli, data, options):
    plain, plain_graph = cli.embed(data), scipy.sparse.load_npz("embedded.graph.npz")
    assert not np.array_equal(cli.embed(data, *options.split()), plain)
    assert ((scipy.sparse.load_npz("embedded.graph.npz") != plain_graph).nnz > 0) == (options in GRAPH_OPTIONS)


def test_layout_options_have_their_familiar_effects(cli, digits):
    def spacing(*options):
        layout = cli.embed(digits[0], *options)
        return np.median(np.linalg.norm(layout[nearest(layout, 1)[:, 0]] - layout, axis=1))

    usual = spacing()
    assert spacing("--min-dist", 0) < usual < spacing("--min-dist", 0.5) / 1.5
    assert spacing("--min-dist", 0.3, "--spread", 3) == pytest.approx(3 * usual, rel=1e-3)
    assert spacing("--repulsion-strength", 0.2) < usual < spacing("--negative-sample-rate", 20)


@pytest.mark.parametrize("n_components", [1, 3, 10, 100])
def test_any_number_of_components(cli, digits, n_components):
    layout = cli.embed(digits[0][:900], "--n-components", n_components, "--n-epochs", 200)
    assert layout.shape == (900, n_components) and label_agreement(layout, digits[1][:900]) > 0.9


def test_a_start_from_a_file_is_matched_by_id(cli, digits_file):
    graph, start = cli("graph", digits_file, out="g.npz"), cli("run", digits_file, out="first.parquet")
    pq.write_table(pq.read_table(start).take(np.arange(1797)[::-1]), "reversed.parquet")
    kept = cli("layout", graph, "--init", "reversed.parquet", "--n-epochs", 0, out="same.npy")
    assert np.array_equal(np.load(kept), axes_of(start))


def test_a_start_from_another_graph_is_refused(cli, data):
    cli("init", cli("graph", data, out="g.npz"), out="start.npy")
    other_data = cli("graph", cli.save(normal(400, 10), "other.npy"), out="other.npz")
    assert "other data" in cli.fails("layout", other_data, "--init", "start.npy")
    assert "n_neighbors 15, not 8" in cli.fails(
        "layout", cli("graph", data, "-k", 8, out="k8.npz"), "--init", "start.npy"
    )
    assert "has 30 rows, but the graph has 400" in cli.fails(
        "layout", "g.npz", "--init", cli.save(normal(30, 2), "short.npy")
    )
    assert "has 2 dimensions" in cli.fails("layout", "g.npz", "--init", "start.npy", "--n-components", 3)


@pytest.mark.parametrize(
    "options",
    [
        "--min-dist 2",
        "--min-dist inf",
        "--spread nan",
        "--learning-rate inf",
        "-k 1",
        "-k many",
        "--n-components 101",
        "--metric cosin",
        "--metric-arg p=3",
        "--init spectrall",
        "--threads 0",
        "--seed -1",
        "--max-memory lots",
        "--no-such-option",
        "-o x.xlsx",
        "--graph g.npz --no-graph",
    ],
)
def test_bad_options_are_refused_before_any_data_is_read(cli, options):
    assert "absent" not in cli.fails("run", "absent.npy", *options.split(), code=2)


def test_the_last_of_a_repeated_option_wins(cli, data):
    cli.embed(data, "-k", 5, "-k", 7)
    assert cli.record()["parameters"]["n_neighbors"] == 7


def test_an_input_is_never_overwritten(cli, data):
    os.link(data, "hard.npy")
    os.symlink(data, "soft.npy")
    for name in (data, "hard.npy", "soft.npy"):
        assert "input" in cli.fails("run", data, "-o", name)
    assert "both" in cli.fails("run", data, "-o", "x.npy", "--provenance", "x.npy")
    assert "cannot be written" in cli.fails("run", data, "-o", "data.npy/x.npy")


def test_an_unnamed_path_is_overwritten_only_if_it_is_ours_for_the_same_input(cli):
    cli("run", cli.save(normal(50, 3), "a.npy"))
    cli("run", "a.npy", "--min-dist", 0.3)
    pq.write_table(pa.table({"v": list(normal(50, 3))}), "a.parquet")
    message = cli.fails("run", "a.parquet")
    assert "a.npy" in message and "-o" in message
    assert "--graph" in cli.fails("run", cli.save(normal(50, 3, 1), "b.npy"), "-o", "a.umap.csv")
    (cli.folder / "a.umap.parquet").write_text("edited by hand")
    assert "-o" in cli.fails("run", "a.npy")
    (cli.folder / "mine.graph.npz").write_text("precious")
    assert "--graph" in cli.fails("run", "a.npy", "-o", "mine.npy")


@pytest.mark.parametrize("arguments", ["--help", "--version", "run --help"])
def test_help_and_version_import_neither_numpy_nor_numba(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, *arguments.split()], capture_output=True, text=True
    )
    assert result.returncode == 0 and "typer" in result.stderr
    assert "numpy" not in result.stderr and "numba" not in result.stderr
    assert arguments != "--version" or result.stdout == f"umapcli {__version__}\n"


def test_a_terminal_gets_bars_and_a_log_gets_plain_lines(cli, data):
    reader, terminal = pty.openpty()
    process = subprocess.Popen([COMMAND, "run", data], stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # how a terminal reports its end
        while True:
            shown += os.read(reader, 1 << 16)
    assert process.wait() == 0 and "━".encode() in shown
    assert "\x1b" not in cli.process("run", data).stderr
    assert cli.process("run", data, "--quiet").stderr == ""
