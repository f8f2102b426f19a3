"""Cell Ranger's feature-barcode matrices, as `.h5` or as a folder."""

import gzip
from abc import abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.io import sparse
from umapcli.io.source import LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import listed

GENES = "Gene Expression"


class CellRangerSource(Source):
    format_options = ("use", "feature_type")
    barcodes: list[str]
    symbols: list[str]
    types: list[str]
    n_stored: int

    @abstractmethod
    def counts(self) -> Any:
        """Cells x all features."""

    def candidates(self) -> list[MatrixInfo]:
        return [MatrixInfo("X", (len(self.barcodes), len(self._wanted())), "int32", self.n_stored)]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        chosen, taken = self.named(self.select.use or "X"), dict.fromkeys(self.types[at] for at in self._wanted())
        note = f"Using {listed(taken)} ({chosen.shape[0]:,} x {chosen.shape[1]:,})."
        if others := [kind for kind in dict.fromkeys(self.types) if kind not in taken]:
            note += f" Left out: {listed(others)}; see --feature-type."
        return MatrixChoice(chosen, (note,), "expression")

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        matrix, wanted, names = self.counts(), self._wanted(), _unique(self.symbols)
        return LoadedMatrix(matrix if len(wanted) == len(names) else matrix[:, wanted], [names[at] for at in wanted])

    def ids(self) -> tuple[str, Any]:
        return "id", arrow.from_strings([barcode.encode() for barcode in self.barcodes])

    def gene(self, name: str) -> NDArray | None:
        return self.counts()[:, [self.symbols.index(name)]].toarray()[:, 0] if name in self.symbols else None

    def _wanted(self) -> list[int]:
        present = list(dict.fromkeys(self.types))
        wanted = split_names(self.select.feature_type) or ([GENES] if GENES in present else present)
        if wanted != ["all"] and (unknown := [kind for kind in wanted if kind not in present]):
            raise self.error(
                f"no features of type {unknown[0]!r}. Pass --feature-type all, or one of: {listed(present)}"
            )
        return [at for at, kind in enumerate(self.types) if kind in wanted or wanted == ["all"]]


class CellRangerHdf5(CellRangerSource):
    format = "Cell Ranger HDF5"

    def __init__(self, path: Path, select: SelectOptions, root: Any) -> None:
        super().__init__(path, select)
        groups = [name for name in root if hasattr(root[name], "keys") and "barcodes" in root[name]]
        if len(groups) != 1:
            fact = f"holds several genomes ({listed(groups)})" if groups else "neither AnnData nor a Cell Ranger matrix"
            raise self.error(f"{fact}. Convert the matrix that you want to h5ad.")
        self.root, self.group = root, root[groups[0]]
        self.barcodes, self.n_stored = self._strings("barcodes"), self.group["data"].shape[0]
        has_types = "features" in self.group  # since Cell Ranger 3
        self.symbols = self._strings("features/name" if has_types else "gene_names")
        self.types = self._strings("features/feature_type") if has_types else [GENES] * len(self.symbols)

    def counts(self) -> Any:
        return sparse.from_stored(self.group, (len(self.barcodes), len(self.symbols)), by_rows=True)

    def _strings(self, name: str) -> list[str]:
        return self.group[name].asstr("utf-8")[:].tolist()


class CellRangerFolder(CellRangerSource):
    format = "Cell Ranger folder"

    def __init__(self, path: Path, select: SelectOptions, matrices: list[Path]) -> None:
        import scipy.io

        super().__init__(path, select)
        if len({matrix.name.removesuffix(".gz") for matrix in matrices}) > 1:
            raise self.error(f"holds several matrices ({listed(m.name for m in matrices)}). Give each its own folder.")
        self.matrix = matrices[0]
        self.barcodes = [fields[0] for fields in self._table("barcodes")]
        features = self._table("features", "genes")
        self.symbols = [fields[min(1, len(fields) - 1)] for fields in features]
        self.types = [fields[2] if len(fields) > 2 else GENES for fields in features]
        n_features, n_cells, self.n_stored = scipy.io.mminfo(self.matrix)[:3]
        if (n_features, n_cells) != (len(features), len(self.barcodes)):
            raise self.error(
                f"the matrix is {n_features:,} x {n_cells:,}, but there are {len(features):,} features and "
                f"{len(self.barcodes):,} barcodes. Put the three files of one sample together."
            )

    def counts(self) -> Any:
        import scipy.io
        import scipy.sparse

        return sparse.canonical(scipy.sparse.csr_array(scipy.io.mmread(self.matrix).T, dtype=np.float32))

    def _table(self, *names: str) -> list[list[str]]:
        prefix = self.matrix.name.rpartition("matrix.mtx")[0]
        for file in (self.matrix.parent / f"{prefix}{name}.tsv{ending}" for name in names for ending in (".gz", "")):
            if file.exists():
                with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig") as lines:
                    return [line.rstrip("\n").split("\t") for line in lines if line.strip()]
        raise self.error(f"{prefix}{names[0]}.tsv.gz is missing. Put it beside {self.matrix.name}.")


def _unique(symbols: list[str]) -> list[str]:
    """Repeated symbols get -1, -2 and so on, as scanpy names them."""
    seen: Counter[str] = Counter()
    names = []
    for symbol in symbols:
        names.append(f"{symbol}-{seen[symbol]}" if seen[symbol] else symbol)
        seen[symbol] += 1
    return names
