"""`verify`: whether a record's files are still what it says, and whether its stages give the same bytes again."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

from umapcli import digests, runtime
from umapcli.errors import UmapcliError, UnnamedCodeError, UsageError
from umapcli.io import reading, records
from umapcli.io.records import Record
from umapcli.io.source import MatrixRequest
from umapcli.options import commands
from umapcli.options.commands import VerifyOptions
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import NOT_INHERITED, CommonOptions
from umapcli.options.reading import SelectOptions
from umapcli.options.values import build, inherit
from umapcli.report import Display, Report

# Each recorded command's module, and its options.
COMMANDS: dict[str, tuple[str, Any]] = {
    "run": ("run", commands.RunOptions),
    "graph": ("graph", commands.GraphCommandOptions),
    "plan": ("graph", commands.PlanOptions),
    "merge": ("merge", CommonOptions),
    "init": ("layout", commands.InitCommandOptions),
    "layout": ("layout", commands.LayoutCommandOptions),
    "transform": ("transform", commands.TransformOptions),
    "sweep": ("sweep", commands.SweepOptions),
}
OK = "ok"


def verify(path: Path, options: VerifyOptions, display: Display) -> dict[str, Any]:
    record = records.read(path if path.suffix == ".json" or not records.beside(path).exists() else records.beside(path))
    files = check_files(record)
    result: dict[str, Any] = {"ok": all(file["status"] == OK for file in files), "files": files}
    if options.rerun and all(file["status"] == OK for file in files if file["role"] == "source"):
        result["rerun"] = _rerun(record, options, display)
        result["ok"] &= result["rerun"]["same_bytes"]
    return result


def check_files(record: Record) -> list[dict[str, str]]:
    """The outputs, what was read to make them, and the sources behind that."""
    made = {entry["sha256"] for stage in record.chain() for entry in stage.content["outputs"]}
    entries = [(record, "output", entry) for entry in record.content["outputs"]]
    entries += [(record, "input", entry) for entry in record.content["inputs"] if entry.get("sha256") in made]
    entries += [
        (stage, "source", entry)
        for stage in record.chain()
        for entry in stage.content["inputs"]
        if entry.get("sha256") not in made
    ]
    distinct = {
        (stage.place_of(entry), entry.get("sha256") or entry.get("data_sha256")): (stage, role, entry)
        for stage, role, entry in entries
    }
    return [
        {"path": str(place), "role": role, "status": _status(stage, entry)}
        for (place, _), (stage, role, entry) in distinct.items()
    ]


def _status(record: Record, entry: dict[str, Any]) -> str:
    place, how = record.place_of(entry), entry.get("read_as", {})
    if not place.exists():
        return "missing"
    try:
        if "sha256" in entry:
            return OK if place.is_file() and digests.of_file(place) == entry["sha256"] else "changed"
        if "neighbors_key" in how:
            from umapcli.commands.support.graph_data import read_foreign_graph

            return (
                OK
                if read_foreign_graph(place, how["neighbors_key"], Report()).lineage.data_sha256 == entry["data_sha256"]
                else "changed: the graph or its ids"
            )
        if not how:
            return OK
        moved = record.with_moved_files(how["select"] | how["purpose"])
        source, request = (
            reading.open_source(place, inherit(SelectOptions(), moved)),
            MatrixRequest(**{name: moved[name] for name in how["purpose"]}),
        )
        features = reading.read_features(source, reading.choose(source, request, Report()), request, Report())
    except (UmapcliError, OSError) as error:
        return f"changed: it no longer reads as it did ({error})"
    if features.sha256 != entry["data_sha256"]:
        return f"changed: {entry['selected']} or its ids"
    return OK if digests.of_columns(features) == entry["columns_sha256"] else "changed: the kept columns or the target"


def _rerun(record: Record, options: VerifyOptions, display: Display) -> dict[str, Any]:
    remade: dict[str, Path] = {}
    outputs, versions = [], dict[str, Any]()
    with tempfile.TemporaryDirectory(prefix="umapcli-", dir=runtime.limits().tmp_dir) as scratch:
        for number, stage in enumerate(record.chain()):
            if all(entry["sha256"] in remade for entry in stage.content["outputs"]):  # two later stages share it
                continue
            folder = Path(scratch, str(number))
            with Report(display).stage(f"rerun of {stage.content['command']}"):
                again = _repeat(stage, folder, remade, options.metric)
            for entry in stage.content["outputs"]:
                remade[entry["sha256"]] = copy = _copy_of(stage, entry, folder)
                outputs.append({"path": entry["path"], "same_bytes": digests.of_file(copy) == entry["sha256"]})
            then, now = stage.content["environment"].get("versions", {}), again["environment"]["versions"]
            versions |= {
                name: {"recorded": then[name], "now": now[name]}
                for name in then
                if now.get(name, then[name]) != then[name]
            }
    return {
        "same_bytes": all(output["same_bytes"] for output in outputs),
        "outputs": outputs,
        "differing_versions": versions,
    }


def _copy_of(stage: Record, entry: dict[str, Any], folder: Path) -> Path:
    return folder / entry["option"] / Path(entry["path"]).name


def _repeat(stage: Record, folder: Path, remade: dict[str, Path], custom_metric: str | None) -> dict[str, Any]:
    """Every path that is written lies in `folder`, whatever the record says."""
    command, recorded = stage.content["command"], stage.given_options()
    if command not in COMMANDS:
        raise UsageError(f"--rerun does not know the recorded command {command!r}. Upgrade umapcli.")
    is_read = {entry["option"] for entry in stage.content["inputs"]}
    values = {
        name: value
        for name, value in recorded.items()
        if name not in NOT_INHERITED - is_read - {"key", "shard", "color", "no_graph"}
    }
    values = stage.with_moved_files(values, remade)
    if is_custom_metric(str(recorded.get("metric"))):
        if not custom_metric:
            raise UnnamedCodeError("The record", recorded["metric"])
        values["metric"] = custom_metric
    values |= {"provenance": None, "graph": None, "plot": None, "output": folder / "output"} | (
        {"model": None} if command == "run" else {}
    )
    if command != "sweep":
        values |= {
            entry["option"]: _copy_of(stage, entry, folder)
            for entry in stage.content["outputs"]
            if entry["option"] in ("output", "graph", "model", "plot")
        }
    sources = list(
        dict.fromkeys(
            remade.get(entry.get("sha256", ""), stage.place_of(entry))
            for entry in stage.content["inputs"]
            if entry["option"] == "input"
        )
    )
    module, kind = COMMANDS[command]
    function = getattr(importlib.import_module(f"umapcli.commands.{module}"), command)
    return function(sources if command == "merge" else sources[0], build(kind, values), Display())
