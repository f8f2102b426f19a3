"""Nearest neighbours in three steps, so that shards can share the first and last: plan, propose, complete.

planning     fits the metric, finds equal rows and chooses a method; tuning does the rest for the cell search
searching    runs the plan, whole or one share of it, and completes the lists
join         the cell search of all rows among each other, which refinement finishes
finder       the nearest rows to given ones: a scan makes a shortlist, and rescore settles it
cells        the index: k-means cells, whose members scan, sparse_scan or custom_scan compare with their visitors
comparisons  what a scan computes for a pair, such as the product of its codes; offering puts that on the shortlists
growing      adds rows to a finished search
nndescent    candidates from pynndescent, in place of a scan
precomputed  neighbours from distances that the user already has
"""

from umapcli.stages.neighbors.join import Share
from umapcli.stages.neighbors.lists import clamp_k, unfilled
from umapcli.stages.neighbors.planning import IndexedRows, for_new_rows, plan_search
from umapcli.stages.neighbors.searching import merge_shards, points_for_merging, search_all, search_some

__all__ = [
    "IndexedRows",
    "Share",
    "clamp_k",
    "for_new_rows",
    "merge_shards",
    "plan_search",
    "points_for_merging",
    "search_all",
    "search_some",
    "unfilled",
]
