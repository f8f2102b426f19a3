"""The commands. Each imports its work only when it runs, so that --help and --version load neither numpy nor numba."""

from pathlib import Path
from typing import Annotated

import typer

from umapcli import __version__
from umapcli.cli.declare import COMMANDS, PlainGroup, Printout, command
from umapcli.options import commands as takes
from umapcli.options.groups import MachineOptions
from umapcli.report import Display

HELP_FLAGS = ["-h", "--help"]

Input = Annotated[
    Path,
    typer.Argument(
        readable=False, metavar="INPUT", help="An h5ad, Parquet, NPY, CSV, FCS, Cell Ranger or other data set."
    ),
]
Inputs = Annotated[
    list[Path],
    typer.Argument(
        readable=False,
        metavar="INPUT...",
        help="An h5ad, Parquet, NPY, CSV, FCS, Cell Ranger or other data set. Several of one kind make one map.",
    ),
]
GraphFile = Annotated[
    Path, typer.Argument(readable=False, metavar="GRAPH", help="A graph file, or an h5ad that holds a graph.")
]
CoordinatesFile = Annotated[
    Path, typer.Argument(readable=False, metavar="COORDS", help="Coordinates: Parquet, CSV, TSV, NPY or h5ad.")
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"umapcli {__version__}")
        raise typer.Exit


def umapcli(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Fast, reproducible UMAP for file-based pipelines."""


@command(
    "Embedding",
    "run cells.h5ad --metric cosine --seed 42",
    "run texts.parquet --keep topic -o texts.csv",
    "run a.h5ad b.h5ad --integrate sample --cluster --name-by features -o all.h5ad",
)
def run(sources: Inputs, options: takes.RunOptions, display: Display) -> None:
    """Embed a data set: build its graph, start it and lay it out.

    Writes coordinates, the graph and a record. A graph file whose data, options and seed still match is reused.
    """
    from umapcli.commands.run import run

    run(sources, options, display)


@command("Embedding", "graph cells.h5ad -k 30", "graph big.npy --shard 2/8 -o part2.npz")
def graph(sources: Inputs, options: takes.GraphCommandOptions, display: Display) -> None:
    """Find each row's neighbours and write the fuzzy graph.

    INPUT may also be a graph built with a larger k, which then serves without a new search.
    """
    from umapcli.commands.graph import graph

    graph(sources, options, display)


@command("Embedding", "init cells.umap.graph.npz", "init cells.umap.graph.npz --init pca --data cells.h5ad")
def init(source: GraphFile, options: takes.InitCommandOptions, display: Display) -> None:
    """Write starting coordinates for a graph."""
    from umapcli.commands.layout import init

    init(source, options, display)


@command("Embedding", "layout cells.umap.graph.npz --min-dist 0.3", "layout bbknn.h5ad -o with_umap.h5ad")
def layout(source: GraphFile, options: takes.LayoutCommandOptions, display: Display) -> None:
    """Lay out a graph and write its coordinates."""
    from umapcli.commands.layout import layout

    layout(source, options, display)


@command(
    "Embedding",
    "cluster cells.umap.graph.npz --resolution 2",
    "cluster docs.umap.graph.npz --data docs.parquet --name-by text --summary topics.csv",
)
def cluster(source: GraphFile, options: takes.ClusterCommandOptions, display: Display) -> None:
    """Find the clusters of a graph with Leiden, and name them.

    Writes each row's `cluster`, counted from 0 with the largest first, and with --name-by its `cluster_name`.
    """
    from umapcli.commands.cluster import cluster

    cluster(source, options, display)


@command(
    "Embedding",
    "transform new.parquet --model reference.npz",
    "transform query.h5ad --model atlas.npz --labels cell_type --plot query.png",
)
def transform(source: Input, options: takes.TransformOptions, display: Display) -> None:
    """Place new rows in the layout that `run --model` saved.

    The column `novelty` says how far each row lies from the training data, and `far` flags the unusual ones.
    """
    from umapcli.commands.transform import transform

    transform(source, options, display)


@command("Embedding", "update week2.parquet --model week1.npz -o all.parquet --new-model week2.npz")
def update(source: Input, options: takes.UpdateOptions, display: Display) -> None:
    """Add new rows to a model's layout. The old rows stay in their places, and new kinds form islands.

    Writes the coordinates of the old rows and then the new, with `is_new`, and with --new-model the next model.
    """
    from umapcli.commands.update import update

    update(source, options, display)


@command("Pipelines", "plan big.npy -o plan.npz")
def plan(sources: Inputs, options: takes.PlanOptions, display: Display) -> None:
    """Do once the preparation that all shards of a search share, for `graph --shard I/N --plan FILE`."""
    from umapcli.commands.graph import plan

    plan(sources, options, display)


@command("Pipelines", "merge part1.npz part2.npz -o big.graph.npz")
def merge(
    sources: Annotated[
        list[Path], typer.Argument(readable=False, metavar="PART...", help="Every part of one search, in any order.")
    ],
    options: takes.MergeOptions,
    display: Display,
) -> None:
    """Join the parts that `graph --shard` wrote into the graph that one `graph` run would give."""
    from umapcli.commands.merge import merge

    merge(sources, options, display)


@command("Pipelines", "batch samples/*.h5ad -o embedded", "batch --sheet samples.csv -o embedded --metric cosine")
def batch(
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            readable=False,
            metavar="INPUT...",
            help="Data sets, as for `run`.",
            default_factory=list,
            show_default=False,
        ),
    ],
    options: takes.BatchOptions,
    display: Display,
) -> None:
    """Embed many data sets as `run` would, using every core and starting up once.

    A failure is listed in summary.csv and does not stop the rest. A second call skips what is up to date.
    """
    from umapcli.commands.batch import batch

    batch(sources or [], options, display)


@command("Pipelines", "verify cells.umap.parquet.json --rerun")
def verify(
    source: Annotated[Path, typer.Argument(readable=False, metavar="RECORD", help="The .json beside an output.")],
    options: takes.VerifyOptions,
    display: Display,
) -> Printout:
    """Check that a record's inputs and outputs have not changed, and with --rerun that they can be made again."""
    from umapcli.cli import tables
    from umapcli.commands.verify import failure_of, verify

    result = verify(source, options, display)
    failure = failure_of(result)
    return Printout(result, tables.print_verification, f"{source}: {failure}." if failure else None)


@command("Pipelines", "warmup")
def warmup(options: MachineOptions, display: Display) -> None:
    """Compile every kernel now, so that no later run has to.

    Set UMAPCLI_CACHE_DIR to choose the folder. Later runs use it even if it is read-only.
    """
    from umapcli.commands.warmup import warmup

    warmup(options, display)


@command("Looking", "inspect cells.h5ad", "inspect cells.umap.graph.npz --json")
def inspect(
    source: Annotated[Path, typer.Argument(readable=False, metavar="FILE", help="Data, a graph, a model or a record.")],
    options: takes.InspectOptions,
    display: Display,
) -> Printout:
    """Show what a file holds, what `run` would embed, and the memory that would take."""
    from umapcli.cli import tables
    from umapcli.commands.inspect import inspect

    return Printout(inspect(source, options, display), tables.print_inspection)


@command(
    "Looking",
    "plot cells.umap.parquet --data cells.h5ad --color CD3E,MS4A1 --split condition -o genes.png",
    "plot texts.umap.parquet --graph texts.umap.graph.npz -o texts.html",
)
def plot(source: CoordinatesFile, options: takes.PlotOptions, display: Display) -> None:
    """Draw coordinates as PNG, SVG, PDF, or an interactive HTML page that works offline.

    A page holds every row, up to 5 million, with names on the map, search, a lasso and, with --graph, true neighbours.
    """
    from umapcli.commands.plot import plot

    plot(source, options, display)


@command(
    "Looking",
    "evaluate cells.umap.parquet --data cells.h5ad --labels cell_type",
    "evaluate other.csv --data x.npy --baseline pca,tsne --json",
)
def evaluate(source: CoordinatesFile, options: takes.EvaluateOptions, display: Display) -> Printout:
    """Say how far a layout, from any tool, can be trusted.

    The metric and the preprocessing come from the record beside the coordinates, if there is one.
    """
    from umapcli.cli import tables
    from umapcli.commands.evaluate import evaluate

    return Printout(evaluate(source, options, display), tables.print_evaluation)


@command("Looking", "sweep cells.h5ad -k 5,15,50 --min-dist 0.01,0.1,0.5 --seed 1,2,3 -o sweep")
def sweep(sources: Inputs, options: takes.SweepOptions, display: Display) -> None:
    """Lay out a grid of settings from one search, and show what stays the same.

    Writes aligned layouts with their records, scores.csv, stability.parquet and contact_sheet.png.
    """
    from umapcli.commands.sweep import sweep

    sweep(sources, options, display)


def build_app(first_argument: str | None = None) -> typer.Typer:
    """typer takes a while over each command's options, so it is given only those that the call can reach."""
    app = typer.Typer(
        cls=PlainGroup,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": HELP_FLAGS},
    )
    app.callback()(umapcli)
    for name, declared in COMMANDS.items():
        if first_argument in (*HELP_FLAGS, "--version"):
            declared.list_in(app)
        elif first_argument == name or first_argument not in COMMANDS:
            declared.register(app)
    return app
