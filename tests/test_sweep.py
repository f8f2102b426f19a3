"""`sweep`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import axes_of, blobs

from umapcli.stages import neighbors, prepare

GRID = ("-k", "5,20", "--min-dist", "0.01,0.5", "--seed", "1,2")


@pytest.fixture
def table(cli):
    data, labels = blobs(600, apart=3)
    pq.write_table(pa.table({"v": list(data), "label": labels}), "t.parquet")
    return "t.parquet"


def count_calls(monkeypatch, module, name):
    calls = []
    function = getattr(module, name)

    def counting(*arguments):
        calls.append(name)
        return function(*arguments)

    monkeypatch.setattr(module, name, counting)
    return calls


def test_a_sweep_prepares_and_searches_once(cli, table, monkeypatch):
    preparations = count_calls(monkeypatch, prepare, "prepare")
    searches = count_calls(monkeypatch, neighbors, "plan_search")
    cli("sweep", table, *GRID, "--pca", 5, "--init", "pca", "--target", "label", "--n-epochs", 5, out="sweep")
    assert len(preparations) == 1
    assert len(searches) == 1


def test_each_setting_gets_an_aligned_layout_a_record_and_scores(cli, table):
    folder = cli("sweep", table, *GRID, "--keep", "label", out="sweep")
    scores = pd.read_csv(folder / "scores.csv")
    assert len(scores) == 8
    assert (scores["trustworthiness"] > 0.9).all()
    for row in scores.itertuples():
        record = cli.record(f"sweep/{row.file}")
        assert record["parameters"]["n_neighbors"] == row.n_neighbors
        assert record["parameters"]["min_dist"] == row.min_dist
        assert record["seed"] == row.seed

    # No turn brings two layouts closer if, and only if, their cross product is symmetric and positive.
    first = axes_of(folder / scores["file"].iloc[0])
    last = axes_of(folder / scores["file"].iloc[-1])
    cross = (last - last.mean(axis=0)).T @ (first - first.mean(axis=0))
    assert cross[0, 1] == pytest.approx(cross[1, 0], abs=1e-4 * float(np.trace(cross)))
    assert np.linalg.eigvalsh(cross).min() > 0

    stability = pq.read_table(folder / "stability.parquet")["stability"].to_numpy()
    assert len(stability) == 600
    assert 0 < stability.min() < stability.max() <= 1
    assert (folder / "contact_sheet.png").read_bytes().startswith(b"\x89PNG")
    cli("verify", folder / f"{scores['file'][3]}.json", "--rerun")


@pytest.mark.parametrize("options", [(), ("--target", "label")])
def test_the_first_layout_is_the_one_that_run_gives(cli, table, options):
    cli("sweep", table, "-k", "5,20", "--seed", 3, "--n-epochs", 20, *options, out="sweep")
    direct = cli("run", table, "-k", 5, "--seed", 3, "--n-epochs", 20, *options, out="direct.parquet")
    assert np.array_equal(axes_of("sweep/k5_min_dist0.1_seed3.parquet"), axes_of(direct))


def test_a_sweep_refuses_a_bad_grid_and_another_inputs_folder(cli, table):
    assert "--spread" in cli.fails("sweep", table, "--min-dist", "0.1,2", "-o", "sweep", code=2)
    cli("sweep", table, "--n-epochs", 5, out="sweep")
    assert "t.parquet" in cli.fails("sweep", cli.save(blobs(50)[0]), "-o", "sweep")
