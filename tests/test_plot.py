"""`plot`: which columns are drawn, and the files."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata
import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from drawn import MARKUP, coordinates, pixels_of, svg_points, svg_texts
from helpers import normal

from umapcli import plotting
from umapcli.artifacts import Coordinates, Rows
from umapcli.io.tables.source import TableSource
from umapcli.plotting.colours import PALETTE
from umapcli.report import Report

VIRIDIS_ENDS = ("#440154", "#fde724")
N = 40
XY = normal(N, 2)
NOISE = normal(N, 4, seed=1)


def table_with(x, y, *others):
    """XY under those two names, after other columns of numbers. The y comes first."""
    noise = dict(zip(others, NOISE.T, strict=False))
    cells = [f"c{row}" for row in range(N)]
    pd.DataFrame({"cell": cells, **noise, y: XY[:, 1], x: XY[:, 0]}).to_csv("t.csv", index=False)
    return "t.csv"


def assert_shows_xy(path, labels):
    places, _ = svg_points(path)
    assert np.corrcoef(places[:, 0], XY[:, 0])[0, 1] > 0.999
    assert np.corrcoef(places[:, 1], XY[:, 1])[0, 1] > 0.999
    assert svg_texts(path)[:2] == labels


@pytest.fixture
def cells(cli):
    """Only the second half of the cells has CD3E in X, and only the first half in the layer."""
    is_second_half = np.arange(N) >= N // 2
    counts = np.column_stack([is_second_half, np.zeros(N)]).astype(np.float32)
    obs = pd.DataFrame({"side": np.where(is_second_half, "right", "left")}, [f"<i>r{row}</i>" for row in range(N)])
    data = anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, pd.DataFrame(index=["CD3E", "other"]))
    data.layers["flipped"] = 1 - counts
    data.obsm = {"X_pca": XY, "X_tsne": XY, "spatial": XY}
    data.write_h5ad("cells.h5ad")
    data[::-1].copy().write_h5ad("reversed.h5ad")
    return "cells.h5ad"


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF"), ("html", b"<")])
def test_every_format_is_written_the_same_each_time(cli, digits_file, suffix, start):
    options = ("--where", "digit=1,2", "--keep", "digit", "--n-epochs", 10)
    cli("run", digits_file, *options, "--plot", f"first.{suffix}", out="x.parquet")
    again = cli(
        "plot", "x.parquet", *(("--graph", "x.graph.npz") if suffix == "html" else ()), out=f"again.{suffix}"
    ).read_bytes()
    assert again.startswith(start)
    assert again == Path(f"first.{suffix}").read_bytes()


def test_caption_has_the_seed_and_hyperparameters_and_there_are_no_ticks(cli):
    cli.embed(normal(100, 3), "--seed", 7, "-k", 9, "--min-dist", 0)
    *labels, caption = svg_texts(cli("plot", "embedded.npy", out="p.svg"))
    assert labels == ["UMAP 1", "UMAP 2"]
    for part in ("seed 7", "n_neighbors 9", "min_dist 0.0", "euclidean"):
        assert part in caption


@pytest.mark.parametrize(
    "names, labels",
    [
        (("umap_1", "umap_2", "nCount", "percent.mt"), ["UMAP 1", "UMAP 2"]),
        (("UMAP1", "UMAP2", "x", "y"), ["UMAP 1", "UMAP 2"]),
        (("X_umap-0", "X_umap-1", "PC_1", "PC_2"), ["UMAP 1", "UMAP 2"]),
        (("x_umap", "y_umap", "tSNE_1", "tSNE_2"), ["UMAP 1", "UMAP 2"]),
        (("umapharmony_1", "umapharmony_2", "nCount"), ["umapharmony_1", "umapharmony_2"]),
        (("tsne.x", "tsne.y", "x", "y"), ["t-SNE 1", "t-SNE 2"]),
        (("x", "y", "area"), ["x", "y"]),
        (("PC1", "PC2"), ["PC 1", "PC 2"]),
        (("V1", "V2"), ["V1", "V2"]),
    ],
)
def test_the_layout_is_found_and_called_what_it_is(cli, names, labels):
    assert_shows_xy(cli("plot", table_with(*names), out="p.svg"), labels)


@pytest.mark.parametrize(
    "names", [("umap_1", "umap_2", "wnnUMAP_1", "wnnUMAP_2"), ("first", "second", "nCount", "percent mt")]
)
def test_axes_are_asked_for_when_in_doubt(cli, names):
    cli.follow("plot", table_with(*names), "-o", "p.svg")
    x, y, *_ = names
    assert_shows_xy(cli("plot", "t.csv", "--axes", f"{x},{y}", out="p.svg"), [x, y])


def test_a_start_in_doubt_is_offered_no_option_that_layout_lacks(cli):
    graph = cli("graph", cli.save(NOISE), out="g.npz")
    message = cli.fails("layout", graph, "--init", table_with("umap_1", "umap_2", "wnnUMAP_1", "wnnUMAP_2"))
    assert "--" not in message
    cli("layout", graph, "--init", table_with("umap_1", "umap_2"), "--n-epochs", 0)


@pytest.mark.parametrize("axes", ["umap_1,nothing", "cell,umap_2", "umap_1"])
def test_unusable_axes_are_refused_with_usable_ones(cli, axes):
    assert "umap_1,umap_2" in cli.follow("plot", table_with("umap_1", "umap_2"), "--axes", axes, "-o", "p.svg")


def test_arrays_and_vector_columns_are_named_by_what_is_known(cli):
    assert_shows_xy(cli("plot", cli.save(XY), out="p.svg"), ["Dimension 1", "Dimension 2"])
    pq.write_table(pa.table({"embedding": list(NOISE), "umap": list(XY)}), "v.parquet")
    assert_shows_xy(cli("plot", "v.parquet", out="p.svg"), ["UMAP 1", "UMAP 2"])
    np.savez("two.npz", first=XY, second=NOISE)
    cli.follow("plot", "two.npz", "-o", "p.svg")
    assert_shows_xy("p.svg", ["first 1", "first 2"])


def test_obsm_is_named_by_its_key(cli, cells):
    cli.follow("plot", cells, "-o", "p.svg")
    for key, word in {"X_pca": "PC", "obsm/X_tsne": "t-SNE", "spatial": "spatial"}.items():
        assert_shows_xy(cli("plot", cells, "--key", key, out="p.svg"), [f"{word} 1", f"{word} 2"])


def test_rows_without_coordinates_are_refused(cli):
    values = XY.copy()
    values[3] = np.nan
    assert "'<i>r3</i>'. Remove" in cli.fails("plot", coordinates(values), "-o", "p.svg")
    cli("plot", coordinates(np.delete(values, 3, axis=0)), out="p.svg")


def test_only_the_columns_that_are_drawn_are_read(cli, monkeypatch):
    names_read = []
    read = TableSource.column
    monkeypatch.setattr(TableSource, "column", lambda source, name: names_read.append(name) or read(source, name))
    cli("plot", coordinates(XY, kind=["a", "b"] * 20, text=["long"] * N), "--color", "kind", out="p.svg")
    assert set(names_read) == {"id", "kind"}


def test_reading_options_are_for_the_coordinates_without_data(cli):
    Path("t.csv").write_text("made by hand\n" + pd.DataFrame(XY, columns=["x", "y"]).to_csv(sep=";", decimal=","))
    assert_shows_xy(cli("plot", "t.csv", "--skip-lines", 1, "--decimal", ",", out="p.svg"), ["x", "y"])
    assert_shows_xy(cli("plot", cli.save(XY.T), "--transpose", out="p.svg"), ["Dimension 1", "Dimension 2"])


@pytest.mark.parametrize(
    "arguments, flag",
    [
        (("c.parquet", "--key", "X_pca"), "--key"),
        (("data.npy", "--key", "X_pca"), "--key"),
        (("data.npy", "--axes", "a,b"), "--axes"),
        (("cells.h5ad", "--axes", "a,b"), "--axes"),
        (("c.parquet", "--header", "no"), "--header"),
        (("c.parquet", "--hover", "id"), "--hover"),
        (("c.parquet", "--data", "cells.h5ad"), "--data"),
        (("data.npy", "--data", "c.parquet", "--color", "umap_1", "--id", "id"), "--id"),
        (("c.parquet", "--color", "id", "--use", "X"), "--use"),
        (("c.parquet", "--data", "cells.h5ad", "--color", "side", "--use", "X"), "--use"),
        (("c.parquet", "--data", "cells.h5ad", "--color", "CD3E", "--use", "X_pca"), "--use"),
    ],
)
def test_an_option_that_has_no_use_is_refused(cli, cells, arguments, flag):
    coordinates(XY)
    cli.save(XY)
    assert flag in cli.fails("plot", *arguments, "-o", "p.svg", code=2)


@pytest.mark.parametrize(
    "arguments, colours",
    [
        (("c.parquet", "--data", "reversed.h5ad", "--color", "side"), PALETTE[:2]),
        (("c.parquet", "--data", "reversed.h5ad", "--color", "CD3E"), VIRIDIS_ENDS),
        (("c.parquet", "--data", "reversed.h5ad", "--color", "CD3E", "--use", "flipped"), VIRIDIS_ENDS[::-1]),
        (("data.npy", "--data", "cells.h5ad", "--color", "CD3E"), VIRIDIS_ENDS),
    ],
)
def test_colour_comes_from_obs_or_a_gene(cli, cells, arguments, colours):
    values = np.column_stack([np.arange(N), np.zeros(N)])
    coordinates(values)
    cli.save(values)
    places, drawn = svg_points(cli("plot", *arguments, out="p.svg"))
    assert drawn[places[:, 0].argsort()].tolist() == [colour.lower() for colour in colours for _ in range(N // 2)]


def test_a_missing_colour_is_refused_with_those_that_there_are(cli, cells):
    assert "one of: side" in cli.fails("plot", coordinates(XY), "--data", cells, "--color", "CD4", "-o", "p.svg")
    cli("plot", "c.parquet", "--data", cells, "--color", "side", out="p.svg")


def test_labels_stay_text_and_77_all_appear(cli):
    names = MARKUP[:1] + MARKUP[2:] + [f"topic {number}" for number in range(74)]
    texts = svg_texts(cli("plot", coordinates(normal(770, 2), topic=names * 10), "--color", "topic", out="p.svg"))
    assert set(names) <= set(texts)


@pytest.mark.parametrize("values", [[f"\x00{number}" for number in range(10)] * 4, XY[:, 0]])
def test_control_characters_are_spelled_out(cli, values):
    pq.write_table(pa.table({"a\x07": XY[:, 0], "b\ufffe": XY[:, 1], "c\x1b": values}), "t.parquet")
    options = ("--axes", "a\x07,b\ufffe", "--color", "c\x1b", "--title", "d\x08\udce9")
    texts = svg_texts(cli("plot", "t.parquet", *options, out="p.svg"))
    assert {r"a\x07", r"b\ufffe", r"c\x1b", r"d\x08\udce9"} <= set(texts)
    cli("plot", "t.parquet", *options, out="p.html")


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_aspect_is_equal_and_a_rare_class_is_not_buried(cli, n):
    values = np.random.default_rng(0).random((n, 2)) * [4, 1]
    kinds = np.where(np.arange(n) < 200, "rare", "common")
    picture = cli("plot", coordinates(values, kind=kinds), "--color", "kind", out="p.png")
    common = pixels_of(picture, PALETTE[0])
    rare = pixels_of(picture, PALETTE[1])
    height, width = np.ptp(np.quantile(common, [0.01, 0.99], axis=0), axis=0)
    assert width / height == pytest.approx(4, rel=0.05)
    assert len(rare) / len(common) > 1.1 * 200 / n


def test_importing_the_figure_leaves_logging_alone():
    code = "import logging, umapcli.plotting.figure; print(logging.getLogger('matplotlib').level)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "0\n"


def test_threads_draw_alike_and_leave_matplotlibs_settings_alone(tmp_path):
    picture = plotting.Picture(Coordinates(XY, Rows(N)), [], "caption", {})
    paths = [tmp_path / f"{number}.svg" for number in range(4)]
    before = matplotlib.rcParams.copy()
    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(lambda path: plotting.draw(path, ".svg", picture, Report()), paths))
    assert len({path.read_bytes() for path in paths}) == 1
    assert matplotlib.rcParams.find_all("font|svg|text|pdf") == before.find_all("font|svg|text|pdf")


def test_the_page_states_its_policy_before_any_script(cli):
    assert "default-src 'none'" in cli("plot", coordinates(XY), out="p.html").read_text().partition("<script")[0]


def test_axes_may_be_numbered_in_brackets_and_odd_names_are_offered_first(cli):
    values = np.random.default_rng(0).normal(size=(30, 4))
    np.savetxt("l.csv", values, delimiter=",", header="depth,mito,X_umap[0],X_umap[1]", comments="")
    assert {"UMAP 1", "UMAP 2"} <= set(svg_texts(cli("plot", "l.csv", out="p.svg")))
    np.savetxt("l.csv", values, delimiter=",", header="depth,mito,umap_across,umap_up", comments="")
    assert "--axes umap_across,umap_up" in cli.follow("plot", "l.csv", "-o", "p.svg")
