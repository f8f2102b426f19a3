"""`umapcli.embed`, and what it shares with the estimator: run's bytes, Python's words, and no side effects."""

import gc
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from conftest import ROOT
from helpers import axes_of, blobs, normal
from scipy.spatial.distance import cdist

import umapcli
from umapcli.api.parameters import PARAMETER_OF_OPTION
from umapcli.api.wording import in_python_words
from umapcli.errors import UmapcliWarning
from umapcli.stages import neighbors

EPOCHS = 20
QUICK = ("--n-epochs", EPOCHS)


def through_embed(data, **options):
    return umapcli.embed(data, n_epochs=EPOCHS, **options).coordinates


def through_estimator(data, **options):
    parameters = {PARAMETER_OF_OPTION[name]: value for name, value in options.items()}
    return umapcli.UMAP(n_epochs=EPOCHS, **parameters).fit_transform(data)


@pytest.fixture(params=[through_embed, through_estimator])
def either(request):
    return request.param


def manhattan(x, y, first=1.0):
    return first * abs(x[0] - y[0]) + np.abs(x[1:] - y[1:]).sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine", "seed": 7, "n_neighbors": 9, "min_dist": 0.3},
        {"knn": "cells", "n_components": 3, "init": "pca", "pca": 5},
        {"densmap": True, "dens_lambda": 1, "preprocess": "scale", "threads": 3},
    ],
)
def test_the_bytes_are_those_of_run(cli, either, options):
    data = blobs(500, apart=2)[0]
    flags = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in options.items()]
    assert either(data, **options).tobytes() == cli.embed(data, *flags, *QUICK).tobytes()


@pytest.mark.parametrize("store", [np.asfortranarray, np.ndarray.tolist, scipy.sparse.csc_matrix, pd.DataFrame])
def test_any_container_gives_the_same_bytes(either, store):
    data = normal(200, 6) * (normal(200, 6, seed=1) > -1)
    assert np.array_equal(either(store(data)), either(data))


def test_vectors_may_be_a_column_of_a_frame():
    data = normal(100, 6)
    frame = pd.DataFrame({"vector": list(data), "remark": ["none", 7, None, 2.5] * 25})
    for vectors in (frame, frame["vector"], frame["vector"].to_numpy()):
        assert np.array_equal(through_embed(vectors), through_embed(data))
    kept = umapcli.embed(frame, keep="remark", n_epochs=0).table["remark"]
    assert kept.to_pylist()[:4] == ["none", "7", None, "2.5"]
    assert frame["remark"][1] == 7


def test_a_frames_own_columns_choose_among_them():
    frame = pd.DataFrame(normal(100, 3), columns=["length", "depth", "mass"])
    assert np.array_equal(through_embed(frame, columns=frame.columns[1:]), through_embed(frame[["depth", "mass"]]))


def test_neighbour_lists_are_a_pair_of_arrays():
    data = normal(100, 3).astype(np.float64)
    distances = cdist(data, data)
    lists = (np.argsort(distances)[:, :20], np.sort(distances)[:, :20])
    assert np.array_equal(through_embed(lists, metric="precomputed"), through_embed(distances, metric="precomputed"))
    with pytest.raises(ValueError, match="Pass metric='precomputed'"):
        umapcli.embed(lists)
    with pytest.raises(ValueError, match="indices, then distances"):
        umapcli.embed(lists[::-1], metric="precomputed")


def test_a_frame_in_mixed_units_is_treated_as_its_file_is(cli, either):
    frame = pd.DataFrame(normal(200, 3) * [1, 1, 1000], columns=["length", "depth", "mass"])
    frame.to_parquet("t.parquet")
    assert np.array_equal(either(frame), cli.embed("t.parquet", *QUICK))


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.Table.from_pandas, lambda frame: "t.parquet"])
def test_a_table_takes_the_selecting_options(cli, convert):
    data, labels = blobs(300)
    frame = pd.DataFrame({"name": [f"r{row}" for row in range(300)], "v": list(data), "kind": labels})
    frame.to_parquet("t.parquet")
    result = umapcli.embed(convert(frame), id="name", keep=["kind"], where="kind!=0", dims=5, n_epochs=EPOCHS)
    assert os.listdir() == ["t.parquet"]
    options = ("--id", "name", "--keep", "kind", "--where", "kind!=0", "--dims", 5, *QUICK)
    assert result.table.equals(pq.read_table(cli("run", "t.parquet", *options, out="x.parquet")))
    assert np.array_equal(result.rows, np.flatnonzero(labels != 0))
    assert (result.graph != scipy.sparse.load_npz("x.graph.npz")).nnz == 0
    assert result.record["parameters"] == cli.record("x.parquet")["parameters"]


def test_arrays_serve_as_target_start_and_metric_argument(cli):
    data, labels = blobs(300, apart=1)
    start = normal(300, 3)
    weights = np.linspace(1, 2, 10)
    result = through_embed(data, target=labels, init=start, metric="wminkowski", metric_arg={"w": weights, "p": 3})
    files = ("--target", cli.save(labels, "y.npy"), "--init", cli.save(start, "s.npy"))
    metric = ("--metric=wminkowski", f"--metric-arg=w={cli.save(weights, 'w.npy')}", "--metric-arg=p=3")
    assert np.array_equal(result, cli.embed(data, *files, *metric, *QUICK))
    with pytest.raises(ValueError, match="300 rows, but target has 299"):
        umapcli.embed(data, target=labels[1:])
    with pytest.raises(ValueError, match="init has the shape"):
        umapcli.embed(data, init=start[1:])


def test_a_function_serves_as_the_metric(cli):
    data = normal(150, 4)
    expected = cli.embed(data, "--metric", f"{__file__}:manhattan", "--metric-arg", "first=3", *QUICK)
    assert np.array_equal(through_embed(data, metric=manhattan, metric_arg={"first": 3}), expected)


def test_the_files_that_are_named_are_written(cli):
    data = normal(100, 4)
    (cli.folder / "c.toml").write_text("n_neighbors = 7\nmin_dist = 0.4")
    result = umapcli.embed(data, output="x.parquet", model="m.npz", config="c.toml", min_dist=0.2, n_epochs=EPOCHS)
    assert sorted(os.listdir()) == ["c.toml", "m.npz", "x.graph.npz", "x.parquet", "x.parquet.json"]
    assert np.array_equal(axes_of("x.parquet"), cli.embed(data, "-k", 7, "--min-dist", 0.2, *QUICK))
    placed = cli("transform", "data.npy", "--model", "m.npz", out="t.parquet")
    assert np.array_equal(axes_of(placed), result.coordinates)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("key", [None, "mine"])
def test_an_anndata_gets_the_keys_of_an_h5ad_output(cli, key):
    counts = np.random.default_rng(0).poisson(2, (200, 80)).astype(np.float32)
    cells = anndata.AnnData(scipy.sparse.csr_matrix(counts))
    cells.write_h5ad("cells.h5ad")
    result = umapcli.embed(cells, key=key, n_epochs=EPOCHS)
    written = anndata.read_h5ad(cli("run", "cells.h5ad", *(("--key", key) if key else ()), *QUICK, out="x.h5ad"))
    assert np.array_equal(cells.obsm[key or "X_umap"], result.coordinates)
    assert np.array_equal(written.obsm[key or "X_umap"], result.coordinates)
    assert set(cells.obsp) == set(written.obsp)
    assert all((cells.obsp[name] != written.obsp[name]).nnz == 0 for name in written.obsp)
    np.testing.assert_equal(dict(cells.uns), dict(written.uns))
    assert np.array_equal(cells.X.toarray(), counts)


def test_a_call_is_quiet_unless_asked(either, capfd):
    data = normal(10, 3)
    with warnings.catch_warnings(action="error"):
        either(data)
    assert capfd.readouterr() == ("", "")
    either(data, verbose=True)
    assert "clamped" in capfd.readouterr().err


def test_a_shortfall_is_a_warning_at_the_callers_line(either):
    data = normal(100, 4)
    data[5] = 0
    with pytest.warns(UmapcliWarning, match="Without any neighbour") as caught:
        either(data, metric="cosine")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "options, fact",
    [
        ({"min_dist": 2}, r"min_dist \(2.0\) must not exceed spread"),
        ({"n_neighbors": 1}, "n_neighbors must be from 2"),
        ({"metric": "cosin"}, "Is it cosine"),
        ({"metric": "precomputed"}, "metric='precomputed' needs a square matrix"),
        ({"metric": "minkowski", "metric_arg": {"q": 1}}, "no argument 'q'"),
        ({"seed": -1}, "(seed|random_state) must be from 0"),
    ],
)
def test_errors_name_python_parameters(either, options, fact):
    with pytest.raises(ValueError, match=fact) as caught:
        either(normal(50, 3), **options)
    assert "--" not in str(caught.value)


def test_bad_data_and_unknown_options_are_value_errors():
    with pytest.raises(ValueError, match=r"data: row 1 has .*NaN.* pass drop_invalid=True"):
        umapcli.embed(np.array([[1, 2], [np.nan, 3], [4, 5]]))
    with pytest.raises(ValueError, match="real numbers"):
        umapcli.embed([["a", "b"]])
    with pytest.raises(ValueError, match="Is it min_dist"):
        umapcli.embed(normal(9, 2), mindist=1)
    with pytest.raises(ValueError, match="it is called seed"):
        umapcli.embed(normal(9, 2), random_state=1)


@pytest.mark.parametrize(
    "message, for_embed",
    [
        ("Pass --knn exact, or --pca 50 for cells.", "Pass knn='exact', or pca=50 for cells."),
        ("Pass --columns 'x*,y' (or --keep it).", "Pass columns='x*,y' (or keep it)."),
        ("Pass --use one of: X, raw", "Pass use one of: X, raw"),
        ("too few for -k 31. Pass --keep batch.", "too few for n_neighbors=31. Pass keep='batch'."),
        ("Pass --transpose, or --assume rows.", "Pass transpose=True, or assume='rows'."),
        ("for degrees, pass --metric-arg degrees=1.", "for degrees, pass metric_arg={'degrees': 1}."),
        ("Pass --columns age (or --keep sex). Then --keep it.", "Pass columns='age' (or keep='sex'). Then keep it."),
        ("Pass --columns from: a, b", "Pass columns from: a, b"),
        ("Pass --metric precomputed --assume symmetric.", "Pass metric='precomputed', assume='symmetric'."),
        ("no column '--seed' in top-k --unknown", "no column '--seed' in top-k --unknown"),
    ],
)
def test_flags_become_parameters(message, for_embed):
    assert in_python_words(message) == for_embed


def test_the_estimator_points_to_embed_for_what_it_lacks():
    reworded = in_python_words("Pass --seed 1 or --unpack-bits.", PARAMETER_OF_OPTION)
    assert reworded == "Pass random_state=1 or umapcli.embed's unpack_bits=True."


def test_the_callers_arrays_are_left_alone(either, tmp_path, monkeypatch):
    unsorted = scipy.sparse.random_array((80, 20), density=0.5, format="csr", rng=0, dtype=np.float32)[:, ::-1]
    unsorted.data[::7] = 0
    before = unsorted.data.copy(), unsorted.indices.copy()
    either(unsorted, metric="cosine")
    assert np.array_equal(unsorted.data, before[0])
    assert np.array_equal(unsorted.indices, before[1])

    monkeypatch.setattr("umapcli.numerics.storage.MAX_STREAMED_BYTES", 0)
    np.save(tmp_path / "zeros.npy", np.zeros((2000, 8), np.float32))
    edited = np.load(tmp_path / "zeros.npy", mmap_mode="c")
    edited[:] = normal(2000, 8)
    assert np.array_equal(either(edited), either(normal(2000, 8)))
    assert np.array_equal(edited, normal(2000, 8))


def test_a_call_leaves_the_process_as_it_was(either):
    def state():
        return dict(os.environ), list(sys.path), gc.isenabled(), gc.get_freeze_count(), np.geterr(), warnings.filters[:]

    either(normal(20, 3))  # libraries may add warning filters when they are first imported
    before = state()
    random_state = np.random.get_state()[1].copy()
    either(normal(300, 5), threads=1, knn="cells")
    assert state() == before
    assert np.array_equal(np.random.get_state()[1], random_state)


def test_two_threads_embed_at_once(either):
    data = [blobs(3000, seed=seed)[0] for seed in range(4)]

    def run(number):
        return either(data[number], knn="cells", threads=1 + number).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [run(number) for number in range(4)]


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_embeds(either):
    data = blobs(3000)[0]
    expected = either(data, threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(either, (data,), {"threads": 2}).get(timeout=120), expected)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_call_in_mid_search_holds_up_no_other_thread_or_child(monkeypatch):
    data = normal(100, 3)
    expected = through_embed(data)
    is_searching = threading.Event()
    may_go_on = threading.Event()
    search_all = neighbors.search_all

    def search_after_a_pause(*arguments):
        if not is_searching.is_set():
            is_searching.set()
            may_go_on.wait()
        return search_all(*arguments)

    monkeypatch.setattr(neighbors, "search_all", search_after_a_pause)
    with ThreadPoolExecutor(2) as threads:
        paused = threads.submit(through_embed, data)
        try:
            assert is_searching.wait(60)
            assert np.array_equal(threads.submit(through_embed, data).result(timeout=60), expected)
            with multiprocessing.get_context("fork").Pool(1) as children:
                assert np.array_equal(children.apply_async(through_embed, (data,)).get(timeout=60), expected)
        finally:
            may_go_on.set()
    assert np.array_equal(paused.result(), expected)


def test_embed_loads_no_command_line_and_sets_no_variable():
    script = (
        "import os, sys, numpy, umapcli; before = dict(os.environ);"
        "umapcli.embed(numpy.random.default_rng(0).random((50, 3)));"
        "print(dict(os.environ) == before, sorted({'typer', 'rich', 'sklearn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True []\n"


@pytest.mark.filterwarnings("ignore")
def test_the_manuals_examples_run(cli):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
        exec(example, names)
    assert np.array_equal(names["again"].transform(names["X"][1500:]), names["new"])
    assert names["cells"].obsm["X_umap"].shape == (1797, 2)


def test_a_file_can_be_written_again_after_a_refusal(cli):
    cells = anndata.AnnData(np.full((20, 3), np.nan))
    cells.write_h5ad("cells.h5ad")
    with pytest.raises(ValueError, match="NaN"):
        umapcli.embed("cells.h5ad")
    cells.X = normal(20, 3)
    cells.write_h5ad("cells.h5ad")
    assert np.array_equal(through_embed("cells.h5ad"), through_embed(normal(20, 3)))
