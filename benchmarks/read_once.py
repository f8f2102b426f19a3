"""The seconds from a file to a matrix in memory, imports aside: python read_once.py umapcli|library FILE"""

import importlib
import sys
import time
from pathlib import Path

import peer

from umapcli.io import reading
from umapcli.io.source import MatrixRequest
from umapcli.options.reading import SelectOptions

LIBRARIES = ("anndata", "scipy.sparse", "pyarrow.csv", "pyarrow.feather", "pyarrow.parquet", "pyarrow.dataset")
READERS = ("umapcli.io.single_cell", "umapcli.io.tables")


def main(tool, path):
    for name in LIBRARIES + READERS:
        importlib.import_module(name)
    began = time.perf_counter()
    if tool == "library":
        peer.load(path)
    else:
        source = reading.open_source(Path(path), SelectOptions())
        source.load(source.choose(MatrixRequest()))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
