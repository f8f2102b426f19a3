"""`verify`: whether a record's files are still what it says, and whether its stages give the same bytes again."""

import importlib
import os
from pathlib import Path

from umapcli.commands.support import checking
from umapcli.errors import InputError, UsageError, unnamed_code
from umapcli.io import records
from umapcli.io.records import Record
from umapcli.options.commands import COMMAND_OPTIONS, VerifyOptions
from umapcli.options.declaring import is_custom_metric
from umapcli.options.groups import NOT_INHERITED
from umapcli.options.values import build
from umapcli.report import Display, Report, listed
from umapcli.types import JsonDict

# The commands that can be repeated, and the module of each.
MODULES = {
    "run": "run",
    "graph": "graph",
    "plan": "graph",
    "merge": "merge",
    "init": "layout",
    "layout": "layout",
    "cluster": "cluster",
    "transform": "transform",
    "update": "update",
    "sweep": "sweep",
}
# Of the options that a config does not take from a record, a rerun needs these. None names a file to write.
NEEDED_AGAIN = {"data", "plan", "shard", "key", "color", "no_graph"}
OUTPUT_OPTIONS = ("output", "graph", "model", "new_model", "plot", "summary")
TAKE_SEVERAL_INPUTS = ("run", "graph", "plan", "merge", "sweep")


def verify(path: Path, options: VerifyOptions, display: Display) -> JsonDict:
    """`path` is a record, or an output with its record beside it."""
    if path.name and path.suffix != ".json" and os.path.exists(records.beside(path)):
        path = records.beside(path)
    record = records.read(path)
    if options.rerun:
        _check_can_be_repeated(record, path)
    files = checking.check_files(record)
    faulty = [file for file in files if file.status not in checking.HARMLESS]
    result: JsonDict = {"ok": not faulty, "files": [file._asdict() for file in files]}
    if options.rerun and not any(file.role == "source" for file in faulty):
        with checking.scratch_folder() as scratch:
            result["rerun"] = Rerun(Path(scratch), options.metric, Report(display)).of_chain(record)
        result["ok"] &= result["rerun"]["same_bytes"]
    return result


def failure_of(result: JsonDict) -> str | None:
    """What `verify` found wrong, in a few words."""
    if result["ok"]:
        return None
    names: dict[str, list[str]] = {}
    for file in result["files"]:
        if file["status"] not in checking.HARMLESS:
            kind = "unconfirmed" if file["status"].startswith(checking.UNCONFIRMED) else "changed or missing"
            names.setdefault(kind, []).append(Path(file["path"]).name)
    return "; ".join(f"{kind}: {listed(files)}" for kind, files in names.items()) or "a rerun gives other bytes"


def _check_can_be_repeated(record: Record, path: Path) -> None:
    for stage in record.chain():
        command = stage.content["command"]
        if command not in MODULES:
            raise UsageError(f"{path}: `{command}` cannot be repeated from its record. Leave out --rerun.")
        if any(map(checking.is_in_memory, stage.content["inputs"])):
            raise UsageError(f"{path}: the data was in memory, so it cannot be embedded again. Leave out --rerun.")
        if not _main_inputs(stage):
            raise InputError(f"{path}: names no input for `{command}`, so it cannot be repeated. Leave out --rerun.")


def _main_inputs(stage: Record) -> list[JsonDict]:
    return [entry for entry in stage.content["inputs"] if entry["option"] == "input"]


class Rerun:
    """Repeats stages. Every path that is written lies in the scratch folder, whatever the record says."""

    def __init__(self, scratch: Path, custom_metric: str | None, report: Report) -> None:
        self.scratch = scratch
        self.custom_metric = custom_metric
        self.report = report
        self.copies: dict[str, Path] = {}  # by the recorded digest of the file that each stands for
        self.outputs: list[JsonDict] = []
        self.differing_versions: JsonDict = {}
        self.has_same_losses = True

    def of_chain(self, record: Record) -> JsonDict:
        for number, stage in enumerate(record.chain()):
            digests = {entry["sha256"] for entry in stage.content["outputs"]}
            if stage is not record and digests <= self.copies.keys():  # two later stages share this one
                continue
            with self.report.stage(f"rerun of {stage.content['command']}"):
                again = self._repeat(stage, self.scratch / str(number))
            self._compare(stage.content, again)
        return {
            "same_bytes": self.has_same_losses and all(output["same_bytes"] for output in self.outputs),
            "outputs": self.outputs,
            "differing_versions": self.differing_versions,
        }

    def _repeat(self, stage: Record, folder: Path) -> JsonDict:
        """Returns the new record."""
        command = stage.content["command"]

        def locate(entry: JsonDict) -> Path:
            copy = self.copies.get(entry.get("sha256", ""))
            return copy or checking.under_recorded_name(stage.place_of(entry), entry, self.scratch)

        values = stage.with_moved_files(_options_to_repeat(stage), locate) | _outputs_in(folder, stage)
        if is_custom_metric(str(stage.given_options().get("metric"))):
            if not self.custom_metric:
                raise unnamed_code("The record", stage.given_options()["metric"])
            values["metric"] = self.custom_metric
        sources = {entry["path"]: locate(entry) for entry in _main_inputs(stage)}
        paths = list(sources.values())
        function = getattr(importlib.import_module(f"umapcli.commands.{MODULES[command]}"), command)
        return function(
            paths if command in TAKE_SEVERAL_INPUTS else paths[0], build(COMMAND_OPTIONS[command], values), Display()
        )

    def _compare(self, then: JsonDict, now: JsonDict) -> None:
        remade = {_output_key(entry): entry for entry in now["outputs"]}
        for entry in then["outputs"]:
            copy = remade.get(_output_key(entry))
            if copy:
                self.copies[entry["sha256"]] = Path(copy["absolute_path"])
            is_same = copy is not None and copy["sha256"] == entry["sha256"]
            self.outputs.append({"path": entry["path"], "same_bytes": is_same})
        if not _has_main_output(then):
            self._compare_losses(then, now)
        for library, version in now["environment"]["versions"].items():
            recorded = then["environment"]["versions"].get(library, version)
            if recorded != version:
                self.differing_versions[library] = {"recorded": recorded, "now": version}

    def _compare_losses(self, then: JsonDict, now: JsonDict) -> None:
        """The best evidence that is left of coordinates that went to no file."""
        text = "The coordinates went to no file, so their bytes cannot be compared."
        if losses := then["diagnostics"].get("loss"):
            is_same = losses == now["diagnostics"].get("loss")
            self.has_same_losses &= is_same
            text += f" The loss by epoch {'is the same' if is_same else 'differs'}."
        self.report.warn(text)


def _options_to_repeat(stage: Record) -> JsonDict:
    left_out = NOT_INHERITED - NEEDED_AGAIN
    if stage.content["command"] in ("transform", "update"):  # which read their model
        left_out -= {"model"}
    if not _has_main_output(stage.content):
        left_out |= {"key"}
    return {name: value for name, value in stage.given_options().items() if name not in left_out}


def _outputs_in(folder: Path, stage: Record) -> dict[str, Path]:
    """By option. Each file keeps its name, which tells its format."""
    if stage.content["command"] == "sweep":
        return {"output": folder}
    paths = {"output": folder / "stdout.csv"}
    for entry in stage.content["outputs"]:
        if entry["option"] in OUTPUT_OPTIONS:
            paths[entry["option"]] = folder / entry["option"] / Path(entry["path"]).name
    return paths


def _has_main_output(content: JsonDict) -> bool:
    return any(entry["option"] == "output" for entry in content["outputs"])


def _output_key(entry: JsonDict) -> tuple[str, str]:
    return entry["option"], Path(entry["path"]).name
