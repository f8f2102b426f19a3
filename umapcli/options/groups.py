"""The options of each stage, and those that every command has."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from umapcli.errors import UsageError
from umapcli.options.declaring import check_range, flag, option, split_pairs

DEFAULT_SEED = 42
MAX_SEED = 2**63 - 1
MAX_NEIGHBORS = 1024
MAX_COMPONENTS = 100
MAX_PRINCIPAL_COMPONENTS = 512
MAX_EPOCHS = 100_000
MAX_THREADS = 1024
SIZE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
# Where one run's files went and what its machine was like: a record does not hand these on as a config.
NOT_INHERITED = {"output", "provenance", "graph", "no_graph", "model", "plot", "color", "data", "plan", "shard", "key"}
NOT_INHERITED |= {"config", "threads", "max_memory", "tmp_dir", "quiet", "verbose"}


@dataclass(frozen=True, kw_only=True)
class SelectOptions:
    use: Annotated[
        str | None, option("Selecting", "The matrix: X, raw, layers/NAME, obsm/NAME, or an array of an NPZ.", "NAME")
    ] = None
    dims: Annotated[int | None, option("Selecting", "Take only the first N columns of the matrix.", "N")] = None
    columns: Annotated[str | None, option("Selecting", "The table columns or genes to embed.", "NAME_OR_GLOB,...")] = (
        None
    )
    id: Annotated[str | None, option("Selecting", "The column that names the rows.", "COL")] = None
    keep: Annotated[str | None, option("Selecting", "Columns to carry through to the output.", "COL,...")] = None
    where: Annotated[
        list[str] | None, option("Selecting", "Embed only rows with this value. Repeat for more columns.", "COL=VALUE")
    ] = None
    drop_invalid: Annotated[
        bool, flag("Selecting", "Leave out rows with missing or infinite values.", "--drop-invalid")
    ] = False
    feature_type: Annotated[
        str | None, option("Selecting", "Cell Ranger feature types to take instead of genes, or 'all'.", "TYPE,...")
    ] = None
    header: Annotated[
        Literal["yes", "no"] | None, option("Selecting", "Whether a CSV or TSV starts with column names.", "yes|no")
    ] = None
    skip_lines: Annotated[int, option("Selecting", "Lines above the table in a CSV or TSV.", "N")] = 0
    decimal: Annotated[Literal[".", ","], option("Selecting", "The decimal mark in a CSV or TSV.", "MARK")] = "."

    def __post_init__(self) -> None:
        check_range(self, dims=(1, 2**31 - 1), skip_lines=(0, 10_000))
        split_pairs("--where", self.where)

    @property
    def takes_subset(self) -> bool:
        return bool(self.where or self.drop_invalid)


@dataclass(frozen=True, kw_only=True)
class PrepareOptions:
    preprocess: Annotated[
        Literal["auto", "none", "lognorm", "tfidf", "scale", "arcsinh"],
        option(
            "Preparing",
            "auto, none, lognorm, tfidf, scale or arcsinh. auto acts on single-cell formats only.",
            "METHOD",
        ),
    ] = "auto"
    pca: Annotated[int | None, option("Preparing", "Reduce to N principal components; 0 for none.", "N")] = None
    n_top_genes: Annotated[int, option("Preparing", "Variable genes that lognorm keeps.", "N")] = 2000
    cofactor: Annotated[float, option("Preparing", "For arcsinh: 5 suits mass cytometry, 150 flow.", "X")] = 5.0

    def __post_init__(self) -> None:
        check_range(self, pca=(0, MAX_PRINCIPAL_COMPONENTS), n_top_genes=(1, 2**31 - 1), cofactor=(1e-9, 1e9))


MetricOption = option("Graph", "A built-in metric, 'precomputed', or your own as MODULE:FUNC or FILE.py:FUNC.", "NAME")
MetricArguments = Annotated[
    list[str] | None, option("Graph", "An argument of the metric: numbers, or a .npy file.", "NAME=VALUE")
]


@dataclass(frozen=True, kw_only=True)
class GraphOptions:
    n_neighbors: Annotated[
        int, option("Graph", "Neighbours of each row, counting the row itself.", "K", "-k", "--n-neighbors")
    ] = 15
    metric: Annotated[str, MetricOption] = "euclidean"
    metric_arg: MetricArguments = None
    knn: Annotated[
        Literal["auto", "exact", "cells", "pynndescent"],
        option("Graph", "The neighbour search: auto, exact, cells or pynndescent.", "METHOD"),
    ] = "auto"
    recall: Annotated[float, option("Graph", "The share of true neighbours to aim for, under a work cap.", "X")] = 0.95
    local_connectivity: Annotated[float, option("Graph", "Neighbours taken as certainly connected.", "X")] = 1.0
    set_op_mix_ratio: Annotated[float, option("Graph", "1 joins edges by fuzzy union, 0 by intersection.", "X")] = 1.0
    target: Annotated[str | None, option("Graph", "A column of labels or values that supervises the graph.", "COL")] = (
        None
    )
    target_type: Annotated[
        Literal["auto", "categorical", "continuous"], option("Graph", "auto, categorical or continuous.", "TYPE")
    ] = "auto"
    target_weight: Annotated[float, option("Graph", "0 favours the data, 1 the target.", "X")] = 0.5

    def __post_init__(self) -> None:
        check_range(self, n_neighbors=(2, MAX_NEIGHBORS), recall=(0.01, 1), local_connectivity=(0, MAX_NEIGHBORS))
        check_range(self, set_op_mix_ratio=(0, 1), target_weight=(0, 1))
        split_pairs("--metric-arg", self.metric_arg)


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    init: Annotated[str, option("Init", "spectral, pca, random, or a file of coordinates.", "METHOD|FILE")] = "spectral"
    n_components: Annotated[
        int | None, option("Init", "Dimensions of the layout. By default 2, or as in the --init file.", "N")
    ] = None

    def __post_init__(self) -> None:
        check_range(self, n_components=(1, MAX_COMPONENTS))
        if self.file and not self.file.suffix:
            raise UsageError(f"--init takes spectral, pca, random or a file of coordinates, not {self.init!r}.")

    @property
    def file(self) -> Path | None:
        return None if self.init in ("spectral", "pca", "random") else Path(self.init)


@dataclass(frozen=True, kw_only=True)
class LayoutOptions:
    min_dist: Annotated[float, option("Layout", "How tightly points may pack.", "X")] = 0.1
    spread: Annotated[float, option("Layout", "The scale of the layout.", "X")] = 1.0
    n_epochs: Annotated[int | None, option("Layout", "Epochs of descent. By default set by the size.", "N")] = None
    learning_rate: Annotated[float, option("Layout", "Scales every step.", "X")] = 1.0
    repulsion_strength: Annotated[float, option("Layout", "Scales the push of each negative sample.", "X")] = 1.0
    negative_sample_rate: Annotated[int, option("Layout", "Scales the number of negative samples.", "N")] = 5
    densmap: Annotated[bool, flag("Layout", "Preserve local density (densMAP).", "--densmap/--no-densmap")] = False
    dens_lambda: Annotated[float, option("Layout", "The weight of densMAP's density term.", "X")] = 2.0
    dens_frac: Annotated[float, option("Layout", "The share of epochs, at the end, that use that term.", "X")] = 0.3
    dens_var_shift: Annotated[float, option("Layout", "Added to the variance of the layout's log radii.", "X")] = 0.1

    def __post_init__(self) -> None:
        check_range(self, spread=(1e-6, 1_000_000), min_dist=(0, math.inf), n_epochs=(0, MAX_EPOCHS))
        check_range(self, learning_rate=(1e-9, 100), repulsion_strength=(0, 100), negative_sample_rate=(0, 1000))
        check_range(self, dens_lambda=(0, 100), dens_frac=(0, 1), dens_var_shift=(0, 100))
        if self.min_dist > self.spread:
            raise UsageError(f"--min-dist ({self.min_dist}) must not exceed --spread ({self.spread}).")


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """These never change a result."""

    config: Annotated[Path | None, option("Running", "A TOML file of options, or an earlier record.", "FILE")] = None
    threads: Annotated[int | None, option("Running", "By default the CPUs allotted to this process.", "N")] = None
    max_memory: Annotated[
        str | None, option("Running", "Memory to stay within, such as 8G. By default what is allotted.", "SIZE")
    ] = None
    tmp_dir: Annotated[Path | None, option("Running", "Where large scratch arrays go.", "DIR")] = None
    quiet: Annotated[bool, flag("Running", "Print only warnings and errors.", "-q", "--quiet")] = False
    verbose: Annotated[bool, flag("Running", "Print stage times, and tracebacks.", "-v", "--verbose")] = False

    def __post_init__(self) -> None:
        check_range(self, threads=(1, MAX_THREADS))
        if self.memory_bytes == 0:
            raise UsageError(f"--max-memory takes a size such as 500M or 8G, not {self.max_memory!r}.")
        if self.tmp_dir and not self.tmp_dir.is_dir():
            raise UsageError(f"--tmp-dir {self.tmp_dir} is not a folder. Create it, or name another.")

    @property
    def memory_bytes(self) -> int | None:
        if self.max_memory is None:
            return None
        size = re.fullmatch(r"(\d+(?:\.\d*)?) ?([KMGT]?)(?:I?B)?", self.max_memory.strip().upper())
        return int(float(size[1]) * SIZE_UNITS[size[2]]) if size else 0


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    output: Annotated[Path | None, option("Files", "Where to write the result.", "PATH", "-o", "--output")] = None
    provenance: Annotated[Path | None, option("Files", "Where to write the record, if not OUTPUT.json.", "PATH")] = None
    seed: Annotated[int | None, option("Running", "The random seed. By default the input's, or else 42.", "N")] = None
    machine: MachineOptions

    def __post_init__(self) -> None:
        check_range(self, seed=(0, MAX_SEED))

    def seed_or(self, inherited: int = DEFAULT_SEED) -> int:
        return inherited if self.seed is None else self.seed
