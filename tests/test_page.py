"""The HTML page, in a real browser."""

import csv
import io
import itertools
import shutil

import numpy as np
import pytest
from drawn import MARKUP, coordinates, pixels_of
from helpers import blobs, nearest, normal

from umapcli.plotting.colours import PALETTE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

NOTE_VIOLATIONS = """
    window.violations = [];
    document.addEventListener("securitypolicyviolation", event => violations.push(event.effectiveDirective));
"""
WITHOUT_WEBGL = """
    const getContext = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (kind) {
        return kind == "2d" ? getContext.call(this, kind) : null;
    };
"""
LONG_TEXT = "A long text that goes on. " * 20 + "The end."
NOTES = ["=1+1", 'say "so", twice\nover', LONG_TEXT, *MARKUP, "Größe 猫"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture
def show(browser):
    """Opens a page offline. By the test's end it must have made no request, and met no error."""
    opened = []
    faults = []

    def open_page(path, script="", **options):
        page = browser.new_context(offline=True, **options).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.add_init_script(NOTE_VIOLATIONS + script)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-renderer]")
        assert page.evaluate("violations") == []
        opened.append(page)
        return page

    yield open_page
    for page in opened:
        page.context.close()
    assert faults == []


@pytest.fixture
def corners(cli):
    """Four classes of eight rows, one in each corner."""
    centres = np.array([[0, 0], [0, 10], [10, 0], [10, 10]]).repeat(8, axis=0)
    values = centres + np.tile(np.column_stack([np.arange(8) % 4, np.arange(8) // 4]) * 0.6, (4, 1))
    notes = [*NOTES, *(f"note {row}" for row in range(8, 32))]
    table = coordinates(values, kind=np.repeat(MARKUP, 8), note=notes, depth=values[:, 0])
    return cli("plot", table, "--color", "kind", "--title", MARKUP[1], out="p.html")


def settled(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page


def place_of(page, row):
    return np.array(settled(page).evaluate(f"viewer.view.placeOf({row})"))


def drawn_in(page, colour):
    """The pixels of the points, across and down."""
    page.evaluate("document.getElementById('overlay').style.opacity = 0")
    return pixels_of(io.BytesIO(settled(page).locator("#points").screenshot()), colour)[:, ::-1]


def drag(page, first, *others):
    page.mouse.move(*first)
    page.mouse.down()
    for place in others:
        page.mouse.move(*place, steps=2)
    page.mouse.up()


@pytest.mark.parametrize(("renderer", "script"), [("webgl", ""), ("canvas", WITHOUT_WEBGL)])
def test_each_row_is_drawn_at_its_place_in_its_colour(show, corners, renderer, script):
    page = show(corners, script)
    assert page.locator("body").get_attribute("data-renderer") == renderer
    for code, name in enumerate(sorted(MARKUP)):
        rows = 8 * MARKUP.index(name) + np.arange(8)
        places = np.array([place_of(page, row) for row in rows])
        distances = np.linalg.norm(drawn_in(page, PALETTE[code])[:, None] - places, axis=2)
        assert distances.min(axis=1).max() < 6
        assert (distances.min(axis=0) < 2).all()
    assert place_of(page, 8)[1] < place_of(page, 0)[1]


def test_users_text_stays_text_and_is_shown_whole(show, corners):
    page = show(corners)
    assert page.locator("#legend button").all_text_contents() == [f"{name}8" for name in sorted(MARKUP)]
    assert page.title() == page.locator("h1").text_content() == MARKUP[1]
    for row, note in enumerate(NOTES):
        page.mouse.move(*place_of(page, row))
        assert page.locator("#tooltip dd").all_text_contents()[:3] == [f"<i>r{row}</i>", MARKUP[0], note]
    page.mouse.click(*place_of(page, 2))
    assert LONG_TEXT in page.locator("#details").text_content()
    assert page.evaluate("['tooltip', 'details'].every(id => window[id].scrollWidth <= window[id].clientWidth)")
    assert page.evaluate("window.hacked") is None


def test_the_browser_would_refuse_a_request_or_a_script(show, corners):
    page = show(corners)
    assert page.locator("[href], [src]").count() == 0
    page.evaluate("fetch('data:,').catch(() => null)")
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.hacked = 1'}))")
    page.wait_for_function("() => violations.includes('connect-src')")
    assert page.evaluate("window.hacked") is None


def test_mouse_and_keyboard_pan_and_zoom(show, corners):
    page = show(corners)
    start = place_of(page, 0)
    span = place_of(page, 31) - start
    drag(page, (400, 300), (450, 280))
    assert place_of(page, 0) == pytest.approx(np.add(start, (50, -20)))
    page.mouse.move(*place_of(page, 0))
    page.mouse.wheel(0, -300)
    page.wait_for_function("() => viewer.view.zoom > 1.5")
    assert place_of(page, 0) == pytest.approx(np.add(start, (50, -20)), abs=2)
    page.keyboard.press("0")
    page.keyboard.press("ArrowRight")
    assert place_of(page, 0) == pytest.approx(start - (50, 0))
    page.keyboard.press("+")
    assert place_of(page, 31) - place_of(page, 0) == pytest.approx(1.4 * span)


def test_a_phone_has_room_and_fingers_pan_pinch_and_tap(show, corners):
    page = show(corners, viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#map").bounding_box()["height"] > 350
    page.touchscreen.tap(*place_of(page, 16))
    assert "note 16" in page.locator("#details").text_content()

    session = page.context.new_cdp_session(page)

    def touch(*moments):
        for kind, fingers in zip(("touchStart", "touchMove", "touchEnd"), (*moments, []), strict=True):
            points = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(fingers)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    start = place_of(page, 0)
    touch([(150, 200)], [(190, 230)])
    assert place_of(page, 0) == pytest.approx(np.add(start, (40, 30)), abs=1)
    touch([(150, 200), (210, 200)], [(120, 200), (240, 200)])
    assert settled(page).evaluate("viewer.view.zoom") == pytest.approx(2, rel=0.02)


def test_light_and_dark(show, corners):
    page = show(corners, color_scheme="dark")
    assert len(drawn_in(page, "#111418")) > 100_000
    page.click("#theme")
    assert len(drawn_in(page, "#ffffff")) > 100_000


def test_names_never_overlap_and_more_come_with_the_zoom(cli, show):
    values, labels = blobs(6000, d=2, centres=200, apart=40)
    names = [f"the topic number {label}" for label in labels]
    page = show(cli("plot", coordinates(values, topic=names), "--color", "topic", out="p.html"))
    seen = []
    for _ in range(5):
        boxes = settled(page).evaluate("viewer.names")
        for one, other in itertools.combinations(boxes, 2):
            is_beside = one["right"] <= other["left"] or other["right"] <= one["left"]
            assert is_beside or one["bottom"] <= other["top"] or other["bottom"] <= one["top"]
        seen.append({box["text"] for box in boxes})
        page.locator("#map").press("+")
    assert 20 < len(seen[0]) < 200
    assert len(set.union(*seen)) > len(seen[0]) + 20


def test_the_legend_filters_and_any_column_colours(show, corners):
    page = show(corners)
    page.locator("#legend button").first.click()
    assert len(drawn_in(page, PALETTE[0])) > 0
    assert len(drawn_in(page, PALETTE[1])) == 0
    assert page.locator("#colour option").all_text_contents() == ["nothing", "kind", "depth"]
    page.select_option("#colour", label="depth")
    assert drawn_in(page, "#440154")[:, 0].max() < drawn_in(page, "#fde725")[:, 0].min()


@pytest.mark.parametrize(("query", "row"), [("GRÖßE", 7), ("r19<", 19)])
def test_a_search_highlights_its_matches(show, corners, query, row):
    page = show(corners)
    page.fill("#search", query)
    page.wait_for_selector("#matches:has-text('Found in 1 row')")
    coloured = np.vstack([drawn_in(page, colour) for colour in PALETTE[:4]])
    assert np.linalg.norm(coloured - place_of(page, row), axis=1).max() < 8


def test_a_lasso_shows_its_make_up_and_downloads_its_rows(show, corners):
    page = show(corners)
    (left, bottom), (right, top) = np.add(place_of(page, 0), (-9, 9)), np.add(place_of(page, 7), (9, -9))
    page.click("#lasso")
    drag(page, (left, bottom), (right, bottom), (right, top), (left, top))
    assert f"{MARKUP[0]}8 (100%)" in page.locator("#details").text_content()
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [f"<i>r{row}</i>" for row in range(8)]
    assert [row["note"] for row in rows] == ["'=1+1", *NOTES[1:]]


def test_a_click_draws_the_true_neighbours_and_a_switch_shows_how_many_were_kept(cli, show):
    values = normal(300, 8)
    layout = cli.embed(values, "--seed", 7, "--plot", "p.html")
    page = show(cli.folder / "p.html")
    page.mouse.click(*place_of(page, 5))
    true = nearest(values, 14)
    assert page.locator("#details button").all_text_contents() == [str(row) for row in true[5]]
    for row in true[5]:
        x, y = place_of(page, row).round()
        assert page.evaluate(f"overlay.getContext('2d').getImageData({x - 4}, {y - 4}, 9, 9).data.some(value => value)")

    page.check("#trust")
    kept = (true[:, :, None] == nearest(layout, 14)[:, None]).any(axis=2).mean(axis=1)
    assert page.evaluate("[...viewer.column.values]") == pytest.approx(kept, abs=1e-6)
    assert page.locator("#legend h2").text_content() == "neighbours kept"
    assert "seed 7" in page.locator("#caption").text_content()
    assert "min_dist" in page.locator("#parameters").text_content()


def test_three_components_rotate(cli, show):
    page = show(cli("plot", coordinates(normal(300, 3)), out="p.html"))
    before = np.array([place_of(page, row) for row in range(5)])
    drag(page, (400, 300), (520, 300))
    moves = np.array([place_of(page, row) for row in range(5)]) - before
    assert np.ptp(moves[:, 0]) > 20
    assert np.linalg.norm(drawn_in(page, PALETTE[0]) - place_of(page, 0), axis=1).min() < 2


def test_a_million_rows_fit_in_12_megabytes_and_the_page_says_what_it_lacks(cli, show):
    values, labels = blobs(1_000_000, d=2, centres=60)
    path = cli("plot", coordinates(values, kind=labels, depth=values[:, 0]), "--color", "kind", out="p.html")
    assert path.stat().st_size <= 12e6
    page = show(path)
    assert page.evaluate("viewer.data.count") == 1_000_000
    assert "too large for hover text, and lacks: depth" in page.locator("#notices").text_content()
