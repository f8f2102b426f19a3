"""Running whole processes, and printing what they took as Markdown tables."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
UMAPCLI = Path(sys.executable).with_name("umapcli")
PEERS = HERE / "peers"
PEERS_PYTHON = PEERS / ".venv/bin/python"
# These pin OpenBLAS to an old kernel, or keep Python from caching bytecode; either would handicap the peers.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    printed: str = ""


def timed(*command, env=None, folder=None):
    """GNU time measures the memory: a child of this large process would inherit its high-water mark."""
    environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS} | (env or {})
    with tempfile.NamedTemporaryFile("r") as usage:
        began = time.perf_counter()
        measured = ["time", "-f", "%M", "-o", usage.name, *map(str, command)]
        result = subprocess.run(measured, env=environment, cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if result.returncode:
            raise RuntimeError(f"{command}: {result.stderr[-500:]}")
        return Run(seconds, int(usage.read()) / 1024, result.stdout)


def ours(source, output, *options, command="run", env=None, prefix=(), program=UMAPCLI):
    """Never from a graph that an earlier run left."""
    for stale in (output, output.with_suffix(".graph.npz"), Path(f"{output}.json")):
        if stale.is_file():
            stale.unlink()
    return timed(*prefix, program, command, source, "-o", output, *options, env=env)


def install_peers():
    timed("uv", "sync", "--locked", "--project", PEERS)


def peer(tool, source, output, env=None, **parameters):
    return timed(PEERS_PYTHON, HERE / "peer.py", tool, source, output, json.dumps(parameters, default=str), env=env)


def record_of(output):
    return json.loads(Path(f"{output}.json").read_text())


def coordinates_of(output):
    import numpy as np
    import pyarrow.parquet as pq

    if output.suffix == ".npy":
        return np.load(output)
    table = pq.read_table(output)
    return np.column_stack([table[name] for name in table.column_names if re.fullmatch(r"umap_\d+", name)])


def median(runs):
    return Run(statistics.median(run.seconds for run in runs), statistics.median(run.megabytes for run in runs))


def speedup(theirs, own, digits=1):
    """The median ratio of runs that were made in turn."""
    ratios = [their_run.seconds / own_run.seconds for their_run, own_run in zip(theirs, own, strict=True)]
    return f"{statistics.median(ratios):.{digits}f}x"


def shown(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.3g}" if cell < 1000 else f"{cell:.0f}"


def row(*cells):
    print(f"| {' | '.join(map(shown, cells))} |", flush=True)


def header(title, *cells):
    print(f"\n### {title}\n")
    row(*cells)
    row(*["---"] * len(cells))
