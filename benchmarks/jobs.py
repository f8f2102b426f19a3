"""Single measurements: cold start, threads, scale, readers, and the commands other than `run`."""

import itertools
import shutil
import sys
import tempfile
import time

import numpy as np
from inputs import DATA, Input, write_counts, write_wide
from measure import HERE, PEERS_PYTHON, RESULTS, UMAPCLI, header, median, ours, peer, record_of, row, speedup, timed
from releases import READER_ROWS, reader_file

OWN = RESULTS / "job.parquet"
THEIRS = RESULTS / "job.npy"


def versus(name, own, theirs):
    row(
        name,
        f"{own.seconds:.2f} s, {own.megabytes:.0f} MB",
        f"{theirs.seconds:.2f} s, {theirs.megabytes:.0f} MB",
        f"{theirs.seconds / own.seconds:.1f}x",
    )


def cold():
    source = Input("small").make().path
    with tempfile.TemporaryDirectory() as folder:
        empty = {"NUMBA_CACHE_DIR": folder, "TMPDIR": folder}
        versus(
            "first run on small, beside umap-learn fast's",
            ours(source, OWN, env=empty),
            peer("fast", source, THEIRS, empty, random_state=1),
        )


def threads():
    source = Input("atlas1m").make().path
    one = []
    two = []
    for _ in range(2):
        one.append(ours(source, OWN, "--threads", 1))
        two.append(ours(source, OWN, "--threads", 2))
    serial = 2 * median(two).seconds / median(one).seconds - 1
    row(
        f"atlas1m on two threads, beside one (serial share by Amdahl's law {serial:.0%})",
        f"{median(two).seconds:.1f} s",
        f"{median(one).seconds:.1f} s",
        speedup(one, two),
    )
    OWN.with_suffix(".graph.npz").unlink()
    alone = float(timed(sys.executable, HERE / "serial_seconds.py", "run", source, "-o", OWN, "--force").printed)
    share = alone / median(one).seconds
    row("time outside parallel work, beside the run on one thread", f"{alone:.2f} s", "", f"{share:.1%}")
    versus("atlas1m on two threads, beside 64", median(two), ours(source, OWN, "--threads", 64))


def scale():
    versus(
        "atlas1m, beside 10M x 50 of ours",
        ours(Input("atlas1m").make().path, OWN),
        ours(Input("atlas10m").make().path, OWN),
    )
    row("stages at 10M", record_of(OWN)["timings"], f"recall {record_of(OWN)['diagnostics']['knn_recall']}", "")


def wide():
    if not (DATA / "wide").exists():
        write_wide(DATA / "wide.npy", DATA / "wide")
    for source in ("wide.npy", "wide"):
        run = ours(DATA / source, OWN, "--metric", "cosine", prefix=("prlimit", f"--data={4 * 10**9}"))
        row(
            f"2M x 768 from {source}, anonymous memory capped at 4 GB",
            f"{run.seconds:.1f} s",
            f"recall {record_of(OWN)['diagnostics']['knn_recall']}",
            "",
        )


def counts():
    if not (path := DATA / "counts.h5ad").exists():
        write_counts(path)
    versus("200k x 20k counts, beside scanpy and umap-learn fast", ours(path, OWN), peer("scanpy", path, THEIRS))


def readers():
    """From the file to a matrix in memory, imports aside."""
    for suffix in READER_ROWS:
        path = reader_file(suffix)
        seconds = {"umapcli": [], "library": []}
        for _ in range(3):
            for tool, found in seconds.items():
                found.append(float(timed(sys.executable, HERE / "read_once.py", tool, path).printed))
        own = np.median(seconds["umapcli"])
        theirs = np.median(seconds["library"])
        row(f"reading {suffix}, beside its library", f"{own:.2f} s", f"{theirs:.2f} s", f"{theirs / own:.1f}x")


def calls():
    """The second call from Python on small."""

    def measure(tool):
        python = PEERS_PYTHON if tool == "umap-learn" else sys.executable
        printed = timed(python, HERE / "second_call.py", tool, Input("small").make().path).printed
        return [float(number) for number in printed.split()]

    theirs, _ = measure("umap-learn")
    embed, stages = measure("embed")
    estimator, _ = measure("UMAP")
    row("embed, beside its own stages", f"{embed:.4f} s", f"{stages:.4f} s", f"{stages / embed:.2f}x")
    for name, own in (("embed", embed), ("UMAP.fit_transform", estimator)):
        row(f"{name}, beside umap-learn fast's second call", f"{own:.4f} s", f"{theirs:.4f} s", f"{theirs / own:.1f}x")


def batch():
    rows = np.load(Input("fashion50").make().matrix)
    files = [DATA / f"batch{at}.npy" for at in range(50)]
    for at, path in enumerate(files):
        np.save(path, rows[1300 * at :][:3000])
    shutil.rmtree(RESULTS / "batch", ignore_errors=True)
    own = timed(UMAPCLI, "batch", *files, "-o", RESULTS / "batch")
    versus(
        "batch of 50 x 3k, beside a loop over manifolds-rs",
        own,
        peer("manifolds", "", THEIRS, files=files, random_state=1),
    )


def sweep():
    source = Input("fashion50").make()
    shutil.rmtree(RESULTS / "sweep", ignore_errors=True)
    grid_options = ("-k", "5,15,50", "--min-dist", "0.01,0.1,0.5", "--seed", "1,2,3")
    own = ours(source.path, RESULTS / "sweep", *grid_options, "--keep", source.labels, command="sweep")
    settings = itertools.product((5, 15, 50), (0.01, 0.1, 0.5), (1, 2, 3))
    grid = [{"n_neighbors": k, "min_dist": min_dist, "random_state": seed} for k, min_dist, seed in settings]
    versus(
        "sweep of 27 on fashion50, beside a loop over umap-learn fast",
        own,
        peer("fast", source.path, THEIRS, grid=grid),
    )


def seconds_to_draw(path):
    """From opening a page to a screenshot of its points, in headless Chromium without a graphics card."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_context(offline=True).new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-renderer]")
        page.screenshot()
        return time.perf_counter() - began


def million():
    """`plot` and `evaluate`, beside the run that they follow."""
    source = Input("atlas1m").make()
    run = ours(source.path, OWN, "--keep", source.labels)
    for suffix in ("png", "svg", "pdf", "html"):
        versus(
            f"plot of atlas1m as {suffix}, beside its run",
            ours(OWN, RESULTS / f"million.{suffix}", "--color", "labels", command="plot"),
            run,
        )
    page = RESULTS / "million.html"
    row("its page", f"{page.stat().st_size / 1e6:.1f} MB", f"drawn in {seconds_to_draw(page):.1f} s", "")
    versus("evaluate of atlas1m, beside its run", timed(UMAPCLI, "evaluate", OWN, "--data", source.path), run)


def shards():
    def on_words(command, output, *options):
        return ours(Input("words").make().path, RESULTS / output, "--metric", "cosine", *options, command=command)

    def search_seconds(output):
        return f"{record_of(RESULTS / output)['timings']['neighbors']:.2f} s"

    whole = on_words("graph", "whole.npz")
    versus("plan of words, beside its whole graph", on_words("plan", "plan.npz"), whole)
    for name, plan in (("with", ("--plan", RESULTS / "plan.npz")), ("without", ())):
        part = on_words("graph", "part.npz", "--shard", "2/8", *plan)
        search = f"search {search_seconds('part.npz')} of {search_seconds('whole.npz')}"
        versus(f"shard 2/8 {name} that plan ({search})", part, whole)


def run(options):
    header("Other jobs", "job", "this", "that", "ratio")
    for job in (cold, threads, scale, wide, counts, readers, calls, batch, sweep, million, shards):
        if options.wants(job.__name__):
            job()
