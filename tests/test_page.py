"""The HTML page, in a real browser."""

import shutil

import numpy as np
import pytest
from drawn import MARKUP, coordinates
from helpers import normal

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

CHART = "document.getElementById('layout')"
PIXEL_OF_ORIGIN = """() => {
    const chart = document.getElementById("layout");
    const {xaxis, yaxis} = chart._fullLayout;
    const box = chart.getBoundingClientRect();
    return [box.x + xaxis._offset + xaxis.l2p(0), box.y + yaxis._offset + yaxis.l2p(0)];
}"""
NOTE_VIOLATIONS = """
    window.violations = [];
    document.addEventListener("securitypolicyviolation", event => violations.push(event.effectiveDirective));
"""


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


def open_offline(browser, path):
    page = browser.new_context(offline=True).new_page()
    errors = []
    urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    page.add_init_script(NOTE_VIOLATIONS)
    page.goto(path.as_uri())
    page.wait_for_selector("canvas", state="attached")
    assert errors == []
    assert [url for url in urls if not url.startswith(("file:", "blob:", "data:"))] == []
    assert page.evaluate("violations") == []
    assert page.locator(".no-webgl").count() == 0
    return page


@pytest.fixture
def page(cli, browser):
    values = np.vstack([[0, 0], normal(39, 2) + 8])
    table = coordinates(values, kind=MARKUP * 10, note=MARKUP[::-1] * 10)
    return open_offline(browser, cli("plot", table, "--color", "kind", out="p.html"))


def test_users_text_stays_text_in_the_legend_and_on_hovering(page):
    assert sorted(page.locator(".legendtext").all_text_contents()) == sorted(MARKUP)
    assert page.evaluate("window.hacked") is None
    x, y = page.evaluate(PIXEL_OF_ORIGIN)
    page.mouse.move(x, y, steps=3)
    hover = page.wait_for_selector(".hovertext").text_content()
    for text in ("id: <i>r0</i>", f"kind: {MARKUP[0]}", f"note: {MARKUP[3]}"):
        assert text in hover


def test_the_page_offers_no_request_and_the_browser_would_refuse_one(page):
    buttons = page.locator(".modebar-btn").evaluate_all("buttons => buttons.map(button => button.dataset.title)")
    assert "Zoom" in buttons
    assert [title for title in buttons if "share" in title.lower() or "cloud" in title.lower()] == []
    assert page.locator("a[href]").count() == 0
    assert page.evaluate(f"Plotly.toImage({CHART})").startswith("data:image/png")
    page.evaluate("fetch('data:,').catch(() => null)")
    page.wait_for_function("() => violations.includes('connect-src')")


def test_the_page_toggles_zooms_and_pans(page):
    page.locator(".legendtoggle").first.click()
    page.wait_for_function(f"{CHART}.data.some(trace => trace.visible == 'legendonly')")
    span = f"{CHART}._fullLayout.xaxis.range"
    low, high = page.evaluate(span)
    page.mouse.move(500, 300)
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"{span}[1] - {span}[0] < {0.95 * (high - low)}")
    page.wait_for_timeout(500)  # the zoom ends with a redraw
    low, _ = page.evaluate(span)
    page.mouse.down()
    page.mouse.move(700, 300, steps=4)
    page.mouse.up()
    page.wait_for_function(f"{span}[0] < {low - 0.1}")


def test_the_page_is_three_dimensional_and_samples_visibly(cli, browser, monkeypatch):
    monkeypatch.setattr("umapcli.plotting.page.MAX_POINTS", 100)
    values = normal(300, 3)
    page = open_offline(browser, cli("plot", coordinates(values, depth=values[:, 0]), "--color", "depth", out="p.html"))
    assert ["scatter3d", 100] in page.evaluate(f"{CHART}.data.map(trace => [trace.type, trace.z.length])")
    assert "sample of 100 of 300" in page.locator(".gtitle").text_content()
    assert "sample of 100" in cli.last.err
