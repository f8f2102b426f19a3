"""The graph stage alone, with its recall: beside an earlier release and other searches, under each family of metrics,
and on data that is hard to cut into cells."""

import numpy as np
from features import derived
from inputs import AWKWARD, DATA, Input, awkward
from measure import HERE, PEERS_PYTHON, RESULTS, UMAPCLI, header, median, record_of, row, speedup, timed
from scipy.spatial.distance import cdist

OUTPUT = RESULTS / "graph.npz"
LISTS = RESULTS / "lists.npy"
N_WANTED = 14
N_QUERIES = 1000
N_SLOW_QUERIES = 50  # for the metrics that only scipy has
MAX_REPEATED_SECONDS = 20
EMBEDDINGS = [Input(name, metric="cosine") for name in ("words", "xlmr", "minilm", "documents")]
SOURCES = [Input("fashion50"), Input("fashion"), Input("atlas1m"), *EMBEDDINGS]
PEERED = ("fashion50", "fashion", "words")
METRICS = ["chebyshev", "minkowski", "canberra", "braycurtis", "jensenshannon", "hamming", "yule"]
INPUT_OF = {"hamming": ("codes", lambda x: x // 64), "yule": ("bits", lambda x: x > 64)}
AWKWARD_SIZES = (20_000, 200_000, 2_000_000)


class Truth:
    """The distances from some rows to all, by brute force."""

    def __init__(self, path, metric="euclidean", n_queries=N_QUERIES):
        matrix = np.load(path)
        usable = np.flatnonzero(matrix.any(axis=1))
        self.queries = np.random.default_rng(0).choice(usable, n_queries, replace=False)
        if n_queries == N_QUERIES:
            self.distances = squared_distances(matrix, self.queries, metric)
        else:
            power = {"p": 3} if metric == "minkowski" else {}
            blocks = np.array_split(matrix, len(matrix) // 1000)
            self.distances = np.hstack([cdist(matrix[self.queries], block, metric, **power) for block in blocks])
        self.distances[np.arange(n_queries), self.queries] = np.inf
        self.radii = np.array([np.partition(found, N_WANTED)[:N_WANTED].max() for found in self.distances])

    def recall(self, lists):
        """Of lists that begin with the row itself. A tied neighbour counts as well as another."""
        found = lists[self.queries]
        is_near = np.take_along_axis(self.distances, found, axis=1) <= self.radii[:, None] + 1e-5 * abs(
            self.radii[:, None]
        )
        return f"{np.minimum((is_near & (found >= 0)).sum(axis=1), N_WANTED).mean() / N_WANTED:.3f}"


def squared_distances(matrix, queries, metric):
    """Less each query's own squared length. Overwrites the matrix."""
    is_void = ~matrix.any(axis=1) & (metric == "cosine")
    if metric == "cosine":
        matrix /= np.sqrt(np.einsum("ij,ij->i", matrix, matrix) + is_void)[:, None]
    matrix -= matrix.mean(axis=0)
    distances = -2 * matrix[queries] @ matrix.T
    distances += np.where(is_void, np.inf, np.einsum("ij,ij->i", matrix, matrix)).astype(np.float32)
    return distances


def graph(program, path, *options):
    for stale in RESULTS.glob(f"{OUTPUT.name}*"):
        stale.unlink()
    return timed(program, "graph", path, "-o", OUTPUT, *options)


def own_lists():
    return np.load(OUTPUT)["knn_indices"]


def search(tool, path, metric):
    return timed(PEERS_PYTHON, HERE / "peer_search.py", tool, path, metric, LISTS)


def compare(source, options):
    programs = {"umapcli": UMAPCLI} | ({"earlier": options.earlier} if options.earlier else {})
    runs = {name: [] for name in programs}
    lists = {}
    recorded = {}
    for _ in range(options.repeats):
        for name, program in programs.items():
            runs[name].append(graph(program, source.path, "--metric", source.metric))
            lists[name] = own_lists()
            recorded[name] = record_of(OUTPUT)["diagnostics"]["knn_recall"]
        if max(found[0].seconds for found in runs.values()) > MAX_REPEATED_SECONDS:
            break
    if source.name == "words":
        runs["--recall 0.95"] = [graph(UMAPCLI, source.path, "--metric", source.metric, "--recall", 0.95)]
        lists["--recall 0.95"] = own_lists()
    for tool in ("pynndescent", "rinnd", "deglib") if source.name in PEERED and not options.no_peers else ():
        if tool == "pynndescent":  # fills its cache, whose kernels depend on the input
            search(tool, source.path, source.metric)
        runs[tool] = [search(tool, source.path, source.metric)]
        lists[tool] = np.load(LISTS)
    truth = Truth(source.matrix, source.metric)
    own = median(runs["umapcli"])
    for name, found in runs.items():
        ratio = "" if name == "umapcli" else speedup(found, runs["umapcli"] if name in programs else [own], digits=2)
        typical = median(found)
        row(
            source.name,
            name,
            typical.seconds,
            ratio,
            typical.megabytes,
            truth.recall(lists[name]),
            recorded.get(name, ""),
        )


def compare_metric(metric, options):
    source = Input("fashion").make()
    path = derived(source, *INPUT_OF[metric]) if metric in INPUT_OF else source.path
    truth = Truth(path, metric, N_SLOW_QUERIES)
    arguments = ("--metric", metric, *(["--metric-arg=p=3"] if metric == "minkowski" else []))
    own = graph(UMAPCLI, path, *arguments)
    cells = [own.seconds, truth.recall(own_lists())]
    if not options.no_peers:
        cells += [search("pynndescent", path, metric).seconds, truth.recall(np.load(LISTS))]
    row(metric, *cells)


def compare_awkward(n_rows, repeats):
    runs = {}
    cells = []
    for kind in AWKWARD:
        path = DATA / f"{kind}.{n_rows}.npy"
        if not path.exists():
            np.save(path, awkward(kind, n_rows))
        runs[kind] = [graph(UMAPCLI, path) for _ in range(repeats)]
        recall = record_of(OUTPUT)["diagnostics"]["knn_recall"]
        cells.append(f"{median(runs[kind]).seconds:.2f} s, {speedup(runs[kind], runs['blobs'])}, {recall:.2f}")
    row(f"{n_rows:,}", *cells)


def run(options):
    header("Graphs", "input", "tool", "seconds", "umapcli is faster by", "peak MB", "recall", "recorded")
    for source in SOURCES:
        if options.wants(source.name):
            compare(source.make(), options)
    if options.wants("metrics"):
        others = [] if options.no_peers else ["pynndescent", "its recall"]
        header("Metrics, on fashion", "metric", "seconds", "recall", *others)
        for metric in METRICS:
            compare_metric(metric, options)
    if options.wants("awkward"):
        header("Awkward data: time, its ratio to that of blobs, recorded recall", "rows", *AWKWARD)
        for n_rows in AWKWARD_SIZES:
            compare_awkward(n_rows, repeats=options.repeats if n_rows < AWKWARD_SIZES[-1] else 1)
