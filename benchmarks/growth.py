"""Maps that grow beside fresh runs; `far` on rows of known kinds; labels beside scikit-learn's."""

import warnings

import numpy as np
import pyarrow.parquet as pq
from inputs import REAL, Input
from judge import Judge
from measure import RESULTS, coordinates_of, header, median, ours, record_of, row
from scipy.spatial import cKDTree

MODEL = RESULTS / "growth.npz"
NEXT_MODEL = RESULTS / "growth.next.npz"
OUTPUT = RESULTS / "growth.parquet"
MYELOID = ["CD14 Mono", "CD16 Mono", "DC"]


def saved(values, name):
    path = RESULTS / f"growth.{name}.npy"
    np.save(path, values)
    return path


def fit(source, *options):
    MODEL.unlink(missing_ok=True)
    return ours(source, OUTPUT, "--model", MODEL, *options)


def update(source):
    NEXT_MODEL.unlink(missing_ok=True)
    return ours(source, OUTPUT, "--model", MODEL, "--new-model", NEXT_MODEL, command="update")


def transform(source, *options):
    ours(source, OUTPUT, "--model", MODEL, *options, command="transform")
    return pq.read_table(OUTPUT).to_pandas()


def labelled(name):
    path = Input(name).make().path
    return np.load(path), np.load(path.with_suffix(".labels.npy"))


def clinc():
    table = pq.read_table(REAL / "text/clinc150_minilm.parquet").to_pandas()
    return np.stack(table["embedding"]).astype(np.float32), table["label"].to_numpy(str)


def purity(points, labels, rows):
    return (labels[cKDTree(points).query(points[rows], 11)[1][:, 1:]] == labels[rows, None]).mean()


def intents(options):
    header("Ten intents of CLINC150 are added", "draw", "median shift", "their purity", "in a fresh run")
    vectors, labels = clinc()
    for seed in range(options.repeats):
        is_new = np.isin(labels, np.random.default_rng(seed).choice(sorted({*labels} - {"oos"}), 10, replace=False))
        order = np.argsort(is_new, kind="stable")
        fit(saved(vectors[~is_new], "old"), "--metric", "cosine")
        update(saved(vectors[is_new], "new"))
        shift = record_of(OUTPUT)["diagnostics"]["median_shift"]
        grown = purity(coordinates_of(OUTPUT), labels[order], is_new[order])
        fit(saved(vectors[order], "all"), "--metric", "cosine")
        row(seed, f"{shift:.3f}", f"{grown:.3f}", f"{purity(coordinates_of(OUTPUT), labels[order], is_new[order]):.3f}")


def doubling(options):
    scores = ("trustworthiness", "neighbors_kept")
    header("Ten updates double the data", "input", *(f"{name}{end}" for name in scores for end in ("", ", fresh")))
    for name, metric in (("clinc", "cosine"), ("banking", "cosine"), ("fashion50", "euclidean"), ("worm", "euclidean")):
        values = np.random.default_rng(0).permutation(labelled(name)[0])
        judge = Judge(values, cosine=metric == "cosine")
        fit(saved(values[: len(values) // 2], "old"), "--metric", metric)
        for part in np.array_split(values[len(values) // 2 :], 10):
            update(saved(part, "new"))
            NEXT_MODEL.replace(MODEL)
        grown = judge(coordinates_of(OUTPUT))
        fit(saved(values, "all"), "--metric", metric)
        fresh = judge(coordinates_of(OUTPUT))
        row(name, *(f"{found[score]:.4f}" for score in scores for found in (grown, fresh)))


def million(options):
    from make_bench_data import atlas

    header("Adding 5% to a million rows", "update, s", "MB", "a fresh run, s", "MB", "share")
    values, _ = atlas(1_050_000)
    fresh = median([fit(saved(values, "all")) for _ in range(options.repeats)])
    fit(saved(values[:1_000_000], "old"))
    new = saved(values[1_000_000:], "new")
    own = median([update(new) for _ in range(options.repeats)])
    row(own.seconds, own.megabytes, fresh.seconds, fresh.megabytes, f"{own.seconds / fresh.seconds:.3f}")


def text_novelty(options):
    header("CLINC150: the share that is far", "draw", "familiar", "out of scope", "random unit vectors")
    vectors, labels = clinc()
    for seed in range(options.repeats):
        rng = np.random.default_rng(seed)
        known = rng.permutation(vectors[labels != "oos"])
        fit(saved(known[: len(known) // 2], "old"), "--metric", "cosine")
        kinds = (known[len(known) // 2 :], vectors[labels == "oos"], rng.normal(size=(1000, vectors.shape[1])))
        row(seed, *(f"{transform(saved(kind, 'new'))['far'].mean():.3f}" for kind in kinds))


def cells(options):
    import anndata
    from sklearn.neighbors import KNeighborsClassifier

    import umapcli.io.stored

    names = ("myeloid cells far", "others far", "accuracy", "scikit-learn's", "right above 0.9")
    header("Kang, half as the reference", "draw", *names)
    kang = anndata.read_h5ad(REAL / "scrna/kang_pbmc_counts.h5ad")
    types = kang.obs["cell_type"].to_numpy(str)
    old, new = RESULTS / "growth.old.h5ad", RESULTS / "growth.new.h5ad"
    for seed in range(3 * options.repeats):
        is_old = np.random.default_rng(seed).permutation(kang.n_obs) < kang.n_obs / 2
        is_myeloid = np.isin(types, MYELOID)
        with warnings.catch_warnings(action="ignore"):
            kang[~is_old].write_h5ad(new)
            kang[is_old & ~is_myeloid].write_h5ad(old)
            fit(old)
            is_far = transform(new)["far"].to_numpy()
            kang[is_old].write_h5ad(old)
        fit(old, "--keep", "cell_type")
        table = transform(new, "--labels", "cell_type")
        is_right = table["cell_type_predicted"].to_numpy(str) == types[~is_old]
        model = umapcli.io.stored.read_model(MODEL)
        oracle = KNeighborsClassifier(15, weights="distance").fit(model.points, types[is_old])
        theirs = oracle.score(model.points_of(kang.X[~is_old]), types[~is_old])
        shares = (is_far[is_myeloid[~is_old]], is_far[~is_myeloid[~is_old]], is_right, theirs)
        row(seed, *(f"{np.mean(some):.3f}" for some in (*shares, is_right[table["cell_type_confidence"] > 0.9])))


def run(options):
    for job in (intents, doubling, million, text_novelty, cells):
        if options.wants(job.__name__) and (REAL.is_dir() or job is million):
            job(options)
