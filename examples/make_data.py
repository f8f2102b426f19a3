"""Write small, made-up inputs for the manual into the current folder: a.h5ad, b.h5ad, c.h5ad and docs.parquet."""

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

MARKERS = {
    "T": ["CD3D", "CD3E", "IL7R", "LTB"],
    "B": ["MS4A1", "CD79A", "CD79B", "BANK1"],
    "NK": ["GNLY", "NKG7", "GZMB", "KLRD1"],
    "monocyte": ["LYZ", "CD14", "S100A8", "FCN1"],
    "platelet": ["PPBP", "PF4", "GNG11", "TUBB1"],
}
MITOCHONDRIAL = ["MT-CO1", "MT-ND1"]
N_OTHER_GENES = 500
N_CELLS = 600

TOPICS = {
    "weather": "rain forecast snow wind sunny storm temperature umbrella cloudy",
    "cooking": "recipe oven bake garlic pasta simmer dough sauce onions",
    "travel": "flight hotel luggage passport airport booking train visa ticket",
    "banking": "account transfer card balance loan deposit fee savings interest",
    "music": "song playlist album guitar volume concert lyrics band radio",
}
OPENINGS = ["tell me about", "I have a question on", "please check", "what should I know about", "help with"]
COMMON_WORDS = ["today", "tomorrow", "again", "quickly", "home", "weekend", "friend", "morning", "new", "usual"]
N_TEXTS = 1000


def write_samples(rng):
    """Each sample scales every gene in its own way. Only the last has platelets, and a few cells of each are dying."""
    markers = [gene for genes in MARKERS.values() for gene in genes]
    genes = pd.Index([*markers, *MITOCHONDRIAL, *(f"GENE{number}" for number in range(N_OTHER_GENES))])
    usual = rng.gamma(1, 1, len(genes)) * np.where(genes.isin(markers), 0.05, 1)
    rates = {kind: usual * rng.lognormal(0, 0.5, len(genes)) + 8 * genes.isin(own) for kind, own in MARKERS.items()}
    for name in "abc":
        kinds = rng.choice(list(MARKERS)[: None if name == "c" else -1], N_CELLS)
        expected = np.array([rates[kind] for kind in kinds]) * rng.lognormal(0, 0.3, len(genes))
        expected[:, genes.isin(MITOCHONDRIAL)] = np.where(rng.random((N_CELLS, 1)) < 0.05, 100, 10)
        counts = scipy.sparse.csr_matrix(rng.poisson(expected), dtype=np.float32)
        cells = pd.DataFrame({"cell_type": kinds}, index=[f"cell{number}" for number in range(N_CELLS)])
        anndata.AnnData(counts, cells, pd.DataFrame(index=genes)).write_h5ad(f"{name}.h5ad")


def write_texts(rng):
    """Latent semantic analysis stands in for an embedding model."""
    topics = rng.choice(list(TOPICS), N_TEXTS)
    texts = [
        " ".join([rng.choice(OPENINGS), *rng.choice(TOPICS[topic].split(), 5, replace=False), rng.choice(COMMON_WORDS)])
        for topic in topics
    ]
    weights = TfidfVectorizer(stop_words="english").fit_transform(texts)
    vectors = TruncatedSVD(32, random_state=0).fit_transform(weights).astype(np.float32)
    ids = [f"doc{number}" for number in range(N_TEXTS)]
    pd.DataFrame({"id": ids, "text": texts, "topic": topics, "embedding": list(vectors)}).to_parquet("docs.parquet")


if __name__ == "__main__":
    write_samples(np.random.default_rng(0))
    write_texts(np.random.default_rng(0))
