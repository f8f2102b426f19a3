"""The means to declare and check an option."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, cast, get_args, get_origin

from umapcli.errors import UsageError

# pathlib turns the two slashes into one.
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")


class Option(NamedTuple):
    """How an option looks and what it accepts. It annotates a field, which gives its name, type and default."""

    panel: str  # the heading that --help lists it under
    help: str
    metavar: str = ""  # none for a flag
    flags: tuple[str, ...] = ()  # if not just the field's name with dashes
    bounds: tuple[float, float] | None = None


class Declaration(NamedTuple):
    name: str
    types: tuple[Any, ...]  # the annotation's alternatives, other than None
    default: object
    option: Option


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options, and of further groups. It checks itself when it is made."""

    # Those of the group's own options that the user chose, even if only to repeat a default.
    given: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for declaration in own_options(type(self)):
            _check_bounds(declaration, getattr(self, declaration.name))
        self.check()

    def check(self) -> None:
        """Refuse what bounds alone cannot."""

    def refuse_given(self, names: tuple[str, ...], reason: str) -> None:
        """An option that is given is used or refused, never ignored."""
        for name in names:
            if name in self.given:
                raise UsageError(f"{flag_of(name)} {reason}")


def _once_per_group[Function: Callable[..., object]](function: Function) -> Function:
    """`functools.cache`, which type checkers wrongly believe cannot hash a dataclass's type."""
    return cast(Function, cache(function))


@_once_per_group
def own_options(group: type[Options]) -> list[Declaration]:
    fields = [field for field in dataclasses.fields(group) if hasattr(field.type, "__metadata__")]
    return [_declaration(field) for field in fields]


@_once_per_group
def inner_groups(group: type[Options]) -> dict[str, type[Options]]:
    types = {field.name: field.type for field in dataclasses.fields(group)}
    return {name: kind for name, kind in types.items() if dataclasses.is_dataclass(kind)}  # type: ignore[misc]


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_custom_metric(name: str) -> bool:
    return ":" in name


def without_folder(column: str) -> str:
    """A column that is a file goes by its name alone, so that moving the file changes no result."""
    return Path(column).name if column.endswith(".npy") else column


def refuse_url(path: object) -> None:
    if URL.match(str(path)):
        raise UsageError(f"{path}: URLs are not supported, as nothing leaves this machine. Name a local path.")


def split_names(text: str | None) -> list[str]:
    """The distinct names between commas."""
    names = (name.strip() for name in (text or "").split(","))
    return list(dict.fromkeys(name for name in names if name))


def split_pairs(flag: str, items: list[str] | None) -> dict[str, str]:
    pairs = {}
    for item in items or []:
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise UsageError(f"{flag} takes NAME=VALUE, not {item!r}.")
        pairs[name] = value
    return pairs


def _declaration(field: dataclasses.Field) -> Declaration:
    annotation, option = get_args(field.type)
    alternatives = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    types = tuple(kind for kind in alternatives if kind is not NoneType)
    return Declaration(field.name, types, field.default, option)


def _check_bounds(declaration: Declaration, value: float | None) -> None:
    if declaration.option.bounds is None or value is None:
        return
    low, high = declaration.option.bounds
    if not low <= value <= high:  # NaN fails too
        raise UsageError(f"{flag_of(declaration.name)} must be from {low:,} to {high:,}, not {value}.")
