"""One search spread over `plan`, `graph --shard` and `merge`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import blobs, normal

N_ROWS = 3000


@pytest.fixture
def table(cli):
    """With copies of one row, and a row of zeros."""
    data, labels = blobs(N_ROWS, 24, apart=1)
    data[100:110] = data[0]
    data[200] = 0
    ids = [f"r{number}" for number in range(N_ROWS)]
    pq.write_table(pa.table({"id": ids, "v": list(data), "label": labels}), "table.parquet")
    return "table.parquet"


@pytest.mark.parametrize("with_plan", [False, True])
@pytest.mark.parametrize("options", [("--metric", "cosine"), ("--pca", 5, "--target", "label")])
def test_merged_shards_have_the_bytes_of_one_search(cli, table, knn, with_plan, options):
    search = (table, *knn, *options, "--keep", "label", "--seed", 3)
    plan = ("--plan", cli("plan", *search, out="plan.npz")) if with_plan else ()
    parts = [cli("graph", *search, *plan, "--shard", f"{number}/3", out=f"part{number}.npz") for number in (2, 3, 1)]
    merged = cli("merge", *parts, out="merged.npz")
    assert merged.read_bytes() == cli("graph", *search, out="whole.npz").read_bytes()
    share_of_rows = "points" if "cells" in knn else "candidates.slots"
    assert [len(np.load(part)[share_of_rows]) for part in parts] == pytest.approx([998] * 3, abs=3)
    cli("verify", "merged.npz.json", "--rerun")


@pytest.mark.usefixtures("low_cap")
@pytest.mark.parametrize("metric", ["euclidean", "mine.py:taxi"])
def test_merge_refines_as_one_search_does(cli, metric):
    Path("mine.py").write_text("import numpy as np\ndef taxi(x, y, scale): return scale * np.abs(x - y).sum()")
    is_custom = ":" in metric
    arguments = ("--metric-arg", "scale=2") if is_custom else ()
    search = (cli.save(normal(N_ROWS, 24)), "--knn", "cells", "--metric", metric, *arguments)
    parts = [cli("graph", *search, "--shard", f"{number}/5", out=f"part{number}.npz") for number in range(1, 6)]
    if is_custom:
        assert f"Pass --metric {metric}" in cli.fails("merge", *parts, "-o", "merged.npz", code=2)
    merged = cli("merge", *parts, "--metric", metric, out="merged.npz")
    assert merged.read_bytes() == cli("graph", *search, out="whole.npz").read_bytes()
    assert cli.record("merged.npz")["parameters"]["n_refinements"] > 0
    cli("verify", "merged.npz.json", "--rerun", *(("--metric", metric) if is_custom else ()))


def test_more_shards_than_cells(cli):
    search = (cli.save(normal(70, 20)), "--knn", "cells")
    parts = [cli("graph", *search, "--shard", f"{number}/5", out=f"part{number}.npz") for number in range(1, 6)]
    assert cli("merge", *parts, out="merged.npz").read_bytes() == cli("graph", *search, out="whole.npz").read_bytes()


def test_merge_refuses_missing_repeated_and_foreign_parts(cli, table):
    first = cli("graph", table, "--shard", "1/2", out="first.npz")
    second = cli("graph", table, "--shard", "2/2", out="second.npz")
    other_data = cli.save(normal(N_ROWS, 24))
    faults = {
        "2/2 is missing": [],
        "repeated": [second, second],
        "n_neighbors": [cli("graph", table, "--shard", "2/2", "-k", 9, out="k.npz")],
        "one of 3": [cli("graph", table, "--shard", "2/3", out="third.npz")],
        "other data": [cli("graph", other_data, "--shard", "2/2", out="data.npz")],
    }
    for fact, others in faults.items():
        assert fact in cli.fails("merge", first, *others, "-o", "graph.npz")
    assert "merge" in cli.fails("layout", first)


def test_a_shard_refuses_a_plan_of_other_options(cli, table):
    plan = cli("plan", table, out="plan.npz")
    assert "same options" in cli.fails("graph", table, "--shard", "1/2", "-k", 9, "--plan", plan)


def test_shards_count_from_one(cli, table):
    assert "I/N" in cli.fails("graph", table, "--shard", "0/2", code=2)
