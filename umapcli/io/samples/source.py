"""The source that several inputs make together. Each is read as it would be alone, and they are matched by name."""

import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from umapcli import runtime
from umapcli.artifacts import Features
from umapcli.columns import arrow, categories
from umapcli.errors import UsageError
from umapcli.io import reading
from umapcli.io.formats import translating
from umapcli.io.samples import checks, matching
from umapcli.io.samples.matching import NAMES_SHOWN
from umapcli.io.samples.names import JoinedIds, joined_ids
from umapcli.io.selecting import cell_measures
from umapcli.io.selecting.cell_measures import CellMeasures
from umapcli.io.selecting.rows import ColumnReader, columns_in_other_use
from umapcli.io.source import Gene, LoadedMatrix, MatrixChoice, MatrixInfo, MatrixRequest, Source, VariableTable
from umapcli.numerics import parallel, stacking, storage
from umapcli.numerics.grouping import offsets
from umapcli.options.declaring import split_names
from umapcli.options.reading import SelectOptions
from umapcli.report import Report, counted, listed
from umapcli.stages.validate import Intent
from umapcli.types import Column

SAMPLE = "sample"
# What an input's own column of that name is called among them all.
OWN_SAMPLE = "sample_input"


class Samples(Source):
    def __init__(self, parts: dict[str, Source], select: SelectOptions) -> None:
        """`parts` are by the names of their samples."""
        first = next(iter(parts.values()))
        super().__init__(first.path, replace(select, keep=",".join([*split_names(select.keep), SAMPLE])))
        self.parts = parts
        self.format = "several inputs"
        self._choices: dict[str, MatrixChoice] = {}
        self._measures: dict[tuple[str, str], Column] = {}  # by sample and name
        self._waiting: dict[Source, LoadedMatrix] | None = None  # loaded for their cells' measures
        self._features_left_out: list[str] = []  # known once the matrix is loaded
        for name, part in parts.items():
            part.label = f"sample {name!r}"

    @property
    def name(self) -> str:
        return listed((part.name for part in self.parts.values()), NAMES_SHOWN)

    @property
    def requested_ids(self) -> None:
        """Each input names its own rows."""

    def candidates(self) -> list[MatrixInfo]:
        """Those that every input has."""
        by_name = [{info.name: info for info in part.candidates()} for part in self.parts.values()]
        shared = [name for name in by_name[0] if all(name in infos for infos in by_name)]
        return [matching.together([infos[name] for infos in by_name]) for name in shared]

    def choose(self, request: MatrixRequest) -> MatrixChoice:
        """Components that each file computed for itself cannot be compared, so only --use takes them."""
        if request.is_precomputed:
            raise UsageError("Precomputed distances join the rows of one file only. Pass one matrix for all rows.")
        request = request._replace(accepts_pca=False)
        self._choices = {name: reading.choose(part, request, Report()) for name, part in self.parts.items()}
        return matching.choice_of_all({self.parts[name]: choice for name, choice in self._choices.items()})

    def load(self, choice: MatrixChoice) -> LoadedMatrix:
        return self.load_subset(np.arange(self.n_rows()))

    def load_subset(self, rows: NDArray[np.int64]) -> LoadedMatrix:
        loaded = self._waiting or self._load_each()
        self._waiting = None
        shared = matching.shared_features(loaded, self.select.assumes("overlap"))
        self._features_left_out = shared.left_out
        starts = offsets(np.array(self.sizes))
        faults: dict[int, str] = {}
        blocks = []
        for part, start, own in zip(
            self.inputs(), starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False
        ):
            faults |= {int(start) + row: fault for row, fault in (loaded[part].faults or {}).items()}
            blocks.append(stacking.Block(loaded.pop(part).matrix, own - start, shared.columns[part]))
        return LoadedMatrix(stacking.stacked(blocks), shared.names, faults)

    def using(self, matrix: str) -> Samples:
        other = copy.copy(self)
        other.parts = {name: part.using(matrix) for name, part in self.parts.items()}
        other.select = replace(self.select, use=matrix, where=None, keep=None)
        return other

    def n_rows(self) -> int:
        return sum(self.sizes)

    def column_names(self) -> list[str]:
        own = (name for part in self.parts.values() for name in part.column_names())
        return list(dict.fromkeys([*(OWN_SAMPLE if name == SAMPLE else name for name in own), SAMPLE]))

    def has_column(self, name: str) -> bool:
        return name in cell_measures.NAMES or name in self.column_names()

    def column(self, name: str) -> Column:
        """It is missing in the rows of an input that lacks it."""
        if name == SAMPLE:
            owners = np.arange(len(self.parts)).repeat(self.sizes)
            return categories.as_column(categories.Categories(owners, list(self.parts)))
        pieces = [self._own_column(sample, SAMPLE if name == OWN_SAMPLE else name) for sample in self.parts]
        gaps = [pa.chunked_array([pa.nulls(size)]) for size in self.sizes]
        return arrow.concatenated([gap if piece is None else piece for piece, gap in zip(pieces, gaps, strict=True)])

    def ids(self) -> tuple[str, Column]:
        return self._joined_ids.name, self._joined_ids.values

    def gene(self, name: str, preferred: str | None = None) -> Gene | None:
        found = [part.gene(name, preferred) for part in self.parts.values()]
        if not any(found):
            return None
        gaps = [Gene(np.full(size, np.nan), totals=np.zeros(size)) for size in self.sizes]
        genes = [gene or gap for gene, gap in zip(found, gaps, strict=True)]
        totals = [gene.totals for gene in genes if gene.totals is not None]
        values = np.concatenate([gene.values for gene in genes])
        return Gene(
            values, next(filter(None, found)).matrix, np.concatenate(totals) if len(totals) == len(genes) else None
        )

    def gene_names(self) -> list[str]:
        return [name for part in self.parts.values() for name in part.gene_names()]

    def variable_table(self) -> VariableTable | None:
        return matching.shared_table([part.variable_table() for part in self.parts.values()])

    def inputs(self) -> list[Source]:
        return list(self.parts.values())

    def review(self, features: Features, intent: Intent, report: Report) -> None:
        """Check each sample's own rows, and say what joining them has done."""
        checks.check_each(dict(zip(self.inputs(), self.sizes, strict=True)), features, intent, report)
        left_out = self._features_left_out
        n_rows, width = features.matrix.shape
        line = f"Joined {len(self.parts):,} samples ({listed(self.parts, NAMES_SHOWN)}): {n_rows:,} x {width:,}."
        if left_out:
            count = counted(len(left_out), "feature")
            line += f" Left out, as not once in each: {count} ({listed(left_out, NAMES_SHOWN)})."
        report.note(line)
        n_renamed = self._joined_ids.n_renamed
        if n_renamed:
            report.note(f"Ids that would repeat between samples get the sample's name in front: {n_renamed:,}.")
        if OWN_SAMPLE in self.column_names():
            report.warn(f"{SAMPLE!r} names each row's input, so the inputs' own column of that name is {OWN_SAMPLE!r}.")
        report.diagnostics |= {
            "samples": list(self.parts),
            "n_features_left_out": len(left_out),
            "n_renamed_ids": n_renamed,
        }

    def files(self) -> list[Path]:
        return [file for part in self.parts.values() for file in part.files()]

    def close(self) -> None:
        for part in self.parts.values():
            part.close()

    @cached_property
    def sizes(self) -> list[int]:
        return [choice.candidate.shape[0] for choice in self._choices.values()]

    @cached_property
    def _joined_ids(self) -> JoinedIds:
        parts = zip(self.parts.items(), self.sizes, strict=True)
        return joined_ids({name: ColumnReader(part, size).named_rows() for (name, part), size in parts})

    def _own_column(self, sample: str, name: str) -> Column | None:
        part = self.parts[sample]
        if part.has_column(name):
            with translating(part.path):
                return part.column(name)
        if name not in cell_measures.NAMES:
            return None
        if (sample, name) not in self._measures and name in self._measures_in_use():
            self._waiting = self._load_each()
        if (sample, name) not in self._measures:
            self._load_one(sample, [name])
        return self._measures[sample, name]

    def _measures_in_use(self) -> list[str]:
        return [name for name in cell_measures.NAMES if name in columns_in_other_use(self)]

    def _load_one(self, sample: str, measures: list[str]) -> LoadedMatrix:
        """Its cells are measured over its own genes, before any is left out."""
        part = self.parts[sample]
        choice = self._choices[sample]
        # An input goes to a scratch file if all together would.
        memory = min(runtime.limits().memory, storage.MAX_USEFUL_MEMORY) * choice.candidate.shape[0] // self.n_rows()
        with translating(part.path), runtime.within(replace(runtime.limits(), memory=memory)):
            loaded = part.load(choice)
        with translating(part.path):
            measured = CellMeasures(part, choice, lambda: loaded)
            for name in measures:
                if not part.has_column(name):
                    self._measures[sample, name] = arrow.from_numpy(measured.compute(name))
        return loaded

    def _load_each(self) -> dict[Source, LoadedMatrix]:
        load = partial(self._load_one, measures=self._measures_in_use())
        # Much of reading a file is serial, so with enough files each gets a thread of its own.
        apply = parallel.each if len(self.parts) >= parallel.thread_count() else map
        return dict(zip(self.inputs(), apply(load, list(self.parts)), strict=True))
