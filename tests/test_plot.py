"""`plot`: the files, and the HTML page in a real browser."""

import shutil
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import normal
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from umapcli.plotting.colours import PALETTE

MARKUP = ["<b>bold</b>", "</script><script>window.hacked=1</script>", '<a href="x">link</a> &amp; $x^2$', "_under"]


def coordinates(values, name="c.parquet", **columns):
    axes = {f"umap_{at}": axis for at, axis in enumerate(values.T, 1)}
    pq.write_table(pa.table({"id": [f"<i>r{at}</i>" for at in range(len(values))], **axes, **columns}), name)
    return name


def svg_texts(path):
    return ["".join(node.itertext()) for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def pixels_of(path, colour):
    return np.argwhere((np.abs(imread(path)[..., :3] - to_rgb(colour)) < 0.01).all(axis=2))


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF"), ("html", b"<")])
def test_every_format_is_written_the_same_each_time(cli, digits_file, suffix, start):
    cli("run", digits_file, "--keep", "digit", "--n-epochs", 10, "--plot", f"first.{suffix}", out="x.parquet")
    again = cli("plot", "x.parquet", "--color", "digit", out=f"again.{suffix}").read_bytes()
    assert again.startswith(start) and again == (cli.folder / f"first.{suffix}").read_bytes()


def test_caption_has_the_seed_and_hyperparameters_and_there_are_no_ticks(cli):
    cli.embed(normal(100, 3), "--seed", 7, "-k", 9, "--min-dist", 0)
    texts = svg_texts(cli("plot", "embedded.npy", out="p.svg"))
    assert len(texts) == 3 and all(
        part in texts[-1] for part in ("seed 7", "n_neighbors 9", "min_dist 0.0", "euclidean")
    )


def test_labels_stay_text_and_77_all_appear(cli):
    names = MARKUP[:1] + MARKUP[2:] + [f"topic {at}" for at in range(74)]
    texts = svg_texts(cli("plot", coordinates(normal(770, 2), topic=names * 10), "--color", "topic", out="p.svg"))
    entries = dict(text.split("  ", 1) for text in texts if "  " in text)
    assert set(entries.values()) == set(names) and list(entries) == [str(number) for number in range(1, 78)]


@pytest.mark.parametrize("n", [10_000, 100_000])
def test_aspect_is_equal_and_a_rare_class_is_not_buried(cli, n):
    values = np.random.default_rng(0).random((n, 2)) * [4, 1]
    picture = cli(
        "plot", coordinates(values, kind=np.where(np.arange(n) < 200, "rare", "common")), "--color", "kind", out="p.png"
    )
    common, rare = (pixels_of(picture, colour) for colour in PALETTE[:2])
    height, width = np.ptp(np.quantile(common, [0.01, 0.99], axis=0), axis=0)
    assert width / height == pytest.approx(4, rel=0.05) and len(rare) / len(common) > 1.1 * 200 / n


@pytest.mark.filterwarnings("ignore")
def test_colour_comes_from_obs_or_a_gene_matched_by_id(cli):
    values = np.column_stack([np.arange(200), np.zeros(200)])
    obs = pd.DataFrame({"side": ["left"] * 100 + ["right"] * 100}, [f"<i>r{at}</i>" for at in range(200)])
    data = anndata.AnnData(scipy.sparse.csr_matrix(values // 100), obs, pd.DataFrame(index=["CD3E", "other"]))
    data[::-1].write_h5ad("cells.h5ad")
    for column, colours in (("side", PALETTE[:2]), ("CD3E", ("#440154", "#fde725"))):
        picture = cli("plot", coordinates(values), "--data", "cells.h5ad", "--color", column, out="p.png")
        left, right = (np.median(pixels_of(picture, colour)[:, 1]) for colour in colours)
        assert left < right - 500
    assert "side" in cli.fails("plot", "c.parquet", "--data", "cells.h5ad", "--color", "CD4", "-o", "q.png")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


def open_offline(browser, path):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or problems.append(request.url)
    )
    page.goto(path.as_uri())
    page.wait_for_selector("canvas", state="attached")
    assert not problems and page.locator(".no-webgl").count() == 0
    return page


@pytest.mark.xdist_group("browser")
def test_page_hovers_toggles_pans_and_zooms_offline(cli, browser):
    values = np.vstack([[0, 0], normal(39, 2) + 8])
    page = open_offline(
        browser,
        cli("plot", coordinates(values, kind=MARKUP * 10, note=MARKUP[::-1] * 10), "--color", "kind", out="p.html"),
    )
    assert sorted(page.locator(".legendtext").all_text_contents()) == sorted(MARKUP)
    assert page.evaluate("window.hacked") is None and page.locator(".legend a").count() == 0

    x, y = page.evaluate(
        """() => {
            const plot = document.getElementById("layout");
            const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
            return [box.x + xaxis._offset + xaxis.l2p(0), box.y + yaxis._offset + yaxis.l2p(0)];
        }"""
    )
    page.mouse.move(x, y, steps=3)
    hover = page.wait_for_selector(".hovertext").text_content()
    assert all(text in hover for text in ("id: <i>r0</i>", f"kind: {MARKUP[0]}", f"note: {MARKUP[3]}"))

    page.locator(".legendtoggle").first.click()
    page.wait_for_function("document.getElementById('layout').data.some(trace => trace.visible == 'legendonly')")
    span = "document.getElementById('layout')._fullLayout.xaxis.range"
    low, high = page.evaluate(span)
    page.mouse.move(500, 300)
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"{span}[1] - {span}[0] < {0.95 * (high - low)}")
    page.wait_for_timeout(500)  # the zoom ends with a redraw
    low = page.evaluate(span)[0]
    page.mouse.down()
    page.mouse.move(700, 300, steps=4)
    page.mouse.up()
    page.wait_for_function(f"{span}[0] < {low - 0.1}")


@pytest.mark.xdist_group("browser")
def test_page_is_three_dimensional_and_samples_visibly(cli, browser, monkeypatch):
    monkeypatch.setattr("umapcli.plotting.page.MAX_POINTS", 100)
    values = normal(300, 3)
    page = open_offline(browser, cli("plot", coordinates(values, depth=values[:, 0]), "--color", "depth", out="p.html"))
    traces = page.evaluate("document.getElementById('layout').data.map(trace => [trace.type, trace.z.length])")
    assert ["scatter3d", 100] in traces and "sample of 100 of 300" in page.locator(".gtitle").text_content()
    assert "sample of 100" in cli.last.err
