"""Score a layout against its data, independently of umapcli.

    python judge.py DATA.npy COORDS.npy [--labels LABELS.npy] [--cosine]

These six figures are what docs/performance.md means by quality.
"""

import argparse
import json

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from scipy.stats import spearmanr

K = 15
GAPS = (0.03, 0.06, 0.12)  # as shares of the median distance in the layout


class Judge:
    """Exact neighbours of a fixed sample of rows, to score any number of layouts."""

    def __init__(self, data, labels=None, cosine=False, n_queries=3000):
        data = np.asarray(data, np.float32)
        if cosine:
            data = data / np.maximum(np.linalg.norm(data, axis=1, keepdims=True), 1e-30)
        self.data = data - data.mean(0)
        self.norms = np.einsum("ij,ij->i", self.data, self.data)
        self.labels = None if labels is None else np.unique(labels, return_inverse=True)[1]
        rng = np.random.default_rng(0)
        self.queries = rng.choice(len(data), min(len(data), n_queries), replace=False)
        self.pairs = rng.integers(0, len(data), (2, 20_000))

    def __call__(self, coords):
        coords = np.asarray(coords, np.float64)
        n = len(coords)
        found = cKDTree(coords).query(coords[self.queries], K + 1)[1]
        near = np.array([row[row != query][:K] for query, row in zip(self.queries, found, strict=True)])
        ranks, true_near = self._true_neighbors(near)
        stretch = np.linalg.norm(coords[true_near] - coords[self.queries, None], axis=2)
        scores = {
            "neighbors_kept": (ranks <= K).mean(),
            "trustworthiness": 1 - 2 * np.maximum(ranks - K, 0).sum(1).mean() / (K * (2 * n - 3 * K - 1)),
            # Lower is better. True neighbours set far apart: it exposes split clusters, which the others miss.
            "torn": (stretch > 0.25 * np.median(self._pair_distances(coords))).mean(),
            "global": spearmanr(self._pair_distances(self.data), self._pair_distances(coords))[0],
        }
        if coords.shape[1] == 2:
            scores["cut"] = np.mean([self._cut(coords, true_near, gap) for gap in GAPS])
        if self.labels is not None:
            votes = [np.bincount(row).argmax() for row in self.labels[near]]
            scores["label_accuracy"] = np.mean(votes == self.labels[self.queries])
        return {name: round(float(value), 4) for name, value in scores.items()}

    def _cut(self, coords, true_near, gap):
        """Lower is better. True neighbours with empty space between them: it exposes a continuum drawn as islands."""
        side = max(gap * np.median(self._pair_distances(coords)), np.ptp(coords) / 4000)
        squares = tuple(((coords - coords.min(0)) / side).astype(int).T)
        inked = np.zeros([axis.max() + 1 for axis in squares], bool)
        inked[squares] = True
        islands = ndimage.label(inked, np.ones((3, 3)))[0][squares]
        return (islands[true_near] != islands[self.queries, None]).mean()

    def _pair_distances(self, points):
        return np.linalg.norm(points[self.pairs[0]] - points[self.pairs[1]], axis=1)

    def _true_neighbors(self, near):
        """Rank in the data (1 is nearest) of each query's layout neighbours, and its K true neighbours."""
        ranks = np.empty(near.shape, np.int64)
        true_near = np.empty(near.shape, np.int64)
        for start in range(0, len(near), 100):
            block = self.queries[start : start + 100]
            for offset, row in enumerate(self.norms - 2 * self.data[block] @ self.data.T):
                row[block[offset]] = np.inf
                wanted = row[near[start + offset]]
                closer = np.sort(row[row < wanted.max()])
                ranks[start + offset] = np.searchsorted(closer, wanted) + 1
                true_near[start + offset] = np.argpartition(row, K)[:K]
        return ranks, true_near


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("coords")
    parser.add_argument("--labels")
    parser.add_argument("--cosine", action="store_true")
    args = parser.parse_args()
    judge = Judge(np.load(args.data), np.load(args.labels) if args.labels else None, args.cosine)
    print(json.dumps(judge(np.load(args.coords))))
