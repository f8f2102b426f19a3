"""Moving between nested groups of options and one flat mapping of names to values."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from umapcli.errors import UsageError
from umapcli.options.declaring import Declaration, Options, flag_of, inner_groups, own_options, refuse_url
from umapcli.types import JsonDict

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false"}


def declared_options(group: type[Options]) -> Iterator[Declaration]:
    """Its own options, then those of the groups within it. An option hides deeper ones of its name."""
    yield from own_options(group)
    hidden = _own_names(group)
    for inner in inner_groups(group).values():
        yield from (declaration for declaration in declared_options(inner) if declaration.name not in hidden)


def build[Group: Options](group: type[Group], values: Mapping[str, Any]) -> Group:
    """The values count as given. Other options take their defaults, and names that `group` lacks are ignored."""
    own = _converted(group, values)
    hidden = _own_names(group)
    passed_on = {name: value for name, value in values.items() if name not in hidden}
    inner = {name: build(kind, passed_on) for name, kind in inner_groups(group).items()}
    return group(given=frozenset(own), **own, **inner)


def inherit[Group: Options](options: Group, values: Mapping[str, Any]) -> Group:
    """Fill in what the user left alone from an earlier stage's values. These do not count as given."""
    left_alone = {name: value for name, value in values.items() if name not in options.given}
    return replace(options, **_converted(type(options), left_alone))


def flatten(*groups: Options) -> JsonDict:
    """Every option's value, fit for JSON."""
    return {name: value for options in groups for name, value, _ in _settings(options)}


def given_values(options: Options) -> JsonDict:
    """The inverse of `build`."""
    return {name: value for name, value, is_given in _settings(options) if is_given}


def without_defaults(group: type[Options], values: Mapping[str, Any]) -> JsonDict:
    defaults = {declaration.name: declaration.default for declaration in declared_options(group)}
    return {name: value for name, value in values.items() if value != defaults.get(name)}


def normalise_names(values: Mapping[str, Any], known: set[str], place: object) -> JsonDict:
    """Accept `min-dist`, `min_dist` and `--min-dist` alike, and refuse a name that is no option."""
    renamed = {}
    for spelling, value in values.items():
        name = spelling.strip().lstrip("-").replace("-", "_")
        name = "n_neighbors" if name == "k" else name
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, sorted(known), n=1)
            remedy = f"Is it {close[0]}?" if close else "Remove it."
            raise UsageError(f"{place}: unknown option {name!r}. {remedy}")
        renamed[name] = value
    return renamed


def _own_names(group: type[Options]) -> set[str]:
    return {declaration.name for declaration in own_options(group)}


def _settings(options: Options) -> Iterator[tuple[str, Any, bool]]:
    """Each option's name, its value, and whether it was given."""
    for declaration in own_options(type(options)):
        value = getattr(options, declaration.name)
        yield declaration.name, str(value) if isinstance(value, Path) else value, declaration.name in options.given
    hidden = _own_names(type(options))
    for group in inner_groups(type(options)):
        for name, value, is_given in _settings(getattr(options, group)):
            if name not in hidden:
                yield name, value, is_given


def _converted(group: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    present = [declaration for declaration in own_options(group) if values.get(declaration.name) is not None]
    return {declaration.name: _convert(declaration, values[declaration.name]) for declaration in present}


def _convert(declaration: Declaration, value: object) -> object:
    """From the command line, Python, TOML, JSON or a sample sheet to the option's type."""
    first_type = declaration.types[0]
    if get_origin(first_type) is list:
        return _as_list(value)
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    for kind in declaration.types:
        with suppress(LookupError):
            return _parse(kind, text)
    is_choice = get_origin(first_type) is Literal
    wanted = f"one of {', '.join(get_args(first_type))}" if is_choice else TYPE_NAMES[first_type]
    raise UsageError(f"{flag_of(declaration.name)} must be {wanted}, not {value!r}.")


def _as_list(value: object) -> list[str] | None:
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in items] or None


def _parse(kind: Any, text: str) -> object:
    """Raises LookupError if the text is no value of that type."""
    if get_origin(kind) is Literal:
        return {choice: choice for choice in get_args(kind)}[text]
    if kind is bool:
        return BOOLEANS[text.lower()]
    if kind is Path:
        refuse_url(text)
    try:
        return kind(text.removesuffix(".0") if kind is int else text)  # a column with gaps holds 30 as 30.0
    except ValueError as error:
        raise LookupError(text) from error
