"""Speed, memory and quality of a default run beside the peers', with the layouts drawn side by side."""

import numpy as np
from inputs import REAL, Input
from judge import Judge
from matplotlib.figure import Figure
from measure import RESULTS, coordinates_of, header, median, ours, peer, record_of, row, speedup

MAIN = [Input("small"), Input("fashion50"), Input("fashion"), Input("words", metric="cosine"), Input("atlas1m")]
OTHERS = [Input("digits", "npz"), Input("roll", "csv"), Input("atlas60k", "feather")]
REAL_OTHERS = [Input("banking", "parquet", "cosine"), Input("worm", "h5ad"), Input("facs", "parquet")]
SCORES = ["neighbors_kept", "trustworthiness", "torn", "global", "label_accuracy"]
STAGES = ["read", "index", "neighbors", "fuzzy", "init", "layout", "write"]
# The slow peers take many minutes above this, and are run only with --all-peers.
MAX_SLOW_ROWS = 100_000


def compare(source, options):
    matrix = np.load(source.matrix, mmap_mode="r")
    tools = ["umapcli", "fast"]
    if len(matrix) <= MAX_SLOW_ROWS or options.all_peers:
        tools += ["default"] if source.suffix == "npz" else ["default", "manifolds"]  # which takes no sparse input
    runs = {tool: [] for tool in tools}
    layouts = {tool: [] for tool in tools}
    for seed in range(1, options.repeats + 1):
        for tool in tools:
            output = RESULTS / f"{source.name}.{tool}.{'parquet' if tool == 'umapcli' else 'npy'}"
            if tool == "umapcli":
                runs[tool].append(ours(source.path, output, "--metric", source.metric, "--seed", seed))
            else:
                runs[tool].append(peer(tool, source.path, output, metric=source.metric, random_state=seed))
            layouts[tool].append(coordinates_of(output))
    labels = np.load(source.labels) if source.labels.exists() else None
    judge = Judge(matrix, labels, source.metric == "cosine")
    for tool in tools:
        scores = [judge(layout) for layout in layouts[tool]]
        means = [f"{np.mean([score[name] for score in scores]):.4f}" if name in scores[0] else "" for name in SCORES]
        ratio = "" if tool == "umapcli" else speedup(runs[tool], runs["umapcli"])
        typical = median(runs[tool])
        row(source.path.name, tool, typical.seconds, ratio, typical.megabytes, *means)
    draw(source.name, {tool: found[0] for tool, found in layouts.items()}, labels)
    return record_of(RESULTS / f"{source.name}.umapcli.parquet")


def draw(name, layouts, labels):
    figure = Figure((5 * len(layouts), 5), layout="tight")
    for axes, (tool, layout) in zip(figure.subplots(1, len(layouts)), layouts.items(), strict=True):
        shown = slice(None, None, 1 + len(layout) // 100_000)
        colours = {} if labels is None else {"c": labels[shown] % 20, "cmap": "tab20"}
        axes.scatter(*layout[shown].T, s=0.1 + 3000 / len(layout), linewidths=0, **colours)
        axes.set(title=f"{name}: {tool}", aspect="equal", xticks=[], yticks=[])
    figure.savefig(RESULTS / f"{name}.png")


def run(options):
    sources = [
        source for source in MAIN + OTHERS + (REAL_OTHERS if REAL.is_dir() else []) if options.wants(source.name)
    ]
    header("Default runs", "input", "tool", "seconds", "we are faster by", "peak MB", *SCORES)
    records = {source.name: compare(source.make(), options) for source in sources}
    header("Our stages, seconds", "input", *STAGES, "recall")
    for name, record in records.items():
        row(name, *(f"{record['timings'][stage]:.2f}" for stage in STAGES), record["diagnostics"]["knn_recall"])
