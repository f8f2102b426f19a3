"""Speed, memory and quality of a default run beside the peers', with the layouts drawn side by side."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from inputs import REAL, Input
from judge import Judge
from matplotlib.figure import Figure
from measure import RESULTS, coordinates_of, header, median, ours, peer, record_of, row, speedup

MAIN = [Input("small"), Input("fashion50"), Input("fashion"), Input("words", metric="cosine"), Input("atlas1m")]
OTHERS = [Input("digits", "npz"), Input("roll", "csv"), Input("atlas60k", "feather")]
REAL_OTHERS = [
    Input("banking", "parquet", "cosine"),
    Input("clinc", metric="cosine"),
    Input("worm", "h5ad"),
    Input("embryo"),
    Input("facs", "parquet"),
    Input("mammoth"),
]
SCORES = ["neighbors_kept", "trustworthiness", "torn", "cut", "global", "label_accuracy"]
STAGES = ["read", "index", "neighbors", "fuzzy", "init", "layout", "write"]
# Above this umap-learn takes minutes. Without --all-peers, its fast pipeline then runs once and its default not at all.
MAX_SLOW_ROWS = 100_000
SCORING_THREADS = 2


def default_layouts(source, seeds, may_run):
    """umap-learn's default pipeline is slow and seeded, so its layouts are kept from one run to the next."""
    paths = [RESULTS / f"{source.name}.default.{seed}.npy" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        if may_run and not path.exists():
            peer("default", source.path, path, metric=source.metric, random_state=seed)
    return [np.load(path) for path in paths if path.exists()]


def run_tools(source, options):
    """Each tool's runs and layouts."""
    is_large = len(np.load(source.matrix, mmap_mode="r")) > MAX_SLOW_ROWS
    seeds = range(1, options.repeats + 1)
    runs = {"umapcli": [], "earlier": [], "fast": [], "manifolds": []}
    layouts = {"umapcli": [], "fast": [], "default": default_layouts(source, seeds, options.all_peers or not is_large)}
    output = RESULTS / f"{source.name}.umapcli.parquet"
    theirs = RESULTS / "peer.npy"
    for seed in seeds:
        arguments = (source.path, output, "--metric", source.metric, "--seed", seed)
        if options.earlier and source in MAIN:
            runs["earlier"].append(ours(*arguments, program=options.earlier))
        runs["umapcli"].append(ours(*arguments))
        layouts["umapcli"].append(coordinates_of(output))
        if seed == 1 or options.all_peers or not is_large:
            runs["fast"].append(peer("fast", source.path, theirs, metric=source.metric, random_state=seed))
            layouts["fast"].append(np.load(theirs))
    if source in MAIN and not is_large:
        runs["manifolds"].append(peer("manifolds", source.path, theirs, metric=source.metric, random_state=1))
        layouts["manifolds"] = [np.load(theirs)]
    return runs, {tool: found for tool, found in layouts.items() if found}


def compare(source, options):
    runs, layouts = run_tools(source, options)
    labels = np.load(source.labels) if source.labels.exists() else None
    judge = Judge(np.load(source.matrix), labels, source.metric == "cosine")
    with ThreadPoolExecutor(SCORING_THREADS) as pool:
        scored = {tool: pool.map(judge, found) for tool, found in layouts.items()}
    for tool in ("umapcli", "earlier", "fast", "default", "manifolds"):
        timing = ["", "", ""]
        if found := runs.get(tool):
            ratio = "" if tool == "umapcli" else speedup(found, runs["umapcli"][: len(found)], digits=2)
            timing = [median(found).seconds, ratio, median(found).megabytes]
        scores = list(scored.get(tool, []))
        means = [
            f"{np.mean([score[name] for score in scores]):.4f}" if scores and name in scores[0] else ""
            for name in SCORES
        ]
        if found or scores:
            row(source.path.name, tool, *timing, *means)
    draw(source.name, {tool: found[0] for tool, found in layouts.items()}, labels)
    return record_of(RESULTS / f"{source.name}.umapcli.parquet")


def compare_dimensions(n_dimensions, options):
    source = Input("fashion50").make()
    arguments = (source.path, RESULTS / "space.parquet", "--n-components", n_dimensions)
    runs = {"umapcli": [], "earlier": [], "fast": []}
    for seed in range(options.repeats):
        runs["umapcli"].append(ours(*arguments))
        runs["earlier"] += [ours(*arguments, program=options.earlier)] if options.earlier else []
        runs["fast"].append(
            peer("fast", source.path, RESULTS / "peer.npy", n_components=n_dimensions, random_state=seed)
        )
    ratios = [speedup(runs[tool], runs["umapcli"], digits=2) if runs[tool] else "" for tool in ("earlier", "fast")]
    row(n_dimensions, median(runs["umapcli"]).seconds, *ratios)


def topics_score(seed):
    """BERTopic's recipe on CLINC150: the adjusted Rand index of its topics against the intents."""
    from sklearn.cluster import HDBSCAN
    from sklearn.metrics import adjusted_rand_score

    source = Input("clinc").make()
    output = RESULTS / "topics.npy"
    ours(source.path, output, "--metric", "cosine", "--n-components", 5, "--min-dist", 0, "--seed", seed)
    return adjusted_rand_score(
        np.load(source.labels), HDBSCAN(min_cluster_size=10, copy=True).fit_predict(np.load(output))
    )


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
    if options.wants("dimensions"):
        header("fashion50 in more dimensions", "dimensions", "seconds", "faster than earlier", "faster than fast")
        for n_dimensions in (5, 10):
            compare_dimensions(n_dimensions, options)
    if options.wants("topics") and REAL.is_dir():
        header("Topics of CLINC150", "seed", "adjusted Rand index")
        for seed in range(1, options.repeats + 1):
            row(seed, topics_score(seed))
