"""What each command takes: groups of options, and a few of its own."""

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from umapcli.errors import UsageError
from umapcli.options.declaring import Option, Options, split_names
from umapcli.options.groups import (
    MAX_SEED,
    NEIGHBORS_FLAGS,
    OUTPUT_FLAGS,
    ClusterOptions,
    CommonOptions,
    ForceFlag,
    GraphOptions,
    InitOptions,
    LayoutOptions,
    MachineOptions,
    MetricArguments,
    PrepareOptions,
)
from umapcli.options.reading import ReadOptions, SelectOptions

MAX_SWEEP_SETTINGS = 400
SHARD = re.compile(r"(?P<number>[0-9]{1,6})/(?P<count>[0-9]{1,6})")

DataFile = Annotated[Path | None, Option("Files", "The data that the rows came from.", "INPUT")]
ResultKey = Annotated[
    str | None, Option("Files", "In an h5ad output, store the results under this name, as scanpy's key_added.", "NAME")
]
CoordinatesKey = Annotated[
    str | None, Option("Files", "The obsm, if not X_umap, or the array that holds the coordinates.", "NAME")
]
Axes = Annotated[str | None, Option("Files", "The columns that hold the coordinates.", "X,Y[,Z]")]
NeighborsKey = Annotated[
    str | None, Option("Files", "Which graph of an h5ad to use, as scanpy's neighbors_key.", "NAME")
]
SummaryFile = Annotated[
    Path | None, Option("Clusters", "Also write each one's size, name and markers: .csv, .tsv or .parquet.", "FILE")
]
JsonFlag = Annotated[bool, Option("Files", "Print JSON instead of tables.")]
OutputFolder = Annotated[Path | None, Option("Files", "The folder to write into. Required.", "DIR", OUTPUT_FLAGS)]


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """All that shapes a graph."""

    select: SelectOptions
    prepare: PrepareOptions
    graph: GraphOptions


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(Options):
    """All that shapes coordinates, and the clusters that come with them."""

    data: DataOptions
    init: InitOptions
    layout: LayoutOptions
    key: ResultKey = None
    no_graph: Annotated[bool, Option("Files", "Write no graph file, and reuse none.")] = False
    cluster: Annotated[
        bool, Option("Clusters", "Also find clusters in the graph, with Leiden.", flags=("--cluster/--no-cluster",))
    ] = False
    clustering: ClusterOptions

    def check(self) -> None:
        if not self.cluster:
            self.clustering.refuse_given(("resolution", "name_by"), "needs --cluster.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    embedding: EmbeddingOptions
    graph: Annotated[Path | None, Option("Files", "Where to write the graph, or to reuse it from.", "PATH")] = None
    model: Annotated[Path | None, Option("Files", "Also write a model for `transform` and `update`.", "PATH")] = None
    plot: Annotated[Path | None, Option("Files", "Also draw the layout: .png, .svg, .pdf or .html.", "PATH")] = None
    color: Annotated[str | None, Option("Files", "Colour that picture by this column or gene.", "COL")] = None
    summary: SummaryFile = None
    common: CommonOptions

    def check(self) -> None:
        if self.summary and not self.embedding.cluster:
            raise UsageError("--summary needs --cluster.")
        if self.graph and self.embedding.no_graph:
            raise UsageError("--graph and --no-graph contradict each other. Pass one.")
        if self.color and not self.plot:
            raise UsageError("--color needs --plot PATH.")


@dataclass(frozen=True, kw_only=True)
class GraphCommandOptions(Options):
    data: DataOptions
    shard: Annotated[str | None, Option("Files", "Search only part I of N, for `merge`. I counts from 1.", "I/N")] = (
        None
    )
    plan: Annotated[Path | None, Option("Files", "Take the shared preparation from what `plan` wrote.", "FILE")] = None
    common: CommonOptions

    def check(self) -> None:
        if self.shard and not (SHARD.fullmatch(self.shard) and 1 <= self.shard_number <= self.n_shards):
            raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/8, not {self.shard!r}.")

    @property
    def shard_number(self) -> int:
        return int(str(self.shard).partition("/")[0])

    @property
    def n_shards(self) -> int:
        return int(str(self.shard).partition("/")[2])


@dataclass(frozen=True, kw_only=True)
class InitCommandOptions(Options):
    init: InitOptions
    data: DataFile = None
    neighbors_key: NeighborsKey = None
    key: ResultKey = None
    read: ReadOptions  # of --data, or else of the --init file
    common: CommonOptions


@dataclass(frozen=True, kw_only=True)
class LayoutCommandOptions(InitCommandOptions):
    layout: LayoutOptions


@dataclass(frozen=True, kw_only=True)
class ClusterCommandOptions(Options):
    clustering: ClusterOptions
    summary: SummaryFile = None
    data: DataFile = None
    neighbors_key: NeighborsKey = None
    key: ResultKey = None
    read: ReadOptions  # of --data
    common: CommonOptions

    def check(self) -> None:
        if not self.data:
            self.read.refuse_given(tuple(sorted(self.read.given)), "is for reading --data.")


@dataclass(frozen=True, kw_only=True)
class PlanOptions(Options):
    data: DataOptions
    common: CommonOptions


@dataclass(frozen=True, kw_only=True)
class MergeOptions(Options):
    metric: Annotated[
        str | None, Option("Graph", "The custom metric that the parts were searched with, if any.", "FILE.py:FUNC")
    ] = None
    common: CommonOptions


@dataclass(frozen=True, kw_only=True)
class NewRowsOptions(Options):
    model: Annotated[
        Path | None, Option("Files", "The model that `run --model` or `update` wrote. Required.", "PATH")
    ] = None
    metric: Annotated[
        str | None, Option("Graph", "The custom metric that the model was fitted with, if any.", "FILE.py:FUNC")
    ] = None
    select: SelectOptions
    key: ResultKey = None
    plot: Annotated[
        Path | None, Option("Files", "Also draw the new rows over the old: .png, .svg, .pdf or .html.", "PATH")
    ] = None
    color: Annotated[str | None, Option("Files", "Colour the new rows in it by this column or gene.", "COL")] = None
    common: CommonOptions

    def check(self) -> None:
        if self.color and not self.plot:
            raise UsageError("--color needs --plot PATH.")

    def require_model(self, command: str) -> Path:
        if self.model is None:
            raise UsageError(f"{command} needs --model M.npz, which `umapcli run --model M.npz` writes.")
        return self.model


@dataclass(frozen=True, kw_only=True)
class TransformOptions(NewRowsOptions):
    labels: Annotated[
        str | None,
        Option("Files", "Predict these columns, which the model kept, from each row's neighbours.", "COL,..."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class UpdateOptions(NewRowsOptions):
    new_model: Annotated[
        Path | None, Option("Files", "Where to write the model of all rows, for next time.", "PATH")
    ] = None


@dataclass(frozen=True, kw_only=True)
class InspectOptions(Options):
    json: JsonFlag = False
    data: DataOptions
    machine: MachineOptions


@dataclass(frozen=True, kw_only=True)
class PlotOptions(Options):
    output: Annotated[
        Path | None, Option("Files", "The picture: .png, .svg, .pdf or .html. Required.", "PATH", OUTPUT_FLAGS)
    ] = None
    data: DataFile = None
    key: CoordinatesKey = None
    axes: Axes = None
    graph: Annotated[
        Path | None, Option("Files", "For a page: the graph, to show each row's true neighbours.", "G.npz")
    ] = None
    color: Annotated[
        list[str] | None,
        Option("Drawing", "Columns of the coordinates or of --data, or genes; or none. A panel for each.", "COL,..."),
    ] = None
    split: Annotated[str | None, Option("Drawing", "Draw each class of this column in a panel of its own.", "COL")] = (
        None
    )
    hover: Annotated[str | None, Option("Drawing", "For a page: the columns to show and search.", "COL,...")] = None
    color_type: Annotated[
        Literal["auto", "categorical", "continuous"], Option("Drawing", "auto, categorical or continuous.", "TYPE")
    ] = "auto"
    use: Annotated[
        str | None, Option("Drawing", "The matrix that a gene is read from. By default the run's, raw or X.", "NAME")
    ] = None
    title: Annotated[str | None, Option("Drawing", "A title above the picture.", "TEXT")] = None
    palette: Annotated[str | None, Option("Drawing", "A matplotlib colour map, or colours between commas.", "NAME")] = (
        None
    )
    point_size: Annotated[float, Option("Drawing", "As a multiple of the usual diameter.", "X", bounds=(0.1, 10))] = 1.0
    no_footer: Annotated[bool, Option("Drawing", "Leave out the line of parameters under a figure.")] = False
    dpi: Annotated[int, Option("Drawing", "Pixels an inch.", "N", bounds=(50, 1200))] = 300
    read: ReadOptions  # of --data, or else of the coordinates
    machine: MachineOptions

    def check(self) -> None:
        if not self.color:
            self.refuse_given(("color_type", "use"), "needs --color.")
        if self.output and self.output.suffix.lower() == ".html":
            self.refuse_given(("dpi", "split", "no_footer"), "does not apply to a page. Leave it out.")
        else:
            self.refuse_given(("hover", "graph"), "is for a page. Leave it out, or pass -o with .html.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(Options):
    data: DataFile = None
    key: CoordinatesKey = None
    axes: Axes = None
    json: JsonFlag = False
    per_point: Annotated[
        Path | None, Option("Files", "Also write each row's scores: .parquet, .csv or .tsv.", "FILE")
    ] = None
    save_baselines: Annotated[
        Path | None, Option("Files", "Write the baselines' coordinates into this folder.", "DIR")
    ] = None
    force: ForceFlag = False
    labels: Annotated[
        str | None, Option("Judging", "A column of classes, in the data or with the coordinates.", "COL")
    ] = None
    baseline: Annotated[str | None, Option("Judging", "Score these beside the layout: pca, tsne.", "NAME,...")] = None
    n_neighbors: Annotated[
        int, Option("Judging", "Neighbours compared, not counting the row itself.", "K", NEIGHBORS_FLAGS, (1, 1000))
    ] = 15
    sample: Annotated[
        int, Option("Judging", "Rows to score. Unless given, all of up to 5,000 are.", "N", bounds=(100, 20_000))
    ] = 2000
    metric: Annotated[str | None, Option("Judging", "By default the record's, or else euclidean.", "NAME")] = None
    metric_arg: MetricArguments = None
    seed: Annotated[int, Option("Running", "Seeds the samples and the baselines.", "N", bounds=(0, 2**32 - 1))] = 0
    select: SelectOptions
    prepare: PrepareOptions
    machine: MachineOptions

    def check(self) -> None:
        if not set(split_names(self.baseline)) <= {"pca", "tsne"}:
            raise UsageError(f"--baseline takes pca, tsne or both, not {self.baseline!r}.")
        if self.save_baselines and not self.baseline:
            raise UsageError("--save-baselines needs --baseline.")


class Setting(NamedTuple):
    """One point of a sweep's grid."""

    n_neighbors: int
    min_dist: float
    seed: int


@dataclass(frozen=True, kw_only=True)
class SweepOptions(Options):
    output: OutputFolder = None
    force: ForceFlag = False
    n_neighbors: Annotated[str, Option("Grid", "Values of k.", "K,...", NEIGHBORS_FLAGS)] = "15"
    min_dist: Annotated[str, Option("Grid", "Values of --min-dist.", "X,...")] = "0.1"
    seed: Annotated[str, Option("Grid", "Seeds. The first also seeds the one search.", "N,...")] = "42"
    color: Annotated[str | None, Option("Grid", "Colour the contact sheet by this column or gene.", "COL")] = None
    data: DataOptions
    init: InitOptions
    # Checked against the grid's values of --min-dist, not against that option's default.
    spread: Annotated[float, Option("Layout", "The scale of the layout.", "X")] = 1.0
    layout: LayoutOptions
    machine: MachineOptions

    def check(self) -> None:
        if not 0 < len(self.grid) <= MAX_SWEEP_SETTINGS:
            raise UsageError(f"A sweep takes from 1 to {MAX_SWEEP_SETTINGS} settings, not {len(self.grid):,}.")
        if self.init.file:
            raise UsageError("sweep takes --init spectral, pca or random.")
        for setting in self.grid:  # each group checks its bounds as it is made
            self.data_options(setting.n_neighbors)
            self.layout_options(setting.min_dist)
            CommonOptions(seed=setting.seed, machine=self.machine)

    @property
    def grid(self) -> list[Setting]:
        try:
            ks = dict.fromkeys(map(int, split_names(self.n_neighbors)))
            min_dists = dict.fromkeys(map(float, split_names(self.min_dist)))
            seeds = dict.fromkeys(map(int, split_names(self.seed)))
        except ValueError as error:
            raise UsageError(f"-k, --min-dist and --seed take numbers between commas: {error}.") from error
        return [Setting(*values) for values in itertools.product(ks, min_dists, seeds)]

    def data_options(self, n_neighbors: int) -> DataOptions:
        return replace(self.data, graph=replace(self.data.graph, n_neighbors=n_neighbors))

    def layout_options(self, min_dist: float) -> LayoutOptions:
        return replace(self.layout, min_dist=min_dist, spread=self.spread)


@dataclass(frozen=True, kw_only=True)
class BatchOptions(Options):
    output: OutputFolder = None
    sheet: Annotated[
        Path | None, Option("Files", "A CSV or TSV with the column `input`, and optionally `name` and options.", "FILE")
    ] = None
    format: Annotated[
        Literal["parquet", "csv", "tsv", "npy", "h5ad"], Option("Files", "parquet, csv, tsv, npy or h5ad.", "FORMAT")
    ] = "parquet"
    force: Annotated[
        bool, Option("Files", "Also redo what is up to date, and replace files that are not known to be ours.")
    ] = False
    embedding: EmbeddingOptions
    seed: Annotated[int | None, Option("Running", "The random seed, 42 by default.", "N", bounds=(0, MAX_SEED))] = None
    machine: MachineOptions


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(Options):
    rerun: Annotated[bool, Option("Checking", "Repeat the recorded stages in a scratch folder, and compare.")] = False
    metric: Annotated[
        str | None, Option("Checking", "The custom metric that the record names, for --rerun.", "FILE.py:FUNC")
    ] = None
    json: JsonFlag = False
    machine: MachineOptions

    def check(self) -> None:
        if not self.rerun:
            self.refuse_given(("metric",), "needs --rerun.")


COMMAND_OPTIONS: dict[str, type[Options]] = {
    "run": RunOptions,
    "graph": GraphCommandOptions,
    "init": InitCommandOptions,
    "layout": LayoutCommandOptions,
    "cluster": ClusterCommandOptions,
    "transform": TransformOptions,
    "update": UpdateOptions,
    "plan": PlanOptions,
    "merge": MergeOptions,
    "batch": BatchOptions,
    "verify": VerifyOptions,
    "warmup": MachineOptions,
    "inspect": InspectOptions,
    "plot": PlotOptions,
    "evaluate": EvaluateOptions,
    "sweep": SweepOptions,
}
