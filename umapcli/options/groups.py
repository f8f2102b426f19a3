"""The options of each stage, and those that every command has."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from umapcli import runtime
from umapcli.errors import UsageError
from umapcli.options.declaring import Option, Options, refuse_url, split_pairs

DEFAULT_SEED = 42
DEFAULT_DIMENSIONS = 2
MAX_SEED = 2**63 - 1
MAX_NEIGHBORS = 1024
MAX_COMPONENTS = 100
MAX_PRINCIPAL_COMPONENTS = 512
MAX_EPOCHS = 100_000
MAX_THREADS = 1024
INIT_METHODS = ("spectral", "pca", "random")
SIZE = re.compile(r"(?P<number>\d+(\.\d*)?) ?(?P<unit>[KMGT]?)(I?B)?")
SIZE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
USUAL_RECALL = 0.95
LOGNORM_OPTIONS = ("n_top_genes", "min_cells")
# Merely giving one of these can choose the preprocessing, or be refused by it.
TELLING_OPTIONS = {"cofactor", *LOGNORM_OPTIONS}
# What a graph or record was made with, if it does not name that parameter.
IMPLIED_PARAMETERS = {"min_cells": 0}
# What --name-by takes for marker genes or columns.
BY_FEATURES = "features"
STDOUT = Path("-")
# Where one run's files went and what its machine was like: a record does not hand these on as a config.
NOT_INHERITED = {"output", "provenance", "graph", "no_graph", "model", "plot", "color", "data", "plan", "shard", "key"}
NOT_INHERITED |= {"new_model", "summary", "force", "config", "threads", "max_memory", "tmp_dir", "quiet", "verbose"}

NEIGHBORS_FLAGS = ("-k", "--n-neighbors")
OUTPUT_FLAGS = ("-o", "--output")
MetricArguments = Annotated[
    list[str] | None, Option("Graph", "An argument of the metric: numbers, or a .npy file.", "NAME=VALUE")
]
ForceFlag = Annotated[bool, Option("Files", "Also replace files that are not known to be ours.")]


@dataclass(frozen=True, kw_only=True)
class PrepareOptions(Options):
    preprocess: Annotated[
        Literal["auto", "none", "lognorm", "tfidf", "scale", "arcsinh"],
        Option("Preparing", "auto, none, lognorm, tfidf, scale or arcsinh. auto says what it chose.", "METHOD"),
    ] = "auto"
    pca: Annotated[
        int | None,
        Option("Preparing", "Reduce to N principal components; 0 for none.", "N", bounds=(0, MAX_PRINCIPAL_COMPONENTS)),
    ] = None
    n_top_genes: Annotated[
        int, Option("Preparing", "Variable genes that lognorm keeps.", "N", bounds=(1, 2**31 - 1))
    ] = 2000
    # As in Seurat's and scanpy's tutorials. Rarer genes would fill the bins of low means, and win there by chance.
    min_cells: Annotated[
        int, Option("Preparing", "lognorm drops genes that are seen in fewer cells.", "N", bounds=(0, 2**31 - 1))
    ] = 3
    cofactor: Annotated[
        float, Option("Preparing", "For arcsinh: 5 suits mass cytometry, 150 flow.", "X", bounds=(1e-9, 1e9))
    ] = 5.0
    integrate: Annotated[
        str | None, Option("Preparing", "Remove the differences between this column's batches, with Harmony.", "COL")
    ] = None

    def check(self) -> None:
        if self.preprocess not in ("auto", "arcsinh"):
            self.refuse_given(("cofactor",), "is only for --preprocess arcsinh. Leave it out.")
        if self.preprocess not in ("auto", "lognorm"):
            self.refuse_given(LOGNORM_OPTIONS, "is only for --preprocess lognorm. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class GraphOptions(Options):
    n_neighbors: Annotated[
        int,
        Option("Graph", "Neighbours of each row, counting the row itself.", "K", NEIGHBORS_FLAGS, (2, MAX_NEIGHBORS)),
    ] = 15
    metric: Annotated[
        str, Option("Graph", "A built-in metric, 'precomputed', or your own as MODULE:FUNC or FILE.py:FUNC.", "NAME")
    ] = "euclidean"
    metric_arg: MetricArguments = None
    knn: Annotated[
        Literal["auto", "exact", "cells", "pynndescent"],
        Option("Graph", "The neighbour search: auto, exact, cells or pynndescent.", "METHOD"),
    ] = "auto"
    recall: Annotated[
        float | None,
        Option(
            "Graph",
            f"The share of true neighbours to find. By default {USUAL_RECALL}, under a lower cap on the work.",
            "X",
            bounds=(0.01, 1),
        ),
    ] = None
    local_connectivity: Annotated[
        float, Option("Graph", "Neighbours taken as certainly connected.", "X", bounds=(0, MAX_NEIGHBORS))
    ] = 1.0
    set_op_mix_ratio: Annotated[
        float, Option("Graph", "1 joins edges by fuzzy union, 0 by intersection.", "X", bounds=(0, 1))
    ] = 1.0
    target: Annotated[str | None, Option("Graph", "A column of labels or values that supervises the graph.", "COL")] = (
        None
    )
    target_type: Annotated[
        Literal["auto", "categorical", "continuous"], Option("Graph", "auto, categorical or continuous.", "TYPE")
    ] = "auto"
    target_weight: Annotated[float, Option("Graph", "0 favours the data, 1 the target.", "X", bounds=(0, 1))] = 0.5

    def check(self) -> None:
        split_pairs("--metric-arg", self.metric_arg)

    @property
    def wanted_recall(self) -> float:
        return USUAL_RECALL if self.recall is None else self.recall


@dataclass(frozen=True, kw_only=True)
class InitOptions(Options):
    init: Annotated[str, Option("Init", "spectral, pca, random, or a file of coordinates.", "METHOD|FILE")] = "spectral"
    n_components: Annotated[
        int | None,
        Option("Init", "Dimensions of the layout. By default 2, or the start's.", "N", bounds=(1, MAX_COMPONENTS)),
    ] = None

    def check(self) -> None:
        refuse_url(self.init)
        if self.file and not self.file.suffix:
            raise UsageError(f"--init takes spectral, pca, random or starting coordinates, not {self.init!r}.")

    @property
    def file(self) -> Path | None:
        return None if self.init in INIT_METHODS else Path(self.init)

    @property
    def n_dimensions(self) -> int:
        """Unless a given start has another number."""
        return self.n_components or DEFAULT_DIMENSIONS


@dataclass(frozen=True, kw_only=True)
class LayoutOptions(Options):
    min_dist: Annotated[float, Option("Layout", "How tightly points may pack.", "X", bounds=(0, math.inf))] = 0.1
    spread: Annotated[float, Option("Layout", "The scale of the layout.", "X", bounds=(1e-6, 1_000_000))] = 1.0
    n_epochs: Annotated[
        int | None, Option("Layout", "Epochs of descent. By default set by the size.", "N", bounds=(0, MAX_EPOCHS))
    ] = None
    learning_rate: Annotated[float, Option("Layout", "Scales every step.", "X", bounds=(1e-9, 100))] = 1.0
    repulsion_strength: Annotated[
        float, Option("Layout", "Scales the push of each negative sample.", "X", bounds=(0, 100))
    ] = 1.0
    negative_sample_rate: Annotated[
        int, Option("Layout", "Scales the number of negative samples.", "N", bounds=(0, 1000))
    ] = 5
    densmap: Annotated[
        bool, Option("Layout", "Preserve local density (densMAP).", flags=("--densmap/--no-densmap",))
    ] = False
    dens_lambda: Annotated[float, Option("Layout", "The weight of densMAP's density term.", "X", bounds=(0, 100))] = 2.0
    dens_frac: Annotated[
        float, Option("Layout", "The share of epochs, at the end, that use that term.", "X", bounds=(0, 1))
    ] = 0.3
    dens_var_shift: Annotated[
        float, Option("Layout", "Added to the variance of the layout's log radii.", "X", bounds=(0, 100))
    ] = 0.1

    def check(self) -> None:
        if self.min_dist > self.spread:
            raise UsageError(f"--min-dist ({self.min_dist}) must not exceed --spread ({self.spread}).")
        if not self.densmap:
            self.refuse_given(("dens_lambda", "dens_frac", "dens_var_shift"), "needs --densmap.")


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    resolution: Annotated[
        float, Option("Clusters", "The higher it is, the more clusters there are.", "R", bounds=(1e-6, 1_000_000))
    ] = 1.0
    name_by: Annotated[
        str | None,
        Option("Clusters", "Name them by the words of this column, or by their marker features.", "COL|features"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class MachineOptions(Options):
    """These never change a result."""

    config: Annotated[Path | None, Option("Running", "A TOML file of options, or an earlier record.", "FILE")] = None
    threads: Annotated[
        int | None, Option("Running", "By default the CPUs allotted to this process.", "N", bounds=(1, MAX_THREADS))
    ] = None
    max_memory: Annotated[
        str | None, Option("Running", "Memory to stay within, such as 8G. By default what is allotted.", "SIZE")
    ] = None
    tmp_dir: Annotated[Path | None, Option("Running", "Where large scratch arrays go.", "DIR")] = None
    quiet: Annotated[bool, Option("Running", "Print only warnings and errors.", flags=("-q", "--quiet"))] = False
    verbose: Annotated[bool, Option("Running", "Print stage times, and tracebacks.", flags=("-v", "--verbose"))] = False

    def check(self) -> None:
        if self.memory_bytes == 0:
            raise UsageError(f"--max-memory takes a size such as 500M or 8G, not {self.max_memory!r}.")
        if self.tmp_dir and not self.tmp_dir.is_dir():
            raise UsageError(f"--tmp-dir {self.tmp_dir} is not a folder. Create it, or name another.")

    @property
    def memory_bytes(self) -> int | None:
        if self.max_memory is None:
            return None
        size = SIZE.fullmatch(self.max_memory.strip().upper())
        return int(float(size["number"]) * SIZE_UNITS[size["unit"]]) if size else 0

    @property
    def limits(self) -> runtime.Limits:
        return runtime.Limits.allotted(self.threads, self.memory_bytes, self.tmp_dir)


@dataclass(frozen=True, kw_only=True)
class CommonOptions(Options):
    output: Annotated[
        Path | None, Option("Files", "Where to write the result; - for coordinates on stdout.", "PATH", OUTPUT_FLAGS)
    ] = None
    provenance: Annotated[Path | None, Option("Files", "Where to write the record, if not OUTPUT.json.", "PATH")] = None
    force: ForceFlag = False
    seed: Annotated[
        int | None, Option("Running", "The random seed. By default the input's, or else 42.", "N", bounds=(0, MAX_SEED))
    ] = None
    machine: MachineOptions

    def seed_or(self, inherited: int = DEFAULT_SEED) -> int:
        return inherited if self.seed is None else self.seed
