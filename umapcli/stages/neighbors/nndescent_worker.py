"""The script that runs pynndescent. It reads NNDescent's arguments from stdin, and writes the neighbours as NPY.

It imports nothing of umapcli's, so that it starts quickly.
"""

import gc
import io
import os
import pickle
import random
import sys
from pathlib import Path

import numpy as np

OWN_THREADS = Path("/proc/self/task")


def main(n_threads: int) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's metric may print
    gc.disable()  # the imports make many objects, and all of them last
    settings = pickle.load(sys.stdin.buffer)

    import pynndescent

    gc.freeze()
    gc.enable()
    _keep_to_cpus(n_threads)
    indices, _ = pynndescent.NNDescent(**settings).neighbor_graph
    answer = io.BytesIO()
    np.save(answer, indices)
    with answers:
        answers.write(answer.getbuffer())
    os._exit(0)  # tearing down numba takes longer than a small search


def _keep_to_cpus(count: int) -> None:
    """Without OpenMP each of numba's threads is a real one, so they are made to share that many CPUs."""
    import numba

    numba.get_num_threads()  # starts them
    if numba.threading_layer() == "omp" or not OWN_THREADS.is_dir():
        return
    allowed = sorted(os.sched_getaffinity(0))
    # At random, so that several jobs on one machine do not all take the first.
    chosen = random.sample(allowed, min(count, len(allowed)))
    for thread in OWN_THREADS.iterdir():
        os.sched_setaffinity(int(thread.name), chosen)


if __name__ == "__main__":
    main(int(sys.argv[1]))
