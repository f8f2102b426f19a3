"""Each feature beside umap-learn fast, on a small and a large input."""

import numpy as np
from inputs import DATA, REAL, Input
from judge import Judge
from measure import HERE, RESULTS, UMAPCLI, coordinates_of, header, ours, peer, record_of, row, timed
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

OWN = RESULTS / "feature.parquet"
THEIRS = RESULTS / "feature.npy"
SHAPES = {"10 dimensions": ("--n-components", 10), "k=50": ("-k", 50), "densmap": ("--densmap",)}
PARAMETERS = {"10 dimensions": {"n_components": 10}, "k=50": {"n_neighbors": 50}, "densmap": {"densmap": True}}
METRICS = ["manhattan", "custom"]


def derived(source, kind, function):
    path = DATA / f"{source.name}.{kind}.npy"
    if not path.exists():
        np.save(path, np.asarray(function(np.load(source.matrix)), np.float32))
    return path


def cases(source):
    """Names, inputs, our options and umap-learn's."""
    for name, options in SHAPES.items():
        yield name, source.path, options, PARAMETERS[name]
    for metric in METRICS:
        own = f"{HERE}/custom_metric.py:weighted" if metric == "custom" else metric
        yield metric, source.path, ("--metric", own), {"metric": metric}
    yield "labels", source.path, ("--target", source.labels), {"target": source.labels}
    values = derived(source, "values", lambda x: x[:, 0] + x[:, 5])
    yield "continuous target", source.path, ("--target", values), {"target": values, "target_metric": "l2"}
    distances = derived(source, "distances", lambda x: cdist(x[:15_000], x[:15_000]))
    yield "precomputed", distances, ("--metric", "precomputed"), {"metric": "precomputed"}
    if REAL.is_dir():
        bits = Input("hiv", "npz").make()
        yield (
            "jaccard",
            derived(bits, "few", lambda x: x[:3000]) if source.name == "small" else bits.path,
            ("--metric", "jaccard"),
            {"metric": "jaccard"},
        )


def quality(name, source, layout):
    matrix = np.load(source.matrix)
    if name == "densmap":
        radii = [
            np.log(cKDTree(points).query(points[:: 35 if len(matrix) > 10_000 else 1], 16)[0].mean(axis=1))
            for points in (matrix, layout)
        ]
        return f"radii {np.corrcoef(radii)[0, 1]:.3f}"
    return f"kept {Judge(matrix)(layout)['neighbors_kept']:.3f}" if name in SHAPES else ""


def transform(source, n_new):
    """Fitting and transforming: two processes for us, one for the peer."""
    old = derived(source, "old", lambda x: x[:-n_new])
    new = derived(source, "new", lambda x: x[-n_new:])
    fit = ours(old, OWN, "--model", RESULTS / "model.npz")
    placing = timed(UMAPCLI, "transform", new, "--model", RESULTS / "model.npz", "-o", RESULTS / "new.npy")
    theirs = peer("fast", old, THEIRS, new=new, random_state=42)
    labels = np.load(source.labels)

    def accuracy(layout):
        votes = labels[cKDTree(layout[:-n_new]).query(layout[-n_new:], 15)[1]]
        return f"accuracy {np.mean([np.bincount(vote).argmax() for vote in votes] == labels[-n_new:]):.3f}"

    own = np.vstack([coordinates_of(OWN), np.load(RESULTS / "new.npy")])
    seconds = fit.seconds + placing.seconds
    row(
        "fit and transform",
        source.name,
        seconds,
        theirs.seconds,
        f"{theirs.seconds / seconds:.1f}x",
        fit.megabytes,
        theirs.megabytes,
        "",
        accuracy(own),
        accuracy(np.load(THEIRS)),
    )


def run(options):
    header(
        "Features",
        "feature",
        "input",
        "seconds",
        "peer's",
        "faster by",
        "peak MB",
        "peer's",
        "recall",
        "quality",
        "peer's",
    )
    for source in (Input("small").make(), Input("fashion50").make()):
        for name, path, own_options, parameters in filter(lambda case: options.wants(case[0]), cases(source)):
            if source.name == "small":  # fills the peer's cache
                peer(
                    "fast",
                    path,
                    THEIRS,
                    random_state=42,
                    force_approximation_algorithm=name != "precomputed",
                    **parameters,
                )
            own = ours(path, OWN, *own_options)
            theirs = peer("fast", path, THEIRS, random_state=42, **parameters)
            scores = [quality(name, source, coordinates_of(output)) for output in (OWN, THEIRS)]
            recall = record_of(OWN)["diagnostics"]["knn_recall"] or ""
            row(
                name,
                path.name,
                own.seconds,
                theirs.seconds,
                f"{theirs.seconds / own.seconds:.1f}x",
                own.megabytes,
                theirs.megabytes,
                recall,
                *scores,
            )
    if options.wants("transform"):
        transform(Input("small"), 500)
        transform(Input("fashion").make(), 10_000)
