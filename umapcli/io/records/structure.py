"""Checking what a record holds, once, so that the code that uses it meets no surprise.

The layout is checked against `record.schema.json`, and the values of options against their declarations. Keys and
choices that neither knows are let through, since a later release may add them. Each fault is a ValueError.
"""

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_origin

from umapcli.options.commands import COMMAND_OPTIONS, EmbeddingOptions
from umapcli.options.declaring import Declaration, Options
from umapcli.options.reading import SelectOptions
from umapcli.options.values import declared_options
from umapcli.types import JsonDict

SCHEMA_FILE = Path(__file__).parents[2] / "record.schema.json"
# Each stage of a chain takes two levels. Much deeper, and Python could not write the record again.
MAX_DEPTH = 400
JSON_TYPES = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
# An option of any other type is recorded as a string.
OPTION_TYPES = {bool: "boolean", int: "integer", float: "number"}


class Part(NamedTuple):
    """A value within a record, and what is expected of it."""

    name: str  # the keys that lead to it
    value: object
    schema: JsonDict


def check_record(content: JsonDict) -> None:
    check_plain_json(content)
    _check_schema(Part("record", content, _record_schema()))
    stages = [content]
    while stages:
        stage = stages.pop()
        _check_options_of(stage)
        stages += stage["parents"]


def check_findings(parameters: JsonDict, diagnostics: JsonDict) -> None:
    """The parts of a record that graphs and models carry too."""
    for name, value in (("parameters", parameters), ("diagnostics", diagnostics)):
        check_plain_json(value)
        _check_schema(Part(name, value, _record_schema()["properties"][name]))
    _check_parameters(parameters)


def check_options(group: type[Options], values: Mapping[str, object], unbounded: Collection[str] = ()) -> None:
    """That each of the group's options among the `values` is null, or has its declared type and range."""
    for declaration in declared_options(group):
        value = values.get(declaration.name)
        if value is not None:
            _check_schema(Part(declaration.name, value, _option_schema(declaration, declaration.name in unbounded)))


def check_plain_json(value: object) -> None:
    """Python's parser accepts numbers and text that could not be written or shown again."""
    level = [value]
    for _ in range(MAX_DEPTH):
        inner: list[object] = []
        for item in level:
            if isinstance(item, dict):
                inner += [*item, *item.values()]
            elif isinstance(item, list):
                inner += item
            elif isinstance(item, str):
                item.encode(errors="surrogateescape")  # as file names that are not UTF-8 need
            elif isinstance(item, int | float) and not abs(item) <= sys.float_info.max:
                raise ValueError("a number is not finite")
        if not inner:
            return
        level = inner
    raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")


def _check_options_of(stage: JsonDict) -> None:
    environment = stage["environment"]
    check_options(COMMAND_OPTIONS.get(stage["command"], Options), environment["options"])
    if not environment["options"].keys() >= set(environment.get("given", [])):
        raise ValueError("an option that was given has no value")
    _check_parameters(stage["parameters"])
    for entry in stage["inputs"]:
        check_options(SelectOptions, entry.get("read_as", {}).get("select", {}))


def _check_parameters(parameters: JsonDict) -> None:
    # With few rows, k is clamped to less than a user could ask for.
    check_options(EmbeddingOptions, parameters, unbounded=["n_neighbors"])


def _option_schema(declaration: Declaration, is_unbounded: bool) -> JsonDict:
    text = {"$ref": "#/$defs/argument"}
    if get_origin(declaration.types[0]) is list:
        return {"type": "array", "items": text | {"type": "string"}}
    schema: JsonDict = text | {"type": [OPTION_TYPES.get(kind, "string") for kind in declaration.types]}
    if declaration.option.bounds and not is_unbounded:
        schema["minimum"], schema["maximum"] = declaration.option.bounds
    return schema


@cache
def _record_schema() -> JsonDict:
    return json.loads(SCHEMA_FILE.read_bytes())


def _check_schema(whole: Part) -> None:
    """For the few keywords that our schema uses. Importing a library for it would slow every small run."""
    waiting = [whole]
    while waiting:
        part = waiting.pop()
        if fault := _fault_of(part.value, part.schema):
            raise ValueError(f"{part.name} {fault}")
        waiting += _parts_of(part)


def _fault_of(value: object, schema: JsonDict) -> str | None:
    allowed = schema.get("type", list(JSON_TYPES))
    allowed = [allowed] if isinstance(allowed, str) else allowed
    if not any(type(value) in JSON_TYPES[name] for name in allowed):
        return f"is not of type {' or '.join(allowed)}"
    if isinstance(value, dict):
        implied = [
            key for present, keys in schema.get("dependentRequired", {}).items() if present in value for key in keys
        ]
        missing = [key for key in (*schema.get("required", []), *implied) if key not in value]
        return f"lacks {missing[0]}" if missing else None
    if isinstance(value, list) and len(value) < schema.get("minItems", 0):
        return "is too short"
    if isinstance(value, str) and not re.search(schema.get("pattern", ""), value):
        return "is malformed"
    if isinstance(value, int | float) and not schema.get("minimum", value) <= value <= schema.get("maximum", value):
        return "is out of range"
    return None


def _parts_of(part: Part) -> Iterator[Part]:
    """What else must hold: of the same value by a `$ref`, and of the values within it."""
    schema = part.schema
    if "$ref" in schema:
        definition = schema["$ref"].removeprefix("#/$defs/")
        yield part._replace(schema=_record_schema() if definition == "#" else _record_schema()["$defs"][definition])
    if isinstance(part.value, dict):
        for key, value in part.value.items():
            if expected := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield Part(f"{part.name}.{key}", value, expected)
    if isinstance(part.value, list) and "items" in schema:
        for position, value in enumerate(part.value):
            yield Part(f"{part.name}[{position}]", value, schema["items"])
