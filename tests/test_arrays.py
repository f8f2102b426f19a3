"""NPY, NPZ, safetensors and arrays in memory."""

import io
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.sparse
from fuzzing import for_a_while
from helpers import normal
from reading_helpers import QUICK, dense, frame_of, ids_of, numbered, read, read_sample

from umapcli.errors import InputError, UmapcliError
from umapcli.io.arrays import npy
from umapcli.io.arrays.memory import ArraySource
from umapcli.options.reading import SelectOptions

SPARSE = scipy.sparse.random_array((60, 20), density=0.4, format="csr", rng=0, dtype=np.float32)
SAVED_LAYOUTS = ("csr", "csc", "coo", "bsr", "dia")


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def with_header(text, values=b"", version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes([version, 0]) + length + text.encode() + values


def declaring(shape, descr="'<f4'", values=b""):
    return with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", values)


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def patch_directory(path, offset, content):
    """Overwrite a field of the first member's entry in a zip's directory."""
    archive = bytearray(Path(path).read_bytes())
    start = archive.index(b"PK\x01\x02") + offset
    archive[start : start + len(content)] = content
    Path(path).write_bytes(archive)


def in_layout(layout):
    return SPARSE.tobsr((3, 2)) if layout == "bsr" else SPARSE.asformat(layout)


@pytest.mark.parametrize("storage", ["fortran", "images", ">f4", ">f8", "f2", "bool", "u1", "i8"])
def test_npy_of_any_layout_equals_its_float32(cli, storage):
    plain = np.random.default_rng(0).integers(2 if storage == "bool" else 50, size=(80, 12)).astype(np.float32)
    rearranged = {"fortran": np.asfortranarray(plain), "images": plain.reshape(80, 3, 4)}
    stored = rearranged[storage] if storage in rearranged else plain.astype(storage)
    for metric in ("euclidean", "correlation"):
        options = ("--metric", metric, *QUICK)
        assert np.array_equal(cli.embed(stored, *options), cli.embed(plain, *options))


def test_one_axis_is_one_feature(cli):
    values = normal(40, 1)
    assert np.array_equal(cli.embed(values[:, 0], *QUICK), cli.embed(values, *QUICK))


def test_a_structured_array_is_a_table(cli):
    matrix = normal(40, 3)
    wide = np.empty(40, [("id", "U3"), ("a", "f4"), ("b", ">f4"), ("c", "f4")])
    wide["id"] = numbered("r", 40)
    wide["a"], wide["b"], wide["c"] = matrix.T
    nested = np.empty(40, [("id", "S3"), ("stars", "f8"), ("vector", "f4", 3)])
    nested["id"] = wide["id"]
    nested["stars"] = 4.5
    nested["vector"] = matrix
    for records in (wide, nested):
        features = read(cli.save(records))
        assert np.array_equal(features.matrix, matrix)
        assert ids_of(features) == numbered("r", 40)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_object_arrays_are_never_unpickled(cli):
    np.save("t.npy", np.array([Trap()]))
    np.save("fields.npy", np.array([(1.0, Trap())], [("a", "f4"), ("b", "O")]))
    np.savez("t.npz", x=np.array([[Trap()]]))
    assert "object array" in cli.fails("run", "t.npy")
    assert "object array" in cli.fails("run", "fields.npy")
    assert "Object arrays" in cli.fails("run", "t.npz")


@pytest.mark.parametrize(
    "content, fact",
    [
        (declaring((10**12, 10**6)), "bytes short"),
        (declaring((-1, 4), values=bytes(64)), "damaged"),
        (declaring((10**15, 0)), "no columns"),
        (declaring((10**15,), "'<U0'"), "not real numbers"),
        (declaring((4, 2), "'<c8'", bytes(64)), "not real numbers"),
        (with_header("(" * 5000), "damaged"),
        (with_header("-" * 9000 + "1"), "damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "at most 10,000"),
    ],
    ids=["huge", "negative", "no columns", "no width", "complex", "brackets", "signs", "long header"],
)
def test_an_absurd_npy_header_is_refused(cli, content, fact):
    Path("t.npy").write_bytes(content)
    assert fact in cli.fails("run", "t.npy")


def test_npz_with_several_arrays_and_columns(cli):
    np.savez("t.npz", train=normal(40, 3), test=normal(30, 3), ids=np.arange(30) + 100, y=np.arange(30) % 2)
    assert "--use one of: train, test" in cli.follow("run", "t.npz", *QUICK)
    table = pq.read_table(cli("run", "t.npz", "--use", "test", "--keep", "y", *QUICK, out="t.parquet"))
    assert table.column_names == ["ids", "umap_1", "umap_2", "y"]
    assert table["ids"][0].as_py() == 100
    assert read("t.npz", use="train").rows.ids is None
    assert "no matrix 'tests'" in cli.follow("run", "t.npz", "--use", "tests", "--force", *QUICK)


def test_neighbour_lists_name_their_metric(cli):
    graph = cli.graph(normal(40, 3))
    np.savez("t.npz", indices=graph["knn_indices"], distances=graph["knn_distances"], y=np.arange(40))
    assert "neighbour lists" in cli.follow("run", "t.npz", *QUICK)
    for option, fact in (("--where=y<9", "subset"), ("--dims=5", "no features"), ("--transpose", "transposed")):
        assert fact in cli.fails("run", "t.npz", "--metric", "precomputed", option, "-o", "out.csv")


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("layout", [*SAVED_LAYOUTS, "lil", "dok"])
def test_every_sparse_layout_is_one_matrix(cli, layout):
    scipy.sparse.save_npz("csr.npz", SPARSE)
    expected = read("csr.npz")
    assert np.array_equal(dense(expected), SPARSE.toarray())
    assert read(ArraySource(in_layout(layout), SelectOptions())).sha256 == expected.sha256
    if layout in SAVED_LAYOUTS:
        scipy.sparse.save_npz("t.npz", in_layout(layout))
        assert read("t.npz").sha256 == expected.sha256


def untidy_arrays():
    """SPARSE's entries, unsorted, each split in two, and with zeros among them."""
    rows = np.tile(np.arange(60).repeat(np.diff(SPARSE.indptr)), 3)
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), rows])
    return {
        "data": np.r_[SPARSE.data / 2, SPARSE.data / 2, 0 * SPARSE.data][order],
        "indices": np.r_[SPARSE.indices, SPARSE.indices, (SPARSE.indices + 1) % 20][order],
        "indptr": 3 * SPARSE.indptr,
    }


@pytest.mark.parametrize("index_type, pointer_type", [("i4", "i4"), ("i8", "i8"), ("i4", "i8"), ("u2", "i4")])
def test_sparse_storage_details_change_nothing(cli, index_type, pointer_type):
    arrays = untidy_arrays()
    arrays["indices"] = arrays["indices"].astype(index_type)
    arrays["indptr"] = arrays["indptr"].astype(pointer_type)
    np.savez("t.npz", format="csr", shape=SPARSE.shape, **arrays)
    assert np.array_equal(cli.embed("t.npz", *QUICK), cli.embed(SPARSE.toarray(), *QUICK))


def test_arrays_in_memory_are_left_as_they_were():
    arrays = untidy_arrays()
    matrix = scipy.sparse.csr_matrix((arrays["data"], arrays["indices"], arrays["indptr"]), SPARSE.shape)
    assert np.array_equal(dense(read(ArraySource(matrix, SelectOptions()))), SPARSE.toarray())
    for name, original in untidy_arrays().items():
        assert np.array_equal(getattr(matrix, name), original)
    own = normal(10, 3)
    assert not read(ArraySource(own, SelectOptions())).matrix.flags.writeable
    assert own.flags.writeable


@pytest.mark.parametrize("layout, field", [("csr", "indices"), ("csc", "indptr"), ("coo", "col"), ("bsr", "indices")])
def test_a_malformed_sparse_matrix_in_memory_is_refused(layout, field):
    matrix = in_layout(layout).copy()
    getattr(matrix, field)[-1] = 10**9
    with pytest.raises(InputError, match=r"out of range|does not fit"):
        ArraySource(matrix, SelectOptions())


def test_arrays_in_memory_equal_their_files(cli):
    matrix = normal(30, 3)
    assert read(ArraySource(matrix, SelectOptions())).sha256 == read(cli.save(matrix)).sha256
    frame_of(matrix).to_parquet("t.parquet")
    named = read(ArraySource(matrix, SelectOptions(columns="x2,x0"), numbered("x", 3)))
    assert named.sha256 == read("t.parquet", columns="x2,x0").sha256
    assert named.names == ["x2", "x0"]
    assert named.kind == "table"
    with pytest.raises(InputError, match="row 0 has a missing value"):
        read(ArraySource(np.ma.masked_equal(matrix, matrix[0, 0]), SelectOptions()))


def test_other_members_of_a_zip_are_passed_over(cli):
    matrix = normal(20, 3)
    write_zip("t.npz", {"folder/": b"", "notes.txt": b"hello", "__MACOSX/._x.npy": b"\0\5", "x.npy": npy_bytes(matrix)})
    assert np.array_equal(read("t.npz").matrix, matrix)


def test_encrypted_and_oddly_compressed_members_are_not_called_damaged(cli):
    members = {"x.npy": npy_bytes(normal(20, 3))}
    write_zip("locked.npz", members)
    patch_directory("locked.npz", offset=8, content=b"\1")
    write_zip("bzip.npz", members, zipfile.ZIP_BZIP2)
    assert "x.npy is encrypted" in cli.fails("run", "locked.npz")
    assert "not compressed as numpy does it" in cli.fails("run", "bzip.npz")
    zipfile.ZipFile("bzip.npz").extractall()
    cli("run", "x.npy", *QUICK)


def test_an_npz_cannot_declare_more_than_it_holds(cli):
    write_zip("t.npz", {"x.npy": declaring((10**6, 500))}, zipfile.ZIP_DEFLATED)
    assert "too short for the shape" in cli.fails("run", "t.npz")
    patch_directory("t.npz", offset=24, content=struct.pack("<I", 2**31))
    assert "more than the file can hold" in cli.fails("run", "t.npz")
    scipy.sparse.save_npz("tall.npz", scipy.sparse.coo_array(([1.0], ([0], [0])), (10**9, 5)))
    assert "rows may be empty" in cli.fails("run", "tall.npz")
    scipy.sparse.save_npz("wide.npz", scipy.sparse.csr_array((5, 10**9)))
    assert "wide.npz: 1,000,000,000 columns, where at most" in cli.fails("run", "wide.npz")


def test_an_array_that_inflates_past_the_limit_is_refused(cli, monkeypatch):
    monkeypatch.setattr(npy, "MAX_INFLATED_BYTES", 1 << 20)
    zeros = np.zeros((1000, 1000), np.float32)
    np.savez_compressed("t.npz", x=zeros)
    assert "past the limit of 500 times" in cli.fails("run", "t.npz")
    np.savez("t.npz", x=zeros)
    assert read("t.npz").matrix.shape == zeros.shape


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "bool"])
def test_safetensors_of_numpy_types(cli, dtype):
    matrix = (normal(30, 4) * 2).astype(dtype)
    safetensors.numpy.save_file({"vectors": matrix, "ids": np.arange(30) + 7, "y": np.arange(30.0)}, "t.safetensors")
    features = read("t.safetensors", keep="y")
    assert np.array_equal(features.matrix, matrix)
    assert ids_of(features) == list(range(7, 37))
    assert features.rows.kept["y"].to_pylist() == list(range(30))


def test_an_array_of_one_column_is_a_column(cli):
    matrix = np.arange(60, dtype=np.float32).reshape(20, 3)
    np.savez("t.npz", vectors=matrix, label=np.arange(20)[:, None] % 2)
    features = read("t.npz", keep="label")
    assert np.array_equal(features.matrix, matrix)
    assert features.rows.kept["label"].to_pylist() == [0, 1] * 10


def test_bfloat16_and_a_choice_among_tensors(cli):
    halves = np.array([[0x3F80, 0xC020], [0x3E20, 0x7E80]] * 10, np.uint16)
    content = safetensors.numpy.save({"a": halves, "b": normal(20, 2)})
    length = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + length].replace(b"U16", b"BF16")
    Path("t.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + content[8 + length :])
    assert read("t.safetensors", use="a").matrix[:2].tolist() == [[1, -2.5], [0.15625, 2.0**126]]
    assert "--use one of: a, b" in cli.follow("run", "t.safetensors", *QUICK)
    assert Path("t.umap.parquet").exists()


ODD_NUMBERS = (0, 1, -1, 2, 3, 7, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**63 - 1, -(2**63))
ODD_TYPES = ("'<f4'", "'>f8'", "'<f2'", "'<f16'", "'|b1'", "'<i8'", "'|u1'", "'<c8'", "'|O'", "'<U3'", "'<U0'", "'|S2'")
ODD_TYPES += ("'|V4'", "'<M8[s]'", "[]", "[('a', '<f4'), ('b', '<U1')]", "[('v', '<f2', (2,))]", "('<f4', (2,))", "7")
ODD_TYPES += ("[('a', '<f16'), ('b', '<M8[Y]')]", "[('', '|V2'), ('a', '<f4', (0,))]", "[('a', [('b', '<i2')])]")
MAX_FUZZED_BYTES = 300 << 20


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def with_bytes_changed(rng, content):
    changed = np.frombuffer(content, np.uint8).copy()
    changed[rng.integers(len(changed), size=rng.integers(1, 4))] = rng.integers(256)
    return changed.tobytes()[: len(changed) if rng.random() < 0.9 else rng.integers(len(changed))]


def mutated_npy(rng, array):
    way = rng.integers(5)
    if way == 0:
        return with_bytes_changed(rng, npy_bytes(array))
    if way == 1:
        shape = tuple(pick(rng, (*ODD_NUMBERS, *array.shape, 2**70)) for _ in range(rng.integers(4)))
        return declaring(shape, repr(array.dtype.str), array.tobytes())
    if way == 2:
        return declaring(array.shape, pick(rng, ODD_TYPES), rng.bytes(array.size * 32))
    if array.dtype.kind not in "iuf":
        return npy_bytes(np.array(pick(rng, (*SAVED_LAYOUTS, "lil", ""))))
    if way == 3:
        with np.errstate(all="ignore"):
            return npy_bytes(array.astype(pick(rng, ("f2", ">f4", "f8", "u1", ">i4", "u8", "?"))))
    changed = array.astype(np.int64 if array.dtype.kind in "iu" else np.float64, order="C")
    changed.flat[rng.integers(changed.size)] = pick(rng, ODD_NUMBERS)
    return npy_bytes(changed)


def read_or_refuse(path, content, **options):
    """True if it was read. Any error but a refusal fails the test, and so does a huge allocation."""
    path.unlink(missing_ok=True)  # an earlier round may still have it mapped
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with suppress(UmapcliError):
            read_sample(path)
        features = read(path, **options)
    except UmapcliError:
        return False
    else:
        assert features.rows.count == features.matrix.shape[0]
        return True
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MAX_FUZZED_BYTES


@pytest.mark.filterwarnings("ignore")
def test_fuzz_npy(tmp_path):
    arrays = (normal(6, 4), np.arange(24).reshape(2, 3, 4), np.ones(5, np.uint8))
    outcomes = set()
    for rng in for_a_while():
        options = pick(rng, ({}, {"transpose": True}, {"drop_invalid": True}, {"unpack_bits": True}))
        outcomes.add(read_or_refuse(tmp_path / "t.npy", mutated_npy(rng, pick(rng, arrays)), **options))
    assert outcomes == {True, False}


@pytest.mark.filterwarnings("ignore")
def test_fuzz_npz(tmp_path):
    originals = [
        {"x": normal(6, 4), "ids": np.array(numbered("r", 6)), "y": np.arange(6)},
        {"knn_indices": np.arange(12).reshape(6, 2) % 6, "knn_distances": np.ones((6, 2))},
    ]
    for layout in SAVED_LAYOUTS:
        scipy.sparse.save_npz(tmp_path / "original.npz", in_layout(layout))
        originals.append(dict(np.load(tmp_path / "original.npz")))
    outcomes = set()
    for rng in for_a_while():
        arrays = pick(rng, originals)
        members = {f"{name}.npy": npy_bytes(array) for name, array in arrays.items() if rng.random() > 0.02}
        for name in rng.choice(list(arrays), rng.integers(3)):
            members[f"{name}.npy"] = mutated_npy(rng, arrays[name])
        archive = io.BytesIO()
        write_zip(archive, members, pick(rng, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)))
        content = with_bytes_changed(rng, archive.getvalue()) if rng.random() < 0.3 else archive.getvalue()
        outcomes.add(read_or_refuse(tmp_path / "t.npz", content, precomputed="knn_indices" in arrays, keep="*"))
    assert outcomes == {True, False}
