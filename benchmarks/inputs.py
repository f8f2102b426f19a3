"""The benchmark's inputs. Each is written on first use, as NAME.npy with its labels and in its own format."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import NamedTuple

import make_bench_data
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

HERE = Path(__file__).resolve().parent
DATA = HERE / "data"
REAL = HERE.parents[1] / "shared" / "data"  # real files that are not ours to ship; inputs from it are optional


class Input(NamedTuple):
    name: str
    suffix: str = "npy"
    metric: str = "euclidean"

    @property
    def matrix(self):
        return DATA / f"{self.name}.npy"

    @property
    def path(self):
        return DATA / f"{self.name}.{self.suffix}"

    @property
    def labels(self):
        return DATA / f"{self.name}.labels.npy"

    def make(self):
        DATA.mkdir(exist_ok=True)
        if not self.matrix.exists() and self.name not in MAKERS:
            subprocess.run([sys.executable, make_bench_data.__file__, DATA], check=True)
        elif not self.matrix.exists():
            matrix, labels = MAKERS[self.name]()
            np.save(self.matrix, np.ascontiguousarray(matrix, np.float32))
            if labels is not None:
                np.save(self.labels, np.unique(labels, return_inverse=True)[1])
        if not self.path.exists():
            convert(np.load(self.matrix), self.path)
        return self


def convert(matrix, path):
    if path.suffix == ".h5ad":
        import anndata

        anndata.AnnData(shape=(len(matrix), 0), obsm={"X_pca": matrix}).write_h5ad(path)
    elif path.suffix == ".npz":
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(matrix))
    elif path.suffix == ".csv":
        import pyarrow.csv

        pyarrow.csv.write_csv(pa.table({f"x{at}": column for at, column in enumerate(matrix.T)}), path)
    elif path.suffix == ".feather":
        import pyarrow.feather

        pyarrow.feather.write_feather(vector_table(matrix), path)
    else:
        pq.write_table(vector_table(matrix), path, row_group_size=20_000, use_dictionary=False)


def vector_table(matrix):
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])})


def words():
    prefix = DATA / "spacy"
    package = ["-c", "conda-forge", "--no-deps", "spacy-model-en_core_web_lg"]
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, *package], check=True)
    return np.load(next(prefix.rglob("vocab/vectors"))), None


def token_vectors(repository):
    """The table of token embeddings inside a language model."""
    address = f"https://huggingface.co/{repository}/resolve/main/model.safetensors"
    with urllib.request.urlopen(address) as file:
        tensors = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        table = next(tensor for name, tensor in tensors.items() if name.endswith("word_embeddings.weight"))
        start, stop = table["data_offsets"]
        file.read(start)
        return np.frombuffer(file.read(stop - start), np.float32).reshape(table["shape"]), None


def documents(n_rows=1_000_000, n_columns=768, n_themes=100, n_topics=20_000):
    """A stand-in for text embeddings. Each row blends three topics, two of them from one theme, and much noise."""
    rng = np.random.default_rng(0)
    spectrum = np.arange(1, n_columns + 1, dtype=np.float32) ** -0.4
    rotation = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0].astype(np.float32)

    def directions(count):
        return rng.standard_normal((count, n_columns), np.float32) * spectrum

    topics = 0.6 * directions(n_themes)[np.arange(n_topics) % n_themes] + directions(n_topics) + 0.5 * directions(1)
    popularity = np.arange(1, n_topics + 1) ** -0.5
    rows = np.empty((n_rows, n_columns), np.float32)
    for block in np.array_split(rows, 100):
        first, third = rng.choice(n_topics, (2, len(block)), p=popularity / popularity.sum())
        second = (first + n_themes * rng.integers(n_topics, size=len(block))) % n_topics
        shares = rng.dirichlet([6, 3, 2], len(block)).astype(np.float32)
        blend = shares[:, :1] * topics[first] + shares[:, 1:2] * topics[second] + shares[:, 2:] * topics[third]
        block[:] = (blend + 0.9 * directions(len(block))) @ rotation
    return rows, None


AWKWARD = ("blobs", "heavy tails", "one huge cluster", "near-duplicates")


def awkward(kind, n_rows, n_columns=30):
    rng = np.random.default_rng(1)
    rows = rng.standard_normal((n_rows, n_columns), np.float32)
    if kind == "heavy tails":
        return rows * rng.lognormal(0, 2, (n_rows, 1)).astype(np.float32)
    if kind == "one huge cluster":  # a fifth of the rows lie in tight groups of about 20
        centres = 20 * rng.standard_normal((n_rows // 100, n_columns), np.float32)
        rows[::5] = rows[::5] / 10 + centres[rng.integers(len(centres), size=n_rows // 5)]
        return rows
    blobs = rows + 4 * rng.standard_normal((20, n_columns), np.float32)[rng.integers(20, size=n_rows)]
    if kind == "near-duplicates":
        copies = rng.choice(n_rows, min(n_rows // 2, 100_000), replace=False)
        blobs[copies] = blobs[0] + 1e-4 * rows[copies]
    return blobs


def from_table(path, vectors, labels):
    table = pq.read_table(path)
    return np.array(table[vectors].to_pylist()), table[labels].to_numpy()


def from_counts(path, labels):
    import anndata

    data = anndata.read_h5ad(path)
    scanpy_recipe(data)
    return data.obsm["X_pca"], data.obs[labels].to_numpy(str)


def scanpy_recipe(data):
    import scanpy

    scanpy.pp.normalize_total(data)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=2000)
    scanpy.pp.pca(data, 50)


def facs():
    return np.arcsinh(pq.read_table(REAL / "cytometry/facs_diva.parquet").to_pandas().drop(columns="Time") / 150), None


def roll():
    from sklearn.datasets import make_swiss_roll

    return make_swiss_roll(20_000, noise=0.1, random_state=0)[0], None


def draw_counts(rates, rng, n_cells=1000):
    """Of cells of one type, with about 5% of 20,000 genes filled."""
    shares = np.cumsum(rates / rates.sum())
    genes = np.minimum(np.searchsorted(shares, rng.random(1150 * n_cells)), len(rates) - 1).astype(np.int32)
    cells = rng.integers(n_cells, size=len(genes), dtype=np.int32)
    return scipy.sparse.csr_matrix((np.ones(len(genes), np.float32), (cells, genes)), (n_cells, len(rates)))


def rates_of_types(rng, n_genes=20_000, n_types=20):
    usual = rng.lognormal(-3.8, 1.4, n_genes)
    return usual * np.exp(rng.normal(size=(n_types, n_genes)) * (rng.random((n_types, n_genes)) < 0.1))


def write_counts(path, n_cells=200_000):
    import anndata

    rng = np.random.default_rng(0)
    rates = rates_of_types(rng)
    blocks = [draw_counts(rates[kind], rng) for kind in np.arange(n_cells // 1000) % len(rates)]
    anndata.AnnData(scipy.sparse.vstack(blocks)).write_h5ad(path)


def write_samples(paths, whole, n_cells=200_000):
    """Each sample scales every gene in its own way. About 6% of the counts are mitochondrial, in some types more."""
    import anndata

    rng = np.random.default_rng(0)
    rates = rates_of_types(rng)
    rates[:, :13] = rates.sum(axis=1, keepdims=True) * rng.uniform(0.04, 0.1, (len(rates), 1)) / 13
    genes = [f"MT-{number}" if number < 13 else f"G{number}" for number in range(rates.shape[1])]
    samples = {}
    for path in paths:
        effect = np.exp(0.3 * rng.normal(size=rates.shape[1]))
        kinds = rng.integers(len(rates), size=n_cells // len(paths) // 250)
        cells = anndata.AnnData(scipy.sparse.vstack([draw_counts(rates[kind] * effect, rng, 250) for kind in kinds]))
        cells.var_names = genes
        cells.obs["type"] = kinds.repeat(250)
        cells.write_h5ad(path)
        samples[path.stem] = cells
    anndata.concat(samples, label="sample", index_unique="_").write_h5ad(whole)


def write_wide(path, folder, n_rows=2_000_000, n_columns=768, n_shards=40):
    """An atlas turned into 768 dimensions, as one NPY and as Parquet shards."""
    rng = np.random.default_rng(0)
    rows = make_bench_data.atlas(n_rows, seed=1)[0]
    mixing = rng.normal(size=(50, n_columns)).astype(np.float32)
    out = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, n_columns))
    folder.mkdir(exist_ok=True)
    for shard, part in enumerate(np.split(np.arange(n_rows), n_shards)):
        out[part] = block = rows[part] @ mixing + rng.random((len(part), n_columns), np.float32)
        convert(block, folder / f"part-{shard}.parquet")


MAKERS = {
    "words": words,
    "digits": lambda: from_table(HERE.parent / "examples/digits.parquet", "pixels", "digit"),
    "banking": lambda: from_table(REAL / "text/banking77_minilm.parquet", "embedding", "category"),
    "clinc": lambda: from_table(REAL / "text/clinc150_minilm.parquet", "embedding", "label"),
    "xlmr": lambda: token_vectors("FacebookAI/xlm-roberta-base"),
    "minilm": lambda: token_vectors("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    "documents": documents,
    "worm": lambda: from_counts(REAL / "scrna/worm_neuron_counts.h5ad", "label"),
    "embryo": lambda: from_counts(REAL / "scrna/worm_embryo_counts.h5ad", "cell_type"),
    "mammoth": lambda: (np.load(REAL / "manifold/mammoth.npy"), None),
    "facs": facs,
    "hiv": lambda: (scipy.sparse.load_npz(REAL / "chem/hiv_morgan1024.npz").toarray(), None),
    "roll": roll,
    "atlas60k": lambda: make_bench_data.atlas(60_000, seed=7, n_types=25),
    "atlas10m": lambda: make_bench_data.atlas(10_000_000),
}
