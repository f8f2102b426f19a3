"""What the fuzz tests share. `UMAPCLI_FUZZ_SECONDS=600 pytest -k test_fuzz` runs each for ten minutes."""

import itertools
import os
import time

import numpy as np

QUICK_ROUNDS = 60


def for_a_while():
    """A seeded generator for each round: always the same few, or as many as fit in the time that is asked for."""
    seconds = float(os.environ.get("UMAPCLI_FUZZ_SECONDS", 0))
    deadline = time.monotonic() + seconds
    for round_number in itertools.count():
        if round_number >= QUICK_ROUNDS and time.monotonic() >= deadline:
            print(f"{round_number} rounds")
            return
        yield np.random.default_rng(round_number)
