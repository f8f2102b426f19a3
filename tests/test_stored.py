"""Our own files: damaged ones are refused, and released ones keep opening."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import axes_of, normal
from hypothesis import given, settings
from hypothesis import strategies as st

from umapcli.cli.main import execute

RELEASED = Path(__file__).with_name("released")
READERS = {
    "g.npz": ("layout", "g.npz", "--densmap", "--n-epochs", 3),
    "m.npz": ("transform", "data.npy", "--model", "m.npz"),
    "plan.npz": ("graph", "data.npy", "--knn", "cells", "--shard", "1/2", "--plan", "plan.npz"),
    "part.npz": ("merge", "part.npz"),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    np.save(folder / "data.npy", normal(200, 20)[np.arange(210) % 200])
    for command in (
        "run --graph {0}/g.npz --model {0}/m.npz --pca 18",
        "plan -o {0}/plan.npz",
        "graph --shard 1/1 -o {0}/part.npz",
    ):
        assert execute([*command.format(folder).split(), str(folder / "data.npy"), "--knn", "cells", "-q"]) == 0
    return {name: (folder / name).read_bytes() for name in (*READERS, "data.npy")}


def read(cli, originals, name, content):
    Path("data.npy").write_bytes(originals["data.npy"])
    Path(name).write_bytes(content)
    output = Path("out.npy" if name in ("g.npz", "m.npz") else "out.npz")
    outcome = cli.attempt(*READERS[name], "-o", output)
    assert outcome.code == 0 or (outcome.code == 1 and name in outcome.err and "unexpected" not in outcome.err), (
        outcome.err
    )
    return output.read_bytes() if outcome.code == 0 else None


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=40)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_truncated_or_corrupted_bytes_never_give_another_result(cli, originals, name, share, flip):
    content = bytearray(originals[name])
    at = int(share * len(content))
    assert read(cli, originals, name, content[:at]) is None
    content[at] ^= flip
    assert read(cli, originals, name, content) in (None, read(cli, originals, name, originals[name]))


@pytest.mark.parametrize("name", READERS)
def test_indices_out_of_range_and_wrong_shapes_never_reach_compiled_code(cli, originals, name):
    arrays = dict(np.load(io.BytesIO(originals[name])))
    for member in (member for member, array in arrays.items() if array.ndim and member not in ("umapcli", "shape")):
        is_index = arrays[member].dtype.kind == "i"
        changes = [arrays[member][:-1], arrays[member].astype(np.float16), arrays[member][None]]
        for at, changed in enumerate([np.full_like(arrays[member], -(2**31)), *changes] if is_index else changes):
            np.savez(buffer := io.BytesIO(), **arrays | {member: changed})
            result = read(cli, originals, name, buffer.getvalue())
            assert result is None or not (is_index and at == 0), member


def test_a_newer_format_asks_for_an_upgrade(cli, originals):
    arrays = dict(np.load(io.BytesIO(originals["g.npz"])))
    manifest = json.loads(arrays["umapcli"].tobytes()) | {"format_version": 99}
    np.savez("g.npz", **arrays | {"umapcli": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    assert "Upgrade" in cli.fails("layout", "g.npz")


@pytest.mark.parametrize("version", sorted(path.name for path in RELEASED.glob("v*")))
def test_released_files_open_whole(cli, version):
    shutil.copytree(RELEASED / version, cli.folder, dirs_exist_ok=True)
    cli("verify", "rows.umap.parquet.json")
    cli("layout", "rows.umap.graph.npz", "--densmap", out="again.csv")
    assert (
        Path("again.csv").read_text().splitlines()[1].startswith('"r0",') and '"kind"' in Path("again.csv").read_text()
    )
    placed = cli("transform", "rows.csv", "--model", "model.npz", out="placed.parquet")
    assert np.array_equal(axes_of(placed), axes_of("rows.umap.parquet"))
