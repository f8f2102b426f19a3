"""Moving between nested option dataclasses and one flat mapping of option names to values."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from umapcli.errors import UsageError

Options = TypeVar("Options")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def leaves(kind: Any) -> Iterator[dataclasses.Field]:
    """The options of a dataclass and of those nested in it, in order. An option hides deeper ones of its name."""
    own = _own_names(kind)
    for field in dataclasses.fields(kind):
        if not dataclasses.is_dataclass(field.type):
            yield field
        else:
            yield from (inner for inner in leaves(field.type) if inner.name not in own)


def build(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Missing options take their defaults, and names that `kind` does not have are ignored."""
    own, arguments = _own_names(kind), dict[str, Any]()
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            arguments[field.name] = build(
                field.type, {name: value for name, value in values.items() if name not in own}
            )
        elif values.get(field.name) is not None:
            arguments[field.name] = _convert(field, values[field.name])
    return kind(**arguments)


def flatten(*groups: Any) -> dict[str, Any]:
    """The inverse of `build`, with values fit for JSON."""
    flat: dict[str, Any] = {}
    for options in groups:
        for field in dataclasses.fields(options):
            value = getattr(options, field.name)
            if dataclasses.is_dataclass(value):
                flat |= {name: inner for name, inner in flatten(value).items() if name not in _own_names(options)}
            else:
                flat[field.name] = str(value) if isinstance(value, Path) else value
    return flat


def changed(options: Any) -> dict[str, Any]:
    """The options of a flat group that differ from their defaults."""
    defaults = flatten(type(options)())
    return {name: value for name, value in flatten(options).items() if value != defaults[name]}


def _own_names(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if not dataclasses.is_dataclass(field.type)}


def normalise_names(values: Mapping[str, Any], known: set[str], place: Path) -> dict[str, Any]:
    """Accept `min-dist`, `min_dist` and `--min-dist` alike, and refuse a name that is no option."""
    renamed = {name.strip().lstrip("-").replace("-", "_"): value for name, value in values.items()}
    renamed = {"n_neighbors" if name == "k" else name: value for name, value in renamed.items()}
    if unknown := [name for name in renamed if name not in known]:
        import difflib

        close = difflib.get_close_matches(unknown[0], sorted(known), n=1)
        raise UsageError(
            f"{place}: unknown option {unknown[0]!r}. " + (f"Is it {close[0]}?" if close else "Remove it.")
        )
    return renamed


def _convert(field: dataclasses.Field, value: Any) -> Any:
    """From the command line, TOML, JSON or a sample sheet's text to the option's type."""
    kind = get_args(field.type)[0]
    if get_origin(kind) in (Union, UnionType):
        kind = next(member for member in get_args(kind) if member is not NoneType)
    if get_origin(kind) is list:
        items = [f"{name}={item}" for name, item in value.items()] if isinstance(value, dict) else value
        return [str(item) for item in items] or None if isinstance(items, list | tuple) else [str(items)]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    with suppress(ValueError, KeyError):
        if get_origin(kind) is Literal:
            return {choice: choice for choice in get_args(kind)}[text]
        return BOOLEANS[text.lower()] if kind is bool else kind(text)
    wanted = f"one of {', '.join(get_args(kind))}" if get_origin(kind) is Literal else f"of type {kind.__name__}"
    raise UsageError(f"--{field.name.replace('_', '-')} must be {wanted}, not {value!r}.")
