"""What each command takes: groups of options, and a few of its own."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from umapcli.errors import UsageError
from umapcli.options.declaring import check_range, flag, option, split_names
from umapcli.options.groups import (
    MAX_SEED,
    CommonOptions,
    GraphOptions,
    InitOptions,
    LayoutOptions,
    MachineOptions,
    MetricArguments,
    PrepareOptions,
    SelectOptions,
)

MAX_SWEEP_SETTINGS = 400

DataOption = Annotated[Path | None, option("Files", "The data that the rows came from.", "INPUT")]
KeyOption = Annotated[
    str | None, option("Files", "In an h5ad output, store the results under this name, as scanpy's key_added.", "NAME")
]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """All that shapes a graph."""

    select: SelectOptions
    prepare: PrepareOptions
    graph: GraphOptions


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions:
    """All that shapes coordinates."""

    data: DataOptions
    init: InitOptions
    layout: LayoutOptions
    key: KeyOption = None
    no_graph: Annotated[bool, flag("Files", "Write no graph file, and reuse none.", "--no-graph")] = False


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    embedding: EmbeddingOptions
    graph: Annotated[Path | None, option("Files", "Where to write the graph, or to reuse it from.", "PATH")] = None
    model: Annotated[Path | None, option("Files", "Also write a model for `transform`.", "PATH")] = None
    plot: Annotated[Path | None, option("Files", "Also draw the layout: .png, .svg, .pdf or .html.", "PATH")] = None
    color: Annotated[str | None, option("Files", "Colour that picture by this column or gene.", "COL")] = None
    common: CommonOptions

    def __post_init__(self) -> None:
        if self.graph and self.embedding.no_graph:
            raise UsageError("--graph and --no-graph contradict each other. Pass one.")
        if self.color and not self.plot:
            raise UsageError("--color needs --plot PATH.")


@dataclass(frozen=True, kw_only=True)
class GraphCommandOptions:
    data: DataOptions
    shard: Annotated[str | None, option("Files", "Search only part I of N, for `merge`. I counts from 1.", "I/N")] = (
        None
    )
    plan: Annotated[Path | None, option("Files", "Take the shared preparation from what `plan` wrote.", "FILE")] = None
    common: CommonOptions

    def __post_init__(self) -> None:
        if self.shard and not (re.fullmatch(r"\d{1,6}/\d{1,6}", self.shard) and 1 <= self.part[0] <= self.part[1]):
            raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/8, not {self.shard!r}.")

    @property
    def part(self) -> tuple[int, int]:
        number, count = (self.shard or "1/1").split("/")
        return int(number), int(count)


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """For the commands that begin from a graph."""

    init: InitOptions
    data: DataOption = None
    neighbors_key: Annotated[
        str | None, option("Files", "Which graph of an h5ad to use, as scanpy's neighbors_key.", "NAME")
    ] = None
    key: KeyOption = None
    common: CommonOptions


@dataclass(frozen=True, kw_only=True)
class LayoutCommandOptions:
    layout: LayoutOptions
    start: StartOptions


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    data: DataOptions
    common: CommonOptions


@dataclass(frozen=True, kw_only=True)
class TransformOptions:
    model: Annotated[Path | None, option("Files", "The model that `run --model` wrote. Required.", "PATH")] = None
    metric: Annotated[
        str | None, option("Graph", "The custom metric that the model was fitted with, if any.", "FILE.py:FUNC")
    ] = None
    select: SelectOptions
    key: KeyOption = None
    common: CommonOptions


JsonFlag = Annotated[bool, flag("Files", "Print JSON instead of tables.", "--json")]


@dataclass(frozen=True, kw_only=True)
class InspectOptions:
    json: JsonFlag = False
    data: DataOptions
    machine: MachineOptions


ColorType = Annotated[
    Literal["auto", "categorical", "continuous"], option("Drawing", "auto, categorical or continuous.", "TYPE")
]
CoordinatesKey = Annotated[
    str | None, option("Files", "Which obsm of an h5ad holds the coordinates, if not X_umap.", "NAME")
]


@dataclass(frozen=True, kw_only=True)
class PlotOptions:
    output: Annotated[
        Path | None, option("Files", "The picture: .png, .svg, .pdf or .html. Required.", "PATH", "-o", "--output")
    ] = None
    data: DataOption = None
    key: CoordinatesKey = None
    color: Annotated[str | None, option("Drawing", "A column of the coordinates or of --data, or a gene.", "COL")] = (
        None
    )
    color_type: ColorType = "auto"
    use: Annotated[
        str | None, option("Drawing", "The matrix that a gene is read from. By default raw, or else X.", "NAME")
    ] = None
    title: Annotated[str | None, option("Drawing", "A title above the picture.", "TEXT")] = None
    dpi: Annotated[int, option("Drawing", "Pixels an inch.", "N")] = 300
    machine: MachineOptions

    def __post_init__(self) -> None:
        check_range(self, dpi=(50, 1200))


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions:
    data: DataOption = None
    key: CoordinatesKey = None
    json: JsonFlag = False
    per_point: Annotated[
        Path | None, option("Files", "Also write each row's scores: .parquet, .csv or .tsv.", "FILE")
    ] = None
    save_baselines: Annotated[
        Path | None, option("Files", "Write the baselines' coordinates into this folder.", "DIR")
    ] = None
    labels: Annotated[
        str | None, option("Judging", "A column of classes, in the data or with the coordinates.", "COL")
    ] = None
    baseline: Annotated[str | None, option("Judging", "Score these beside the layout: pca, tsne.", "NAME,...")] = None
    n_neighbors: Annotated[
        int, option("Judging", "Neighbours compared, not counting the row itself.", "K", "-k", "--n-neighbors")
    ] = 15
    sample: Annotated[int, option("Judging", "Rows to score when there are over 5,000.", "N")] = 2000
    metric: Annotated[str | None, option("Judging", "By default the record's, or else euclidean.", "NAME")] = None
    metric_arg: MetricArguments = None
    seed: Annotated[int, option("Running", "Seeds the samples and the baselines.", "N")] = 0
    select: SelectOptions
    prepare: PrepareOptions
    machine: MachineOptions

    def __post_init__(self) -> None:
        check_range(self, n_neighbors=(1, 1000), sample=(100, 20_000), seed=(0, 2**32 - 1))
        if not {*split_names(self.baseline)} <= {"pca", "tsne"}:
            raise UsageError(f"--baseline takes pca, tsne or both, not {self.baseline!r}.")
        if self.save_baselines and not self.baseline:
            raise UsageError("--save-baselines needs --baseline.")


Folder = Annotated[Path | None, option("Files", "The folder to write into. Required.", "DIR", "-o", "--output")]


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    output: Folder = None
    n_neighbors: Annotated[str, option("Grid", "Values of k.", "K,...", "-k", "--n-neighbors")] = "15"
    min_dist: Annotated[str, option("Grid", "Values of --min-dist.", "X,...")] = "0.1"
    seed: Annotated[str, option("Grid", "Seeds. The first also seeds the one search.", "N,...")] = "42"
    color: Annotated[str | None, option("Grid", "Colour the contact sheet by this column or gene.", "COL")] = None
    data: DataOptions
    init: InitOptions
    spread: Annotated[float, option("Layout", "The scale of the layout.", "X")] = 1.0
    layout: LayoutOptions
    machine: MachineOptions

    def __post_init__(self) -> None:
        if not 0 < len(self.grid) <= MAX_SWEEP_SETTINGS:
            raise UsageError(f"A sweep takes from 1 to {MAX_SWEEP_SETTINGS} settings, not {len(self.grid):,}.")
        if self.init.file:
            raise UsageError("sweep takes --init spectral, pca or random.")
        for k, min_dist, seed in self.grid:
            (
                GraphOptions(n_neighbors=k),
                LayoutOptions(min_dist=min_dist, spread=self.spread),
                CommonOptions(seed=seed, machine=self.machine),
            )

    @property
    def grid(self) -> list[tuple[int, float, int]]:
        try:
            ks, seeds = (dict.fromkeys(map(int, split_names(text))) for text in (self.n_neighbors, self.seed))
            return list(itertools.product(ks, dict.fromkeys(map(float, split_names(self.min_dist))), seeds))
        except ValueError as error:
            raise UsageError(f"-k, --min-dist and --seed take numbers between commas: {error}.") from error


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    output: Folder = None
    sheet: Annotated[
        Path | None, option("Files", "A CSV or TSV with the column `input`, and optionally `name` and options.", "FILE")
    ] = None
    format: Annotated[
        Literal["parquet", "csv", "tsv", "npy", "h5ad"], option("Files", "parquet, csv, tsv, npy or h5ad.", "FORMAT")
    ] = "parquet"
    force: Annotated[bool, flag("Files", "Also redo what is up to date.", "--force")] = False
    embedding: EmbeddingOptions
    seed: Annotated[int | None, option("Running", "The random seed, 42 by default.", "N")] = None
    machine: MachineOptions

    def __post_init__(self) -> None:
        check_range(self, seed=(0, MAX_SEED))


@dataclass(frozen=True, kw_only=True)
class VerifyOptions:
    rerun: Annotated[
        bool, flag("Checking", "Repeat the recorded stages in a scratch folder, and compare.", "--rerun")
    ] = False
    metric: Annotated[
        str | None, option("Checking", "The custom metric that the record names, for --rerun.", "FILE.py:FUNC")
    ] = None
    json: JsonFlag = False
    machine: MachineOptions
