"""Writing coordinates with their ids and kept columns."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import normal

from umapcli.artifacts import Coordinates, Rows
from umapcli.io import coordinates
from umapcli.report import Report

XY = normal(2, 2)
READERS = {
    ".parquet": lambda file: pq.read_table(file).to_pandas().astype(str),
    ".csv": lambda file: pd.read_csv(file, dtype=str),
    ".tsv": lambda file: pd.read_csv(file, dtype=str, sep="\t"),
}


def written(path, result, report=None):
    coordinates.write(path, path.suffix, result, report or Report())
    with path.open("rb") as file:
        return READERS[path.suffix](file)


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize(
    "array, texts",
    [
        (pa.array(["007", "1.50"]), ["007", "1.50"]),
        (pa.array(["a", "b"], pa.string_view()), ["a", "b"]),
        (pa.array(["a", "b"]).dictionary_encode(), ["a", "b"]),
        (pa.array([5, -6]).dictionary_encode(), ["5", "-6"]),
        (pa.DictionaryArray.from_arrays([0, 1], pa.array(["a", "b"], pa.string_view())), ["a", "b"]),
        (pa.array(np.float16([0.5, 1.5])), ["0.5", "1.5"]),
    ],
)
def test_ids_and_kept_values_are_written_as_they_are(tmp_path, suffix, array, texts):
    column = pa.chunked_array([array[:1], array[1:]])
    table = written(tmp_path / f"t{suffix}", Coordinates(XY, Rows(2, ids=column, kept={"kept": column})))
    assert table["id"].tolist() == texts
    assert table["kept"].tolist() == texts


@pytest.mark.parametrize("suffix", READERS)
def test_a_file_name_need_not_be_utf_8(tmp_path, suffix):
    path = tmp_path / (os.fsdecode(b"caf\xe9") + suffix)
    assert written(path, Coordinates(XY, Rows(2)))["id"].tolist() == ["0", "1"]


def test_a_column_with_one_of_our_names_gets_another(tmp_path):
    def column(value):
        return pa.chunked_array([[value] * 2])

    kept = {"umap_1": column("old"), "umap_1_input": column("older"), "novelty": column("theirs")}
    result = Coordinates(XY, Rows(2, "umap_2", column("name"), kept), scores={"novelty": column("ours")})
    report = Report()
    first = written(tmp_path / "t.csv", result, report).iloc[0]
    assert float(first.pop("umap_1")) == pytest.approx(XY[0, 0])
    assert float(first.pop("umap_2")) == pytest.approx(XY[0, 1])
    assert first.to_dict() == {
        "umap_2_input": "name",
        "umap_1_input_input": "old",
        "umap_1_input": "older",
        "novelty_input": "theirs",
        "novelty": "ours",
    }
    assert len(report.diagnostics["warnings"]) == 3


def test_keeping_everything_keeps_an_earlier_layout(cli):
    old = normal(40, 2)
    pq.write_table(pa.table({"v": list(normal(40, 5)), "umap_1": old[:, 0], "umap_2": old[:, 1]}), "t.parquet")
    table = pd.read_parquet(cli("run", "t.parquet", "--keep", "*", "--n-epochs", 10, out="new.parquet"))
    assert list(table) == ["id", "umap_1", "umap_2", "umap_1_input", "umap_2_input"]
    assert np.array_equal(table["umap_2_input"], old[:, 1])


def test_a_format_that_cannot_hold_the_rows_is_refused(cli):
    pq.write_table(pa.table({"v": list(normal(40, 5)), "tags": [["a"]] * 40, "half": ["p", "q"] * 20}), "t.parquet")
    for options, name in ((("--keep", "tags"), "x.csv"), (("--where", "half=p"), "x.npy")):
        assert ".parquet" in cli.fails("run", "t.parquet", *options, "-o", name, code=2)
        cli("run", "t.parquet", *options, "--n-epochs", 10, out=Path(name).with_suffix(".parquet"))
