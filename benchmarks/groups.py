"""Clusters beside igraph's, integration beside harmonypy's, and samples to named groups beside scanpy with both."""

import json

import numpy as np
import pyarrow.parquet as pq
import scipy.sparse
from inputs import DATA, REAL, write_samples
from layouts import MAIN, OTHERS, REAL_OTHERS
from make_bench_data import atlas
from measure import HERE, PEERS_PYTHON, RESULTS, header, median, ours, record_of, row, speedup, timed

GRAPH = RESULTS / "clustered.graph.npz"
OUTPUT = RESULTS / "groups.parquet"
N_SAMPLES = 8
SCORED_ROWS = 3000


def group_peer(tool, *arguments):
    """The whole process, and what it printed."""
    run = timed(PEERS_PYTHON, HERE / "peer_groups.py", tool, *arguments)
    return run, json.loads(run.printed.splitlines()[-1])


def modularity(graph, labels):
    members = scipy.sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    between = members.T @ graph.astype(np.float64) @ members
    return (between.trace() - np.square(between.sum(axis=0)).sum() / between.sum()) / between.sum()


def clusters(options):
    header("Leiden", "input", "clusters", "modularity", "igraph's", "seconds", "igraph's call", "faster by")
    for source in MAIN + OTHERS + (REAL_OTHERS if REAL.is_dir() else []):
        ours(source.make().path, GRAPH, "--metric", source.metric, command="graph")
        own = median([ours(GRAPH, OUTPUT, command="cluster") for _ in range(options.repeats)])
        labels = pq.read_table(OUTPUT)["cluster"].fill_null(0).to_numpy()
        _, theirs = group_peer("leiden", GRAPH)
        scores = (f"{score:.4f}" for score in (modularity(scipy.sparse.load_npz(GRAPH), labels), theirs["modularity"]))
        row(source.name, labels.max() + 1, *scores, own.seconds, theirs["seconds"], theirs["seconds"] / own.seconds)


def topics(options):
    from sklearn.metrics import adjusted_rand_score

    header("Topics of CLINC150", "resolution", "adjusted Rand index", "naming, s", "the rest of the run, s")
    path = REAL / "text/clinc150_minilm.parquet"
    for resolution in (1, 4):
        run = ours(path, OUTPUT, "--metric", "cosine", "--cluster", "--resolution", resolution, "--name-by", "text")
        score = adjusted_rand_score(pq.read_table(path)["label"], pq.read_table(OUTPUT)["cluster"])
        naming = record_of(OUTPUT)["timings"]["name"]
        row(resolution, score, naming, run.seconds - naming)


def planted_batches(n_rows):
    """An atlas in which each batch shifts every row, and each type half as far again."""
    rows, types = atlas(n_rows, n_types=20)
    rng = np.random.default_rng(1)
    batches = rng.integers(N_SAMPLES, size=n_rows)
    shifts = rng.normal(size=(N_SAMPLES, 1, 50)) + 0.5 * rng.normal(size=(N_SAMPLES, 20, 50))
    rows += 3 * shifts[batches, types] / np.sqrt(np.arange(1, 51))
    return rows - rows.mean(axis=0), batches, types


def kang():
    import anndata

    output = RESULTS / "kang.h5ad"
    ours(REAL / "scrna/kang_pbmc_counts.h5ad", output, "--integrate", "condition")
    cells = anndata.read_h5ad(output)
    return cells.obsm["X_pca"], cells.obs["condition"].cat.codes, cells.obs["cell_type"].cat.codes


def mixing_and_purity(rows, batches, types):
    """The shares of neighbours from another batch, and of the same type."""
    from sklearn.neighbors import NearestNeighbors

    some = np.arange(0, len(rows), 1 + len(rows) // SCORED_ROWS)
    nearest = NearestNeighbors(n_neighbors=16).fit(rows).kneighbors(rows[some], return_distance=False)[:, 1:]
    return f"{(batches[nearest] != batches[some, None]).mean():.3f}, {(types[nearest] == types[some, None]).mean():.3f}"


def integration(options):
    import anndata

    header("Harmony: mixing, purity", "input", "before", "ours", "harmonypy", "seconds", "harmonypy's", "faster by")
    makers = {"200,000 x 50": lambda: planted_batches(200_000), "20,000 x 50": lambda: planted_batches(20_000)}
    for name, make in (makers | ({"Kang": kang} if REAL.is_dir() else {})).items():
        rows, batches, types = map(np.asarray, make())
        paths = [RESULTS / f"harmony.{part}.npy" for part in ("rows", "batches", "theirs")]
        np.save(paths[0], rows)
        np.save(paths[1], batches)
        output = RESULTS / "harmony.h5ad"
        own = []
        theirs = []
        for _ in range(options.repeats):
            ours(paths[0], output, "--integrate", paths[1], "--n-epochs", 0)
            own.append(record_of(output)["timings"]["integrate"])
            theirs.append(group_peer("harmony", *paths)[1]["seconds"])
        corrected = (rows, anndata.read_h5ad(output).obsm["X_harmony"], np.load(paths[2]))
        scores = (mixing_and_purity(matrix, batches, types) for matrix in corrected)
        row(name, *scores, np.median(own), np.median(theirs), np.median(theirs) / np.median(own))


def samples(options):
    header("200,000 cells in 8 files, to named groups", "tool", "seconds", "peak MB", "we are faster by")
    paths = [DATA / f"sample{number}.h5ad" for number in range(N_SAMPLES)]
    whole = DATA / "samples.h5ad"
    if not whole.exists():
        write_samples(paths, whole)
    output = RESULTS / "all.h5ad"
    steps = ["--integrate", "sample", "--cluster", "--name-by", "features", "--plot", RESULTS / "all.png"]

    def run_ours(sources, *filters):
        return ours(sources[0], output, *sources[1:], *filters, *steps)

    own = [run_ours(paths, "--where", "pct_mito<10") for _ in range(options.repeats)]
    row("umapcli", median(own).seconds, median(own).megabytes, record_of(output)["timings"])
    for name, run in {
        "umapcli, on one file of them all": run_ours([whole], "--where", "pct_mito<10"),
        "umapcli without the filter": run_ours(paths),
        "umapcli without the filter, on one file": run_ours([whole]),
    }.items():
        row(name, run.seconds, run.megabytes, "")
    for tool in ("scanpy-fast", "scanpy") if options.all_peers else ("scanpy-fast",):
        theirs, stages = group_peer(tool, RESULTS / "theirs.h5ad", *paths)
        row(tool, theirs.seconds, theirs.megabytes, f"{speedup([theirs], [median(own)])} {stages}")


def run(options):
    for job in (clusters, topics, integration, samples):
        if options.wants(job.__name__) and (job is not topics or REAL.is_dir()):
            job(options)
