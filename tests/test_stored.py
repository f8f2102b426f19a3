"""Damaged graphs, models, plans and shards are refused before compiled code sees them."""

import io
import json
import shutil
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from fuzzing import for_a_while
from helpers import normal
from mutations import assert_is_plain, corrupted, mutated, pick

from umapcli.cli.main import execute
from umapcli.io import stored

TABLE = "table.parquet -k 6 --knn cells --preprocess scale --pca 18 --where part=1 --keep kind --target kind"
COUNTS = "counts.npy -k 6 --preprocess lognorm --n-top-genes 12 --pca 0"
# What writes each archive, and what then reads it.
WRITERS = {
    "graph.npz": f"graph {TABLE} -o graph.npz",
    "model.npz": f"run {TABLE} --n-epochs 3 --model model.npz",
    "counts-model.npz": f"run {COUNTS} --metric seuclidean --n-epochs 3 --model counts-model.npz",
    "mixing-model.npz": "run offset.npy --preprocess scale --metric mahalanobis --n-epochs 3 --model mixing-model.npz",
    "sparse-model.npz": "run wide.npz -k 6 --metric cosine --n-epochs 3 --model sparse-model.npz",
    "plan.npz": f"plan {TABLE} -o plan.npz",
    "part.npz": f"graph {TABLE} --shard 1/1 -o part.npz",
}
READERS = {
    "graph.npz": "layout graph.npz --densmap --n-epochs 3 -o out.csv",
    "model.npz": "transform table.parquet --model model.npz -o out.csv",
    "counts-model.npz": "transform counts.npy --model counts-model.npz -o out.csv",
    "mixing-model.npz": "transform offset.npy --model mixing-model.npz -o out.csv",
    "sparse-model.npz": "transform wide.npz --model sparse-model.npz -o out.csv",
    "plan.npz": f"graph {TABLE} --shard 1/2 --plan plan.npz -o out.npz",
    "part.npz": "merge part.npz -o out.npz",
}
OTHER_GRAPH_READERS = ["graph graph.npz -k 4 -o out.npz", "run graph.npz --n-epochs 3 --no-graph -o out.csv"]
WIDE_COLUMNS = 2_000_000


def write_data():
    values = normal(100, 20)[np.arange(110) % 100]
    numbers = np.arange(len(values))
    columns = {"id": [f"r{number}" for number in numbers], "v": list(values), "kind": numbers % 2, "part": numbers > 3}
    pq.write_table(pa.table(columns | {"part": columns["part"].astype(int)}), "table.parquet")
    rng = np.random.default_rng(0)
    np.save("counts.npy", rng.poisson(2, (60, 20)))
    np.save("offset.npy", normal(60, 4).astype(float) + 1e6)
    narrow = scipy.sparse.csr_array(rng.poisson(0.5, (60, 20)).astype(np.float32))
    wide = scipy.sparse.csr_array((narrow.data, narrow.indices * 1000, narrow.indptr), shape=(60, WIDE_COLUMNS))
    scipy.sparse.save_npz("wide.npz", wide)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_data()
        for command in WRITERS.values():
            assert execute([*command.split(), "-q"]) == 0
    return folder


@pytest.fixture(autouse=True)
def copies(cli, originals):
    shutil.copytree(originals, cli.folder, dirs_exist_ok=True)


def members_of(path):
    with np.load(path) as arrays:
        return dict(arrays)


def manifest_of(arrays):
    return json.loads(arrays["umapcli"].tobytes())


def with_manifest(arrays, manifest):
    return arrays | {"umapcli": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}


def with_field(arrays, dotted_name, value):
    manifest = manifest_of(arrays)
    *parents, last = dotted_name.split(".")
    node = manifest
    for parent in parents:
        node = node["fields"][parent]
    node["fields"][last] = {"value": value}
    return with_manifest(arrays, manifest)


def refusal(cli, name):
    message = cli.fails(*READERS[name].split())
    assert name in message
    return message


def result_or_none(cli, name):
    arguments = READERS[name].split()
    outcome = cli.attempt(*arguments)
    assert_is_plain(outcome)
    return Path(arguments[-1]).read_bytes() if outcome.code == 0 else None


def wrong_forms(array):
    """By what is wrong with each."""
    forms = {"another axis": array[None], "another type": np.zeros(array.shape, np.float16)}
    if array.ndim and len(array):
        forms["a row fewer"] = array[:-1]
        forms["a row more"] = np.concatenate([array[:1], array])
    if array.ndim == 2 and array.size:
        forms["a column fewer"] = np.ascontiguousarray(array[:, :-1])
        forms["flat"] = array.ravel()
    if array.dtype.kind == "i" and array.size:
        forms["negative"] = np.full_like(array, -(2**31))
    return forms


@pytest.mark.parametrize("name", READERS)
def test_indices_out_of_range_and_wrong_shapes_never_reach_compiled_code(cli, name):
    arrays = members_of(name)
    np.savez(name, **arrays)
    assert result_or_none(cli, name)
    accepted = []
    for member, array in arrays.items():
        for fault, changed in wrong_forms(array).items():
            np.savez(name, **arrays | {member: changed})
            if result_or_none(cli, name) or name not in cli.last.err:
                accepted.append(f"{member}: {fault}")
    assert accepted == []


@pytest.mark.parametrize(
    "name, member",
    [
        ("graph.npz", "indices"),
        ("graph.npz", "knn_indices"),
        ("graph.npz", "outline.order"),
        ("model.npz", "partition.members"),
        ("counts-model.npz", "preparation.columns"),
        ("sparse-model.npz", "points.indices"),
        ("plan.npz", "plan.held_out.slots"),
        ("plan.npz", "plan.join.cells.members"),
        ("part.npz", "candidates.slots"),
        ("part.npz", "candidates.rows"),
    ],
)
def test_one_index_past_the_end_is_refused(cli, name, member):
    arrays = members_of(name)
    arrays[member].flat[-1] = WIDE_COLUMNS
    np.savez(name, **arrays)
    assert "damaged" in refusal(cli, name)


@pytest.mark.parametrize(
    "name, field, value",
    [
        ("graph.npz", "rows.count", 106.0),
        ("graph.npz", "rows.id_name", 3),
        ("graph.npz", "neighbors", None),
        ("graph.npz", "lineage.seed", -1),
        ("graph.npz", "lineage.diagnostics", {}),
        ("graph.npz", "lineage.options", {"where": "kind"}),
        ("model.npz", "n_features", 2**31 - 1),
        ("model.npz", "names", [1]),
        ("model.npz", "far_above", "far"),
        ("model.npz", "preparation.method", "whiten"),
        ("model.npz", "preparation.weights", None),
        ("model.npz", "space.metric", "jaccard"),
        ("model.npz", "space.is_sparse", True),
        ("model.npz", "space.conditioning.scale", 0),
        ("model.npz", "partition.n_probes", 1.5),
        ("plan.npz", "plan.k", True),
        ("plan.npz", "plan.method", "guess"),
        ("part.npz", "count", 2**40),
        ("part.npz", "plan", None),
    ],
)
def test_a_manifest_value_of_the_wrong_type_or_range_is_refused(cli, name, field, value):
    arrays = members_of(name)
    np.savez(name, **with_field(arrays, field, value))
    assert "damaged" in refusal(cli, name)


@pytest.mark.parametrize(
    "parameter, value",
    [("n_neighbors", 10**6), ("local_connectivity", -1), ("local_connectivity", None), ("spread", 0.01), ("metric", 1)],
)
def test_a_parameter_that_a_stage_could_not_use_is_refused(cli, parameter, value):
    arrays = members_of("model.npz")
    manifest = manifest_of(arrays)
    manifest["fields"]["lineage"]["fields"]["parameters"]["value"][parameter] = value
    np.savez("model.npz", **with_manifest(arrays, manifest))
    assert "damaged" in refusal(cli, "model.npz")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", READERS)
def test_extreme_values_give_finite_coordinates_or_a_plain_refusal(cli, name):
    arrays = members_of(name)
    mutants = [
        arrays | {member: np.full_like(array, value)}
        for member, array in arrays.items()
        if array.dtype.kind == "f"
        for value in (0, 1e-38, -1, 3e38, np.inf, np.nan)
    ]
    if name.endswith("model.npz"):
        fields = ("space.unit", "space.conditioning.scale", "preparation.conditioning.scale", "preparation.row_total")
        mutants += [with_field(arrays, field, value) for field in fields for value in (1e-300, 1e300)]
    for mutant in mutants:
        np.savez(name, **mutant)
        if result_or_none(cli, name) and READERS[name].endswith(".csv"):
            assert np.isfinite(pd.read_csv("out.csv").filter(like="umap_")).all(axis=None)


def test_a_declared_size_past_what_the_file_holds_is_refused(cli):
    n_rows = 500_000_000
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (n_rows,)})
    arrays = members_of("model.npz")
    del arrays["spacing"]
    np.savez("model.npz", **arrays)
    with zipfile.ZipFile("model.npz", "a") as archive:
        archive.writestr("spacing.npy", header.getvalue())
    true_sizes = struct.pack("<II", header.tell(), header.tell())
    false_sizes = struct.pack("<II", header.tell() + 4 * n_rows, header.tell() + 4 * n_rows)
    Path("model.npz").write_bytes(Path("model.npz").read_bytes().replace(true_sizes, false_sizes))
    assert "declares more bytes than the file holds" in refusal(cli, "model.npz")


def test_a_compressed_copy_gives_the_same_result(cli):
    expected = result_or_none(cli, "graph.npz")
    np.savez_compressed("graph.npz", **members_of("graph.npz"))
    cli(*READERS["graph.npz"].split())
    assert Path("out.csv").read_bytes() == expected


def test_reading_a_wide_sparse_model_costs_by_its_values():
    tracemalloc.start()
    try:
        model = stored.read_model(Path("sparse-model.npz"))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert model.n_features == WIDE_COLUMNS
    assert peak_bytes < WIDE_COLUMNS / 2


@pytest.mark.parametrize("name", ["graph.npz", "model.npz", "plan.npz", "part.npz"])
def test_truncated_or_corrupted_bytes_never_give_another_result(cli, name):
    content = Path(name).read_bytes()
    expected = result_or_none(cli, name)
    rng = np.random.default_rng(0)
    for position in rng.integers(len(content), size=20):
        Path(name).write_bytes(content[:position])
        refusal(cli, name)
        flipped = bytearray(content)
        flipped[position] ^= int(rng.integers(1, 256))
        Path(name).write_bytes(flipped)
        assert result_or_none(cli, name) in (None, expected)


def test_a_newer_format_asks_for_an_upgrade(cli):
    arrays = members_of("graph.npz")
    np.savez("graph.npz", **with_manifest(arrays, manifest_of(arrays) | {"format_version": 99}))
    assert "Upgrade" in refusal(cli, "graph.npz")


def test_one_kind_of_archive_is_not_taken_for_another(cli):
    assert "holds a plan, not a model" in cli.fails("transform", "offset.npy", "--model", "plan.npz", "-o", "out.csv")


def with_odd_elements(rng, array):
    """Some of its values changed: to another of its own, or to an extreme."""
    changed = array.copy()
    if array.dtype.kind == "f":
        extremes = [0, -1, 1e-38, 3e38, np.inf, np.nan]
    else:
        extremes = [0, 1, 255] if array.dtype.kind != "i" else [0, 1, -1, len(array.flat), 2**31 - 1]
    if array.size:
        places = rng.integers(array.size, size=pick(rng, [1, 1, 3, array.size]))
        changed.flat[places] = pick(rng, [*extremes, pick(rng, array.flat)])
    return changed


def write_with_corrupt_header(rng, name, original):
    """The CRC is that of the new bytes."""
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(name, "w") as target:
        victim = pick(rng, source.namelist())
        for member in source.namelist():
            content = source.read(member)
            target.writestr(member, corrupted(rng, content[:80]) + content[80:] if member == victim else content)


def write_mutant(rng, name, original):
    arrays = members_of(original)
    member = pick(rng, arrays)
    target = pick(rng, ["bytes", "header", "shape", "manifest", "manifest", "manifest", "values", "values", "values"])
    if target == "bytes":
        Path(name).write_bytes(corrupted(rng, original.read_bytes()))
    elif target == "header":
        write_with_corrupt_header(rng, name, original)
    elif target == "shape":
        np.savez(name, **arrays | {member: pick(rng, wrong_forms(arrays[member]).values())})
    elif target == "manifest":
        np.savez(name, **with_manifest(arrays, mutated(rng, manifest_of(arrays))))
    else:
        np.savez(name, **arrays | {member: with_odd_elements(rng, arrays[member])})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fuzz_archives(cli, originals):
    for rng in for_a_while():
        name = pick(rng, READERS)
        write_mutant(rng, name, originals / name)
        others = OTHER_GRAPH_READERS if name == "graph.npz" else []
        for command in (READERS[name], f"inspect {name}", *others):
            assert_is_plain(cli.attempt(*command.split(), "--threads", 1))
        Path("out.csv.json").unlink(missing_ok=True)
        Path("out.npz.json").unlink(missing_ok=True)
