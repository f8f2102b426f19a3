"""A data set with all else that shapes its graph, and the digest by which that graph is known."""

from dataclasses import dataclass, replace
from functools import cached_property

from umapcli import __version__, digests
from umapcli.artifacts import Features, Graph, Lineage
from umapcli.errors import DataError, UsageError
from umapcli.options.commands import DataOptions
from umapcli.options.declaring import flag_of, split_names, without_folder
from umapcli.options.groups import TELLING_OPTIONS
from umapcli.options.values import flatten, given_values, inherit
from umapcli.stages.metrics.fitted import MetricSpec
from umapcli.stages.metrics.table import PRECOMPUTED
from umapcli.types import JsonDict

# Raise this when the same data and options would give another graph, so that no stale one is reused.
ALGORITHM_VERSION = 3
# The graph options that act after the search.
REWEIGHTING = ("local_connectivity", "set_op_mix_ratio", "target", "target_type", "target_weight")
# Those that can therefore change when one graph is made from another.
CHANGEABLE = ("n_neighbors", *REWEIGHTING)


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Features
    options: DataOptions
    metric: MetricSpec
    seed: int
    earlier_graph: Graph | None = None  # if given, its neighbours stand in for a search

    def __post_init__(self) -> None:
        if not self.options.graph.target:
            self.options.graph.refuse_given(("target_type", "target_weight"), "needs --target.")
        if self.metric.name == PRECOMPUTED:
            self.options.graph.refuse_given(("knn", "recall"), "is for a search, and these distances need none.")

    @classmethod
    def of_graph(cls, graph: Graph, options: DataOptions, metric: MetricSpec, seed: int) -> Dataset:
        """The graph keeps its own options, except those that are given and can still change."""
        assert graph.neighbors is not None
        _refuse_settled_options(graph, options, metric)
        own = {name: graph.lineage.parameters.get(name) for name in CHANGEABLE}
        own["n_neighbors"] = max(graph.neighbors.k, 2)  # a single row's k was clamped to 1
        if options.graph.target not in (None, own["target"]):
            del own["target_type"]
        options = replace(options, graph=inherit(options.graph, own))
        target = options.graph.target
        features = Features(
            graph.neighbors.distances,
            graph.rows,
            kind="neighbors",
            sha256=graph.lineage.data_sha256,
            target=graph.rows.kept.get(target) if target else None,
        )
        dataset = cls(features, options, metric, seed, graph)
        if target and features.target is None and not dataset.repeats_earlier_graph:
            raise DataError(f"has no kept column {target!r} to supervise by. Build it with --keep {target}.")
        return dataset

    def narrowed(self, graph: Graph, n_neighbors: int) -> Dataset:
        """The same with fewer neighbours, taken from this data set's own graph."""
        options = replace(self.options, graph=replace(self.options.graph, n_neighbors=n_neighbors))
        return replace(self, options=options, earlier_graph=graph)

    @property
    def has_rows(self) -> bool:
        """Rather than only their distances."""
        return self.earlier_graph is None and self.metric.name != PRECOMPUTED

    @property
    def repeats_earlier_graph(self) -> bool:
        if self.earlier_graph is None:
            return False
        settled = self.earlier_graph.lineage.parameters
        wanted = _option_values(self.options)
        if wanted["target_type"] == "auto":
            wanted["target_type"] = settled.get("target_type")
        return all(wanted[name] == settled.get(name) for name in CHANGEABLE)

    @property
    def parameters(self) -> JsonDict:
        """Those that are known before any stage has run."""
        values = _option_values(self.options) | {"target_type": None}
        if self.earlier_graph:
            return self.earlier_graph.lineage.parameters | {name: values[name] for name in CHANGEABLE}
        known = {name: values[name] for name in flatten(self.options.select, self.options.graph)}
        known |= {
            "use": self.features.selection,
            "recall": self.options.graph.wanted_recall,
            **_metric_values(self.metric),
        }
        if self.metric.source_sha256:
            known["metric_source_sha256"] = self.metric.source_sha256
        return known

    @cached_property
    def lineage(self) -> Lineage:
        """Before anything is computed. Its digest covers all that will shape the graph."""
        features = self.features
        earlier = self.earlier_graph.lineage if self.earlier_graph else None
        if earlier and self.repeats_earlier_graph:
            return earlier
        values = _option_values(self.options)
        shaping = [
            [features.sha256, digests.of_columns(features), earlier and earlier.digest],
            [features.kind, features.has_pca, features.usual_cofactor, features.selection, features.names],
            values | {"metric": self.metric.name, "metric_arg": self.metric.plain_arguments},
            sorted(self.options.prepare.given & TELLING_OPTIONS),
            [self.metric.source_sha256, self.seed, __version__, ALGORITHM_VERSION],
        ]
        reading = {name: values[name] for name in flatten(self.options.select, self.options.prepare)}
        options = earlier.options if earlier else reading
        return Lineage(self.seed, features.sha256, digests.of_json(shaping), options, {}, {})


def _refuse_settled_options(graph: Graph, options: DataOptions, metric: MetricSpec) -> None:
    lineage = graph.lineage
    values = _option_values(options) | _metric_values(metric)
    # These are true of the graph, although it does not record them so.
    also_true = {"metric": PRECOMPUTED, "knn": "auto", "id": graph.rows.id_name}
    for name in given_values(options):
        true_values = (lineage.parameters.get(name), lineage.options.get(name), also_true.get(name))
        if name not in CHANGEABLE and values[name] not in true_values:
            raise UsageError(
                f"The input is a graph, whose neighbours are settled: its {flag_of(name)} was "
                f"{lineage.parameters.get(name) or 'not set'}. Leave that option out, or start from the data."
            )


def _metric_values(metric: MetricSpec) -> JsonDict:
    return {"metric": metric.name, "metric_arg": metric.argument_summary}


def _option_values(options: DataOptions) -> JsonDict:
    select = options.select
    return flatten(options) | {
        "id": select.id and without_folder(select.id),
        "keep": select.keep and ",".join(map(without_folder, split_names(select.keep))),
        "target": options.graph.target and without_folder(options.graph.target),
        "integrate": options.prepare.integrate and without_folder(options.prepare.integrate),
    }
