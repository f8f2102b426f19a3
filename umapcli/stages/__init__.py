"""Artifacts in, artifacts out. A stage knows no paths or terminals, and reads no later stage's options."""

import zlib

import numpy as np


def stage_rng(seed: int, stage: str) -> np.random.Generator:
    """Randomness depends on what is being done, not on what ran before."""
    return np.random.default_rng([seed, zlib.crc32(stage.encode())])
