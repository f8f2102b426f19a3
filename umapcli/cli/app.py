"""The commands. Each imports its work only when it runs, so that --help and --version load neither numpy nor numba."""

from pathlib import Path
from typing import Annotated

import typer

from umapcli import __version__
from umapcli import options as o
from umapcli.cli.declare import command
from umapcli.report import Display

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="An h5ad, Parquet, NPY, NPZ, CSV, Arrow, Zarr or Cell Ranger data set.")
]
GraphFile = Annotated[Path, typer.Argument(metavar="GRAPH", help="A graph file, or an h5ad that holds a graph.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"umapcli {__version__}")
        raise typer.Exit


@app.callback()
def umapcli(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Fast, reproducible UMAP for file-based pipelines."""


@command(app, "Embedding", "run cells.h5ad --metric cosine --seed 42", "run texts.parquet --keep topic -o texts.csv")
def run(source: Input, options: o.RunOptions, display: Display) -> None:
    """Embed a data set: build its graph, start it and lay it out.

    Writes coordinates, the graph and a record. A graph file whose data, options and seed still match is reused.
    """
    from umapcli.commands.run import run

    run(source, options, display)


@command(app, "Embedding", "graph cells.h5ad -k 30", "graph big.npy --shard 2/8 -o part2.npz")
def graph(source: Input, options: o.GraphCommandOptions, display: Display) -> None:
    """Find each row's neighbours and write the fuzzy graph.

    INPUT may also be a graph built with a larger k, which then serves without a new search.
    """
    from umapcli.commands.graph import graph

    graph(source, options, display)


@command(app, "Embedding", "init cells.umap.graph.npz", "init cells.umap.graph.npz --init pca --data cells.h5ad")
def init(source: GraphFile, options: o.StartOptions, display: Display) -> None:
    """Write starting coordinates for a graph."""
    from umapcli.commands.layout import init

    init(source, options, display)


@command(app, "Embedding", "layout cells.umap.graph.npz --min-dist 0.3", "layout bbknn.h5ad -o with_umap.h5ad")
def layout(source: GraphFile, options: o.LayoutCommandOptions, display: Display) -> None:
    """Lay out a graph and write its coordinates."""
    from umapcli.commands.layout import layout

    layout(source, options, display)


@command(app, "Embedding", "transform new.parquet --model reference.npz")
def transform(source: Input, options: o.TransformOptions, display: Display) -> None:
    """Place new rows in the layout that `run --model` saved.

    The column `novelty` says how far each row lies from the training data, and `far` flags the unusual ones.
    """
    from umapcli.commands.transform import transform

    transform(source, options, display)


@command(app, "Pipelines", "plan big.npy -o plan.npz")
def plan(source: Input, options: o.PlanOptions, display: Display) -> None:
    """Do once the preparation that all shards of a search share, for `graph --shard I/N --plan FILE`."""
    from umapcli.commands.graph import plan

    plan(source, options, display)


@command(app, "Pipelines", "merge part1.npz part2.npz -o big.graph.npz")
def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="PART...", help="Every part of one search, in any order.")],
    options: o.CommonOptions,
    display: Display,
) -> None:
    """Join the parts that `graph --shard` wrote into the graph that one `graph` run would give."""
    from umapcli.commands.graph import merge

    merge(sources, options, display)
