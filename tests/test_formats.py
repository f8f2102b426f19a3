"""One matrix in every format, and files that are not what their names say."""

import errno
import gzip
import json
import os
import pickle
import shlex
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from helpers import axes_of, normal
from reading_helpers import QUICK, dense, frame_of, ids_of, numbered, read

from umapcli.errors import DataError, InputError
from umapcli.io import conversions
from umapcli.io.formats import stem_of, translating

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
CSV_DIALECTS = {
    "plain.csv": {},
    "crlf.csv": {"lineterminator": "\r\n"},
    "quoted.csv": {"quoting": 1},
    "quoted_text.csv": {"quoting": 2},
    "semicolons.csv": {"sep": ";"},
    "bars.txt": {"sep": "|"},
    "tabs.tsv.gz": {"sep": "\t"},
    "marked.csv": {"encoding": "utf-8-sig"},
    "short_header.csv": {"index_label": False},
    "short_header.txt": {"index_label": False, "sep": " ", "quoting": 2},
}
TEXT_VECTORS = {"brackets": "[{}]", "braces": "{{{}}}", "bare": "{}"}


def spark_vector(row, is_sparse):
    filled = np.flatnonzero(row)
    if is_sparse:
        return {"type": 0, "size": len(row), "indices": filled, "values": row[filled]}
    return {"type": 1, "values": row}


def write_arrow_formats(folder, matrix, ids):
    doubles = matrix.astype(np.float64)
    columns = {
        "list": pa.array(list(matrix)),
        "large": pa.array(list(doubles), pa.large_list(pa.float64())),
        "fixed": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(matrix),
        "spark": pa.array([spark_vector(row, is_sparse=False) for row in doubles], SPARK_VECTOR),
        "spark_sparse": pa.array([spark_vector(row, is_sparse=True) for row in doubles], SPARK_VECTOR),
    }
    for name, column in columns.items():
        pq.write_table(pa.table({"id": ids, "v": column}), folder / f"{name}.parquet", row_group_size=7)
    table = pa.table({"id": ids, "v": columns["list"]})
    pyarrow.feather.write_feather(table, folder / "t.feather", chunksize=9)
    with pa.ipc.new_stream(str(folder / "stream.arrow"), table.schema) as writer:
        writer.write_table(table)
    (folder / "shards").mkdir()
    for number, start in enumerate(range(0, len(ids), 4)):
        pq.write_table(table.slice(start, 4), folder / "shards" / f"{number}.parquet")
    frame_of(matrix, id=ids).to_parquet(folder / "wide.parquet")
    frame_of(matrix, id=ids).set_index("id").to_parquet(folder / "indexed.parquet")


def write_text_formats(folder, matrix, ids):
    frame = frame_of(matrix.astype(np.float64), id=ids).set_index("id")
    for name, dialect in CSV_DIALECTS.items():
        frame.to_csv(folder / name, **dialect)
    frame.to_csv(folder / "comma.csv", sep=";", decimal=",")
    frame.reset_index().to_string(folder / "aligned.txt", index=False)
    frame.T.to_csv(folder / "transposed.csv")
    for name, template in TEXT_VECTORS.items():
        vectors = [template.format(",".join(map(str, row))) for row in matrix.tolist()]
        pd.DataFrame({"id": ids, "stars": 4.5, "v": vectors}).to_csv(folder / f"{name}.csv", index=False)
    lines = [json.dumps({"id": name, "v": row}) + "\n" for name, row in zip(ids, matrix.tolist(), strict=True)]
    (folder / "vectors.jsonl").write_text("".join(lines))
    frame.reset_index().to_json(folder / "wide.ndjson.gz", orient="records", lines=True)


def write_array_formats(folder, matrix, ids):
    """Those that hold no ids get them from ids.npy, beside the folder."""
    np.save(folder.parent / "ids.npy", ids)
    np.save(folder / "bare.npy", matrix)
    np.save(folder / "bare_transposed.npy", matrix.T.copy())
    np.savez_compressed(folder / "t.npz", anything=matrix, ids=ids)
    safetensors.numpy.save_file({"embeddings": matrix}, folder / "bare.safetensors")
    obs = pd.DataFrame(index=list(map(str, ids)))
    for layout in ("csr", "csc", "coo"):
        stored = scipy.sparse.coo_array(matrix).asformat(layout)
        scipy.sparse.save_npz(folder / f"bare_{layout}.npz", stored)
        anndata.AnnData(matrix if layout == "coo" else stored, obs).write_h5ad(folder / f"{layout}.h5ad")
    anndata.AnnData(matrix, obs).write_zarr(folder / "t.zarr")


def write_in_every_format(folder, matrix, ids):
    folder.mkdir()
    write_arrow_formats(folder, matrix, ids)
    write_text_formats(folder, matrix, ids)
    write_array_formats(folder, matrix, ids)
    return sorted(folder.iterdir())


def options_for(path):
    options = []
    if "transposed" in path.name:
        options += ["--transpose"]
    if path.name.startswith("bare") and path.suffix != ".csv":
        options += ["--id", "ids.npy"]
    if path.name == "comma.csv":
        options += ["--decimal", ","]
    return options


ID_STYLES = {"words": "cell-{}", "padded": "{:05}", "accents": "é{}ß"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed, option", [(0, "--metric=cosine"), (1, "--pca=2"), (2, "--seed=1")])
def test_one_matrix_with_ids_gives_one_result_in_any_format(cli, seed, option):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(20, 60), rng.integers(3, 10))
    # Sixty-fourths are exact in binary and in six decimals.
    matrix = (np.rint(normal(*shape, seed) * 64) / 64 * (rng.random(shape) > 0.3)).astype(np.float32)
    ids = [list(ID_STYLES.values())[seed].format(number) for number in rng.permutation(1000)[: len(matrix)]]
    expected = cli.embed(matrix, option, *QUICK)
    paths = write_in_every_format(cli.folder / "formats", matrix, ids)
    assert len(paths) == 40
    failures = {}
    for path in paths:
        outcome = cli.attempt("run", path, option, *options_for(path), *QUICK, "--force", "-o", "out.parquet")
        if outcome.code:
            failures[path.name] = outcome.err
        elif pq.read_table("out.parquet")[0].to_pylist() != ids:
            failures[path.name] = "other ids"
        elif not np.array_equal(axes_of("out.parquet"), expected):
            failures[path.name] = "other coordinates"
    assert failures == {}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "formats"
    write_in_every_format(folder, normal(100, 8), numbered("r", 100))
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["bare.npy", "t.npz", "bare.safetensors", "list.parquet", "t.feather", "csr.h5ad", "tabs.tsv.gz"]
)
def test_empty_truncated_and_wrongly_named_files_say_which(cli, examples, name):
    content = (examples / name).read_bytes()
    Path(name).write_bytes(b"")
    assert "empty" in cli.fails("run", name)
    Path(name).write_bytes(content[: len(content) // 2])
    assert "truncated" in cli.fails("run", name)
    Path(name).write_bytes((examples / ("list.parquet" if name == "bare.npy" else "bare.npy")).read_bytes())
    message = cli.fails("run", name)
    assert "wrongly named" in message
    renamed = Path(name).rename("renamed" + message.split()[-1].removesuffix("."))
    assert read(renamed).matrix.shape == (100, 8)


def test_other_files_that_cannot_be_read(cli):
    text = frame_of(normal(20, 3)).to_csv(index=False)
    Path("z.csv").write_bytes(gzip.compress(text.encode()))
    Path("u.csv").write_text(text, "utf-16")
    Path("t.csv.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    Path("t.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("t.dat").write_bytes(cli.save(normal(20, 3)).read_bytes())
    facts = {"z.csv": ".gz", "u.csv": "UTF-8", "t.csv.zst": "Unpack", "t.parquet": "Git LFS", "t.dat": "end in .npy"}
    facts |= {"absent.npy": "absent.npy: no such file", "z.csv/t.npy": "Not a directory"}
    for name, fact in facts.items():
        message = cli.fails("run", name, "-o", "out.parquet")
        assert fact in message
        assert "damaged" not in message


def test_a_column_may_be_named_like_a_signature(cli):
    frame_of(normal(20, 2), PAR1=0.5).to_csv("t.csv", index=False)
    assert read("t.csv").names == ["PAR1", "x0", "x1"]


def test_a_url_is_refused():
    with pytest.raises(ValueError, match="URLs are not supported"):
        read("s3://bucket/t.parquet")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["bare.npy", "t.npz", "bare.safetensors", "list.parquet", "t.feather", "csr.h5ad", "plain.csv", "vectors.jsonl"],
)
def test_a_file_name_need_not_be_utf8(cli, examples, name):
    odd = Path(os.fsdecode(b"caf\xe9" + name.encode()))
    odd.write_bytes((examples / name).read_bytes())
    assert read(odd).sha256 == read(examples / name).sha256


@pytest.mark.parametrize("suffix", conversions.CONVERSIONS)
def test_a_foreign_file_gets_the_line_that_converts_it(cli, suffix):
    name = f"it's {suffix.upper()}"
    Path(name).write_bytes(b"cbuiltins\nopen\n(S'unpickled'\nS'w'\ntR.")
    program, _, code = shlex.split(cli.fails("run", name).partition("Convert it with: ")[2])
    assert json.dumps(name) in code
    assert program in ("python", "Rscript")
    if program == "python":
        compile(code, "the remedy", "exec")


@pytest.mark.parametrize("name", ["t.pkl", "t.joblib", "t.json", "t.mat"])
def test_the_conversion_works(cli, name):
    matrix = normal(20, 3).astype(np.float64).round(3)
    Path("t.pkl").write_bytes(pickle.dumps(matrix))
    Path("t.joblib").write_bytes(pickle.dumps(frame_of(matrix)))
    Path("t.json").write_text(json.dumps([{"id": f"{row:03}", "v": list(matrix[row])} for row in range(20)]))
    scipy.io.savemat("t.mat", {"x": matrix})
    before = set(cli.folder.iterdir())
    exec(shlex.split(cli.fails("run", name).partition("Convert it with: ")[2])[-1])
    (converted,) = set(cli.folder.iterdir()) - before
    features = read(converted)
    assert np.array_equal(dense(features), matrix)
    assert ids_of(features)[7] == ("007" if name == "t.json" else 7)


@pytest.mark.parametrize(
    "error, fact",
    [
        (OSError(errno.EIO, "failed"), "Input/output error"),
        (OSError("Can't read data (required filter 'zstd' is not registered)"), "cannot be read here"),
        (pa.ArrowNotImplementedError("Support for codec 'lzo' not built"), "cannot be read here"),
        (DataError("past a limit."), "t.h5: past a limit."),
    ],
)
def test_only_damage_is_called_damage(error, fact):
    with pytest.raises(InputError) as refusal, translating("t.h5"):
        raise error
    assert fact in str(refusal.value)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("error", [MemoryError(), pa.ArrowMemoryError(), OSError(errno.ENOMEM, "failed")])
def test_running_out_of_memory_is_not_blamed_on_the_file(error):
    with pytest.raises(MemoryError), translating("t.npy"):
        raise error


@pytest.mark.parametrize("ending", [".FCS", ".safetensors", ".jsonl.gz", ".ndjson", ".CSV.GZ", ".mtx.gz", ".zarr"])
def test_outputs_are_named_without_the_formats_ending(ending):
    assert stem_of(Path(f"in/day.1{ending}")) == "day.1"
