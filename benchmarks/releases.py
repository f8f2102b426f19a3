"""Every command and reader beside an earlier install of umapcli, so that none gets slower unnoticed."""

import shutil
import statistics
import tempfile

import numpy as np
from inputs import DATA, Input, convert, write_counts
from measure import RESULTS, UMAPCLI, header, median, record_of, row, speedup, timed

READER_ROWS = {"parquet": 1_000_000, "feather": 1_000_000, "h5ad": 1_000_000, "npz": 300_000, "csv": 300_000}
BATCH_FILES = 12


def commands_for(source):
    """In an order in which each finds the files that it needs. They run in a folder of their own."""
    data = source.path
    return {
        "run": ("run", data, "--keep", source.labels, "-o", "run.parquet"),
        "run --model": ("run", data, "--model", "model.npz", "--no-graph", "-o", "fit.npy"),
        "transform": ("transform", data, "--model", "model.npz", "-o", "new.parquet"),
        "graph": ("graph", data, "-o", "graph.npz"),
        "init": ("init", "graph.npz", "-o", "start.npy"),
        "layout": ("layout", "graph.npz", "--init", "start.npy", "-o", "layout.csv"),
        "plan": ("plan", data, "-o", "plan.npz"),
        "graph --shard": ("graph", data, "--plan", "plan.npz", "--shard", "1/1", "-o", "part.npz"),
        "merge": ("merge", "part.npz", "-o", "merged.npz"),
        "inspect": ("inspect", data),
        "verify": ("verify", "run.parquet.json"),
        "plot": ("plot", "run.parquet", "--color", "labels", "-o", "plot.png"),
        "evaluate": ("evaluate", "run.parquet", "--data", data),
        "sweep": ("sweep", data, "-k", "10,20", "--min-dist", "0.1,0.5", "-o", "sweep"),
    }


def in_turn(programs, commands, repeats):
    """The runs of each command by each program, which take turns at going first."""
    runs = {name: {program: [] for program in programs} for name in commands}
    for repeat in range(repeats):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            places = list(zip(programs, (one, other), strict=True))
            for name, arguments in commands.items():
                for program, folder in places if repeat % 2 else reversed(places):
                    runs[name][program].append(timed(program, *arguments, folder=folder))
    return runs


def compare(label, commands, earlier, repeats):
    for name, runs in in_turn((UMAPCLI, earlier), commands, repeats).items():
        now = median(runs[UMAPCLI])
        then = median(runs[earlier])
        ratio = speedup(runs[earlier], runs[UMAPCLI], digits=2)
        row(name, label, now.seconds, then.seconds, ratio, now.megabytes, then.megabytes)


def reader_file(suffix):
    path = DATA / f"reader.{suffix}"
    if not path.exists():
        convert(np.load(Input("atlas1m").make().matrix)[: READER_ROWS[suffix]], path)
    return path


def compare_reading(path, earlier, repeats):
    """By the record's own time for the stage `read`, which includes the reader's imports and the digest."""
    output = RESULTS / "read.npz"
    seconds = {UMAPCLI: [], earlier: []}
    for _ in range(repeats):
        for program, found in seconds.items():
            timed(program, "plan", path, "--knn", "exact", "-o", output)
            found.append(record_of(output)["timings"]["read"])
    now = statistics.median(seconds[UMAPCLI])
    then = statistics.median(seconds[earlier])
    row("the stage read", path.name, now, then, f"{then / now:.2f}x", "", "")


def cold_start(earlier, repeats):
    arguments = ("run", Input("small").make().path, "-o", "cold.parquet")
    runs = {UMAPCLI: [], earlier: []}
    for _ in range(repeats):
        for program, found in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                empty_caches = {"UMAPCLI_CACHE_DIR": folder, "TMPDIR": folder}
                found.append(timed(program, *arguments, env=empty_caches, folder=folder))
    ratio = speedup(runs[earlier], runs[UMAPCLI], digits=2)
    row("first run", "small", median(runs[UMAPCLI]).seconds, median(runs[earlier]).seconds, ratio, "", "")


def run(options):
    earlier = options.earlier and shutil.which(options.earlier)
    if not earlier:
        print("\nPass --earlier with the umapcli of another install, to compare with it.")
        return
    timed(earlier, "warmup")
    header("Beside an earlier install", "command", "input", "seconds", "earlier", "faster by", "peak MB", "earlier")
    if options.wants("cold"):
        cold_start(earlier, options.repeats)
    for name in filter(options.wants, ("small", "fashion50")):
        compare(name, commands_for(Input(name).make()), earlier, options.repeats)
    for name in filter(options.wants, ("fashion", "atlas1m")):
        commands = commands_for(Input(name).make())
        compare(name, {key: commands[key] for key in ("run", "inspect", "plot")}, earlier, options.repeats)
    if options.wants("counts"):
        if not (DATA / "counts.h5ad").exists():
            write_counts(DATA / "counts.h5ad")
        commands = {
            "run": ("run", DATA / "counts.h5ad", "-o", "x.parquet"),
            "inspect": ("inspect", DATA / "counts.h5ad"),
        }
        compare("counts", commands, earlier, options.repeats)
    if options.wants("batch"):
        files = [shutil.copy(Input("small").path, DATA / f"copy{number}.npy") for number in range(BATCH_FILES)]
        compare("small", {"batch": ("batch", *files, "-o", "batch"), "--help": ("--help",)}, earlier, options.repeats)
    if options.wants("readers"):
        for suffix in READER_ROWS:
            compare_reading(reader_file(suffix), earlier, options.repeats)
