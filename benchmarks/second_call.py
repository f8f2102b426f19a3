"""A warm call from Python, in a process that has made one already: python second_call.py TOOL INPUT.npy

Prints the median seconds of the call and, for `embed`, of its stages alone.
"""

import statistics
import sys
import time
import warnings

import numpy as np

REPEATS = 15
STAGES = ("prepare", "index", "neighbors", "fuzzy", "init", "layout")


def call(tool, matrix):
    """Returns the seconds of the stages, where the tool tells them."""
    if tool == "umap-learn":
        import umap

        umap.UMAP(compatibility_layout=False, random_state=1).fit_transform(matrix)
        return 0
    import umapcli

    if tool == "UMAP":
        umapcli.UMAP(random_state=1).fit_transform(matrix)
        return 0
    timings = umapcli.embed(matrix, seed=1).record["timings"]
    return sum(timings[stage] for stage in STAGES)


def main(tool, source):
    warnings.simplefilter("ignore")
    matrix = np.load(source)
    call(tool, matrix)
    whole = []
    stages = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        stages.append(call(tool, matrix))
        whole.append(time.perf_counter() - began)
    print(statistics.median(whole), statistics.median(stages))


if __name__ == "__main__":
    main(*sys.argv[1:])
