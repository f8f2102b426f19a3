"""Artifacts as `.npz` files without pickles: arrays as members, and a JSON manifest that says how they fit together."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Graph, Lineage, Neighbors, Rows, Target
from umapcli.errors import InputError
from umapcli.io import sparse
from umapcli.io.arrays import npy
from umapcli.io.formats import format_of, translating
from umapcli.numerics import storage
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.csr import Csr
from umapcli.numerics.pca import Projection
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.plan import SearchPlan, Shard, SharedPlan
from umapcli.stages.prepare.recipes import Preparation
from umapcli.stages.transform.model import Model

FORMAT_VERSION = 1
# These names, and those of the types' fields, are the format. To change one, raise the version and migrate.
TYPES: dict[str, type] = {
    "Conditioning": Conditioning,
    "Csr": Csr,
    "Graph": Graph,
    "Lineage": Lineage,
    "Model": Model,
    "Neighbors": Neighbors,
    "Outline": CoarseStructure,
    "Part": Shard,
    "Partition": Cells,
    "Plan": SearchPlan,
    "Preparation": Preparation,
    "Projection": Projection,
    "Rows": Rows,
    "SharedPlan": SharedPlan,
    "Space": FittedMetric,
    "Target": Target,
}
TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
# The fields that the format calls by another name.
STORED_FIELDS = {
    Graph: {"coarse": "outline"},
    Model: {"metric": "space", "cells": "partition"},
    SearchPlan: {"metric": "space", "coarse": "outline", "cells": "partition"},
}
MANIFEST = "umapcli"
# What scipy and our users expect a graph's members to be called.
MEMBER_NAMES = {
    "edges.indptr": "indptr",
    "edges.indices": "indices",
    "edges.data": "data",
    "neighbors.indices": "knn_indices",
    "neighbors.distances": "knn_distances",
}
CHUNK_BYTES = 1 << 22


def write(path: Path, artifact: Any, extras: Mapping[str, NDArray] | None = None) -> None:
    arrays: dict[str, NDArray] = {}
    manifest = {"format_version": FORMAT_VERSION, **_pack(artifact, "", arrays)}
    header = {
        MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8),
        "format_version": np.array(FORMAT_VERSION),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in {**header, **arrays, **(extras or {})}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                array = np.asarray(array, order="C")
                np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
                content = array.reshape(-1).view(np.uint8)
                for start in range(0, len(content), CHUNK_BYTES):
                    member.write(content[start : start + CHUNK_BYTES].data)
                    storage.release_passed(content, slice(start, start + CHUNK_BYTES))


def kind_of(path: Path) -> str | None:
    """The type of artifact in a file; None if the file is not ours."""
    if format_of(path) != "NPZ":
        return None
    with translating(path), zipfile.ZipFile(path) as archive:
        return _manifest(path, archive)["type"] if f"{MANIFEST}.npy" in archive.namelist() else None


def read(path: Path, field: str | None = None) -> Any:
    """The artifact, or only one of its fields. Its arrays are not yet checked against each other."""
    with translating(path), zipfile.ZipFile(path) as archive:
        manifest = _manifest(path, archive)
        return _unpack(manifest["fields"][field] if field else manifest, archive)


def _manifest(path: Path, archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(_read_array(archive, MANIFEST).tobytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {manifest['format_version']}, newer than this release reads. Upgrade umapcli."
        )
    return manifest


def _fields_of(kind: type) -> dict[str, str]:
    """Each field, by the name that it is stored under."""
    return {STORED_FIELDS.get(kind, {}).get(field, field): field for field in kind.__annotations__}


def _pack(value: Any, name: str, arrays: dict[str, NDArray]) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        arrays[name := MEMBER_NAMES.get(name, name)] = value
        return {"array": name}
    if type(value) in TYPE_NAMES:
        fields = {
            stored: _pack(getattr(value, field), f"{name}.{stored}".lstrip("."), arrays)
            for stored, field in _fields_of(type(value)).items()
        }
        return {"type": TYPE_NAMES[type(value)], "fields": fields}
    if hasattr(value, "indptr"):
        return {"sparse": _pack(Csr.of(value), name, arrays), "shape": [int(size) for size in value.shape]}
    if name.endswith(("rows.ids", "rows.kept")) and value:
        from umapcli.columns import arrow

        arrays[name] = arrow.to_bytes(value if isinstance(value, dict) else {"id": value})
        return {"table" if isinstance(value, dict) else "column": name}
    return {"value": value}


def _unpack(node: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    if "array" in node:
        return _read_array(archive, node["array"])
    if "type" in node:
        kind = TYPES[node["type"]]
        return kind(**{_fields_of(kind)[name]: _unpack(child, archive) for name, child in node["fields"].items()})
    if "sparse" in node:
        return sparse.from_stored(_unpack(node["sparse"], archive)._asdict(), tuple(node["shape"]), by_rows=True)
    if "value" in node:
        return node["value"]
    from umapcli.columns import arrow

    columns = arrow.from_bytes(_read_array(archive, node.get("table") or node["column"]))
    return columns if "table" in node else columns["id"]


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray:
    """Reading to the member's end checks its CRC."""
    with archive.open(f"{name}.npy") as member:
        shape, dtype, is_fortran = npy.read_header(member)
        n_bytes = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or is_fortran or member.tell() + n_bytes != archive.getinfo(member.name).file_size:
            raise ValueError(f"{name} is not the array that was written")
        array = storage.allocate(shape, dtype)
        content = array.reshape(-1).view(np.uint8)
        for start in range(0, n_bytes, CHUNK_BYTES):
            content[start : start + CHUNK_BYTES] = np.frombuffer(member.read(CHUNK_BYTES), np.uint8)
        return array


def is_ours(path: Path) -> bool:
    """Whether a file starts as ours do, even if it is damaged further on."""
    with path.open("rb") as file:
        return f"{MANIFEST}.npy".encode() in file.read(64)
