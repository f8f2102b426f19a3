"""JSON Lines."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import normal
from table_files import features_of, opened, written

from umapcli.io.tables import json_lines

MATRIX = normal(30, 5).astype(float)

pytestmark = pytest.mark.usefixtures("cli")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 500)


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson", "t.jsonl.gz"])
def test_vectors_ids_and_nested_fields(name):
    rows = [{"id": at * 3, "data": {"embedding": row}} for at, row in enumerate(MATRIX.tolist())]
    rows[-1]["data"]["late"] = "x"
    content = ("\ufeff" + lines_of(rows) + "\n").encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    found = features_of(name, keep="data.late")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.ids.to_pylist() == list(range(0, 90, 3))
    assert found.rows.kept["data.late"].to_pylist() == [None] * 29 + ["x"]


def test_bare_arrays():
    assert np.array_equal(features_of(written(lines_of(MATRIX.tolist()), "t.jsonl")).matrix, MATRIX)


@pytest.mark.parametrize(
    "values, expected",
    [
        (["2024-01-02", "2024-01-02T03:04:05"], None),
        (["007", "8"], None),
        ([1, "a"], ["1", "a"]),
        ([10**20 + 1, 2], [str(10**20 + 1), "2"]),
    ],
    ids=["dates", "digits", "mixed", "huge"],
)
def test_values_stay_as_typed(values, expected):
    path = written(lines_of({"v": [0.5, 1], "kept": value} for value in values), "t.jsonl")
    assert opened(path).column("kept").to_pylist() == (expected or values)


@pytest.mark.parametrize("line", ['{"v": [1, ', "null", "7", '[{"v": [1, 2]}]'])
@pytest.mark.parametrize("n_lines_before", [0, 1, 30])
def test_a_line_that_is_no_object_is_named(cli, line, n_lines_before):
    good = lines_of({"v": row} for row in MATRIX[:n_lines_before].tolist())
    assert f"line {n_lines_before + 1} is not" in cli.fails("run", written(f"{good}{line}\n", "t.jsonl"))
