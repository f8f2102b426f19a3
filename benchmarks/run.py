"""Time umapcli and its peers as whole processes, in turn. Run it with nothing else running:

    uv run python benchmarks/run.py [layouts] [graphs] [features] [jobs] [groups] [growth]
        [releases] [--only NAMES]

It needs GNU time, Debian's dataset-fashion-mnist, and micromamba for `words`. Pictures go to benchmarks/results.
"""

import argparse

import features
import graphs
import groups
import growth
import jobs
import layouts
import releases
from inputs import Input
from measure import RESULTS, UMAPCLI, install_peers, ours, peer, timed

SUITES = {
    "layouts": layouts,
    "graphs": graphs,
    "features": features,
    "jobs": jobs,
    "groups": groups,
    "growth": growth,
    "releases": releases,
}


class Options(argparse.Namespace):
    def wants(self, name):
        return not self.only or name in self.only.split(",")


def warm_up(earlier, with_peers):
    """Both sides' kernel caches and bytecode."""
    timed(UMAPCLI, "warmup")
    ours(Input("small").make().path, RESULTS / "warm.parquet")
    if earlier:
        timed(earlier, "warmup")
    if with_peers:
        for name in ("small", "fashion50"):  # by its exact search, and by its approximate one
            peer("fast", Input(name).path, RESULTS / "warm.npy", random_state=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=SUITES, help=", ".join(SUITES))
    parser.add_argument("--only", help="names of inputs, features or jobs, between commas")
    parser.add_argument("--repeats", type=int, default=3, help="seeds for each default run")
    parser.add_argument("--all-peers", action="store_true", help="run umap-learn in full on large inputs too")
    parser.add_argument(
        "--earlier", help="the umapcli of an earlier install, for the suites `graphs`, `layouts` and `releases`"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave other tools out of the suite `graphs`")
    options = parser.parse_args(namespace=Options())
    RESULTS.mkdir(exist_ok=True)
    install_peers()
    warm_up(options.earlier, with_peers=bool({"layouts", "features", "jobs", "groups"} & set(options.suites)))
    for name in options.suites:
        SUITES[name].run(options)
