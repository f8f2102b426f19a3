"""Artifacts as `.npz` files without pickles: arrays as members, and a JSON manifest that says how they fit together.

Each node of the manifest is an object with one of these keys:

    type      one of TYPES, with a node for each of its `fields`
    array     the name of a member
    sparse    the node of a Csr, with the matrix's `shape`
    column    the name of a member that holds an Arrow stream of one column
    table     the same, of any number of columns
    value     plain JSON
"""

import json
import zipfile
from annotationlib import Format, get_annotations
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from umapcli.artifacts import CoarseStructure, Graph, Lineage, Neighbors, Rows, Target
from umapcli.errors import InputError
from umapcli.io import sparse
from umapcli.io.formats import format_of, translating
from umapcli.io.stored import checks, members
from umapcli.io.stored.values import ANY, check_array, check_equal, check_integer, require
from umapcli.numerics import parallel
from umapcli.numerics.conditioning import Conditioning
from umapcli.numerics.csr import Csr
from umapcli.numerics.pca import Projection
from umapcli.stages.metrics.fitted import FittedMetric
from umapcli.stages.neighbors.cells import Cells
from umapcli.stages.neighbors.join import Join, Sample
from umapcli.stages.neighbors.plan import Candidates, SearchPlan, Shard, SharedPlan
from umapcli.stages.prepare.recipes import Preparation
from umapcli.stages.transform.basis import Loadings
from umapcli.stages.transform.excess import Profile
from umapcli.stages.transform.model import Model
from umapcli.types import JsonDict

# The version that is written, of each type that has had more than one, and the fields that came with its second.
FORMAT_VERSIONS = {"Model": 2}
LATER_FIELDS = {"Model": ("far_distance", "rows", "neighbors", "profile", "loadings")}
# These names, and those of the types' fields, are the format. To change one, raise the version and migrate.
TYPES: dict[str, type] = {
    "Conditioning": Conditioning,
    "Csr": Csr,
    "Graph": Graph,
    "Lineage": Lineage,
    "Loadings": Loadings,
    "Model": Model,
    "Neighbors": Neighbors,
    "Outline": CoarseStructure,
    "Partition": Cells,
    "Preparation": Preparation,
    "Profile": Profile,
    "Projection": Projection,
    "Rows": Rows,
    "Space": FittedMetric,
    "Target": Target,
    # Plans and shards belong to one release. When these change, rename the two that head a file.
    "Candidates": Candidates,
    "Join": Join,
    "Sample": Sample,
    "SearchPlan": SearchPlan,
    "Shard": Shard,
    "ShardPlan": SharedPlan,
}
TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
# The fields that the format calls by another name.
STORED_FIELDS: dict[type, dict[str, str]] = {
    Graph: {"coarse": "outline"},
    Model: {"metric": "space", "cells": "partition"},
}
MANIFEST = "umapcli"
VERSION_MEMBER = "format_version"
# What scipy and our users expect a graph's members to be called.
MEMBER_NAMES = {
    "edges.indptr": "indptr",
    "edges.indices": "indices",
    "edges.data": "data",
    "neighbors.indices": "knn_indices",
    "neighbors.distances": "knn_distances",
}
ARROW_FIELDS = ("rows.ids", "rows.kept")
# A zip file names its first member within this many bytes.
FIRST_NAME_BYTES = 64


def write(path: Path, artifact: object, extras: Mapping[str, NDArray] | None = None) -> None:
    """`extras` are further members, or take the place of the artifact's own."""
    arrays: dict[str, NDArray] = {}
    version = FORMAT_VERSIONS.get(TYPE_NAMES[type(artifact)], 1)
    manifest = {"format_version": version, **_pack(artifact, "", arrays)}
    header = {
        MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8),
        VERSION_MEMBER: np.array(version),
    }
    members.write_all(path, {**header, **arrays, **(extras or {})})


def kind_of(path: Path) -> str | None:
    """The type of artifact in a file; None if the file is not ours."""
    if format_of(path) != "NPZ":
        return None
    with translating(path), zipfile.ZipFile(path) as archive:
        return _read_manifest(path, archive)["type"] if f"{MANIFEST}.npy" in archive.namelist() else None


def read(path: Path, field: str | None = None) -> Any:
    """The artifact, or only one of its fields. Nothing but its lineage is checked yet."""
    with translating(path), zipfile.ZipFile(path) as archive:
        manifest = _read_manifest(path, archive)
        node = manifest["fields"][field] if field else manifest
        names = list(dict.fromkeys(_members_in(node)))
        arrays = parallel.each(partial(members.read, archive), names)  # each is checksummed as it is read
        artifact = _unpack(node, dict(zip(names, arrays, strict=True)))
        if field in (None, "lineage"):
            checks.check_lineage(artifact if field else artifact.lineage)
        return artifact


def is_ours(path: Path) -> bool:
    """Whether a file starts as ours do, even if it is damaged further on."""
    with path.open("rb") as file:
        return f"{MANIFEST}.npy".encode() in file.read(FIRST_NAME_BYTES)


def _read_manifest(path: Path, archive: zipfile.ZipFile) -> JsonDict:
    members.check_sizes(archive, path.stat().st_size)
    manifest = json.loads(_as_bytes(members.read(archive, MANIFEST), MANIFEST).tobytes())
    version = manifest["format_version"]
    check_integer(version, "format_version", lowest=1)
    require(isinstance(manifest["type"], str), "type")
    if version > FORMAT_VERSIONS.get(manifest["type"], 1):
        raise InputError(f"{path}: has format version {version}, newer than this release reads. Upgrade umapcli.")
    check_equal(members.read(archive, VERSION_MEMBER), VERSION_MEMBER, np.array(version))
    if version == 1:
        for field in LATER_FIELDS.get(manifest["type"], ()):
            manifest["fields"].setdefault(field, {"value": None})
    return manifest


def _fields_of(kind: type) -> dict[str, str]:
    """Each field, by the name that it is stored under."""
    stored_names = STORED_FIELDS.get(kind, {})
    return {stored_names.get(field, field): field for field in get_annotations(kind, format=Format.FORWARDREF)}


def _pack(value: Any, name: str, arrays: dict[str, NDArray]) -> JsonDict:
    """The node for a value. Its arrays are added to `arrays`, under dotted names that start with `name`."""
    if isinstance(value, np.ndarray):
        member = MEMBER_NAMES.get(name, name)
        arrays[member] = value
        return {"array": member}
    if type(value) in TYPE_NAMES:
        fields = {
            stored: _pack(getattr(value, field), f"{name}.{stored}".lstrip("."), arrays)
            for stored, field in _fields_of(type(value)).items()
        }
        return {"type": TYPE_NAMES[type(value)], "fields": fields}
    if hasattr(value, "indptr"):
        return {"sparse": _pack(Csr.of(value), name, arrays), "shape": [int(size) for size in value.shape]}
    if name.endswith(ARROW_FIELDS) and value:
        from umapcli.columns import arrow

        is_table = isinstance(value, dict)
        arrays[name] = arrow.to_bytes(value if is_table else {"id": value})
        return {"table" if is_table else "column": name}
    return {"value": value}


def _members_in(node: JsonDict) -> list[str]:
    if "type" in node:
        return [name for child in node["fields"].values() for name in _members_in(child)]
    if "sparse" in node:
        return _members_in(node["sparse"])
    return [node[key] for key in ("array", "table", "column") if key in node]


def _unpack(node: JsonDict, arrays: dict[str, NDArray]) -> Any:
    if "array" in node:
        return arrays[node["array"]]
    if "type" in node:
        kind = TYPES[node["type"]]
        fields = _fields_of(kind)
        require(node["fields"].keys() == fields.keys(), node["type"])
        return kind(**{fields[stored]: _unpack(child, arrays) for stored, child in node["fields"].items()})
    if "sparse" in node:
        parts = _unpack(node["sparse"], arrays)
        checks.check_sparse_parts(parts, node["shape"])
        return sparse.from_stored(parts._asdict(), tuple(node["shape"]), by_rows=True)
    if "value" in node:
        return node["value"]
    from umapcli.columns import arrow

    if "table" in node:
        return arrow.from_bytes(_as_bytes(arrays[node["table"]], "table"))
    return arrow.from_bytes(_as_bytes(arrays[node["column"]], "column"))["id"]


def _as_bytes(content: NDArray, name: str) -> NDArray[np.uint8]:
    check_array(content, name, np.uint8, (ANY,))
    return content
