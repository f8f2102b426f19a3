"""What a figure shows: panels, names, colours, and the values of genes."""

import itertools
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from drawn import coordinates, pixels_of, svg_points, svg_texts
from helpers import blobs, normal

from umapcli import plotting
from umapcli.columns.categories import Categories
from umapcli.plotting import colours


@pytest.fixture
def drawn(monkeypatch):
    """The pictures and the figures that commands make."""
    from umapcli.plotting import figure

    found = []
    draw, save = plotting.draw, figure._save
    monkeypatch.setattr(plotting, "draw", lambda path, **parts: found.append(parts["picture"]) or draw(path, **parts))
    monkeypatch.setattr(figure, "_save", lambda made, *rest: found.append(made) or save(made, *rest))
    return found


@pytest.fixture
def counts(cli):
    values = np.random.default_rng(0).poisson(np.linspace(0.3, 3, 300)[:, None], (300, 80)).astype("f4")
    var = pd.DataFrame({"hgnc": [f"CD{number}A" for number in range(80)]}, [f"ENSG{number}" for number in range(80)])
    cells = anndata.AnnData(scipy.sparse.csr_matrix(values), var=var, obsm={"scores": values[:, 5:8]})
    cells.layers["doubled"] = 2 * cells.X
    cells.write_h5ad("cells.h5ad")
    cli("run", "cells.h5ad", "--n-epochs", 10, out="c.parquet")
    return values


def test_each_colour_and_each_class_of_a_split_gets_a_panel(cli, drawn):
    values, labels = blobs(400, d=2)
    table = coordinates(values, kind=labels, depth=values[:, 0], week=np.where(np.arange(400) < 100, "one", "two"))
    texts = svg_texts(cli("plot", table, "--color", "kind,depth", "--split", "week", out="p.svg"))
    assert texts.count("week: one") == texts.count("week: two") == 2
    axes = drawn[1].axes
    assert not any(
        one.get_tightbbox().overlaps(other.get_tightbbox()) for one, other in itertools.combinations(axes, 2)
    )
    is_backdrop = (axes[0].collections[0].get_facecolors()[:, :3] > 0.9).all(axis=1)
    assert is_backdrop.tolist() == [True] * 300 + [False] * 100
    repeated = cli("plot", table, "--color", "kind", "--color", "depth", "--split", "week", out="again.svg")
    assert repeated.read_bytes() == Path("p.svg").read_bytes()
    assert "has room for 36" in cli.fails("plot", table, "--split", "depth", "-o", "x.png")


def test_names_sit_on_the_densest_parts_without_collisions(cli, drawn):
    values, labels = blobs(3000, d=2, centres=30, apart=12)
    values[::7] = normal(429, 2) * 12
    cli("plot", coordinates(values, kind=[f"type {label}" for label in labels]), "--color", "kind", out="p.png")
    texts = drawn[1].axes[0].texts
    assert len(texts) >= 27
    boxes = [text.get_window_extent() for text in texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    centres = [np.median(values[labels == int(text.get_text()[5:])], axis=0) for text in texts]
    assert np.median(np.linalg.norm(np.subtract([text.get_position() for text in texts], centres), axis=1)) < 2


def test_mixed_batches_are_not_named_on_the_map(cli, drawn):
    cli("plot", coordinates(normal(3000, 2), batch=["a", "b", "c"] * 1000), "--color", "batch", out="p.png")
    assert len(drawn[1].axes[0].texts) == 0


def test_classes_that_touch_differ_in_colour():
    points = np.random.default_rng(0).random((20_000, 2), np.float32) * 10
    codes = points.astype(int) @ [10, 1]
    classes = colours.colour_classes(Categories(codes, list(map(str, range(100)))), points, "", None)
    grid = np.reshape(classes.colours, (10, 10))
    assert (grid[1:] != grid[:-1]).all()
    assert (grid[:, 1:] != grid[:, :-1]).all()


def test_a_gene_is_drawn_as_the_run_saw_it_with_expressing_cells_on_top(cli, counts, drawn):
    totals = counts.sum(axis=1)
    expected = np.log1p(counts[:, 3] / totals * np.median(totals))
    texts = svg_texts(cli("plot", "c.parquet", "--data", "cells.h5ad", "--color", "CD3A", out="p.svg"))
    assert "CD3A (log-normalised)" in texts
    assert drawn[0].colourings[0].values == pytest.approx(expected, abs=1e-5)
    assert set(svg_points("p.svg")[1][: (expected == 0).sum()]) == {"#440154"}
    cli("run", "cells.h5ad", "--n-epochs", 10, "--plot", "run.svg", "--color", "CD3A", out="c.parquet")
    assert Path("run.svg").read_bytes() == Path("p.svg").read_bytes()


@pytest.mark.parametrize(
    ("use", "name", "label", "column", "factor"),
    [("doubled", "ENSG3", "ENSG3 (counts)", 3, 2), ("scores", "2", "2 (as in obsm/scores)", 6, 1)],
)
def test_any_matrix_gives_its_own_values(cli, counts, drawn, use, name, label, column, factor):
    cli("plot", "c.parquet", "--data", "cells.h5ad", "--color", name, "--use", use, out="p.svg")
    [colouring] = drawn[0].colourings
    assert colouring.name == label
    assert np.array_equal(colouring.values, factor * counts[:, column])


def test_a_near_miss_suggests_the_name(cli, counts):
    assert cli.fails("plot", "c.parquet", "--data", "cells.h5ad", "--color", "cd3a", "-o", "p.png").endswith("CD3A")


def test_a_marker_gets_its_arcsinh(cli, drawn):
    frame = pd.DataFrame(np.exp(normal(200, 4) * 2 + 3), columns=["CD3", "CD4", "CD8", "CD19"])
    frame.to_parquet("events.parquet")
    cli("run", "events.parquet", "--cofactor", 150, out="c.parquet")
    cli("plot", "c.parquet", "--data", "events.parquet", "--color", "CD4", out="p.png")
    [colouring] = drawn[0].colourings
    assert colouring.name == "CD4 (arcsinh, cofactor 150)"
    assert colouring.values == pytest.approx(np.arcsinh(frame["CD4"] / 150), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "n_values", "options", "are_classes"),
    [
        ("topic", 152, (), True),
        ("k", 152, (), True),
        ("n_genes", 20, (), False),
        ("nCount_RNA", 152, (), False),
        ("topic", 152, ("--color-type", "continuous"), False),
        ("n_genes", 20, ("--color-type", "categorical"), True),
    ],
)
def test_ids_are_classes_and_counts_are_on_a_scale(cli, drawn, name, n_values, options, are_classes):
    cli(
        "plot",
        coordinates(normal(1600, 2), **{name: np.arange(1600) % n_values}),
        "--color",
        name,
        *options,
        out="p.html",
    )
    assert isinstance(drawn[0].colourings[0].values, Categories) == are_classes


def test_classes_past_the_limit_are_other_and_not_rarer():
    classes = colours.colour_classes(
        Categories(np.arange(1100), list(map(str, range(1100)))), normal(1100, 2), "", None
    )
    assert classes.names[-1] == "(100 other values)"


def test_the_default_colour_is_clusters_or_classes_and_never_free_text(cli):
    values, labels = blobs(200)
    columns = {
        "vector": list(values),
        "text": [f"text {row}" for row in range(200)],
        "size": values[:, 0],
        "kind": labels,
    }
    pd.DataFrame(columns).to_parquet("d.parquet")
    for options, name in (
        ((), "kind"),
        (("--cluster",), "cluster"),
        (("--cluster", "--name-by", "text"), "cluster_name"),
    ):
        cli("run", "d.parquet", "--keep", "text,size,kind", *options, "--plot", "p.svg", out="c.parquet")
        assert f"Colouring the picture by {name!r}" in cli.last.err
        assert cli("plot", "c.parquet", out="again.svg").read_bytes() == Path("p.svg").read_bytes()
    assert len(set(svg_points(cli("plot", "c.parquet", "--color", "none", out="p.svg"))[1])) == 1


def test_palette_point_size_title_and_footer(cli):
    table = coordinates(normal(200, 2), kind=["a", "b"] * 100)
    options = ("--color", "kind", "--palette", "red,#00ff00")
    usual = len(pixels_of(cli("plot", table, *options, out="p.png"), "#00ff00"))
    assert len(pixels_of(cli("plot", table, *options, "--point-size", 2, out="p.png"), "#00ff00")) > 3 * usual > 0
    assert svg_texts(cli("plot", table, "--title", "Cells", "--no-footer", out="p.svg")) == [
        "UMAP 1",
        "UMAP 2",
        "Cells",
    ]
    assert "--palette takes" in cli.fails("plot", table, "--palette", "mud", "-o", "x.png", code=2)


def test_a_few_strays_do_not_shrink_the_rest(cli):
    values = normal(1000, 2)
    values[:3] = [[900, 0], [0, -500], [700, 700]]
    places, _ = svg_points(cli("plot", coordinates(values), out="p.svg"))
    assert "drawn at the edge: 3 rows" in cli.last.err
    assert (np.ptp(places[3:], axis=0) > 0.7 * np.ptp(places, axis=0)).all()


def test_a_page_refuses_too_many_rows_and_another_datas_graph(cli, monkeypatch):
    cli.embed(normal(100, 3))
    other = cli("graph", cli.save(normal(100, 3, seed=1), "other.npy"), out="other.npz")
    assert "is of other data" in cli.fails("plot", "embedded.npy", "--graph", other, "-o", "p.html")
    monkeypatch.setattr("umapcli.commands.support.pictures.MAX_PAGE_ROWS", 99)
    assert "at most 99" in cli.fails("run", "data.npy", "--plot", "p.html")


def test_a_split_names_each_panels_own_rows(cli, drawn):
    values, labels = blobs(400, d=2, apart=30)
    table = coordinates(values, kind=np.array([*"abcd"])[labels], half=np.where(labels < 2, "first", None))
    cli("plot", table, "--color", "kind", "--split", "half", out="p.png")
    assert [{text.get_text() for text in axes.texts} for axes in drawn[1].axes] == [{"c", "d"}, {"a", "b"}]


def test_long_whole_numbers_stay_apart(cli, drawn):
    users = 1234567890123456789 + np.arange(60) % 3
    cli("plot", coordinates(normal(60, 2), user=users), "--color", "user", out="p.html")
    assert drawn[0].colourings[0].values.names == [str(user) for user in users[:3]]
