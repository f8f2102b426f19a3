"""A table in a folder: shards, partitions, and manifests that say which files are live."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import axes_of, normal
from table_files import QUICK, features_of, frame_of, ids_of, opened

MATRIX = normal(120, 4)
LOG = Path("set/_delta_log")

pytestmark = pytest.mark.usefixtures("cli")


def write_shard(name, rows=slice(None), **columns):
    """Those rows of the matrix as the vector column v, unless `columns` has another."""
    path = Path("set", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"v": list(MATRIX[rows])} | columns)
    if path.suffix == ".arrow":
        with pa.ipc.new_stream(path, table.schema) as stream:
            stream.write(table)
    else:
        pq.write_table(table, path)


def write_json(name, *values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(json.dumps, values)))


def commit(version, *actions):
    write_json(LOG / f"{version:020}.json", *actions)


def added(path, time=0, **fields):
    return {"add": {"path": path, "modificationTime": time, "partitionValues": {}} | fields}


def test_shards_are_read_in_natural_order_with_their_keys(cli):
    for part in range(12):
        write_shard(f"part={part}/data.parquet", slice(10 * part, 10 * part + 10))
    for marker in ("_SUCCESS", ".data.parquet.crc", "README.md"):
        Path("set", marker).write_text("")
    Path("set/part=3/loop").symlink_to("..")
    cli("run", "set/", "--keep", "part", *QUICK)
    assert pq.read_table("set.umap.parquet")["part"].to_pylist() == np.arange(12).repeat(10).tolist()
    assert np.array_equal(axes_of("set.umap.parquet"), cli.embed(MATRIX, *QUICK))
    assert opened("set").files() == [Path(f"set/part={part}/data.parquet") for part in range(12)]
    for inside in ("set/part=1/data.parquet", "set/new.parquet"):
        assert "input" in cli.fails("run", "set", "-o", inside)


def test_partitions_with_nulls_and_escapes():
    labels = ["a/b=c", "007", "50%", None]
    frame_of(MATRIX, id=range(120), label=labels * 30).to_parquet("set", partition_cols=["label"], index=False)
    found = dict(zip(ids_of("set"), opened("set").column("label").to_pylist(), strict=True))
    assert found == dict(enumerate(labels * 30))


def test_shards_whose_types_and_order_differ():
    def categories(prefix):
        return (
            pa.array([f"{prefix}{at}" for at in range(100)]).dictionary_encode().cast(pa.dictionary(pa.int8(), "str"))
        )

    wide = pa.FixedSizeListArray.from_arrays(MATRIX[:100].ravel().astype(float) + 1e-12, 4)
    write_shard("0.parquet", slice(100), note=pa.nulls(100), donor=categories("a"), n=[1] * 100, key=[1] * 100)
    write_shard("1.parquet", key=["k"] * 100, n=[1.5] * 100, donor=categories("b"), note=["x"] * 100, v=wide)
    write_shard("2.parquet", slice(0))
    assert np.array_equal(features_of("set").matrix, np.r_[MATRIX[:100], MATRIX[:100].astype(float) + 1e-12])
    columns = {name: opened("set").column(name) for name in ("note", "donor", "n", "key")}
    kept = pa.table(columns).unify_dictionaries().take([0, 199]).to_pydict()
    assert kept == {"note": [None, "x"], "donor": ["a0", "b99"], "n": [1, 1.5], "key": ["1", "k"]}


def test_a_column_that_is_whole_in_the_first_shard_keeps_later_fractions():
    Path("set").mkdir()
    pd.DataFrame({"a": [3, 1, 2], "target": [1, 1, 2]}).to_parquet("set/0.parquet")
    pd.DataFrame({"target": [0.5, 1, 2], "a": [0.25, 1, 2]}).to_parquet("set/1.parquet")
    assert features_of("set").matrix.T.tolist() == [[3, 1, 2, 0.25, 1, 2], [1, 1, 2, 0.5, 1, 2]]


def test_shards_with_ranges_of_a_pandas_index():
    Path("set").mkdir()
    frame = frame_of(MATRIX).set_axis(pd.RangeIndex(7, 127, name="visit"))
    frame[:50].to_parquet("set/0.parquet")
    frame[50:].to_parquet("set/1.parquet", index=True)
    assert ids_of("set") == list(range(7, 127))


def test_two_tables_in_a_folder_are_refused(cli):
    write_shard("0.parquet")
    write_shard("1.parquet", other=[1] * 120)
    assert "'other' is in only some shards" in cli.fails("run", "set")
    Path("set/1.parquet").unlink()
    assert np.array_equal(features_of("set").matrix, MATRIX)


def test_a_saved_hugging_face_data_set_is_read_by_its_manifests():
    for split, rows in (("train", slice(100)), ("test", slice(100, None)), ("dropped", slice(9))):
        write_shard(f"{split}/data-00000-of-00001.arrow", rows)
        write_shard(f"{split}/data-00000-of-00002.arrow", slice(5))
        write_shard(f"{split}/cache-0123abcd.arrow", rows)
        write_json(f"set/{split}/state.json", {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})
        write_json(f"set/{split}/dataset_info.json", {})
    write_json("set/dataset_dict.json", {"splits": ["train", "test"]})
    found = features_of("set", keep="split")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.kept["split"].to_pylist() == ["train"] * 100 + ["test"] * 20
    assert np.array_equal(features_of("set/test").matrix, MATRIX[100:])
    assert Path("set/test/state.json") in opened("set").files()


def test_the_caches_beside_a_downloaded_data_set_are_not_rows():
    write_shard("reviews-train.arrow")
    write_shard("cache-0123abcd.arrow")
    write_json("set/dataset_info.json", {})
    assert np.array_equal(features_of("set").matrix, MATRIX)


def test_a_delta_table_is_read_from_its_checkpoint_and_later_commits(cli):
    write_shard("day=a%20b/z.parquet", slice(60))
    write_shard("day=c/dead.parquet", slice(5))
    write_shard("day=c/uncommitted.parquet", slice(5))
    write_shard("xy/a.parquet", slice(60, None), gained=["g"] * 60)
    kind = pa.struct({"path": pa.string(), "modificationTime": pa.int64(), "partitionValues": pa.map_("str", "str")})
    files = [added("day=a%2520b/z.parquet", partitionValues={"day": "a b"}), added("day=c/dead.parquet")]
    commit(11, {"remove": {"path": "day=c/dead.parquet"}}, added("xy/a.parquet", 1, partitionValues={"day": None}))
    checkpoint = pa.table({"add": pa.array([None, *(file["add"] for file in files)], kind)})
    pq.write_table(checkpoint, LOG / f"{10:020}.checkpoint.parquet")
    found = features_of("set", keep="day,gained")
    assert np.array_equal(found.matrix, MATRIX)
    assert found.rows.kept["day"].to_pylist() == ["a b"] * 60 + [None] * 60
    assert found.rows.kept["gained"].null_count == 60
    assert "--where 'day=a b'" in cli.fails("run", "set/day=a%20b")
    assert np.array_equal(features_of("set", where=["day=a b"]).matrix, MATRIX[:60])


@pytest.mark.parametrize(
    "version, action, fact",
    [
        (1, added("a.parquet", deletionVector={"cardinality": 1}), "deletion vectors"),
        (1, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        (1, {"protocol": {"readerFeatures": ["v2Checkpoint"]}}, "v2Checkpoint"),
        (1, added("s3://bucket/b.parquet"), "outside its folder"),
        (2, {"commitInfo": {}}, "commits missing"),
    ],
)
def test_a_delta_table_that_cannot_be_followed_is_refused(cli, version, action, fact):
    write_shard("a.parquet")
    commit(0, added("a.parquet"))
    commit(version, action)
    message = cli.fails("run", "set")
    assert fact in message
    assert "damaged" not in message


@pytest.mark.parametrize("mark, kind", [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a.commit", "Hudi")])
def test_tables_whose_manifest_is_not_read_are_refused(cli, mark, kind):
    write_shard("data/a.parquet")
    write_json(f"set/{mark}", {})
    assert kind in cli.fails("run", "set")
    assert kind in cli.fails("run", "set/data")
    pq.write_table(pq.read_table("set/data"), "exported.parquet")
    assert np.array_equal(features_of("exported.parquet").matrix, MATRIX)


def test_real_parquet_files_from_every_writer_agree(shared):
    files = ["pandas_wide", "pandas_list_f32_index", "polars_list", "arrow_tensor"]
    names = [*(f"{name}.parquet" for name in files), "hf", "spark_array", "spark_vectorudt"]
    first, *others = (features_of(shared / "parquet" / name) for name in names)
    for other in others:
        assert np.array_equal(other.matrix, first.matrix)
        assert other.rows.ids.to_pylist() == first.rows.ids.to_pylist()
    for name, count in (("duckdb_hive", 600), ("arrow_f16.parquet", 600), ("graphrag_entities.parquet", 217)):
        assert len(features_of(shared / "parquet" / name).matrix) == count
