"""Nearest neighbours in three steps, so that shards can share the first and last: plan, search, complete.

planning    fits the metric, finds equal rows, chooses a method and builds its index
searching   runs the plan, for all rows or for a shard's, and completes the lists
finder      the nearest rows to given ones: a scan makes a shortlist, and rescore settles it
cells       the index: k-means cells, which scan, sparse_scan or custom_scan compare queries with
nndescent   candidates from pynndescent, in place of a scan
precomputed neighbours from distances that the user already has
"""

from umapcli.stages.neighbors.lists import clamp_k, unfilled
from umapcli.stages.neighbors.planning import IndexedRows, for_new_rows, plan_search
from umapcli.stages.neighbors.searching import merge_shards, search_all, search_some, share_of

__all__ = [
    "IndexedRows",
    "clamp_k",
    "for_new_rows",
    "merge_shards",
    "plan_search",
    "search_all",
    "search_some",
    "share_of",
    "unfilled",
]
