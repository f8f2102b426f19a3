import numpy as np
import pyarrow.parquet as pq
from scipy.spatial import cKDTree


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d)).astype(np.float32)


def blobs(n, d=10, centres=4, apart=10, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % centres
    return (rng.normal(size=(centres, d))[labels] * apart + rng.normal(size=(n, d))).astype(np.float32), labels


def nearest(points, k=15):
    return cKDTree(points).query(points, k + 1)[1][:, 1:]


def label_agreement(points, labels, k=15):
    return (labels[nearest(points, k)] == labels[:, None]).mean()


def overlap(left, right):
    """The share of the entries in each row of `left` that the same row of `right` has too."""
    return (left[:, :, None] == right[:, None, :]).any(axis=2).mean()


def axes_of(path):
    table = pq.read_table(path)
    return np.column_stack([table[name] for name in table.column_names if name.startswith("umap_")])
